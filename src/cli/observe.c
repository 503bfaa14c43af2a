#include "cli/observe.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"
#include "policy/verdict/state.h"
#include "upstream/name.h"

#include <stdio.h>
#include <string.h>

#define OBSERVE_TIMEOUT (30 * SECOND)
#define READ_TIMEOUT (20 * SECOND) /* a read that hangs is a fault only after a while */

/* The daemon may have learned servers from files that the command's user can't read. */
static void add_learned(struct pool *pool, const json_t *status)
{
    size_t i, j;
    const json_t *each, *name;
    json_array_foreach (json_object_get(status, "servers"), i, each) {
        struct member member = {0};
        struct error ignored;
        struct server *server;
        if (!address_parse(json_text_of(each, "address"), &member.address, &ignored) ||
            members_find(pool, &member))
            continue;
        json_array_foreach (json_object_get(each, "sources"), j, name)
            for (enum source source = SOURCE_CLUSTER; source <= SOURCE_FORMER; source++)
                if (json_is_string(name) &&
                    strcmp(json_string_value(name), source_name(source)) == 0 &&
                    (server = members_get(pool, &member, clock_now())))
                    members_restore(server, source, clock_now());
    }
}

/* A server that is silent for ANSWER_TIMEOUT counts as having a verdict. */
static bool is_observed(const struct sources *sources, const struct pool *apiservers)
{
    struct pool_report report = {0};
    const struct server *server;
    POOL_FOREACH (server, sources->pool) {
        const struct verdict *verdict = &server->verdict;
        bool waited = clock_now() - verdict->since >= ANSWER_TIMEOUT;
        bool silent = waited && (verdict->state == STATE_DEAD || !server->evidence.heard_at);
        if (server->sources && !silent && !state_is_settled(server) &&
            clock_now() - verdict->since < READ_TIMEOUT)
            return false;
    }
    sources_report(sources, &report);
    return seeds_are_resolved(sources->seeds) &&
           (!sources->saved || saved_is_checked(sources->saved)) &&
           !(report.awaits_api && pool_count_usable(apiservers));
}

void observe_pools(struct pool_table *pools, const json_t *status)
{
    const struct pool_entry *entry, *first = TAILQ_FIRST(&pools->entries);

    TAILQ_FOREACH (entry, &pools->entries, entry)
        add_learned(entry->pool, fetch_pool_status(status, entry->pool->name));

    /* The first pass must not wait for an event, since a node may have no source at all. */
    timer_expedite(pools->admission.update, 0);
    for (usec deadline = clock_now() + OBSERVE_TIMEOUT;
         loop_run_once(pools->upstream->loop) && clock_now() < deadline;) {
        bool done = pools->admission.update->at == NEVER;
        TAILQ_FOREACH (entry, &pools->entries, entry)
            done &= entry->pool->deadline > clock_now() && is_observed(entry->sources, first->pool);
        if (done)
            return;
    }
}

static bool is_listener(const struct host *host, void *owner)
{
    const struct config *config = owner;
    for (size_t i = 0; i < config->pool_count; i++)
        for (size_t j = 0; j < config->pools[i].listen_count; j++)
            if (socket_host_reaches(host, &config->pools[i].listen[j]))
                return true;
    return false;
}

static void update(void *pools)
{
    pool_table_update(pools);
}

enum exit_status observe_run(struct config *config,
                             enum exit_status (*run)(struct pool_table *pools, void *owner),
                             void *owner)
{
    log_configure(LOG_ERR, false);

    struct timer timer;
    struct upstream upstream = {.loop = loop_new(), .credentials = credentials_new()};
    struct pool_table pools = {.upstream = &upstream, .admission.update = &timer};
    enum exit_status status;
    timer_init(&timer, upstream.loop, update, &pools);
    if (upstream.loop && upstream.credentials &&
        (upstream.routes = routes_new(upstream.loop, NULL, is_listener, config)) &&
        pool_table_prepare(&pools, config)) {
        pool_table_commit(&pools, config);
        pool_table_refresh(&pools);
        status = run(&pools, owner);
    } else {
        pool_table_abort(&pools, config);
        status = terminal_fail(EXIT_RUNTIME, "out of memory");
    }
    routes_free(upstream.routes);
    pool_table_clear(&pools);
    timer_set(&timer, NEVER);
    credentials_free(upstream.credentials);
    loop_free(upstream.loop);
    return status;
}

static bool address_accepts(const struct address *address)
{
    struct fetch fetch;
    struct loop *loop = loop_new();
    fetch_start(&fetch, loop,
                &(struct http_request){.route.address = *address, .timeout = 2 * SECOND});
    fetch_await(&fetch, loop);
    http_reply_clear(&fetch.result.reply);
    loop_free(loop);
    return fetch.result.failure.kind == FAILURE_NONE;
}

bool host_accepts(const struct upstream *upstream, const struct host *host)
{
    if (!host->name[0])
        return address_accepts(&host->address);
    struct name *name = name_new(upstream->loop, NULL, host->name, (struct name_handlers){0}, NULL);
    bool accepts = false;
    while (name && !name->dns.count && !name->last_error.text[0] && loop_run_once(upstream->loop))
        continue;
    for (size_t i = 0; name && i < name->dns.count && !accepts; i++) {
        struct address address = name->dns.addresses[i];
        address.port = host->address.port;
        accepts = address_accepts(&address);
    }
    name_free(name);
    return accepts;
}

struct address dialled_form(const struct address *listener)
{
    return address_is_wildcard(listener) ? address_loopback(listener->family, listener->port)
                                         : *listener;
}

struct host client_address(const struct config *config)
{
    return (struct host){.address = dialled_form(config->pools[0].listen)};
}

struct host_text server_description(const struct server *server)
{
    struct host_text text = server_label(server);
    if (server->name[0] && server->address.family != AF_UNSPEC)
        snprintf(text.text, sizeof text.text, "%s (%.200s)", address_format(&server->address).text,
                 server->name);
    return text;
}

bool address_is_local(const struct address *address)
{
    return socket_reaches(address,
                          &(struct address){.family = address->family, .port = address->port});
}
