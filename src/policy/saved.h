/* The saved list: the apiservers that a cluster has listed, and whether to trust them. */
#ifndef APILB_POLICY_SAVED_H
#define APILB_POLICY_SAVED_H

#include "base/buffer.h"
#include "policy/members.h"

struct former {
    struct address address;
    int64_t delisted; /* seconds since 1970 */
    bool other_ca;    /* it was learned under a CA that is not in `authorities` */
    bool apart;       /* it lists other apiservers than the node's cluster does */
};

/* What tells a node's cluster from another. */
struct membership {
    struct buffer authorities; /* the CA bundle's fingerprints, each ending in a newline */
    struct buffer seeds;       /* likewise */
    uint32_t client;           /* a hash of the node's certificate and token; 0 if unknown */
};

/* Addresses are as the cluster advertised them, so that a wrong `discovery-port` or
 * `discovery-cidr` can be taken back. A zeroed one is empty. */
struct saved_list {
    struct membership learned_as;
    uint64_t cluster;   /* its identity, or 0 if that is not known */
    int64_t superseded; /* when a server first worked under another CA, or 0 */
    struct address_set servers;
    size_t former_count;
    struct former former[FORMER_MAX_COUNT];
};

void saved_list_clear(struct saved_list *list);
/* Records an answer from the cluster, before `learned_as` is updated. Servers that it omits become
 * former ones. */
void saved_list_update(struct saved_list *list, const struct address_set *listed,
                       const struct membership *node, int64_t wall_now);
/* Call while the trust is TRUST_OTHER_CA and some other server is usable. The list is emptied once
 * that has been so for as long as a former server is kept. Returns whether it changed. */
bool saved_list_supersede(struct saved_list *list, int64_t wall_now);
/* When a former server was delisted, on the monotonic clock. */
usec saved_delisted_at(const struct former *former, int64_t wall_now, usec now);

enum trust {
    TRUST_NONE,       /* the list is kept, but not used */
    TRUST_OTHER_CA,   /* each server is used once the present CA has verified it */
    TRUST_UNVERIFIED, /* the CA is missing or wrong, but the node seems not to have moved */
    TRUST_VERIFIED,
};

enum trust saved_list_trust(const struct saved_list *list, const struct membership *node);
/* Whether the list's identity is still the node's. A join elsewhere gives it other credentials,
 * with another CA or other seeds. */
bool saved_list_binds(const struct saved_list *list, const struct membership *node);
/* Whether what was learned under the membership `then` is of a cluster that the node has left. With
 * the same credentials, another CA is only a mistake or half of a rotation. */
bool membership_has_moved(const struct membership *then, const struct membership *node);
/* The wait before saved servers that the present CA has not verified are checked again. */
usec saved_check_delay(const struct pool *pool, unsigned rounds, uint64_t *random);
/* Whether two CA bundles have a certificate in common. */
bool authorities_overlap(const struct buffer *ours, const struct buffer *authorities);

#endif
