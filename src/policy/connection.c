#include "policy/connection.h"
#include "policy/private.h"

/* With TLS framing, HTTP/2's control frames are shorter than this, and requests are longer. */
#define MIN_REQUEST_BYTES 56
/* A client's Finished message is longer than this, and an alert is shorter. */
#define MIN_FINISHED_BYTES 48
#define CHANGE_CIPHER_SPEC_BYTES 6 /* which may come alone, before either */

#define LOST_AFTER (4 * FLOW_AUDIT_INTERVAL)
#define LOST_AFTER_RETRIES 2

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
    /* A first connection brings faster probes. On a bad server it may also have to be closed. */
    const struct health *health = &server->health;
    bool good = health->usable && !server->drained && !health->silence.suspected_at &&
                !health->checks[CHECK_READY].failing_since &&
                !health->checks[CHECK_READ].failing_since;
    pool_wake(server->pool, good ? MAX(probing_due(server, 1), now) : now);
}

void pool_detach(struct pool_connection *connection, usec now)
{
    struct server *server = connection->server;
    TAILQ_REMOVE(&server->connections, connection, entry);
    connection->server = NULL;
    if (now - connection->opened_at < LONG_LIVED)
        server->dropped_at = now;
    if (--server->connection_count == 0 &&
        (!server_is_usable(server) || server->closing.began_at || server->drained))
        pool_wake(server->pool, now);
}

void connection_in_handshake(struct pool_connection *connection)
{
    connection->handshake_left = MIN_FINISHED_BYTES;
}

void connection_sent(struct pool_connection *connection, size_t bytes, usec now)
{
    struct server *server = connection->server;
    connection->active_at = now;
    connection->handshake_left -= (uint8_t)MIN(bytes, connection->handshake_left);
    /* After an alert, the client's next dial may be accepted before its close is read. */
    if (connection->handshake_left &&
        connection->handshake_left < MIN_FINISHED_BYTES - CHANGE_CIPHER_SPEC_BYTES)
        server->health.client_failed_at = now;
    if (bytes >= MIN_REQUEST_BYTES && !connection->request_at)
        connection->request_at = now;
    connection->sent += bytes;
    server->counts.sent += bytes;
    server->health.silence.has_request |= bytes >= MIN_REQUEST_BYTES;
    health_asked(server, now, now);
}

void connection_received(struct pool_connection *connection, size_t bytes, usec now)
{
    connection->active_at = now;
    connection->request_at = 0;
    connection->received += bytes;
    connection->server->counts.received += bytes;
    health_heard(connection->server, now);
}

void connection_ended(struct pool_connection *connection, bool by_server, bool stalled, usec now)
{
    struct server *server = connection->server;
    if (connection->ended)
        return;
    connection->ended = true;
    choice_note_departure(server, now);
    /* A server that closes before its first byte may only have been sent nonsense. */
    bool cut_off = by_server && connection->received;
    bool unserved = connection->request_at &&
                    (cut_off || now - connection->request_at >= patience_limit(server, now));
    if (unserved || stalled || connection->handshake_left)
        server->health.client_failed_at = now;
    if (connection->handshake_left)
        probing_check_certificate(server, now);
}

/* A flow is lost only if it stays stalled while its server answers on other connections. */
bool connection_audit(struct pool_connection *connection, const struct flow_sample *sample,
                      usec now)
{
    struct server *server = connection->server;
    if (!sample->retries || (uint32_t)sample->acked != connection->acked)
        connection->stalled_at = connection->excused = 0;
    connection->acked = (uint32_t)sample->acked;
    if (!sample->retries)
        return false;

    /* The kernel backs off, so a flow may resume long after its server. Count later retries only.
     */
    if (!connection->stalled_at || server->health.silence.suspected_at ||
        server->health.resumed_at > connection->stalled_at) {
        connection->stalled_at = now;
        connection->excused = (uint8_t)MIN(sample->retries, UINT8_MAX);
    }
    if (now - connection->stalled_at < LOST_AFTER ||
        sample->retries < (unsigned)connection->excused + LOST_AFTER_RETRIES ||
        server->health.heard_at < now - FLOW_AUDIT_INTERVAL) {
        health_asked(server, now, now);
        return false;
    }
    connection_lost(connection, now);
    return true;
}

void connection_lost(struct pool_connection *connection, usec now)
{
    connection->server->pool->counts.closed[CLOSE_LOST]++;
    connection->server->health.client_failed_at = now;
}
