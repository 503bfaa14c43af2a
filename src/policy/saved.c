#include "policy/saved.h"
#include "base/random.h"

#include <string.h>

/* If the clock is wrong at boot, a former server must still be tried before it expires. */
#define MAX_LOADED_AGE (FORMER_MAX_AGE - HOUR)
#define FIRST_CHECK_DELAY (500 * MILLISECOND)
#define IDLE_CHECK_DELAY 30 /* in standby intervals, while the pool has a usable server */

void saved_list_clear(struct saved_list *list)
{
    buffer_clear(&list->learned_as.authorities);
    buffer_clear(&list->learned_as.seeds);
    list->superseded = list->learned_as.client = 0;
    list->cluster = list->servers.count = list->former_count = 0;
}

/* When the list is full, the oldest entry is replaced. */
static void add_former(struct saved_list *list, struct former former)
{
    struct former *oldest = list->former;
    for (size_t i = 0; i < list->former_count; i++)
        if (list->former[i].delisted < oldest->delisted)
            oldest = &list->former[i];
    *(list->former_count < FORMER_MAX_COUNT ? &list->former[list->former_count++] : oldest) =
        former;
}

void saved_list_update(struct saved_list *list, const struct address_set *listed,
                       const struct membership *node, int64_t wall_now)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->former_count; i++)
        if (!address_set_has(listed, &list->former[i].address) &&
            wall_now - list->former[i].delisted < FORMER_MAX_AGE / SECOND)
            list->former[kept++] = list->former[i];
    list->former_count = kept;
    for (size_t i = 0; i < list->servers.count; i++)
        if (!address_set_has(listed, &list->servers.items[i]))
            add_former(list, (struct former){.address = list->servers.items[i],
                                             .delisted = MAX(wall_now, 0)});
    for (size_t i = 0; i < list->former_count; i++)
        list->former[i].other_ca |=
            !authorities_overlap(&list->learned_as.authorities, &node->authorities);
    list->servers = *listed;
}

bool saved_list_supersede(struct saved_list *list, int64_t wall_now)
{
    if (!list->superseded || list->superseded > wall_now)
        list->superseded = MAX(wall_now, 1);
    else if (wall_now - list->superseded >= FORMER_MAX_AGE / SECOND)
        list->servers.count = list->former_count = 0;
    else
        return false;
    return true;
}

usec saved_delisted_at(const struct former *former, int64_t wall_now, usec now)
{
    return now - CLAMP(wall_now - former->delisted, 0, MAX_LOADED_AGE / SECOND) * SECOND;
}

/* A join gives the node new credentials. So with the same credentials and seeds, another CA is a
 * mistake or half of a rotation, and the node's clients may well still trust these servers. */
enum trust saved_list_trust(const struct saved_list *list, const struct membership *node)
{
    const struct membership *then = &list->learned_as;
    bool same_seeds = !list->superseded && buffer_equal(&then->seeds, &node->seeds);
    if (!node->authorities.length)
        return same_seeds ? TRUST_UNVERIFIED : TRUST_NONE;
    if (!list->servers.count || authorities_overlap(&then->authorities, &node->authorities))
        return TRUST_VERIFIED;
    return same_seeds && node->client && node->client == then->client ? TRUST_UNVERIFIED
                                                                      : TRUST_OTHER_CA;
}

bool membership_has_moved(const struct membership *then, const struct membership *node)
{
    return then->authorities.length && node->client != then->client &&
           !authorities_overlap(&then->authorities, &node->authorities);
}

bool saved_list_binds(const struct saved_list *list, const struct membership *node)
{
    const struct membership *then = &list->learned_as;
    return !membership_has_moved(then, node) &&
           (node->client == then->client || buffer_equal(&then->seeds, &node->seeds));
}

usec saved_check_delay(const struct pool *pool, unsigned rounds, uint64_t *random)
{
    usec interval = pool->rules->standby_interval;
    usec wait = pool_count_usable(pool) ? IDLE_CHECK_DELAY * interval
                                        : MIN(FIRST_CHECK_DELAY << MIN(rounds, 16), interval);
    return random_scale(random, wait, 70, 100);
}

bool authorities_overlap(const struct buffer *ours, const struct buffer *authorities)
{
    for (size_t at = 0, length; ours->length && at < authorities->length; at += length) {
        length = strcspn(authorities->data + at, "\n") + 1;
        if (memmem(ours->data, ours->length, authorities->data + at, length))
            return true;
    }
    return false;
}
