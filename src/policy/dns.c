#include "policy/dns.h"
#include "base/random.h"

#include <string.h>

#define MIN_LIFETIME (5 * SECOND)
#define MAX_LIFETIME MINUTE
#define FIRST_RETRY SECOND

/* A filtering DNS server answers 0.0.0.0 or 127.0.0.1 for a name that it blocks. */
static void discard_if_useless(struct records *records, dns_filter *filter, void *owner)
{
    for (size_t i = 0; i < records->count; i++) {
        struct address address = records->addresses[i];
        address.port = 1; /* address_can_serve() refuses port 0 */
        if (address_can_serve(&address) && filter(address, owner))
            return;
    }
    if (records->count)
        *records = (struct records){.outcome = RECORDS_NONE,
                                    .reason = "it leads to apilb itself, or to no possible server"};
}

bool dns_merge(struct dns_entry *entry, struct records records[2], dns_filter *filter, void *owner)
{
    struct address merged[2 * DNS_MAX_ADDRESSES];
    size_t count = 0;
    for (size_t i = 0; entry->count && i < 2; i++)
        discard_if_useless(&records[i], filter, owner);
    for (size_t i = 0; i < 2; i++) {
        memcpy(merged + count, records[i].addresses, records[i].count * sizeof *merged);
        count += records[i].count;
        /* A family loses its addresses only to new ones, or to a definite "none" while the other
         * family has some. */
        if (records[i].count || (records[i].outcome == RECORDS_NONE && records[!i].count))
            continue;
        for (size_t j = 0; j < entry->count; j++)
            if (entry->addresses[j].family == (i ? AF_INET6 : AF_INET))
                merged[count++] = entry->addresses[j];
    }
    count = MIN(count, DNS_MAX_ADDRESSES);
    if (count == entry->count && memcmp(merged, entry->addresses, count * sizeof *merged) == 0)
        return false;
    memcpy(entry->addresses, merged, count * sizeof *merged);
    entry->count = count;
    return true;
}

void dns_end_round(struct dns_entry *entry, const struct records records[2], usec now)
{
    usec ttl =
        MIN(records[0].count ? records[0].ttl : NEVER, records[1].count ? records[1].ttl : NEVER);
    entry->failed = ttl == NEVER;
    entry->resolved_at = now;
    entry->lifetime = CLAMP(ttl, MIN_LIFETIME, MAX_LIFETIME);
}

usec dns_schedule(struct dns_entry *entry)
{
    bool early = entry->urgent || entry->failed;
    usec wait = early ? MIN(FIRST_RETRY << MIN(entry->retries, 3), MIN_LIFETIME) : entry->lifetime;
    entry->retries = early ? entry->retries + 1 : 0;
    wait = random_scale(&entry->random, wait, 100, 110);
    return entry->resolved_at + MIN(wait, MAX_LIFETIME);
}
