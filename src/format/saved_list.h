/* The saved list: the servers learned from a cluster, and how to know that cluster again. */
#ifndef APILB_FORMAT_SAVED_LIST_H
#define APILB_FORMAT_SAVED_LIST_H

#include "base/buffer.h"
#include "format/endpoints.h"
#include "policy/members.h"

#define SAVED_LIST_VERSION 1
#define SAVED_LIST_NAME "servers.json"

struct former {
    struct address address;
    int64_t delisted; /* seconds since 1970 */
};

/* A zeroed one is empty. */
struct saved_list {
    struct buffer authorities; /* the CA bundle's fingerprints, each ending in a newline */
    struct buffer seeds;       /* likewise */
    struct address_set servers;
    size_t former_count;
    struct former former[FORMER_MAX_COUNT];
};

/* Fills an empty state. On failure it stays empty. */
bool saved_list_parse(const char *text, size_t length, struct saved_list *state,
                      struct error *error);
/* Equal states give equal text, whatever the order of their addresses. Sorts them. */
void saved_list_print(struct saved_list *state, struct buffer *out);
void saved_list_clear(struct saved_list *state);
/* Whether two bundles, in the form of `authorities`, have a certificate in common. */
bool authorities_overlap(const struct buffer *ours, const struct buffer *authorities);

#endif
