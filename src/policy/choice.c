#include "policy/choice.h"
#include "base/random.h"
#include "policy/private.h"

#define NEAR_MARGIN (MILLISECOND / 5)
#define DROP_MEMORY (5 * MINUTE)
#define CLIENT_FAILURE_MEMORY MINUTE

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static bool is_preferred(const struct preference *preference, const char *name,
                         const struct address *address)
{
    if (preference->port && preference->port != address->port)
        return false;
    return preference->name[0] ? host_names_match(preference->name, name)
                               : cidr_contains(&preference->range, address);
}

unsigned choice_preference(const struct rules *rules, const char *name,
                           const struct address *address)
{
    unsigned place = 0;
    while (place < rules->prefer_count && !is_preferred(&rules->prefer[place], name, address))
        place++;
    return place;
}

void choice_classify(struct server *server)
{
    server->preference = choice_preference(server->pool->rules, server->name, &server->address);
    server->drained = maintenance_lists(server);
}

/* The least of the recent samples, since noise only ever adds. */
static usec distance(const struct health *health)
{
    usec least = NEVER;
    for (size_t i = 0; i < MIN(health->distance_count, LATENCY_SAMPLES); i++)
        least = MIN(least, health->distances[i]);
    return least;
}

void choice_measure(struct server *server, usec sample)
{
    server->health.distances[server->health.distance_count++ % LATENCY_SAMPLES] = sample;
}

/* Nearness is measured among servers with the same place in `prefer`. */
void choice_find_near(struct pool *pool)
{
    if (!pool->rules->nearest)
        return;
    usec bests[RULES_MAX_PREFERENCES + 1];
    for (size_t i = 0; i < COUNT(bests); i++)
        bests[i] = NEVER;
    struct server *server;
    POOL_FOREACH (server, pool)
        if (server_is_usable(server))
            bests[server->preference] = MIN(bests[server->preference], distance(&server->health));
    /* A server joins the near set within one margin of the best, and leaves it beyond two. */
    POOL_FOREACH (server, pool) {
        struct health *health = &server->health;
        usec best = bests[server->preference], margin = best / 4 + NEAR_MARGIN;
        if (best != NEVER && health->distance_count)
            health->far = distance(health) > best + margin * (health->far ? 1 : 2);
    }
}

/* Best first. A drained server that works comes before any that is known not to. */
enum rank {
    RANK_READY,
    RANK_USABLE,
    RANK_UNPROBED,
    RANK_DRAINED,
    RANK_UNKNOWN,
    RANK_UNREADY,
    RANK_FAILING,
    RANK_UNTRUSTED,
    RANK_UNTRUSTED_AND_BAD,
    RANK_REFUSED,
    RANK_DEAD,
};

static enum rank health_rank(const struct server *server)
{
    const struct health *health = &server->health;
    switch (health->state) {
    case STATE_READY:
    case STATE_UNKNOWN:
        if (!health->usable && health->checks[CHECK_READY].answered_at)
            return RANK_UNKNOWN;
        if (server->drained)
            return RANK_DRAINED;
        return health->state == STATE_READY ? RANK_READY
               : health->usable             ? RANK_USABLE
                                            : RANK_UNPROBED;
    case STATE_UNREADY:
        if (health->fault == FAULT_READYZ || health->fault == FAULT_REQUESTS)
            return RANK_FAILING;
        return health->fault == FAULT_REFUSED ? RANK_REFUSED : RANK_UNREADY;
    case STATE_UNTRUSTED:
        return health->fault == FAULT_CERTIFICATE ? RANK_UNTRUSTED : RANK_UNTRUSTED_AND_BAD;
    case STATE_DEAD:
        break;
    }
    return RANK_DEAD;
}

static int source_rank(const struct server *server, usec now)
{
    bool lately_listed = (server->sources & SOURCE_BIT(SOURCE_FORMER)) &&
                         now < server->keeps_rank_until && server->health.state == STATE_READY;
    if ((server->sources & SOURCE_BIT(SOURCE_CLUSTER)) || lately_listed)
        return 0;
    if (server->sources & (SOURCE_BIT(SOURCE_SEED) | SOURCE_BIT(SOURCE_FILE)))
        return 1;
    return server->sources & SOURCE_BIT(SOURCE_SAVED) ? 2 : 3;
}

static usec last_client_failure(const struct server *server, usec now)
{
    usec at = server->health.client_failed_at;
    return at && now - at < CLIENT_FAILURE_MEMORY ? at : 0;
}

/* Within a state, evidence that is too weak to close a connection still steers new ones. */
static int compare_health(const struct server *a, const struct server *b, usec now)
{
    int order = COMPARE(health_rank(a), health_rank(b));
    order = order ? order : COMPARE(health_is_doubtful(a, now), health_is_doubtful(b, now));
    order = order ? order : COMPARE(last_client_failure(a, now), last_client_failure(b, now));
    return order ? order : COMPARE(a->health.slow, b->health.slow);
}

