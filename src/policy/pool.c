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

void pool_set_checks(struct pool *pool, bool probes_readyz, bool has_credentials, usec now)
{
    struct server *server;
    pool->probes_readyz = probes_readyz;
    pool->can_read = probes_readyz && has_credentials;
    POOL_FOREACH (server, pool)
        health_ask_again(server, now);
    state_update(pool, now);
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
    state_update(pool, now);
    choice_find_near(pool);

    struct pass pass = {.now = now, .next = NEVER, .usable_count = pool_count_usable(pool)};
    /* A change is reported before whatever follows from it, and probing_next() may make one. */
    POOL_FOREACH (server, pool)
        if (members_next(server, &pass, action) || state_next(server, &pass, action) ||
            probing_next(server, &pass, action) || state_next(server, &pass, action) ||
            closing_next(server, &pass, action) || maintenance_next(server, &pass, action))
            break;
    bool acts = server || rebalance_next(pool, &pass, action);
    pool_wake(pool, acts ? now : pass.next);
    return acts;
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

const char *fault_name(enum fault fault)
{
    static const char *const names[FAULT_COUNT] = {
        [FAULT_SILENT] = "silent",           [FAULT_REFUSED] = "refused",
        [FAULT_SHUTDOWN] = "shutdown",       [FAULT_ANSWER] = "answer",
        [FAULT_READYZ] = "readyz",           [FAULT_REQUESTS] = "requests",
        [FAULT_CERTIFICATE] = "certificate",
    };
    return names[fault];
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
        [CLOSE_DEAD] = "dead",       [CLOSE_DRAINED] = "drained",
        [CLOSE_FAILING] = "failing", [CLOSE_REBALANCED] = "rebalanced",
        [CLOSE_LOST] = "lost",
    };
    return names[close_reason];
}
