#include "policy/evidence/home.h"
#include "base/random.h"
#include "policy/pass.h"

#include <string.h>

#define UNKNOWN_LIST UINT64_MAX

/* Ports are left out, since `discovery-port` may replace them. */
static bool has_ip(const struct address_set *list, const struct address *address)
{
    for (size_t i = 0; i < list->count; i++)
        if (memcmp(list->items[i].ip, address->ip, sizeof address->ip) == 0)
            return true;
    return false;
}

static uint64_t hash_list(const struct address_set *list)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < list->count; i++)
        hash += hash_bytes(0, list->items[i].ip, sizeof list->items[i].ip);
    return hash;
}

void home_set(struct pool *pool, uint64_t cluster, bool rejoined, usec now)
{
    pool->home.saved = cluster;
    pool->home.rejoined = rejoined;
    pool_wake(pool, now);
}

void home_recall_apart(struct server *server, usec now)
{
    struct home *home = &server->pool->home;
    if (!home->saved || home->listed_at)
        return;
    home->cluster = home->saved;
    server->allegiance.apart = true;
    server->allegiance.list = UNKNOWN_LIST;
    pool_wake(server->pool, now);
}

void home_listed(struct server *source, const struct address_set *list, usec sent_at, usec now)
{
    struct home *home = &source->pool->home;
    home->list = hash_list(list);
    source->allegiance.apart = false;
    source->allegiance.differs_since = 0;
    home->cluster = source->allegiance.cluster;
    home->listed_at = sent_at;
    home->source = has_ip(list, &source->address) ? source->address : (struct address){0};
    pool_wake(source->pool, now);
}

/* Behind a balancer, discovery's source may be any of the servers that it lists. */
static bool lacks_source(const struct pool *pool, const struct address_set *list)
{
    const struct server *server;
    if (pool->home.source.family)
        return !has_ip(list, &pool->home.source);
    POOL_FOREACH (server, pool)
        if (server->sources & SOURCE_BIT(SOURCE_CLUSTER) && !has_ip(list, &server->address))
            return true;
    return false;
}

/* One etcd can't give a list, then another, and then the first again. */
void home_take(struct server *server, enum check check, const struct answer *answer, usec sent_at)
{
    struct allegiance *its = &server->allegiance;
    struct home *home = &server->pool->home;
    if (answer->release.rank)
        *(check == CHECK_NODE ? &home->kubelet : &its->release) = answer->release;
    if (answer->cluster)
        its->cluster = answer->cluster;
    if (!answer->list || !answer->list->count)
        return;
    uint64_t list = hash_list(answer->list);
    bool differs = list != home->list && lacks_source(server->pool, answer->list);
    bool again = list == its->list && its->differs_since && its->differs_since < home->listed_at &&
                 home->listed_at <= sent_at;
    its->apart = differs && (again || its->apart);
    if (!differs || list != its->list || !its->differs_since)
        its->differs_since = differs ? sent_at + answer->latency : 0;
    its->list = list;
}
