#include "daemon/pools.h"
#include "base/random.h"
#include "daemon/listeners.h"
#include "format/saved_list.h"
#include "os/clock.h"
#include "policy/members.h"
#include "sources/cluster.h"
#include "sources/expect.h"
#include "sources/saved.h"
#include "upstream/credentials.h"

#include <stdlib.h>
#include <string.h>

struct pools *pools_new(struct context *context)
{
    struct pools *pools = calloc(1, sizeof *pools);
    if (!pools)
        return NULL;
    pools->context = context;
    TAILQ_INIT(&pools->entries);
    return pools;
}

static struct pool_entry *find(const struct pools *pools, const char *name)
{
    struct pool_entry *entry;
    TAILQ_FOREACH (entry, &pools->entries, entry)
        if (strcmp(entry->balancer->config->name, name) == 0)
            break;
    return entry;
}

struct pool_entry *pools_find(const struct pools *pools, const char *name)
{
    struct pool_entry *entry = find(pools, name);
    return entry && !entry->balancer->retired ? entry : NULL;
}

/* A configuration lives as long as some pool uses it. */
static void release(struct pools *pools, struct config *config)
{
    const struct pool_entry *entry;
    TAILQ_FOREACH (entry, &pools->entries, entry)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of TAILQ_REMOVE */
        if (entry->config == config)
            return;
    config_free(config);
}

static void entry_free(struct pool_entry *entry)
{
    expect_free(entry->expect);
    discovery_free(entry->discovery);
    seeds_free(entry->seeds);
    balancer_free(entry->balancer);
    free(entry);
}

static void remove_entry(struct pools *pools, struct pool_entry *entry)
{
    struct config *config = entry->config;
    TAILQ_REMOVE(&pools->entries, entry, entry);
    entry_free(entry);
    release(pools, config);
}

void pools_free(struct pools *pools)
{
    if (!pools)
        return;
    saved_free(pools->saved);
    buffer_clear(&pools->authorities);
    for (struct pool_entry *entry = TAILQ_FIRST(&pools->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, entry);
        remove_entry(pools, entry);
    }
    free(pools);
}

static bool add_entry(struct pools *pools, struct config *config, const struct pool_config *pool)
{
    struct pool_entry *first = TAILQ_FIRST(&pools->entries), *entry = calloc(1, sizeof *entry);
    if (!entry)
        return false;
    entry->config = config;
    struct balancer *balancer = entry->balancer = balancer_new(pools->context, pool);
    struct balancer *apiservers = first ? first->balancer : balancer;
    if (!balancer || !(entry->seeds = seeds_new(balancer)) ||
        !(entry->discovery = discovery_new(balancer, apiservers)) ||
        !(entry->expect = expect_new(balancer, apiservers)) ||
        (!first && !(pools->saved = saved_new(balancer, entry->seeds)))) {
        entry_free(entry);
        return false;
    }
    TAILQ_INSERT_TAIL(&pools->entries, entry, entry);
    return true;
}

bool pools_prepare(struct pools *pools, struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++)
        if (!find(pools, config->pools[i].name) && !add_entry(pools, config, &config->pools[i]))
            return false;
    return true;
}

static uint32_t origin_of(const struct pool_config *pool)
{
    const char *parts[] = {pool->service.namespace, pool->service.name, pool->service.port};
    uint64_t hash = pool->port;
    for (size_t i = 0; i < COUNT(parts); i++)
        hash = parts[i] ? hash_bytes(hash, parts[i], strlen(parts[i]) + 1) : hash;
    return (uint32_t)hash;
}

static void configure_entry(struct pools *pools, struct pool_entry *entry, struct config *config,
                            const struct pool_config *pool)
{
    struct config *old = entry->config;
    bool moved = origin_of(pool) != entry->origin;
    struct server *server;
    entry->config = config;
    entry->origin = origin_of(pool);
    entry->balancer->retired = false;
    balancer_configure(entry->balancer, pool);
    POOL_FOREACH (server, entry->balancer->pool)
        if (moved || ports_reached_by(pools->context->ports, &server->address))
            members_remove(server, clock_now());
    release(pools, old);
}

void pools_commit(struct pools *pools, struct config *config)
{
    struct pool_entry *entry;
    TAILQ_FOREACH (entry, &pools->entries, entry)
        entry->balancer->retired = true;
    for (size_t i = 0; i < config->pool_count; i++)
        configure_entry(pools, find(pools, config->pools[i].name), config, &config->pools[i]);
    TAILQ_FOREACH (entry, &pools->entries, entry) {
        discovery_restart(entry->discovery);
        expect_restart(entry->expect);
    }
}

