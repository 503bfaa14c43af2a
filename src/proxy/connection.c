#include "proxy/connection.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"
#include "policy/health.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define AUDIT_INTERVAL (4 * SECOND)

/* A connection is audited only while the kernel can't be left to watch it: when it is new, has
 * written to its server, or is half closed. A quiet one costs no wake-up. */
struct connection {
    struct pool_connection pooled;
    struct relay relay;
    struct connections *set;
    LIST_ENTRY(connection) audit_entry;
    bool audited;
    bool kept_alive; /* set at the first audit, which most short connections never see */
};

static void start_audit(struct connection *connection, usec now)
{
    if (connection->audited)
        return;
    connection->audited = true;
    LIST_INSERT_HEAD(&connection->set->audits, connection, audit_entry);
    timer_expedite(&connection->set->audit_timer, now + AUDIT_INTERVAL);
}

static void stop_audit(struct connection *connection)
{
    if (connection->audited)
        LIST_REMOVE(connection, audit_entry);
    connection->audited = false;
}

static void connection_free(struct connection *connection)
{
    stop_audit(connection);
    pool_detach(&connection->pooled, clock_now());
    admission_count(connection->set->clients, -1);
    free(connection);
}

static void note_lost(struct connection *connection)
{
    log_warning("%s: closing a connection to %s: its packets go unanswered (it was open for %s)",
                connection->set->clients->pool_name, server_label(connection->pooled.server).text,
                duration_brief(clock_now() - connection->pooled.opened_at).text);
    pool_lost(&connection->pooled);
}

static void on_traffic(struct relay *relay, enum side from, size_t bytes)
{
    struct connection *connection = CONTAINER_OF(relay, struct connection, relay);
    usec now = clock_now();
    if (from == SIDE_CLIENT || !bytes)
        start_audit(connection, now);
    if (bytes)
        (from == SIDE_CLIENT ? health_sent : health_received)(&connection->pooled, bytes, now);
}

static void on_ended(struct relay *relay, enum side side, int cause)
{
    struct connection *connection = CONTAINER_OF(relay, struct connection, relay);
    if (side == SIDE_SERVER &&
        (cause == ETIMEDOUT || cause == EHOSTUNREACH || cause == ENETUNREACH))
        note_lost(connection);
    else if (cause)
        log_debug("%s: a connection to %s ended at the %s: %s", connection->set->clients->pool_name,
                  server_label(connection->pooled.server).text,
                  side == SIDE_SERVER ? "server" : "client", strerror(cause));
    connection_free(connection);
}

const struct relay_handlers connection_relay_handlers = {.traffic = on_traffic, .ended = on_ended};

void connection_open(struct connections *set, struct server *server, struct relay_side sides[2],
                     size_t sent)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        relay_side_reset(&sides[SIDE_CLIENT]);
        relay_side_reset(&sides[SIDE_SERVER]);
        return;
    }
    usec now = clock_now();
    *connection = (struct connection){.set = set};
    admission_count(set->clients, 1);
    pool_attach(&connection->pooled, server, now);
    if (sent)
        health_sent(&connection->pooled, sent, now);
    start_audit(connection, now);
    relay_start(&connection->relay, set->relays, sides);
}

void connection_reset(struct pool_connection *pooled)
{
    struct connection *connection = CONTAINER_OF(pooled, struct connection, pooled);
    relay_reset(&connection->relay);
    connection_free(connection);
}

void connection_export(struct pool_connection *pooled, struct relay_side sides[2])
{
    struct connection *connection = CONTAINER_OF(pooled, struct connection, pooled);
    relay_export(&connection->relay, sides);
    connection_free(connection);
}

static void audit(struct connection *connection)
{
    struct relay *relay = &connection->relay;
    int fd = relay->channels[SIDE_SERVER]->fd;
    if (!connection->kept_alive)
        socket_keep_alive(fd);
    connection->kept_alive = true;

    enum delivery delivery = socket_delivery(fd);
    if (delivery == DELIVERY_LOST)
        note_lost(connection);
    if (delivery == DELIVERY_LOST || relay_ended_side_failed(relay))
        connection_reset(&connection->pooled);
    else if (delivery == DELIVERY_DONE && !relay_is_half_closed(relay) &&
             !relay->flows[SIDE_CLIENT].blocked)
        stop_audit(connection);
}

/* Finds flows that were lost while their server stayed healthy. */
static void audit_all(void *owner)
{
    struct connections *set = owner;
    for (struct connection *each = LIST_FIRST(&set->audits), *next; each; each = next) {
        next = LIST_NEXT(each, audit_entry);
        audit(each);
    }
    if (!LIST_EMPTY(&set->audits))
        timer_set(&set->audit_timer, clock_now() + AUDIT_INTERVAL);
}

void connections_init(struct connections *set, struct loop *loop, struct relay_hub *relays,
                      struct pool_clients *clients)
{
    *set = (struct connections){.relays = relays, .clients = clients};
    timer_init(&set->audit_timer, loop, audit_all, set);
}
