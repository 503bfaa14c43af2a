#include "policy/pool.h"
#include "base/text.h"
#include "policy/private.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct pool *pool_new(const char *name, const struct rules *rules, uint64_t identity, uint64_t seed)
{
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    TAILQ_INIT(&pool->servers);
    text_copy(pool->name, sizeof pool->name, name);
    pool->rules = rules;
    pool->identity = identity;
    pool->random = seed;
    pool->keeps_former = true;
    pool->deadline = NEVER;
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    for (struct server *server = TAILQ_FIRST(&pool->servers), *next; server; server = next) {
        assert(!server->connection_count && !server->attempt_count);
        next = TAILQ_NEXT(server, entry);
        free(server);
    }
    free(pool->forgotten);
    free(pool);
}

void pool_set_rules(struct pool *pool, const struct rules *rules, usec now)
{
    pool->rules = rules;
    memset(&pool->rebalance, 0, sizeof pool->rebalance);
    struct server *server;
    POOL_FOREACH (server, pool)
        choice_classify(server);
    pool_wake(pool, now);
}

static bool change_next(struct server *server, struct action *action)
{
    const struct health *health = &server->health;
    if (health->state == server->reported.state && health->usable == server->reported.usable)
        return false;
    *action = (struct action){.kind = ACTION_CHANGED,
                              .server = server,
                              .was = server->reported.state,
                              .lasted = health->since - server->reported.since};
    server->pool->counts.health_changes++;
    server->reported.state = health->state;
    server->reported.usable = health->usable;
    server->reported.since = health->since;
    return true;
}

bool pool_next(struct pool *pool, usec now, struct action *action)
{
    free(pool->forgotten);
    pool->forgotten = NULL;

    struct server *server;
    if (pool->deadline < now - PAUSE_THRESHOLD)
        POOL_FOREACH (server, pool)
            probing_skip_pause(server, now - pool->deadline, now);
    pool->deadline = NEVER;
    choice_find_near(pool);

    struct pass pass = {.now = now, .next = NEVER, .usable_count = pool_count_usable(pool)};
    /* A change is reported before whatever follows from it, and probing_next() may make one. */
    POOL_FOREACH (server, pool)
        if (members_next(server, &pass, action) || change_next(server, action) ||
            probing_next(server, &pass, action) || change_next(server, action) ||
            closing_next(server, &pass, action))
            break;
    bool acts = server || rebalance_next(pool, &pass, action);
    pool_wake(pool, acts ? now : pass.next);
    return acts;
}

void pool_attach(struct pool_connection *connection, struct server *server, usec now)
{
    *connection = (struct pool_connection){.server = server, .opened_at = now, .active_at = now};
    TAILQ_INSERT_TAIL(&server->connections, connection, entry);
    server->counts.connections++;
    choice_update_sticky(server, now);
    if (server->connection_count++ > 0)
        return;
    if (server->health.probing.probe_pending)
        health_await(server, now, now);
    if (server->health.silence.suspected_at)
        probing_ask_others(server, now);
    /* A first connection brings faster probes, or on a bad server, the question of closing it. */
    usec due = server->health.usable ? probing_probe_due(server, 1) : now;
    pool_wake(server->pool, MAX(due, now));
}

void pool_detach(struct pool_connection *connection, usec now)
{
    struct server *server = connection->server;
    TAILQ_REMOVE(&server->connections, connection, entry);
    connection->server = NULL;
    if (now - connection->opened_at < LONG_LIVED)
        server->dropped_at = now;
    if (--server->connection_count == 0 && !server_is_usable(server))
        pool_wake(server->pool, now);
}

void pool_lost(struct pool_connection *connection)
{
    connection->server->pool->counts.closed[CLOSE_LOST]++;
}

bool server_is_usable(const struct server *server)
{
    return server->health.usable && server->sources;
}

unsigned pool_count_usable(const struct pool *pool)
{
    unsigned count = 0;
    const struct server *server;
    POOL_FOREACH (server, pool)
        count += server_is_usable(server);
    return count;
}

unsigned server_connections(const struct server *server)
{
    return server->connection_count + server->accepted_count;
}

struct host server_host(const struct server *server)
{
    struct host host = {.address = server->address};
    if (host.address.family == AF_UNSPEC)
        memcpy(host.name, server->name, sizeof host.name);
    return host;
}

struct host_text server_label(const struct server *server)
{
    struct host host = server_host(server);
    return host_format(&host);
}

const char *state_name(enum state state)
{
    static const char *const names[STATE_COUNT] = {
        [STATE_READY] = "ready",         [STATE_UNKNOWN] = "unknown", [STATE_UNREADY] = "unready",
        [STATE_UNTRUSTED] = "untrusted", [STATE_DEAD] = "dead",
    };
    return names[state];
}

const char *source_name(enum source source)
{
    static const char *const names[SOURCE_COUNT] = {
        [SOURCE_SEED] = "seed",   [SOURCE_FILE] = "file",     [SOURCE_CLUSTER] = "cluster",
        [SOURCE_SAVED] = "saved", [SOURCE_FORMER] = "former",
    };
    return names[source];
}

const char *close_reason_name(enum close_reason close_reason)
{
    static const char *const names[CLOSE_REASON_COUNT] = {
        [CLOSE_DEAD] = "dead",
        [CLOSE_DRAINED] = "drained",
        [CLOSE_REBALANCED] = "rebalanced",
        [CLOSE_LOST] = "lost",
    };
    return names[close_reason];
}
