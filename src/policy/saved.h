/* The saved list: the apiservers that a cluster has listed, and whether to trust them. */
#ifndef APILB_POLICY_SAVED_H
#define APILB_POLICY_SAVED_H

#include "base/buffer.h"
#include "policy/members.h"

struct former {
    struct address address;
    int64_t delisted; /* seconds since 1970 */
};

/* Addresses are as the cluster advertised them, so that a wrong `discovery-port` or
 * `discovery-cidr` can be taken back. A zeroed one is empty. */
struct saved_list {
    struct buffer authorities; /* the CA bundle's fingerprints, each ending in a newline */
    struct buffer seeds;       /* likewise */
    struct address_set servers;
    size_t former_count;
    struct former former[FORMER_MAX_COUNT];
};

void saved_list_clear(struct saved_list *list);
/* Records an answer from the cluster. Servers that it omits become former ones. */
void saved_list_update(struct saved_list *list, const struct address_set *listed, int64_t wall_now);
/* When a former server was delisted, on the monotonic clock. */
usec saved_delisted_at(const struct former *former, int64_t wall_now, usec now);

enum trust {
    TRUST_NONE,       /* the list is kept, but not used */
    TRUST_UNVERIFIED, /* there is no CA, but the seeds are those that it was learned from */
    TRUST_VERIFIED,
    TRUST_OTHER_CLUSTER, /* the list must be discarded */
};

/* `authorities` and `seeds` are the node's present ones, in the list's form. */
enum trust saved_list_trust(const struct saved_list *list, const struct buffer *authorities,
                            const struct buffer *seeds);
/* Whether two CA bundles have a certificate in common. */
bool authorities_overlap(const struct buffer *ours, const struct buffer *authorities);

#endif
