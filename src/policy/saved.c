#include "policy/saved.h"

#include <string.h>

/* If the clock is wrong at boot, a former server must still be tried before it expires. */
#define MAX_LOADED_AGE (FORMER_MAX_AGE - HOUR)

void saved_list_clear(struct saved_list *list)
{
    buffer_clear(&list->authorities);
    buffer_clear(&list->seeds);
    list->servers.count = list->former_count = 0;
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

void saved_list_update(struct saved_list *list, const struct address_set *listed, int64_t wall_now)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->former_count; i++)
        if (!address_set_has(listed, &list->former[i].address) &&
            wall_now - list->former[i].delisted < FORMER_MAX_AGE / SECOND)
            list->former[kept++] = list->former[i];
    list->former_count = kept;
    for (size_t i = 0; i < list->servers.count; i++)
        if (!address_set_has(listed, &list->servers.items[i]))
            add_former(list, (struct former){list->servers.items[i], MAX(wall_now, 0)});
    list->servers = *listed;
}

usec saved_delisted_at(const struct former *former, int64_t wall_now, usec now)
{
    return now - CLAMP(wall_now - former->delisted, 0, MAX_LOADED_AGE / SECOND) * SECOND;
}

enum trust saved_list_trust(const struct saved_list *list, const struct buffer *authorities,
                            const struct buffer *seeds)
{
    if (!authorities->length)
        return buffer_equal(&list->seeds, seeds) ? TRUST_UNVERIFIED : TRUST_NONE;
    return !list->servers.count || authorities_overlap(&list->authorities, authorities)
               ? TRUST_VERIFIED
               : TRUST_OTHER_CLUSTER;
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