void pools_abort(struct pools *pools, struct config *config)
{
    for (struct pool_entry *entry = TAILQ_FIRST(&pools->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, entry);
        if (entry->config != config)
            continue;
        if (entry == TAILQ_FIRST(&pools->entries)) {
            saved_free(pools->saved);
            pools->saved = NULL;
        }
        TAILQ_REMOVE(&pools->entries, entry, entry);
        entry_free(entry);
    }
    config_free(config);
}

/* Returns whether the CA is now another cluster's. */
static bool follow_authorities(struct pools *pools)
{
    const struct buffer *now = tls_fingerprints(pools->context->credentials->tls);
    if (!now->length)
        return false;
    bool other = pools->authorities.length && !authorities_overlap(&pools->authorities, now);
    buffer_clear(&pools->authorities);
    buffer_add(&pools->authorities, now->data, now->length);
    return other;
}

void pools_refresh(struct pools *pools, struct watcher *watcher, bool new_credentials)
{
    bool other_cluster = new_credentials && follow_authorities(pools);
    struct pool_entry *entry;
    TAILQ_FOREACH (entry, &pools->entries, entry) {
        if (entry->balancer->retired)
            continue;
        if (other_cluster && entry->balancer->config->service.name)
            members_forget_learned(entry->balancer->pool, clock_now());
        seeds_refresh(entry->seeds, watcher);
        expect_refresh(entry->expect, watcher);
        if (!new_credentials)
            continue;
        enum probe_kind probe = entry->balancer->config->probe.kind;
        if (probe == PROBE_READYZ || probe == PROBE_HTTPS)
            balancer_ask_again(entry->balancer);
        discovery_restart(entry->discovery);
        expect_restart(entry->expect);
    }
    saved_refresh(pools->saved);
}

/* Gives a `port` pool the apiservers' hosts. The cluster's list goes first, so that a host which
 * it has dropped keeps its rank for a while here too. */
static void mirror(struct balancer *balancer, const struct pool *apiservers)
{
    static const enum source order[] = {SOURCE_CLUSTER, SOURCE_SAVED, SOURCE_FORMER, SOURCE_SEED,
                                        SOURCE_FILE};
    struct member members[POOL_MAX_SERVERS];
    for (size_t i = 0; i < COUNT(order); i++) {
        size_t count = 0;
        const struct server *server;
        POOL_FOREACH (server, apiservers) {
            if (!(server->sources & SOURCE_BIT(order[i])) || count == POOL_MAX_SERVERS)
                continue;
            members[count] = (struct member){.address = server->address,
                                             .name = server->name[0] ? server->name : NULL,
                                             .delisted_at = server->delisted_at};
            members[count].address.port = balancer->config->port;
            count += !ports_reached_by(balancer->context->ports, &members[count].address);
        }
        members_set(balancer->pool, order[i], members, count, clock_now());
    }
    balancer_schedule(balancer);
}

void pools_settle(struct pools *pools)
{
    const struct pool *apiservers = TAILQ_FIRST(&pools->entries)->balancer->pool;
    for (struct pool_entry *entry = TAILQ_FIRST(&pools->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, entry);
        if (entry->balancer->retired) {
            if (!entry->balancer->clients)
                remove_entry(pools, entry);
            continue;
        }
        if (entry->balancer->config->port)
            mirror(entry->balancer, apiservers);
        seeds_follow_health(entry->seeds);
        discovery_follow_health(entry->discovery);
        expect_follow_health(entry->expect);
    }
    saved_follow_pool(pools->saved);
}

void pools_report(const struct pools *pools, struct report *report)
{
    const struct config *config = pools->context->config;
    const struct pool_entry *first = TAILQ_FIRST(&pools->entries);
    report->pool_count = config->pool_count;
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct pool_entry *entry = find(pools, config->pools[i].name);
        struct pool_report *pool = &report->pools[i];
        pool->name = config->pools[i].name;
        pool->pool = entry->balancer->pool;
        pool->waiting = entry->balancer->waiting;
        pool->seed_error = seeds_trouble(entry->seeds);
        ports_report(pools->context->ports, pool);
        discovery_report((config->pools[i].port ? first : entry)->discovery, pool);
        expect_report(entry->expect, pool);
    }
}
