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
    struct pool_connection link;
    struct relay relay;
    struct balancer *balancer;
    LIST_ENTRY(connection) audit_entry;
    bool audited;
    bool kept_alive; /* set at the first audit, which most short connections never see */
};

static void start_audit(struct connection *connection, usec now)
{
    if (connection->audited)
        return;
    connection->audited = true;
    LIST_INSERT_HEAD(&connection->balancer->audits, connection, audit_entry);
    timer_expedite(&connection->balancer->audit_timer, now + AUDIT_INTERVAL);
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
    pool_detach(&connection->link, clock_now());
    balancer_client_left(connection->balancer);
    balancer_schedule(connection->balancer);
    free(connection);
}

static void note_lost(struct connection *connection)
{
    log_warning("%s: closing a connection to %s: its packets go unanswered (it was open for %s)",
                connection->balancer->config->name, server_label(connection->link.server).text,
                duration_brief(clock_now() - connection->link.opened_at).text);
    pool_lost(&connection->link);
}

static void on_traffic(struct relay *relay, enum side from, size_t bytes)
{
    struct connection *connection = CONTAINER_OF(relay, struct connection, relay);
    usec now = clock_now();
    if (from == SIDE_CLIENT || !bytes)
        start_audit(connection, now);
    if (bytes)
        (from == SIDE_CLIENT ? health_sent : health_received)(&connection->link, bytes, now);
    balancer_schedule(connection->balancer);
}

static void on_ended(struct relay *relay, enum side side, int cause)
{
    struct connection *connection = CONTAINER_OF(relay, struct connection, relay);
    if (side == SIDE_SERVER &&
        (cause == ETIMEDOUT || cause == EHOSTUNREACH || cause == ENETUNREACH))
        note_lost(connection);
    else if (cause)
        log_debug("%s: a connection to %s ended at the %s: %s", connection->balancer->config->name,
                  server_label(connection->link.server).text,
                  side == SIDE_SERVER ? "server" : "client", strerror(cause));
    connection_free(connection);
}

const struct relay_handlers connection_relay_handlers = {.traffic = on_traffic, .ended = on_ended};

void connection_open(struct balancer *balancer, struct server *server, struct relay_side sides[2],
                     size_t sent)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        for (size_t i = 0; i < 2; i++) {
            channel_reset(sides[i].channel);
            buffer_clear(&sides[i].unsent);
        }
        return;
    }
    usec now = clock_now();
    *connection = (struct connection){.balancer = balancer};
    balancer_client_came(balancer);
    pool_attach(&connection->link, server, now);
    if (sent)
        health_sent(&connection->link, sent, now);
    start_audit(connection, now);
    balancer_schedule(balancer);
    relay_start(&connection->relay, balancer->context->relays, sides);
}

void connection_reset(struct pool_connection *link)
{
    struct connection *connection = CONTAINER_OF(link, struct connection, link);
    relay_reset(&connection->relay);
    connection_free(connection);
}

void connection_export(struct pool_connection *link, struct relay_side sides[2])
{
    struct connection *connection = CONTAINER_OF(link, struct connection, link);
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
        connection_reset(&connection->link);
    else if (delivery == DELIVERY_DONE && !relay_is_half_closed(relay) &&
             !relay->flows[SIDE_CLIENT].blocked)
        stop_audit(connection);
}

void connection_audit_all(void *owner)
{
    struct balancer *balancer = owner;
    for (struct connection *each = LIST_FIRST(&balancer->audits), *next; each; each = next) {
        next = LIST_NEXT(each, audit_entry);
        audit(each);
    }
    if (!LIST_EMPTY(&balancer->audits))
        timer_set(&balancer->audit_timer, clock_now() + AUDIT_INTERVAL);
}
