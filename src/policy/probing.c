/* When to ask a server something, and what its silence means. A silence goes through three steps:
 * after a grace period we ping; after another we raise the alarm, and look for somewhere to go;
 * and when patience runs out, the server is dead. */
#include "base/random.h"
#include "policy/private.h"

#include <stdio.h>

#define PING_GAP SECOND
#define EARLY_PROBE_GAP (250 * MILLISECOND)
#define SLOWEST_READYZ (4500 * MILLISECOND) /* it takes 4 s when etcd stalls */
#define QUEUED_TIMEOUT (30 * SECOND)        /* for a question that waits in line */
#define FORMER_SLOWDOWN 6
#define MAX_DISTRUST_DOUBLINGS 4

static usec probe_interval(const struct server *server, unsigned usable_count)
{
    const struct rules *rules = server->pool->rules;
    const struct health *health = &server->health;
    bool has_other = usable_count > (server_is_usable(server) ? 1 : 0);
    if (health->state == STATE_UNTRUSTED) {
        unsigned most = has_other ? MAX_DISTRUST_DOUBLINGS : MAX_DISTRUST_DOUBLINGS / 2;
        return rules->standby_interval << MIN(MAX(health->probing.distrust, 1) - 1, most);
    }
    if (health->usable ? server->connection_count > 0 : !has_other)
        return rules->probe_interval;
    if (rules->nearest && health->usable && health->distance_count < LATENCY_SAMPLES)
        return MIN(rules->probe_interval, rules->standby_interval);
    if (server->sources == SOURCE_BIT(SOURCE_FORMER) && has_other && !server->connection_count &&
        health->probing.probe_at > server->keeps_rank_until)
        return rules->standby_interval * FORMER_SLOWDOWN;
    return rules->standby_interval;
}

usec probing_probe_due(const struct server *server, unsigned usable_count)
{
    const struct probing *probing = &server->health.probing;
    if (probing->probe_pending)
        return probing->probe_limit;
    usec wait = probe_interval(server, usable_count) / 1000 * probing->jitter;
    return MIN(probing->probe_by, probing->probe_at + wait);
}

void probing_expedite(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    usec at = probing->probe_at ? MAX(now, probing->probe_at + EARLY_PROBE_GAP) : now;
    probing->probe_by = MIN(probing->probe_by, at);
    pool_wake(server->pool, at);
}

void probing_restart(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    if (probing->probe_pending && probing->accepted)
        return;
    probing->reconnect = true;
    probing->timeouts = 0;
    probing->probe_limit = now;
    probing_expedite(server, now);
    pool_wake(server->pool, now);
}

void probing_ask_others(const struct server *server, usec now)
{
    struct server *other;
    POOL_FOREACH (other, server->pool)
        if (other != server && server_is_usable(other))
            probing_expedite(other, now);
}

static usec question_timeout(const struct server *server, usec asked_at)
{
    return SLOWEST_READYZ + patience_limit(server, asked_at);
}

/* Until something overtakes an accepted probe, the server is frozen or behind with its work. It
 * will answer this probe first, and more handshakes would keep it from catching up. */
void probing_accepted(struct server *server)
{
    struct probing *probing = &server->health.probing;
    probing->accepted = true;
    if (!probing->probe_overtaken)
        probing->probe_limit = MAX(probing->probe_limit, probing->probe_at + QUEUED_TIMEOUT);
}

void probing_overtaken(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    probing->probe_overtaken = true;
    probing->probe_limit = MIN(probing->probe_limit, now + question_timeout(server, now));
}

void probing_skip_pause(struct server *server, usec pause, usec now)
{
    struct silence *silence = &server->health.silence;
    struct probing *probing = &server->health.probing;
    skip_pause(&silence->asked_at, pause, now);
    skip_pause(&silence->awaited_at, pause, now);
    skip_pause(&silence->pinged_at, pause, now);
    skip_pause(&silence->witnessed_at, pause, now);
    if (probing->probe_pending && !probing->reconnect)
        probing->probe_limit += pause;
}

