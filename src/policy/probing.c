/* When to ask a server something, and what no answer means. A silence goes through three steps:
 * after a grace period we ping; after another the server is suspected, and we look for a witness;
 * and when patience runs out, it is dead. */
#include "base/random.h"
#include "policy/private.h"

#include <stdio.h>

#define PING_GAP SECOND
#define EARLY_PROBE_GAP (250 * MILLISECOND)
#define SLOWEST_READYZ (4500 * MILLISECOND) /* it takes 4 s when etcd stalls */
#define QUEUED_TIMEOUT (30 * SECOND)        /* for a request in a busy server's queue */
#define FORMER_SLOWDOWN 6
#define MAX_UNTRUSTED_DOUBLINGS 4
/* A shared address is probed on a new connection after this many failures in a row, and then
 * whenever their count has doubled, up to the second figure. */
#define FAILURES_THAT_RECONNECT 4
#define RECONNECT_EVERY 32
#define MAX_READ_DOUBLINGS 2

/* A certificate that is not trusted is looked at again ever less often, since each look costs a
 * handshake. */
static usec certificate_interval(const struct server *server, bool has_other)
{
    unsigned doublings = MAX(server->health.probing.untrusted_handshakes, 1) - 1;
    return server->pool->rules->standby_interval
           << MIN(doublings, has_other ? MAX_UNTRUSTED_DOUBLINGS : 0);
}

/* Clients that stay on an untrusted server still need failover, so then the untrusted servers are
 * asked without verification, and without credentials. */
static bool is_asked_unverified(const struct server *server)
{
    const struct server *each;
    if (!server_is_unverified(server))
        return false;
    POOL_FOREACH (each, server->pool)
        if (each->connection_count && server_is_unverified(each))
            return each == server || !pool_count_usable(server->pool) || each->closing.began_at;
    return false;
}

static bool needs_witness(const struct pool *pool)
{
    const struct server *server;
    POOL_FOREACH (server, pool)
        if (server->closing.began_at)
            return true;
    return false;
}

static usec probe_interval(const struct server *server, unsigned usable_count)
{
    const struct rules *rules = server->pool->rules;
    const struct health *health = &server->health;
    bool has_other = usable_count > (server_is_usable(server) ? 1 : 0);
    bool works = health->usable || health->fault == FAULT_CERTIFICATE;
    if (health->state == STATE_UNTRUSTED && !server->connection_count)
        return certificate_interval(server, has_other);
    if (works ? server->connection_count > 0 : !has_other)
        return rules->probe_interval;
    bool needs_samples = (rules->nearest && health->distance_count < LATENCY_SAMPLES) ||
                         health->may_be_slow != health->slow;
    if (health->usable && needs_samples)
        return MIN(rules->probe_interval, rules->standby_interval);
    if (server->sources == SOURCE_BIT(SOURCE_FORMER) && has_other && !server->connection_count &&
        health->probing.probe_at > server->keeps_rank_until && !needs_witness(server->pool))
        return rules->standby_interval * FORMER_SLOWDOWN;
    return rules->standby_interval;
}

usec probing_due(const struct server *server, unsigned usable_count)
{
    const struct probing *probing = &server->health.probing;
    if (probing->probe_pending)
        return probing->probe_limit;
    usec wait = probe_interval(server, usable_count) / 1000 * probing->jitter;
    return MIN(MIN(probing->wanted_at[CHECK_READY], probing->wanted_at[CHECK_READ]),
               probing->probe_at + wait);
}

/* A server whose /readyz already fails needs no read to show it. */
static bool may_read(const struct server *server)
{
    const struct check_result *ready = &server->health.checks[CHECK_READY];
    return server->pool->can_read && !server_is_unverified(server) && ready->answered_at &&
           ready->verdict != VERDICT_FAILING && ready->verdict != VERDICT_REFUSED;
}

