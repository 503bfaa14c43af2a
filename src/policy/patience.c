/* How long to wait for a server. Patience grows with latency and with this node's recent evictions,
 * so that an overload doesn't send the fleet from one server to the next. */
#include "policy/private.h"

#define GRACE (250 * MILLISECOND)
#define SURGE (10 * SECOND)
#define DOUBLING_LIFETIME MINUTE
#define MAX_DOUBLINGS 3 /* so patience is at most 8 times dead-after */
/* When the node's own network comes back, every server gets this long to answer. */
#define WITNESS_WAIT SECOND
#define WITNESS_LATENCY_FACTOR 8
#define NEW_CONNECTION_TRIPS 3 /* TCP, TLS and the request */
/* How long a slow answer counts against a witness. A failure counts for as long as it lasted,
 * within limits: after an election the others are soon back, but not after an outage. The shortest
 * is more than the 4 s in which a /readyz that was sent before etcd returned can still fail. */
#define SLOWNESS_MEMORY (4 * SECOND)
#define MIN_FAILURE_MEMORY (6 * SECOND)
#define MAX_FAILURE_MEMORY (15 * SECOND)

/* Of requests that overlap, only the first to be answered counts. So one pause gives one sample,
 * and a probe that waits for etcd gives none. */
void patience_sample(struct server *server, usec latency, usec now)
{
    struct health *health = &server->health;
    if (health->sampled_at > now - latency)
        return;
    health->sampled_at = now;
    health->latencies[health->latency_count++ % LATENCY_SAMPLES] = latency;
    usec worst = 0, second = 0;
    for (size_t i = 0; i < LATENCY_SAMPLES; i++) {
        second = MAX(second, MIN(worst, health->latencies[i]));
        worst = MAX(worst, health->latencies[i]);
    }
    health->latency = second ? second : MIN(worst, GRACE);
}

static unsigned recent_evictions(const struct pool *pool, usec now)
{
    usec lapsed = MAX(now - pool->evicted_at, 0) / DOUBLING_LIFETIME;
    return lapsed < pool->evictions ? pool->evictions - (unsigned)lapsed : 0;
}

void patience_note_eviction(struct pool *pool, usec now)
{
    pool->evictions = MIN(recent_evictions(pool, now) + 1, MAX_DOUBLINGS);
    pool->evicted_at = now;
}

void patience_expect_surge(struct pool *pool, usec now)
{
    pool->surge_until = now + SURGE;
}

usec patience_grace(const struct server *server)
{
    usec dead_after = server->pool->rules->dead_after;
    return CLAMP(2 * server->health.latency, MIN(GRACE, dead_after / 3), dead_after);
}

usec patience_limit(const struct server *server, usec asked_at)
{
    const struct pool *pool = server->pool;
    usec dead_after = pool->rules->dead_after;
    unsigned doublings =
        MAX(recent_evictions(pool, asked_at), asked_at < pool->surge_until ? 1 : 0);
    usec limit = (dead_after + 4 * server->health.latency) << doublings;
    return MIN(limit, dead_after << MAX_DOUBLINGS);
}

/* A slow witness shows that the servers share a load, such as the clients of one that has gone.
 * Moving between them adds to that load, so the witness must be many times faster. A distant one
 * shows that the path is long, and the silent server needs time for a new connection over it. */
usec patience_for_answer(const struct server *witness, const struct answer *answer, usec asked_at,
                         usec now)
{
    /* The time to connect is left out, because after an outage it is mostly TCP's back-off. */
    usec connected_at = witness->health.probing.handshake_at,
         took = now - MAX(asked_at, connected_at);
    usec on_network = answer->round_trip * (connected_at >= asked_at ? 2 : 1);
    usec wait = MAX(WITNESS_LATENCY_FACTOR * (took - on_network),
                    NEW_CONNECTION_TRIPS * answer->round_trip);
    return MIN(wait, witness->pool->rules->dead_after << MAX_DOUBLINGS);
}

usec patience_after_witness(const struct server *server)
{
    return MAX(MAX(WITNESS_WAIT, 2 * patience_grace(server)), server->health.silence.witness_wait);
}

void patience_sample_check(struct check_result *result, usec latency, usec now)
{
    if (latency < result->slowest && now < result->slowest_until)
        return;
    result->slowest = latency;
    result->slowest_until = now + SLOWNESS_MEMORY;
}

void patience_sample_failure(struct check_result *result, usec lasted, usec now)
{
    result->slowest = NEVER;
    result->slowest_until =
        MAX(result->slowest_until, now + CLAMP(lasted, MIN_FAILURE_MEMORY, MAX_FAILURE_MEMORY));
}

/* Likewise, a witness that lately failed or was slow shares the fault, or has only just started. */
usec patience_after_check(const struct server *witness)
{
    usec most = witness->pool->rules->dead_after << MAX_DOUBLINGS;
    const struct check_result *checks = witness->health.checks;
    usec slowest = 0, now = MAX(checks[CHECK_READY].answered_at, checks[CHECK_READ].answered_at);
    for (enum check check = 0; check < CHECK_COUNT; check++)
        if (checks[check].hangs)
            slowest = NEVER;
        else if (now < checks[check].slowest_until)
            slowest = MAX(slowest, checks[check].slowest);
    return MIN(slowest, most / WITNESS_LATENCY_FACTOR) * WITNESS_LATENCY_FACTOR;
}

/* At one apiserver's own address, the kept connection has already had a fair wait. */
usec patience_recheck(const struct server *server, enum check check)
{
    const struct health *health = &server->health;
    const usec *latencies = health->checks[check].latencies;
    usec dead_after = server->pool->rules->dead_after, least = MIN(GRACE, dead_after / 3);
    usec usual =
        health->probing.handshake_time + MIN(latencies[0], latencies[1] ? latencies[1] : NEVER);
    usual = server_may_be_shared(server) ? MAX(usual, NEW_CONNECTION_TRIPS * health->latency) : 0;
    return server->closing.reason == CLOSE_DEAD ? CLAMP(2 * usual, least / 2, dead_after / 3)
                                                : CLAMP(2 * usual, least, dead_after);
}