static int compare_preference(const struct server *a, const struct server *b, usec now)
{
    int order = COMPARE(a->preference, b->preference);
    if (!order && a->pool->rules->nearest)
        order = COMPARE(a->health.far, b->health.far);
    return order ? order : COMPARE(source_rank(a, now), source_rank(b, now));
}

int choice_compare_rank(const struct server *a, const struct server *b, usec now)
{
    int order = COMPARE(health_rank(a), health_rank(b));
    return order ? order : compare_preference(a, b, now);
}

/* An agent drops a tunnel that is broken, or a duplicate by another address. That server is then
 * the emptiest again, and would get every later dial. */
static usec last_drop(const struct server *server, usec now)
{
    return server->pool->rules->clients_seek_all_servers && now - server->dropped_at < DROP_MEMORY
               ? server->dropped_at
               : 0;
}

/* A client may have left because the server failed it, and that server is now the emptiest. So the
 * others get one turn each first. If more leave before any has dialled again, they have simply
 * ended, unless clients left a short while ago too. An agent needs its gaps filled, so for it
 * last_drop() applies instead. */
void choice_note_departure(struct server *server, usec now)
{
    struct pool *pool = server->pool;
    if (pool->rules->clients_seek_all_servers)
        return;
    if (server->left_turn != pool->turn) {
        server->left_again = server->left_at && now - server->left_at < CLIENT_FAILURE_MEMORY;
        server->avoid_until_turn = pool->turn + MAX(pool_count_usable(pool), 1) - 1;
    } else if (!server->left_again) {
        server->avoid_until_turn = 0;
    }
    server->left_turn = pool->turn;
    server->left_at = now;
}

static int compare_load(const struct server *a, const struct server *b, usec now)
{
    uint64_t turn = a->pool->turn;
    int order = COMPARE(MAX(a->avoid_until_turn, turn), MAX(b->avoid_until_turn, turn));
    order = order ? order
                  : COMPARE(a->connection_count + a->attempt_count,
                            b->connection_count + b->attempt_count);
    return order ? order : COMPARE(last_drop(a, now), last_drop(b, now));
}

static int compare_policy(const struct server *a, const struct server *b, uint64_t draw, usec now)
{
    const struct pool *pool = a->pool;
    switch (pool->rules->policy) {
    case POLICY_LEAST_CONN:
        return compare_load(a, b, now);
    case POLICY_ROUND_ROBIN:
        return COMPARE(a->turn, b->turn);
    case POLICY_RANDOM:
        return COMPARE(hash_bytes(draw, &a->slot, sizeof a->slot),
                       hash_bytes(draw, &b->slot, sizeof b->slot));
    case POLICY_STICKY:
        return COMPARE(a != pool->sticky, b != pool->sticky);
    }
    return 0;
}

static bool is_better(const struct server *a, const struct server *b, uint64_t draw, usec now)
{
    int order = compare_health(a, b, now);
    order = order ? order : compare_preference(a, b, now);
    order = order ? order : compare_policy(a, b, draw, now);
    return order ? order < 0 : a->affinity > b->affinity;
}

struct server *choice_best(struct pool *pool, const struct server_set *skip, usec now)
{
    uint64_t draw = random_below(&pool->random, UINT64_MAX);
    struct server *server, *best = NULL;
    POOL_FOREACH (server, pool)
        if (server->sources && !set_has(skip, server->slot) &&
            (!best || is_better(server, best, draw, now)))
            best = server;
    return best;
}

/* Only a change of rank moves a sticky node. Weaker evidence diverts single dials. */
void choice_update_sticky(struct server *server, usec now)
{
    const struct server *old = server->pool->sticky;
    if (!old || !old->sources || choice_compare_rank(server, old, now) < 0)
        server->pool->sticky = server;
}

static bool is_better_api_server(const struct server *a, const struct server *b,
                                 const struct server *failed, usec now)
{
    /* Suspicion comes and goes while etcd stalls, and each move costs a handshake. */
    int order = COMPARE(health_rank(a), health_rank(b));
    /* Take the next server by descending affinity. The subtraction wraps, so retries visit each in
     * turn. */
    if (!order && failed)
        order = COMPARE(failed->affinity - a->affinity - 1, failed->affinity - b->affinity - 1);
    order = order ? order : compare_preference(a, b, now);
    return order ? order < 0 : a->affinity > b->affinity;
}

struct server *choice_api_server(struct pool *pool, const struct server *avoid, usec now)
{
    struct server *server, *best = NULL;
    POOL_FOREACH (server, pool) {
        if (!server->sources || server->health.state == STATE_DEAD ||
            server->health.state == STATE_UNTRUSTED)
            continue;
        if (!best || is_better_api_server(server, best, avoid, now))
            best = server;
    }
    return best;
}