/* A read that times out costs a handshake, so those are made ever less often. */
static usec read_interval(const struct server *server)
{
    return server->pool->rules->standby_interval
           << MIN(server->health.probing.timeouts[CHECK_READ], MAX_READ_DOUBLINGS);
}

/* On a server with connections, a read takes the place of a probe once each standby interval. */
static enum check choose_check(struct server *server, usec now)
{
    const struct rules *rules = server->pool->rules;
    struct probing *probing = &server->health.probing;
    if (!may_read(server))
        probing->wanted_at[CHECK_READ] = NEVER;
    bool wants_ready = probing->wanted_at[CHECK_READY] <= now,
         wants_read = probing->wanted_at[CHECK_READ] <= now;
    if (wants_ready != wants_read)
        return wants_read ? CHECK_READ : CHECK_READY;
    bool read_due = may_read(server) && server->connection_count &&
                    now >= probing->read_at + read_interval(server) - rules->probe_interval / 2;
    return probing->check == CHECK_READY && (wants_read || read_due) ? CHECK_READ : CHECK_READY;
}

void probing_answered(struct server *server, enum check check, usec now)
{
    struct health *health = &server->health;
    struct probing *probing = &health->probing;
    /* Elsewhere a read follows every fourth probe, and every probe while reads are refused. */
    usec standby = server->pool->rules->standby_interval;
    usec overdue = server->connection_count ? read_interval(server) * 3 / 2 : standby * 7 / 2;
    /* One timeout is no verdict, so ask once more. */
    if ((health->fault == FAULT_REQUESTS && health->checks[CHECK_READ].status) ||
        probing->timeouts[CHECK_READ] == 1)
        overdue = 0;
    if (check == CHECK_READY && may_read(server) &&
        (!probing->read_at || now >= probing->read_at + overdue))
        probing->wanted_at[CHECK_READ] = now;

    /* A kept connection reaches only one replica, so try others before the verdict stands. */
    bool failed = health->state == STATE_UNREADY && check_failed(&health->checks[check]);
    if (failed || health->state != STATE_UNREADY)
        probing->failures = failed ? probing->failures + 1 : 0;
    if (!failed || !server_may_be_shared(server))
        return;
    probing->reconnect |= probing->failures <= FAILURES_THAT_RECONNECT ||
                          probing->failures % RECONNECT_EVERY == 0 ||
                          !(probing->failures & (probing->failures - 1));
    if (probing->failures == 1)
        probing_expedite(server, check, now);
}

void probing_expedite(struct server *server, enum check check, usec now)
{
    struct probing *probing = &server->health.probing;
    if (check == CHECK_READ && !may_read(server))
        check = CHECK_READY;
    usec at = probing->probe_at ? MAX(now, probing->probe_at + EARLY_PROBE_GAP) : now;
    probing->wanted_at[check] = MIN(probing->wanted_at[check], at);
    pool_wake(server->pool, at);
}

void probing_restart(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    if (probing->probe_pending && probing->accepted)
        return;
    probing->reconnect = true;
    probing->timeouts[CHECK_READY] = 0;
    probing->probe_limit = now;
    probing_expedite(server, CHECK_READY, now);
    pool_wake(server->pool, now);
}

void probing_check_certificate(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    if (server->health.certificate ||
        (probing->aborted_at && now < probing->aborted_at + server->pool->rules->standby_interval))
        return;
    probing->aborted_at = now;
    probing_restart(server, now);
}

void probing_ask_others(const struct server *server, enum check check, usec now)
{
    struct server *other;
    POOL_FOREACH (other, server->pool)
        if (other != server && closing_may_witness(other, server))
            probing_expedite(other, check, now);
}

static usec request_timeout(const struct server *server, usec asked_at)
{
    return SLOWEST_READYZ + patience_limit(server, asked_at);
}

/* Until a ping overtakes an accepted probe, the server is frozen or has a backlog. It will answer
 * this probe first, and more handshakes would only delay it. At a shared address, though, another
 * connection may reach a better replica. */
