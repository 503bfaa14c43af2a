#include "policy/health.h"
#include "base/text.h"
#include "policy/private.h"

/* What an idle server may spend on a probe. More than that is distance, even where the kernel
 * can't see it, as behind a proxy. */
#define SERVICE_TIME (4 * MILLISECOND)
#define RETRY_LOCAL_ERROR SECOND
/* When anonymous probes draw 401 too, the credentials are tried again this often. */
#define RETRY_CREDENTIALS (5 * MINUTE)

void health_set(struct server *server, enum state state, bool usable, const char *reason, usec now)
{
    struct health *health = &server->health;
    if (state != health->state || usable != health->usable)
        health->since = now;
    health->state = state;
    health->usable = usable;
    health->refused = false;
    text_copy(health->reason, sizeof health->reason, reason);
    if (!usable)
        closing_remove_witness(server, now);
    pool_wake(server->pool, now);
}

static void note_asked(struct server *server, usec since, usec now)
{
    struct silence *silence = &server->health.silence;
    if (silence->asked_at)
        return;
    silence->asked_at = since;
    pool_wake(server->pool, MAX(since + patience_grace(server), now));
}

void health_await(struct server *server, usec since, usec now)
{
    struct silence *silence = &server->health.silence;
    since = MAX(since, server->health.heard_at);
    note_asked(server, since, now);
    if (!silence->awaited_at || since < silence->awaited_at)
        silence->awaited_at = since;
}

bool health_is_suspect(const struct server *server, usec now)
{
    usec awaited_at = server->health.silence.awaited_at;
    return awaited_at && now - awaited_at >= patience_grace(server);
}

void health_heard(struct server *server, usec now)
{
    struct health *health = &server->health;
    if (health->silence.pinged_at || health_is_suspect(server, now))
        pool_wake(server->pool, now);
    health->silence = (struct silence){0};
    health->heard_at = now;
    /* While a probe is slow, one ping is enough for a server that has nothing of ours to lose. */
    if (health->probing.probe_pending &&
        (server->connection_count || !health->probing.probe_overtaken))
        health_await(server, now, now);
    if (health->state != STATE_DEAD)
        return;
    health_set(server, STATE_UNKNOWN, false, "answering again", now);
    probing_expedite(server, now);
    health->probing.timeouts = 0;
}

void health_accepted(struct server *server)
{
    if (server->health.probing.probe_pending)
        probing_accepted(server);
}

void health_sent(struct pool_connection *connection, size_t bytes, usec now)
{
    connection->active_at = now;
    connection->server->counts.sent += bytes;
    note_asked(connection->server, now, now);
}

void health_received(struct pool_connection *connection, size_t bytes, usec now)
{
    connection->active_at = now;
    connection->server->counts.received += bytes;
    health_heard(connection->server, now);
}

/* A refusal is an answer: a server that is shutting down still serves its open connections. */
void health_refused(struct server *server, const char *reason, usec now)
{
    if (server->health.usable)
        patience_expect_surge(server->pool, now);
    health_set(server, STATE_UNREADY, false, reason, now);
    health_heard(server, now);
    server->health.refused = true;
    server->health.probing.reconnect = true;
}

void health_connected(struct server *server, usec now)
{
    if (server->health.refused)
        probing_expedite(server, now);
}

/* Handles the outcomes that are no answer. Returns whether this one was. */
static bool take_answer(struct server *server, const struct answer *answer, usec now)
{
    struct health *health = &server->health;
    pool_wake(server->pool, now);
    if (answer->verdict == VERDICT_UNREACHABLE) {
        health_await(server, now, now);
        if (health->state == STATE_DEAD)
            health_set(server, STATE_DEAD, false, answer->reason, now);
        return false;
    }
    if (answer->verdict == VERDICT_LOCAL_ERROR) {
        health->silence = (struct silence){0};
        if (!health->answered_at && health->state == STATE_UNKNOWN && !health->usable)
            text_copy(health->reason, sizeof health->reason, answer->reason);
        return false;
    }
    health_heard(server, now);
    return true;
}

static void take_good_answer(struct server *server, const struct answer *answer, usec now)
{
    bool recovered = !server->health.usable;
    const struct probing *probing = &server->health.probing;
    /* A new connection takes a round trip each for TCP, TLS and the request. */
    usec took = now - probing->probe_at - answer->round_trip * (probing->accepted ? 3 : 1);
    bool ready = answer->verdict == VERDICT_READY;
    health_set(server, ready ? STATE_READY : STATE_UNKNOWN, true, answer->reason, now);
    if (!probing->probe_overtaken)
        choice_measure(server, MAX(answer->round_trip, answer->latency - SERVICE_TIME));
    closing_add_witness(server, recovered, took, now);
}

void health_probed(struct server *server, const struct answer *answer, usec now)
{
    struct probing *probing = &server->health.probing;
    probing->probe_pending = false;
    if (answer->verdict == VERDICT_LOCAL_ERROR)
        probing->probe_by = now + RETRY_LOCAL_ERROR;
    if (!take_answer(server, answer, now))
        return;

    /* Bad credentials draw 401 on every path, which would hide the server's readiness. */
    if (answer->status == 401 && answer->identified) {
        probing->rejected_at = probing->probe_by = now;
        return;
    }
    if (answer->status == 401 && now - probing->rejected_at > RETRY_CREDENTIALS)
        probing->rejected_at = 0;
    server->health.certificate = answer->certificate;
    server->health.answered_at = now;
    probing->probe_by = NEVER;
    probing->timeouts = 0;
    probing->distrust = answer->verdict == VERDICT_UNTRUSTED ? probing->distrust + 1 : 0;
    if (answer->latency) {
        histogram_add(&server->counts.probes, answer->latency);
        if (!probing->probe_overtaken)
            patience_sample(server, answer->latency);
        probing->ping_overtaken = probing->ping_pending;
    }
    /* A ping that a later probe has overtaken is probably on a lost flow. */
    if (probing->probe_at > probing->ping_at)
        probing->ping_pending = false;
    switch (answer->verdict) {
    case VERDICT_READY:
    case VERDICT_INCONCLUSIVE:
        take_good_answer(server, answer, now);
        break;
    case VERDICT_UNREADY:
        health_set(server, STATE_UNREADY, false, answer->reason, now);
        break;
    case VERDICT_REFUSED:
        health_refused(server, answer->reason, now);
        break;
    case VERDICT_UNTRUSTED:
        health_set(server, STATE_UNTRUSTED, false, answer->reason, now);
        break;
    case VERDICT_UNREACHABLE:
    case VERDICT_LOCAL_ERROR:
        break;
    }
}

void health_pinged(struct server *server, const struct answer *answer, usec now)
{
    struct probing *probing = &server->health.probing;
    probing->ping_pending = false;
    if (answer->latency && !probing->ping_overtaken)
        patience_sample(server, answer->latency);
    if (answer->latency && probing->probe_pending)
        probing_overtaken(server, now);
    if (take_answer(server, answer, now) && answer->verdict == VERDICT_REFUSED)
        health_refused(server, answer->reason, now);
}

void health_ask_again(struct server *server, usec now)
{
    server->health.probing.distrust = 0;
    server->health.probing.accepted = false;
    probing_restart(server, now);
}

void health_restore(struct server *server, enum state state, bool usable, const char *reason,
                    usec age, usec now)
{
    usable = state == STATE_READY || (state == STATE_UNKNOWN && usable);
    health_set(server, state, usable, reason, now);
    server->health.since = now - age;
    server->reported.state = state;
    server->reported.usable = usable;
    server->reported.since = server->health.since;
}
