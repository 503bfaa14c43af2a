/* How long a server may stay silent. Patience grows with its latency and with this node's recent
 * evictions, so that an overload doesn't send the fleet from one server to the next. */
#include "policy/private.h"

#define GRACE (250 * MILLISECOND)
#define SURGE (10 * SECOND)
#define DOUBLING_LIFETIME MINUTE
#define MAX_DOUBLINGS 3 /* so patience is at most 8 times dead-after */
/* When the node's own network comes back, every server gets this long to answer. */
#define WITNESS_WAIT SECOND
#define WITNESS_LATENCY_FACTOR 8

void patience_sample(struct server *server, usec latency)
{
    struct health *health = &server->health;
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

/* A slow witness shows that the servers share a load, such as a lost one's clients. Moving between
 * them adds to it, so the witness must prove many times faster. */
usec patience_after_witness(const struct server *server)
{
    usec lead = MIN(WITNESS_LATENCY_FACTOR * server->health.silence.witness_took,
                    server->pool->rules->dead_after << MAX_DOUBLINGS);
    return MAX(MAX(WITNESS_WAIT, 2 * patience_grace(server)), lead);
}