void probing_accepted(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    probing->accepted = true;
    probing->handshake_at = now;
    if (!probing->overtaken_at && !(server_may_be_shared(server) && server->connection_count))
        probing->probe_limit = MAX(probing->probe_limit, probing->probe_at + QUEUED_TIMEOUT);
}

void probing_overtaken(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    if (!probing->overtaken_at)
        probing->overtaken_at = now;
    probing->probe_limit = MIN(probing->probe_limit, now + request_timeout(server, now));
}

void probing_skip_pause(struct server *server, usec pause, usec now)
{
    struct silence *silence = &server->health.silence;
    struct probing *probing = &server->health.probing;
    server->health.resumed_at = now; /* the link may have been down meanwhile */
    skip_pause(&silence->asked_at, pause, now);
    skip_pause(&silence->awaited_at, pause, now);
    skip_pause(&silence->pinged_at, pause, now);
    skip_pause(&silence->witnessed_at, pause, now);
    skip_pause(&server->closing.began_at, pause, now);
    skip_pause(&server->closing.resumed_at, pause, now);
    skip_pause(&server->closing.recheck_at, pause, now);
    for (enum check check = 0; check < CHECK_COUNT; check++)
        if (server->health.checks[check].hangs)
            skip_pause(&server->health.checks[check].failing_since, pause, now);
    if (!probing->probe_pending || probing->reconnect)
        return;
    probing->probe_limit += pause;
    skip_pause(&probing->probe_at, pause, now);
    skip_pause(&probing->sent_at, pause, now);
    skip_pause(&probing->overtaken_at, pause, now);
}

/* A probe hangs if the server has answered a ping meanwhile, or, after much longer, has sent any
 * byte: one watch can go on while every other handler is stuck. */
static void detect_hang(struct server *server, struct pass *pass)
{
    struct health *health = &server->health;
    const struct probing *probing = &health->probing;
    struct check_result *result = &health->checks[probing->check];
    bool overtaken = probing->overtaken_at && probing->sent_at;
    usec at = overtaken ? MAX(probing->overtaken_at, probing->sent_at) + patience_grace(server)
                        : probing->probe_at + request_timeout(server, probing->probe_at);
    if (!server->pool->probes_readyz || result->hangs || health->dead || !pass_due(pass, at) ||
        (!overtaken && health->heard_at <= probing->probe_at))
        return;
    result->hangs = true;
    if (!result->failing_since)
        result->failing_since = MAX(probing->probe_at, probing->sent_at);
    pool_wake(server->pool, pass->now);
}

/* One timeout may be due to a lost flow. A second, from a server that is alive, is its own fault.
 */
static void time_out(struct server *server, usec now)
{
    struct health *health = &server->health;
    struct probing *probing = &health->probing;
    enum check check = probing->check;
    bool was_restarted = probing->reconnect;
    probing->reconnect |= check == CHECK_READY;
    probing->probe_pending = false;
    if (health->dead)
        return;
    /* After a read, /readyz may name the cause. */
    probing->wanted_at[CHECK_READY] = now;
    /* A silence meanwhile, such as that of the node's own link, explains the timeout. */
    if (was_restarted || health->resumed_at > probing->probe_at ||
        (++probing->timeouts[check] < 2 && !check_failed(&health->checks[check])))
        return;
    if (check == CHECK_READY)
        probing->wanted_at[CHECK_READY] = NEVER;
    health_hung(server, check, now);
}

struct action probing_request(struct server *server, enum action_kind kind, enum check check)
{
    bool unverified = is_asked_unverified(server);
    return (struct action){.kind = kind,
                           .server = server,
                           .check = check,
                           .unverified = unverified,
                           .anonymous = unverified ||
                                        (server->health.probing.anonymous && check != CHECK_READ)};
}

