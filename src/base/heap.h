/* A pairing heap, least key first. Nodes are embedded in their owners, so it never allocates. */
#ifndef APILB_BASE_HEAP_H
#define APILB_BASE_HEAP_H

#include <stdint.h>

struct heap_node {
    int64_t key; /* must not change while it is in a heap */
    struct heap_node *child, *next;
    struct heap_node **link; /* the pointer to this node; NULL while it is in no heap */
};

/* A zeroed one is empty. */
struct heap {
    struct heap_node *least;
};

void heap_add(struct heap *heap, struct heap_node *node, int64_t key);
/* Does nothing to a node that is zeroed, or was removed before. */
void heap_remove(struct heap *heap, struct heap_node *node);

#endif
