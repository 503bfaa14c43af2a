#include "policy/maintenance.h"
#include "base/random.h"
#include "base/text.h"
#include "policy/pass.h"

static bool is_listed(const struct server *server)
{
    const struct pool *pool = server->pool;
    struct host by_address = server_host(server), by_name = {.address.port = server->address.port};
    text_copy(by_name.name, sizeof by_name.name, server->name);
    for (size_t i = 0; i < pool->drained_count; i++)
        if (host_overlaps(&pool->drained[i], &by_address) ||
            (by_name.name[0] && host_overlaps(&pool->drained[i], &by_name)))
            return true;
    for (size_t i = 0; i < pool->cluster_drains.count; i++)
        if (host_overlaps(&(struct host){.address = pool->cluster_drains.items[i].server},
                          &by_address))
            return true;
    return false;
}

void maintenance_classify(struct server *server, usec now)
{
    bool is_drained = is_listed(server);
    if (server->drained_at && !is_drained)
        server->undrained_at = now;
    note_spell(&server->drained_at, is_drained, now);
    pool_wake(server->pool, now);
}

void maintenance_init(struct server *server, usec now)
{
    server->spread = (unsigned)random_below(&server->pool->random, 1001);
    maintenance_classify(server, now);
}

void maintenance_set(struct pool *pool, const struct host *hosts, size_t count, usec now)
{
    struct server *server;
    pool->drained = hosts;
    pool->drained_count = count;
    POOL_FOREACH (server, pool)
        maintenance_classify(server, now);
}

static void set_cluster_drains(struct pool *pool, const struct cluster_drains *drains, usec now)
{
    bool changed = drains->count != pool->cluster_drains.count;
    for (size_t i = 0; i < drains->count && !changed; i++)
        changed = !address_equal(&drains->items[i].server, &pool->cluster_drains.items[i].server);
    pool->cluster_drains = *drains;
    if (changed)
        maintenance_set(pool, pool->drained, pool->drained_count, now);
}

void maintenance_take(const struct server *source, const struct cluster_drains *drains,
                      int64_t wall_now, usec sent_at, usec now)
{
    struct pool *pool = source->pool;
    struct cluster_drains live = {0};
    uint64_t own = pool->belonging.cluster;
    if (sent_at < pool->cluster_drains_at || source->verdict.foreign_since ||
        (own && source->allegiance.cluster != own))
        return;
    pool->cluster_drains_at = sent_at;
    for (size_t i = 0; i < drains->count; i++) {
        struct cluster_drain drain = drains->items[i];
        drain.until = now + (drain.expiry - wall_now) * SECOND;
        if (drain.until > now)
            live.items[live.count++] = drain;
    }
    set_cluster_drains(pool, &live, now);
}

void maintenance_follow(struct pool *pool, const struct pool *apiservers, usec now)
{
    set_cluster_drains(pool, &apiservers->cluster_drains, now);
}

void maintenance_expire(struct pool *pool, struct pass *pass)
{
    if (!pool->cluster_drains.count)
        return;
    struct cluster_drains live = {0};
    for (size_t i = 0; i < pool->cluster_drains.count; i++)
        if (!pass_due(pass, pool->cluster_drains.items[i].until))
            live.items[live.count++] = pool->cluster_drains.items[i];
    set_cluster_drains(pool, &live, pass->now);
}

void maintenance_restore(struct server *server, usec age, unsigned spread, usec now)
{
    if (server->drained_at)
        server->drained_at = MAX(now - age, 1);
    server->spread = spread;
}
