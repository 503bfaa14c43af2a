/* Moves connections that are not where they would be put now. The moves that a node needs are
 * spaced evenly over the period from a random start, so a fleet moves at an even rate. */
#include "base/random.h"
#include "policy/plan/plan.h"
#include "policy/verdict/choice.h"

#include <string.h>

/* Shares of the period: to notice an imbalance, to spread the moves, to wait for quiet. */
#define REVIEW_PERCENT 4
#define SPREAD_PERCENT 90
#define WAIT_PERCENT 4
#define QUIET SECOND

static const struct server *find_best(const struct pool *pool, usec now)
{
    const struct server *server, *best = NULL;
    POOL_FOREACH (server, pool)
        if (server_is_usable(server) && (!best || choice_compare_rank(server, best, now) < 0))
            best = server;
    return best;
}

static bool is_peer(const struct server *server, const struct server *best, usec now)
{
    return server_is_usable(server) && choice_compare_rank(server, best, now) == 0;
}

/* How many connections the server would hold if every one were placed anew. */
static unsigned fair_share(const struct server *server, const struct server *best, usec now)
{
    const struct pool *pool = server->pool;
    unsigned connections = 0, peers = 1, higher_affinity = 0;
    const struct server *other;
    if (!is_peer(server, best, now))
        return 0;
    POOL_FOREACH (other, pool) {
        connections += other->verdict.usable ? other->connection_count : 0;
        if (other != server && is_peer(other, best, now)) {
            peers++;
            higher_affinity += other->affinity > server->affinity;
        }
    }
    switch (pool->rules->policy) {
    case POLICY_LEAST_CONN:
        return connections / peers + (higher_affinity < connections % peers);
    case POLICY_STICKY:
        return connections;
    case POLICY_ROUND_ROBIN:
    case POLICY_RANDOM:
        break;
    }
    return (connections + peers - 1) / peers;
}

/* Counts the misplaced connections, and finds the quietest. Those on bad servers are left to
 * health, and short-lived ones will leave by themselves. */
static unsigned find_misplaced(const struct pool *pool, usec now, struct pool_connection **quietest)
{
    const struct server *server, *best = find_best(pool, now);
    usec opened_by = now - MIN(LONG_LIVED, pool->rules->rebalance * REVIEW_PERCENT / 100);
    unsigned count = 0;
    *quietest = NULL;
    if (!best)
        return 0;
    POOL_FOREACH (server, pool) {
        if (!server->verdict.usable || !server->connection_count)
            continue;
        unsigned share = fair_share(server, best, now), old = 0;
        struct pool_connection *connection, *candidate = NULL;
        TAILQ_FOREACH (connection, &server->connections, entry) {
            if (connection->opened_at > opened_by)
                break;
            old++;
            if (!candidate || connection->active_at < candidate->active_at)
                candidate = connection;
        }
        if (old <= share)
            continue;
        count += old - share;
        if (!*quietest || candidate->active_at < (*quietest)->active_at)
            *quietest = candidate;
    }
    return count;
}

/* A move must not go to a server that is about to be found bad. */
static bool none_is_suspect(const struct pool *pool, usec now)
{
    const struct server *server;
    POOL_FOREACH (server, pool)
        if (server_is_usable(server) && choice_doubt(server, now))
            return false;
    return true;
}

void rebalance_restart(struct pool *pool)
{
    memset(&pool->rebalance, 0, sizeof pool->rebalance);
}

bool rebalance_next(struct pool *pool, struct pass *pass, struct action *action)
{
    usec period = pool->rules->rebalance, now = pass->now;
    if (!period || !pass_due(pass, pool->rebalance.due_at))
        return false;

    struct pool_connection *connection;
    unsigned misplaced = find_misplaced(pool, now, &connection);
    if (!misplaced || !pool->rebalance.moves_left || !none_is_suspect(pool, now)) {
        usec wait = period * REVIEW_PERCENT / 100;
        if (misplaced && !pool->rebalance.moves_left) {
            pool->rebalance.gap = period * SPREAD_PERCENT / 100 / misplaced;
            wait = random_scale(&pool->random, pool->rebalance.gap, 0, 100);
        }
        pool->rebalance.moves_left = misplaced;
        pool->rebalance.due_at = now + MAX(wait, 1);
        pass_due(pass, pool->rebalance.due_at);
        return false;
    }

    usec longest_wait = MIN(pool->rebalance.gap, period * WAIT_PERCENT / 100);
    if (!pass_due(pass, MIN(connection->active_at + QUIET, pool->rebalance.due_at + longest_wait)))
        return false;
    /* Connections that were misplaced since the plan was made join it. */
    if (misplaced > pool->rebalance.moves_left)
        pool->rebalance.gap = period * SPREAD_PERCENT / 100 / misplaced;
    pool->rebalance.moves_left = misplaced - 1;
    usec next = misplaced > 1 ? pool->rebalance.due_at + pool->rebalance.gap
                              : now + period * REVIEW_PERCENT / 100;
    pool->rebalance.due_at = MAX(next, now + MAX(pool->rebalance.gap / 2 * (misplaced > 1), 1));
    choice_forget_departures(pool);
    connection->chosen = true;
    pool->counts.closed[CLOSE_REBALANCED]++;
    *action = (struct action){.kind = ACTION_CLOSE,
                              .server = connection->server,
                              .count = 1,
                              .lasted = now - connection->opened_at,
                              .close_reason = CLOSE_REBALANCED};
    return true;
}
