/* One YAML document as a tree, within limits that make any walk of it cheap. */
#ifndef APILB_CONFIG_YAML_TREE_H
#define APILB_CONFIG_YAML_TREE_H

#include "base/error.h"

/* All three count an alias as a copy of what it stands for. */
#define TREE_MAX_DEPTH 32
#define TREE_MAX_NODES 100000
#define TREE_MAX_TEXT ((size_t)4 * 1024 * 1024)

enum node_kind {
    NODE_NULL,
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    enum node_kind kind;
    unsigned line;
    const char *text; /* never NULL; empty but for a scalar */
    /* A map has its keys, which are distinct scalars, at even places, each before its value. Merge
     * keys have been applied. */
    const struct node **items;
    size_t count;
};

struct tree;

/* NULL on error, with "PATH:LINE: CAUSE", which quotes no value. */
struct tree *tree_new(const char *path, const char *bytes, size_t length, struct error *error);
void tree_free(struct tree *tree);
const struct node *tree_root(const struct tree *tree);

/* Never NULL: a null node stands for whatever is missing. */
const struct node *node_get(const struct node *map, const char *key);
bool node_is_true(const struct node *node);

#endif