/* One timeout may be the fault of a lost flow. A second, from a server that lives, is its own. */
static void time_out(struct server *server, usec now)
{
    struct health *health = &server->health;
    health->probing.reconnect = true;
    health->probing.probe_pending = false;
    if (health->state == STATE_DEAD)
        return;
    if (++health->probing.timeouts < 2) {
        health->probing.probe_by = now;
        return;
    }
    health->answered_at = now;
    health->probing.probe_by = NEVER;
    health_set(server, STATE_UNREADY, false, "alive, but its probe gets no answer", now);
}

static bool probe_next(struct server *server, struct pass *pass, struct action *action)
{
    struct probing *probing = &server->health.probing;
    if (probing->probe_pending && pass_due(pass, probing->probe_limit))
        time_out(server, pass->now);
    if (!pass_due(pass, probing_probe_due(server, pass->usable_count)))
        return false;

    if (probing->reconnect)
        probing->rejected_at = 0;
    *action = (struct action){.kind = ACTION_PROBE,
                              .server = server,
                              .reconnect = probing->reconnect,
                              .anonymous = probing->rejected_at};
    /* The wide first interval takes apart a fleet that booted together. */
    probing->jitter =
        (unsigned)(probing->probe_at ? random_scale(&server->pool->random, 1000, 90, 110)
                                     : random_scale(&server->pool->random, 1000, 30, 100));
    probing->probe_pending = true;
    probing->accepted = probing->probe_overtaken = probing->reconnect = false;
    probing->probe_at = pass->now;
    probing->probe_by = NEVER;
    probing->probe_limit = pass->now + question_timeout(server, pass->now);
    health_await(server, pass->now, pass->now);
    return true;
}

static bool ping_next(struct server *server, struct pass *pass, struct action *action)
{
    struct silence *silence = &server->health.silence;
    struct probing *probing = &server->health.probing;
    usec now = pass->now;
    if (!pass_due(pass, silence->asked_at + patience_grace(server)))
        return false;

    if (probing->ping_pending && !pass_due(pass, probing->ping_at + QUEUED_TIMEOUT)) {
        if (!silence->pinged_at)
            silence->pinged_at = now; /* the one in flight will do */
        return false;
    }
    /* Each question to an untrusted server costs it a handshake. */
    bool costly = server->health.state == STATE_UNTRUSTED;
    usec gap = costly ? MAX(PING_GAP, server->pool->rules->standby_interval) : PING_GAP;
    if (probing->ping_at && !pass_due(pass, probing->ping_at + gap))
        return false;

    probing->ping_pending = true;
    probing->ping_overtaken = false;
    probing->ping_at = now;
    if (!silence->pinged_at)
        silence->pinged_at = now;
    health_await(server, now, now);
    *action =
        (struct action){.kind = ACTION_PING, .server = server, .anonymous = probing->rejected_at};
    return true;
}

static void judge_silence(struct server *server, struct pass *pass)
{
    struct silence *silence = &server->health.silence;
    usec now = pass->now, grace = patience_grace(server);
    if (!silence->suspected_at) {
        if (!pass_due(pass, silence->pinged_at + grace))
            return;
        silence->suspected_at = now;
        if (server->connection_count) {
            probing_ask_others(server, now);
            /* A second connection, so that one lost flow can't condemn the server. */
            if (server->health.usable)
                probing_expedite(server, now);
        }
    }
    /* Counted from the ping, since what came before it may have needed no answer. */
    if (server->health.state == STATE_DEAD ||
        !pass_due(pass, silence->pinged_at - grace + patience_limit(server, silence->asked_at)))
        return;
    char reason[REASON_SIZE];
    snprintf(reason, sizeof reason, "no answer for %s",
             duration_brief(now - silence->asked_at).text);
    health_set(server, STATE_DEAD, false, reason, now);
}

bool probing_next(struct server *server, struct pass *pass, struct action *action)
{
    struct silence *silence = &server->health.silence;
    if (server->health.state != STATE_DEAD) {
        if (silence->asked_at && ping_next(server, pass, action))
            return true;
    } else if (silence->asked_at && !silence->pinged_at) {
        silence->pinged_at = pass->now; /* the dead get no pings: probes stand in */
    }
    if (silence->pinged_at)
        judge_silence(server, pass);
    return probe_next(server, pass, action);
}
