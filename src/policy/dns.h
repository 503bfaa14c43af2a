/* How DNS answers change a name's addresses, and when to resolve it again. A failed, empty or
 * useless answer replaces nothing. */
#ifndef APILB_POLICY_DNS_H
#define APILB_POLICY_DNS_H

#include "base/host.h"

#define DNS_MAX_ADDRESSES ((size_t)2 * RESOLVER_MAX_ADDRESSES)

/* Start from a zeroed one with `random` seeded. */
struct dns_entry {
    uint64_t random;
    size_t count;
    struct address addresses[DNS_MAX_ADDRESSES]; /* with port 0 */
    bool failed;                                 /* the latest round found no address */
    bool urgent;                                 /* set by the owner: no address is of any use */
    usec resolved_at, lifetime;
    unsigned retries;
};

/* Whether the owner could dial an address. */
typedef bool dns_filter(struct address address, void *owner);

/* Merges the IPv4 and IPv6 records of a round, as far as they have come. Useless records are
 * changed into an empty answer. Returns whether the addresses changed. */
bool dns_merge(struct dns_entry *entry, struct records records[2], dns_filter *filter, void *owner);
void dns_end_round(struct dns_entry *entry, const struct records records[2], usec now);
/* When the next round is due. Call it once after each round, and when `urgent` changes. */
usec dns_schedule(struct dns_entry *entry);

#endif
