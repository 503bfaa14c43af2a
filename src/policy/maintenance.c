#include "policy/maintenance.h"
#include "base/random.h"
#include "base/text.h"
#include "policy/private.h"

bool maintenance_lists(const struct server *server)
{
    const struct pool *pool = server->pool;
    struct host by_address = server_host(server), by_name = {.address.port = server->address.port};
    text_copy(by_name.name, sizeof by_name.name, server->name);
    for (size_t i = 0; i < pool->drained_count; i++)
        if (host_overlaps(&pool->drained[i], &by_address) ||
            (by_name.name[0] && host_overlaps(&pool->drained[i], &by_name)))
            return true;
    return false;
}

void maintenance_set(struct pool *pool, const struct host *hosts, size_t count, usec now)
{
    struct server *server;
    pool->drained = hosts;
    pool->drained_count = count;
    POOL_FOREACH (server, pool)
        if (!(server->drained = maintenance_lists(server)))
            server->maintenance = (struct maintenance){0};
    pool_wake(pool, now);
}

static bool could_replace(const struct server *server)
{
    return server_is_usable(server) && !server->drained;
}

bool maintenance_applies(const struct server *server)
{
    const struct server *other;
    if (!server->drained)
        return false;
    POOL_FOREACH (other, server->pool)
        if (could_replace(other))
            return true;
    return false;
}

static bool replacement_answered(const struct pool *pool, usec since, usec now)
{
    const struct server *other;
    POOL_FOREACH (other, pool)
        if (could_replace(other) && other->health.checks[CHECK_READY].answered_at >= since &&
            !health_is_doubtful(other, now))
            return true;
    return false;
}

/* The wait starts again whenever there is nowhere else to go, so that a fleet does not move all at
 * once to the first server that returns. A standby's verdict may be old, so it is asked again. */
bool maintenance_next(struct server *server, struct pass *pass, struct action *action)
{
    struct maintenance *drain = &server->maintenance;
    struct pool *pool = server->pool;
    if (!server->connection_count || !maintenance_applies(server)) {
        *drain = (struct maintenance){0};
        return false;
    }
    if (!drain->began_at)
        *drain = (struct maintenance){
            .began_at = pass->now, .jitter = (unsigned)random_scale(&pool->random, 1000, 100, 120)};
    if (!pass_due(pass, drain->began_at + pool->rules->drain_timeout * drain->jitter / 1000))
        return false;
    if (!drain->expired_at) {
        drain->expired_at = pass->now;
        probing_ask_others(server, CHECK_READY, pass->now);
    }
    if (!replacement_answered(pool, drain->expired_at, pass->now))
        return false;
    closing_close_all(server, CLOSE_DRAINED, drain->began_at, pass->now, action);
    text_copy(server->eviction.cause, REASON_SIZE, "drain-file lists it");
    action->maintenance = true;
    return true;
}