static bool probe_next(struct server *server, struct pass *pass, struct action *action)
{
    struct probing *probing = &server->health.probing;
    usec now = pass->now;
    if (probing->probe_pending)
        detect_hang(server, pass);
    if (probing->probe_pending && pass_due(pass, probing->probe_limit))
        time_out(server, now);
    if (!pass_due(pass, probing_due(server, pass->usable_count)))
        return false;

    /* The wide first interval spreads out a fleet that booted together. */
    if (!probing->probe_at)
        probing->jitter = (unsigned)random_scale(&server->pool->random, 1000, 30, 100);
    else if (probing->wanted_at[CHECK_READ] > now)
        probing->jitter = (unsigned)random_scale(&server->pool->random, 1000, 90, 110);
    probing->check = choose_check(server, now);
    *action = probing_request(server, ACTION_PROBE, probing->check);
    action->reconnect =
        probing->reconnect ||
        (server->health.state == STATE_UNTRUSTED &&
         now >= probing->handshake_at + certificate_interval(server, pass->usable_count) * 9 / 10);
    probing->probe_pending = true;
    probing->accepted = probing->reconnect = false;
    probing->overtaken_at = probing->sent_at = 0;
    probing->probe_at = now;
    probing->read_at = probing->check == CHECK_READ ? now : probing->read_at;
    probing->wanted_at[probing->check] = NEVER;
    probing->probe_limit = now + request_timeout(server, now);
    health_await(server, now, now);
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
    /* Each ping that fails verification costs the server a handshake. */
    bool costly = server_is_unverified(server) && !is_asked_unverified(server);
    usec gap = costly ? MAX(PING_GAP, server->pool->rules->standby_interval) : PING_GAP;
    if (probing->ping_at && !pass_due(pass, probing->ping_at + gap))
        return false;

    /* A ping shows only that the process runs. A waiting client may mean that it has lost etcd. */
    if (silence->has_request && server->pool->probes_readyz && !probing->probe_pending)
        probing_expedite(server, CHECK_READY, now);
    probing->ping_pending = true;

    probing->ping_at = now;
    if (!silence->pinged_at)
        silence->pinged_at = now;
    health_await(server, now, now);
    *action = probing_request(server, ACTION_PING, CHECK_READY);
    return true;
}

/* Counted from the ping, since what came before it may have needed no answer. */
usec probing_dead_at(const struct server *server)
{
    const struct silence *silence = &server->health.silence;
    return silence->pinged_at - patience_grace(server) + patience_limit(server, silence->asked_at);
}

static void judge_silence(struct server *server, struct pass *pass)
{
    struct silence *silence = &server->health.silence;
    usec now = pass->now;
    if (!silence->suspected_at) {
        if (!pass_due(pass, silence->pinged_at + patience_grace(server)))
            return;
        silence->suspected_at = now;
        pool_wake(server->pool, now); /* it is no longer a witness */
        /* Probe on a second connection, so that one lost flow can't make the server dead. */
        if (server->connection_count &&
            (server->health.usable || server->health.fault == FAULT_CERTIFICATE))
            probing_expedite(server, CHECK_READY, now);
    }
    if (server->health.dead || !pass_due(pass, probing_dead_at(server)))
        return;
    char reason[REASON_SIZE];
    snprintf(reason, sizeof reason, "no answer for %s",
             duration_brief(now - silence->asked_at).text);
    health_died(server, reason, now);
}

bool probing_next(struct server *server, struct pass *pass, struct action *action)
{
    struct silence *silence = &server->health.silence;
    if (!server->health.dead) {
        if (silence->asked_at && ping_next(server, pass, action))
            return true;
    } else if (silence->asked_at && !silence->pinged_at) {
        silence->pinged_at =
            pass->now; /* a dead server gets no pings, so its probes count as such */
    }
    if (silence->pinged_at)
        judge_silence(server, pass);
    return probe_next(server, pass, action);
}
