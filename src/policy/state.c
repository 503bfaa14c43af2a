/* Concludes each server's state from the evidence, and reports the changes. A server is judged
 * against its peers: a fault that all share is not theirs, and moving would not help. */
#include "base/text.h"
#include "policy/private.h"

/* A server is slow if it takes this much longer than that many times its fastest peer. */
#define SLOW_MARGIN (150 * MILLISECOND)
#define SLOW_FACTOR 8

/* An episode of silences ends after this long without one. During it, only a state that lasts
 * QUIET_STATE is logged. */
#define EPISODE_GAP MINUTE
#define QUIET_STATE (30 * SECOND)

/* The best that any listed server has shown. */
struct peers {
    usec passed_at[CHECK_COUNT]; /* the latest pass that still stands */
    usec fastest[CHECK_COUNT];
    bool has_client_name, fails_readyz;
};

static struct peers survey(struct pool *pool)
{
    struct peers peers = {.fastest = {NEVER, NEVER}};
    const struct server *server;
    pool->listed_count = 0;
    POOL_FOREACH (server, pool) {
        const struct health *health = &server->health;
        const struct check_result *ready = &health->checks[CHECK_READY];
        pool->listed_count += (server->sources & SOURCES_LEARNED) != 0;
        if (!server->sources || !ready->answered_at)
            continue;
        peers.has_client_name |= !health->certificate && ready->status;
        peers.fails_readyz |= ready->verdict == VERDICT_FAILING;
        for (enum check check = 0; check < CHECK_COUNT; check++) {
            const struct check_result *result = &health->checks[check];
            if (!check_passes(result) || ready->failing_since)
                continue;
            peers.passed_at[check] = MAX(peers.passed_at[check], result->answered_at);
            peers.fastest[check] =
                MIN(peers.fastest[check], MAX(result->latencies[0], result->latencies[1]));
        }
    }
    return peers;
}

static enum fault find_fault(const struct server *server, const struct peers *peers,
                             const char **reason)
{
    const struct health *health = &server->health;
    const struct check_result *ready = &health->checks[CHECK_READY],
                              *read = &health->checks[CHECK_READ];
    *reason = ready->answered_at ? ready->reason : health->silence_reason;
    if (health->dead)
        return FAULT_SILENT;
    if (check_failed(ready) &&
        (ready->verdict == VERDICT_REFUSED || ready->verdict == VERDICT_FAILING))
        return ready->verdict == VERDICT_REFUSED ? FAULT_REFUSED : FAULT_READYZ;

    if (check_failed(read) && peers->passed_at[CHECK_READ] >= read->failing_since) {
        *reason = read->reason;
        return FAULT_REQUESTS;
    }
    if (check_failed(ready))
        return ready->verdict == VERDICT_SHUTDOWN ? FAULT_SHUTDOWN : FAULT_ANSWER;
    return FAULT_NONE;
}

/* For a server that does not say whether it is ready. One that has restarted without etcd answers
 * 403 to everything. */
static bool is_presumed_usable(const struct health *health, const struct peers *peers)
{
    const struct check_result *read = &health->checks[CHECK_READ];
    if (check_passes(read))
        return true;
    if (health->checks[CHECK_READY].status == 403 && check_failed(read))
        return false;
    return !peers->fails_readyz || peers->passed_at[CHECK_READY];
}

static bool is_slow(const struct health *health, const struct peers *peers, unsigned samples)
{
    for (enum check check = 0; check < CHECK_COUNT; check++) {
        const usec *latencies = health->checks[check].latencies;
        if (peers->fastest[check] != NEVER && MIN(latencies[0], latencies[samples - 1]) >
                                                  SLOW_MARGIN + SLOW_FACTOR * peers->fastest[check])
            return true;
    }
    return false;
}

static void update(struct server *server, const struct peers *peers, usec now)
{
    struct health *health = &server->health;
    const struct check_result *ready = &health->checks[CHECK_READY];
    const char *reason;
    enum fault fault = find_fault(server, peers, &reason);
    enum state state = fault == FAULT_SILENT                                   ? STATE_DEAD
                       : fault                                                 ? STATE_UNREADY
                       : ready->answered_at && ready->verdict == VERDICT_READY ? STATE_READY
                                                                               : STATE_UNKNOWN;
    bool untrusted =
        server_is_unverified(server) || (health->certificate && peers->has_client_name);
    if (untrusted && fault != FAULT_SILENT && fault != FAULT_REFUSED) {
        state = STATE_UNTRUSTED;
        fault = fault ? fault : FAULT_CERTIFICATE;
        reason = health->certificate_reason;
    }
    bool usable = state == STATE_READY || (state == STATE_UNKNOWN && ready->answered_at &&
                                           is_presumed_usable(health, peers));
    bool changed = state != health->state || usable != health->usable;
    bool may_be_slow = is_slow(health, peers, 1);
    if (changed)
        health->since = now;
    if (changed || fault != health->fault || may_be_slow != health->may_be_slow)
        pool_wake(server->pool, now);
    health->state = state;
    health->fault = fault;
    health->usable = usable;
    health->may_be_slow = may_be_slow;
    health->slow = is_slow(health, peers, 2);
    text_copy(health->reason, REASON_SIZE, reason);
}

void state_update(struct pool *pool, usec now)
{
    struct peers peers = survey(pool);
    struct server *server;
    POOL_FOREACH (server, pool)
        update(server, &peers, now);
}

static bool differs(const struct reported_state *reported, const struct health *health)
{
    return reported->state != health->state || reported->usable != health->usable;
}

/* With no witness, silences of several servers that overlap are one episode: the node's link is
 * down. */
static bool shares_an_episode(const struct server *server, usec now)
{
    const struct silence *silence = &server->health.silence;
    const struct server *other;
    POOL_FOREACH (other, server->pool)
        if (other != server && now < other->episode_ends_at && !silence->witness &&
            (other->health.silence.suspected_at || other->health.resumed_at > silence->asked_at))
            return true;
    return false;
}

static void count_silence(struct server *server, usec now)
{
    bool died = server->health.state == STATE_DEAD;
    if (died && (now < server->episode_ends_at || shares_an_episode(server, now)))
        server->silences++;
    if (died || server->reported.state == STATE_DEAD)
        server->episode_ends_at = now + EPISODE_GAP;
}

static bool log_next(struct server *server, struct pass *pass, struct action *action)
{
    const struct health *health = &server->health;
    bool about_silence = health->state == STATE_DEAD || health->state == STATE_UNKNOWN;
    bool episode_ended =
        server->silences && health->state != STATE_DEAD && pass_due(pass, server->episode_ends_at);
    if (!episode_ended &&
        (!differs(&server->logged, health) ||
         (server->silences && about_silence && !pass_due(pass, health->since + QUIET_STATE))))
        return false;
    *action = (struct action){.kind = ACTION_LOG,
                              .server = server,
                              .was = server->logged.state,
                              .lasted = health->since - server->logged.since,
                              .silences = episode_ended ? server->silences : 0};
    server->logged = server->reported;
    server->silences -= action->silences;
    return true;
}

bool state_next(struct server *server, struct pass *pass, struct action *action)
{
    const struct health *health = &server->health;

    if (!differs(&server->reported, health))
        return log_next(server, pass, action);
    count_silence(server, pass->now);
    server->pool->counts.health_changes++;
    server->reported = (struct reported_state){health->state, health->usable, health->since};
    *action = (struct action){.kind = ACTION_CHANGED, .server = server};
    return true;
}
