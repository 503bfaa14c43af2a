#include "policy/members.h"
#include "base/random.h"
#include "base/text.h"
#include "policy/evidence/evidence.h"
#include "policy/maintenance.h"
#include "policy/plan/plan.h"
#include "policy/verdict/choice.h"
#include "policy/verdict/state.h"

#include <stdlib.h>
#include <string.h>

#define DELISTED_GRACE                                                                             \
    MINUTE /* lists can be partial, so a delisted server keeps its rank a while */

#define NAMED (SOURCE_BIT(SOURCE_SEED) | SOURCE_BIT(SOURCE_FILE))
#define FORMER SOURCE_BIT(SOURCE_FORMER)

bool address_set_has(const struct address_set *set, const struct address *address)
{
    for (size_t i = 0; i < set->count; i++)
        if (address_equal(&set->items[i], address))
            return true;
    return false;
}

bool address_set_add(struct address_set *set, const struct address *address)
{
    if (address_set_has(set, address))
        return true;
    if (set->count == POOL_MAX_SERVERS)
        return false;
    set->items[set->count++] = *address;
    return true;
}

struct server *members_find(struct pool *pool, const struct member *member)
{
    struct server *server;
    POOL_FOREACH (server, pool)
        if (address_equal(&server->address, &member->address) &&
            (member->address.family != AF_UNSPEC || strcmp(server->name, member->name) == 0))
            break;
    return server;
}

struct server *members_get(struct pool *pool, const struct member *member, usec now)
{
    struct server *server = members_find(pool, member);
    if (server)
        return server;
    if (pool->server_count == POOL_CAPACITY || !(server = calloc(1, sizeof *server)))
        return NULL;

    server->pool = pool;
    server->address = member->address;
    text_copy(server->name, sizeof server->name, member->name ? member->name : "");
    while (set_has(&pool->slots, server->slot))
        server->slot++;
    set_put(&pool->slots, server->slot, true);
    struct host_text label = server_label(server);
    server->affinity = hash_bytes(pool->identity, label.text, strlen(label.text));
    TAILQ_INIT(&server->connections);
    evidence_init(server, now);
    state_init(server, now);
    news_init(server);
    choice_classify(server);
    maintenance_init(server, now);
    TAILQ_INSERT_TAIL(&pool->servers, server, entry);
    pool->server_count++;
    return server;
}

static void set_sources(struct server *server, unsigned sources, usec now)
{
    if (sources == server->sources)
        return;
    server->sources = sources;

    pool_wake(server->pool, now);
}

static void set_name(struct server *server, const char *name, usec now)
{
    if (server->address.family == AF_UNSPEC || strcmp(server->name, name) == 0)
        return;
    text_copy(server->name, sizeof server->name, name);
    choice_classify(server);
    maintenance_classify(server, now);
}

/* Of two servers that were delisted together, forget the unusable one first. */
static bool is_staler(const struct server *a, const struct server *b)
{
    return a->delisted_at != b->delisted_at ? a->delisted_at < b->delisted_at : !a->verdict.usable;
}

static void bound_former(struct pool *pool, usec now)
{
    for (;;) {
        unsigned count = 0;
        struct server *server, *stalest = NULL;
        POOL_FOREACH (server, pool) {
            if (!(server->sources & FORMER))
                continue;
            count++;
            if (!stalest || is_staler(server, stalest))
                stalest = server;
        }
        if (count <= (pool->keeps_former ? FORMER_MAX_COUNT : 0))
            return;
        set_sources(stalest, stalest->sources & ~FORMER, now);
    }
}

static void omit(struct server *server, enum source source, usec now)
{
    unsigned sources = server->sources & ~SOURCE_BIT(source);
    if (source == SOURCE_CLUSTER && (server->sources & SOURCES_LEARNED)) {
        server->delisted_at = now;
        server->keeps_rank_until = sources != server->sources ? now + DELISTED_GRACE : 0;
        sources = (sources & ~SOURCES_LEARNED) | FORMER;
    }
    if (!(sources & NAMED))
        set_name(server, "", now);
    set_sources(server, sources, now);
}

static void include(struct server *server, enum source source, const struct member *member,
                    usec now)
{
    unsigned sources = server->sources;
    if (SOURCE_BIT(source) & NAMED) {
        if (member->name || !(sources & NAMED & ~SOURCE_BIT(source)))
            set_name(server, member->name ? member->name : "", now);
    } else {
        sources &= NAMED; /* the three learned sources exclude each other */
        server->delisted_at = member->delisted_at;
    }
    set_sources(server, sources | SOURCE_BIT(source), now);
}

bool members_set(struct pool *pool, enum source source, const struct member *members, size_t count,
                 usec now)
{
    bool whole = count <= POOL_MAX_SERVERS;
    struct server_set included = {0};
    struct server *server;
    for (size_t i = 0; i < MIN(count, POOL_MAX_SERVERS); i++) {
        if (!(server = members_get(pool, &members[i], now))) {
            whole = false;
        } else if (!set_has(&included, server->slot)) {
            set_put(&included, server->slot, true);
            include(server, source, &members[i], now);
        }
    }
    /* If some could not be added, keep the old members as well. */
    if (!whole && count <= POOL_MAX_SERVERS)
        return false;
    POOL_FOREACH (server, pool)
        if (!set_has(&included, server->slot))
            omit(server, source, now);
    bound_former(pool, now);
    return whole;
}

void members_restore(struct server *server, enum source source, usec now)
{
    struct member member = {.name = server->name, .delisted_at = now};
    include(server, source, &member, now);
}

void members_remove(struct server *server, usec now)
{
    set_sources(server, 0, now);
}

void members_forget_learned(struct pool *pool, usec now)
{
    struct server *server;
    POOL_FOREACH (server, pool) {
        server->keeps_rank_until = 0;
        set_sources(server, server->sources & NAMED, now);
    }
}

bool members_next(struct server *server, struct pass *pass, struct action *action)
{
    struct pool *pool = server->pool;
    if ((server->sources & FORMER) && pass_due(pass, server->delisted_at + FORMER_MAX_AGE))
        set_sources(server, server->sources & ~FORMER, pass->now);

    if (server->sources != server->reported_sources) {
        *action = (struct action){
            .kind = ACTION_LISTED, .server = server, .was_listed_by = server->reported_sources};
        server->reported_sources = server->sources;
        return true;
    }
    if (server->sources || server->connection_count || server->attempt_count)
        return false;

    TAILQ_REMOVE(&pool->servers, server, entry);
    set_put(&pool->slots, server->slot, false);
    pool->server_count--;
    choice_forget(server);
    pool->forgotten = server;
    *action = (struct action){.kind = ACTION_FORGET, .server = server};
    return true;
}

void members_free_forgotten(struct pool *pool)
{
    free(pool->forgotten);
    pool->forgotten = NULL;
}
