#include "base/heap.h"

#include <stddef.h>

static void attach(struct heap_node **link, struct heap_node *node)
{
    *link = node;
    if (node)
        node->link = link;
}

/* Makes one tree of two, either of which may be empty. The caller attaches the root. */
static struct heap_node *meld(struct heap_node *a, struct heap_node *b)
{
    if (!a || !b)
        return a ? a : b;
    struct heap_node *parent = b->key < a->key ? b : a, *child = parent == a ? b : a;
    attach(&child->next, parent->child);
    attach(&parent->child, child);
    return parent;
}

/* Two-pass melding (in pairs, then from the last pair back) keeps the cost logarithmic. */
static struct heap_node *meld_siblings(struct heap_node *first)
{
    struct heap_node *pairs = NULL, *tree = NULL;
    while (first) {
        struct heap_node *second = first->next, *rest = second ? second->next : NULL;
        struct heap_node *pair = meld(first, second);
        pair->next = pairs;
        pairs = pair;
        first = rest;
    }
    for (struct heap_node *next; pairs; pairs = next) {
        next = pairs->next;
        pairs->next = NULL;
        tree = meld(tree, pairs);
    }
    return tree;
}

void heap_add(struct heap *heap, struct heap_node *node, int64_t key)
{
    *node = (struct heap_node){.key = key};
    attach(&heap->least, meld(heap->least, node));
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (!node->link)
        return;
    attach(node->link, node->next);
    node->link = NULL;
    attach(&heap->least, meld(heap->least, meld_siblings(node->child)));
}
