#include "proxy/pool_io.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void log_health(const struct action *action)
{
    const struct server *server = action->server;
    const struct health *health = &server->health;
    if (action->silences)
        log_info(
            "%s: %s is %s: %s (it was silent %u more time%s, and has now answered for a minute)",
            server->pool->name, server_label(server).text, state_name(health->state),
            health->reason, action->silences, action->silences == 1 ? "" : "s");
    else
        log_line(health->fault ? LOG_WARNING : LOG_INFO, "%s: %s is %s: %s (was %s for %s)",
                 server->pool->name, server_label(server).text, state_name(health->state),
                 health->reason, state_name(action->was), duration_brief(action->lasted).text);
}

static void log_listing(const struct action *action)
{
    const struct server *server = action->server;
    char sources[64] = "";
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        size_t length = strlen(sources);
        if (server->sources & SOURCE_BIT(source))
            snprintf(sources + length, sizeof sources - length, "%s%s", length ? ", " : "",
                     source_name(source));
    }
    if (!server->sources)
        log_info("%s: %s is removed: no source lists it", server->pool->name,
                 server_label(server).text);
    else
        log_info("%s: %s %s: %s", server->pool->name, server_label(server).text,
                 action->was_listed_by ? "has new sources" : "is added", sources);
}

static void reset_connections(struct server *server)
{
    while (!TAILQ_EMPTY(&server->connections))
        connection_reset(TAILQ_FIRST(&server->connections));
}

static void note_clients(struct server *server)
{
    const struct pool_connection *connection;
    size_t count = 0;
    TAILQ_FOREACH (connection, &server->connections, entry) {
        server->eviction.clients[count] = socket_peer_address(connection_client_fd(connection));
        count += server->eviction.clients[count].family != AF_UNSPEC;
        if (count == EVICTION_MAX_CLIENTS)
            break;
    }
}

static void log_eviction(const struct action *action)
{
    const struct server *server = action->server;
    const struct eviction *eviction = &server->eviction;
    struct buffer clients = {0};
    unsigned named = 0;
    for (; named < EVICTION_MAX_CLIENTS && eviction->clients[named].family != AF_UNSPEC; named++)
        buffer_printf(&clients, "%s%s",
                      named ? ", " : "; clients: ", address_format(&eviction->clients[named]).text);
    if (named && named < eviction->count)
        buffer_printf(&clients, " and %u more", eviction->count - named);
    log_line(
        action->maintenance ? LOG_INFO : LOG_WARNING,
        "%s: closing %u connection%s to %s: it has been %s for %s, and another server is usable%s",
        server->pool->name, eviction->count, eviction->count == 1 ? "" : "s",
        server_label(server).text,
        action->maintenance                     ? "drained"
        : action->close_reason == CLOSE_DEAD    ? "silent"
        : action->close_reason == CLOSE_FAILING ? "failing"
                                                : "unready",
        duration_brief(action->lasted).text, clients.data ? clients.data : "");
    buffer_clear(&clients);
}

static void close_connections(const struct action *action)
{
    struct server *server = action->server;
    if (action->connection) {
        log_info("%s: moving a connection from %s to rebalance, after %s", server->pool->name,
                 server_label(server).text,
                 duration_brief(clock_now() - action->connection->opened_at).text);
        connection_reset(action->connection);
        return;
    }
    note_clients(server);
    log_eviction(action);
    reset_connections(server);
}

static void carry_out(struct pool_io *io, const struct action *action)
{
    switch (action->kind) {
    case ACTION_PROBE:
    case ACTION_PING:
    case ACTION_RECHECK:
        prober_ask(&io->probers, action);
        break;
    case ACTION_CLOSE:
        close_connections(action);
        break;
    case ACTION_LOG:
        log_health(action);
        break;
    case ACTION_CHANGED:
        dialer_wake_all(&io->dialers);
        timer_expedite(io->clients.admission->update, 0);
        break;
    case ACTION_LISTED:
        log_listing(action);
        timer_expedite(io->clients.admission->update, 0);
        break;
    case ACTION_FORGET:
        prober_free(action->server);
        break;
    }
}

static void on_deadline(void *owner)
{
    struct pool_io *io = owner;
    struct action action;
    while (pool_next(io->pool, clock_now(), &action))
        carry_out(io, &action);
}

struct pool_io *pool_io_new(struct pool *pool, const struct upstream *upstream,
                            struct relay_hub *relays, struct admission *admission)
{
    struct pool_io *io = malloc(sizeof *io);
    if (!io)
        return NULL;
    *io = (struct pool_io){.pool = pool,
                           .clients = {.admission = admission, .pool_name = pool->name},
                           .dialers = {.loop = upstream->loop,
                                       .routes = upstream->routes,
                                       .pool = pool,
                                       .connections = &io->connections},
                           .probers = {.upstream = upstream}};
    connections_init(&io->connections, upstream->loop, pool, relays, &io->clients);
    tracking_timer_start(&io->timer, upstream->loop, &pool->deadline, on_deadline, io);
    return io;
}

void pool_io_free(struct pool_io *io)
{
    if (!io)
        return;
    while (!LIST_EMPTY(&io->dialers.all))
        dialer_reset(LIST_FIRST(&io->dialers.all));
    struct server *server;
    POOL_FOREACH (server, io->pool) {
        reset_connections(server);
        prober_free(server);
    }
    tracking_timer_stop(&io->timer);
    timer_set(&io->connections.audit_timer, NEVER);
    free(io);
}
