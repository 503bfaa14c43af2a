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

static usec probe_interval(const struct server *server, unsigned options)
{
    const struct rules *rules = server->pool->rules;
    const struct health *health = &server->health;
    bool has_other = options > (server_is_option(server) ? 1 : 0);
    if (health->state == STATE_UNTRUSTED) {
        unsigned most = has_other ? MAX_DISTRUST_DOUBLINGS : MAX_DISTRUST_DOUBLINGS / 2;
        return rules->standby_interval << MIN(MAX(health->questions.distrust, 1) - 1, most);
    }
    if (health->usable ? server->link_count > 0 : !has_other)
        return rules->probe_interval;
    if (rules->nearest && health->usable && health->distance_count < LATENCY_SAMPLES)
        return MIN(rules->probe_interval, rules->standby_interval);
    if (server->sources == SOURCE_BIT(SOURCE_FORMER) && has_other && !server->link_count &&
        health->questions.probe_at > server->keeps_rank_until)
        return rules->standby_interval * FORMER_SLOWDOWN;
    return rules->standby_interval;
}

usec questions_probe_due(const struct server *server, unsigned options)
{
    const struct questions *questions = &server->health.questions;
    if (questions->probing)
        return questions->probe_limit;
    usec wait = probe_interval(server, options) / 1000 * questions->jitter;
    return MIN(questions->probe_by, questions->probe_at + wait);
}

void questions_hasten(struct server *server, usec now)
{
    struct questions *questions = &server->health.questions;
    usec at = questions->probe_at ? MAX(now, questions->probe_at + EARLY_PROBE_GAP) : now;
    questions->probe_by = MIN(questions->probe_by, at);
    pool_wake(server->pool, at);
}

void questions_start_over(struct server *server, usec now)
{
    struct questions *questions = &server->health.questions;
    if (questions->probing && questions->accepted)
        return;
    questions->reconnect = true;
    questions->timeouts = 0;
    questions->probe_limit = now;
    questions_hasten(server, now);
    pool_wake(server->pool, now);
}

void questions_ask_others(const struct server *server, usec now)
{
    struct server *other;
    POOL_FOREACH (other, server->pool)
        if (other != server && server_is_option(other))
            questions_hasten(other, now);
}

static usec question_timeout(const struct server *server, usec asked_at)
{
    return SLOWEST_READYZ + patience_limit(server, asked_at);
}

/* Until something overtakes an accepted probe, the server is frozen or behind with its work. It
 * will answer this probe first, and more handshakes would keep it from catching up. */
void questions_accepted(struct server *server)
{
    struct questions *questions = &server->health.questions;
    questions->accepted = true;
    if (!questions->overtaken)
        questions->probe_limit = MAX(questions->probe_limit, questions->probe_at + QUEUED_TIMEOUT);
}

void questions_overtaken(struct server *server, usec now)
{
    struct questions *questions = &server->health.questions;
    questions->overtaken = true;
    questions->probe_limit = MIN(questions->probe_limit, now + question_timeout(server, now));
}

void questions_forgive(struct server *server, usec pause, usec now)
{
    struct silence *silence = &server->health.silence;
    struct questions *questions = &server->health.questions;
    forgive(&silence->asked_at, pause, now);
    forgive(&silence->owed_at, pause, now);
    forgive(&silence->pinged_at, pause, now);
    forgive(&silence->witnessed_at, pause, now);
    if (questions->probing && !questions->reconnect)
        questions->probe_limit += pause;
}

/* One timeout may be the fault of a lost flow. A second, from a server that lives, is its own. */
static void time_out(struct server *server, usec now)
{
    struct health *health = &server->health;
    health->questions.reconnect = true;
    health->questions.probing = false;
    if (health->state == STATE_DEAD)
        return;
    if (++health->questions.timeouts < 2) {
        health->questions.probe_by = now;
        return;
    }
    health->answered_at = now;
    health->questions.probe_by = NEVER;
    health_set(server, STATE_UNREADY, false, "alive, but its probe gets no answer", now);
}

static bool probe_next(struct server *server, struct pass *pass, struct action *action)
{
    struct questions *questions = &server->health.questions;
    if (questions->probing && pass_due(pass, questions->probe_limit))
        time_out(server, pass->now);
    if (!pass_due(pass, questions_probe_due(server, pass->options)))
        return false;

    *action =
        (struct action){.kind = ACTION_PROBE, .server = server, .reconnect = questions->reconnect};
    /* The wide first interval takes apart a fleet that booted together. */
    questions->jitter =
        (unsigned)(questions->probe_at ? random_scale(&server->pool->random, 1000, 90, 110)
                                       : random_scale(&server->pool->random, 1000, 30, 100));
    questions->probing = true;
    questions->accepted = questions->overtaken = questions->reconnect = false;
    questions->probe_at = pass->now;
    questions->probe_by = NEVER;
    questions->probe_limit = pass->now + question_timeout(server, pass->now);
    health_owed(server, pass->now, pass->now);
    return true;
}

static bool ping_next(struct server *server, struct pass *pass, struct action *action)
{
    struct silence *silence = &server->health.silence;
    struct questions *questions = &server->health.questions;
    usec now = pass->now;
    if (!pass_due(pass, silence->asked_at + patience_grace(server)))
        return false;

    if (questions->pinging && !pass_due(pass, questions->ping_at + QUEUED_TIMEOUT)) {
        if (!silence->pinged_at)
            silence->pinged_at = now; /* the one in flight will do */
        return false;
    }
    /* Each question to an untrusted server costs it a handshake. */
    bool costly = server->health.state == STATE_UNTRUSTED;
    usec gap = costly ? MAX(PING_GAP, server->pool->rules->standby_interval) : PING_GAP;
    if (questions->ping_at && !pass_due(pass, questions->ping_at + gap))
        return false;

    questions->pinging = true;
    questions->echo = false;
    questions->ping_at = now;
    if (!silence->pinged_at)
        silence->pinged_at = now;
    health_owed(server, now, now);
    *action = (struct action){.kind = ACTION_PING, .server = server};
    return true;
}

static void judge_silence(struct server *server, struct pass *pass)
{
    struct silence *silence = &server->health.silence;
    usec now = pass->now, grace = patience_grace(server);
    if (!silence->alarmed_at) {
        if (!pass_due(pass, silence->pinged_at + grace))
            return;
        silence->alarmed_at = now;
        if (server->link_count) {
            questions_ask_others(server, now);
            /* A second connection, so that one lost flow can't condemn the server. */
            if (server->health.usable)
                questions_hasten(server, now);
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

bool questions_next(struct server *server, struct pass *pass, struct action *action)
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
