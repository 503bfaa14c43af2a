/* Every case takes the same steps: seek a witness, wait, reach the witness on a new connection,
 * repeat the failed check on new connections, hear from the witness once more, and close. */
#include "base/text.h"
#include "policy/evidence/facts.h"
#include "policy/plan/ask.h"
#include "policy/plan/plan.h"
#include "policy/plan/recheck.h"
#include "policy/plan/search.h"
#include "policy/verdict/choice.h"
#include "policy/verdict/fencing.h"

static bool harms_any(const struct server *server, const struct fault_case *against,
                      struct pass *pass)
{
    const struct pool_connection *connection;
    TAILQ_FOREACH (connection, &server->connections, entry)
        if (case_harms(against, connection, pass))
            return true;
    return false;
}

static void set_times(struct trial *trial, usec wait)
{
    const struct server *server = trial->server;
    const struct trouble_rule *rule = trial->rule;
    usec since = trial->against->since, clears_at = trial->witness.clears_at;
    /* The age of pods' connections is not known. */
    usec opened_at =
        fencing_could_move_pods(server) ? 0 : TAILQ_FIRST(&server->connections)->opened_at;
    if (rule->spread) {
        /* The whole wait starts again when there is somewhere to go, so that a fleet does not move
         * all at once to the first server that returns. */
        wait = wait == DRAIN_TIMEOUT ? server->pool->rules->drain_timeout : wait;
        wait += wait / 100 * rule->spread / 1000 * server->spread;
        trial->valid_from = trial->recheck_at = MAX(MAX(since, opened_at), clears_at) + wait;
        return;
    }
    trial->valid_from = MAX(MAX(since + MAX(wait, 0), opened_at), clears_at);
    trial->recheck_at = MAX(trial->valid_from, since + trial->witness.patience);
    if (trial->against->trouble == TROUBLE_SILENT)
        trial->recheck_at = MAX(trial->recheck_at, dead_at(server) - wait_grace(server));
}

static void plan_trial(struct trial *trial, struct pass *pass)
{
    set_times(trial, trial->rule->wait);
    if (!trial->rule->losers)
        return;
    struct trial sooner = *trial;
    sooner.for_losers = true;
    set_times(&sooner, trial->rule->losers_wait);
    if (sooner.recheck_at < trial->recheck_at &&
        pass_due(pass, sooner.recheck_at - wait_grace(trial->server)) &&
        harms_any(trial->server, trial->against, pass))
        *trial = sooner;
}

/* Asks both servers during the wait, so that a recovery is seen, and so is trouble that spreads. */
static bool watch(const struct trial *trial, struct pass *pass, struct action *action)
{
    struct server *server = trial->server, *witness = trial->witness.server;
    const struct fault_case *against = trial->against;
    enum check check = trial->rule->check;
    if (trial->rule->spread)
        return check == CHECK_READ &&
               ask_every(witness, check,
                         against->trouble == TROUBLE_FLAKY ? WATCH_GAP
                                                           : server->pool->rules->probe_interval,
                         pass, action);
    if (pass->now > trial->recheck_at + wait_limit(server, pass->now))
        return ask_every(witness, check, server->pool->rules->standby_interval, pass, action);
    if (ask_every(witness, check, WATCH_GAP, pass, action))
        return true;
    if (pass_due(pass, suspect_at(server)))
        return false;
    if (ask_once(server, CHECK_READY, against->since, pass, action))
        return true;
    if (against->answered)
        return ask_every(server, check == CHECK_READ ? deciding_read(server) : check, WATCH_GAP,
                         pass, action);
    /* Only a recent ping tells a /readyz that waits for etcd from handlers that are all slow. */
    if (against->trouble == TROUBLE_HANGS && pass_due(pass, overdue_at(server, CHECK_READY)) &&
        ask_once(server, CHECK_LIFE, track_of(server, CHECK_READY)->owed_since - WATCH_GAP, pass,
                 action))
        return true;
    /* For a while /readyz may repeat a verdict from before etcd was lost. If it goes on passing,
     * the read may only be queued. */
    if (!pass_due(pass, against->since + STALE_READYZ))
        return !track_failed(track_of(server, CHECK_READY)) &&
               ask_every(server, CHECK_READY, WATCH_GAP / 2, pass, action);
    return against->trouble == TROUBLE_HANGS &&
           ask_once(server, CHECK_HEARTBEAT, against->since, pass, action);
}

/* A better place is one that a new connection reaches. */
static bool is_reached(const struct trial *trial, struct pass *pass)
{
    usec reached_at = trial->witness.server->evidence.reached_at;
    usec lifetime = PROOF_LIFETIME + 3 * wait_grace(trial->server) + 2 * trial->witness.latency;
    return reached_at >= trial->against->since && !pass_due(pass, reached_at + lifetime);
}

static bool reach(const struct trial *trial, struct pass *pass, struct action *action)
{
    struct server *witness = trial->witness.server;
    const struct track *life = track_of(witness, CHECK_LIFE);
    if (!ask_at(witness, CHECK_LIFE, life->fresh ? life->sent_at + RETRY_GAP : 0, pass, action))
        return false;
    action->question.fresh = true;
    return true;
}

/* The connections of one trouble may go in several steps, which are one eviction. */
static void close_connections(const struct trial *trial, struct pass *pass, struct action *action)
{
    struct server *server = trial->server;
    struct eviction *eviction = &server->eviction;
    const struct fault_case *against = trial->against;
    bool planned = against->trouble >= TROUBLE_OUTDATED;
    *action = (struct action){.kind = ACTION_CLOSE,
                              .server = server,
                              .close_reason = trial->rule->reason,
                              .trouble = trial->rule->name,
                              .planned = planned,
                              .lasted = pass->now - against->since};
    struct pool_connection *connection;
    TAILQ_FOREACH (connection, &server->connections, entry) {
        connection->chosen = !trial->for_losers || case_harms(against, connection, pass);
        action->count += connection->chosen;
    }
    action->fences = !trial->for_losers && server->fence == FENCE_NEW;
    if (action->fences)
        server->fence = FENCE_ALL;
    if (eviction->fault_since != against->since) {
        *eviction = (struct eviction){.fault_since = against->since};
        server->counts.evictions++;
    }
    eviction->at = pass->now;
    eviction->reason = action->close_reason;
    eviction->count += action->count;
    text_copy(eviction->cause, REASON_SIZE,
              against->trouble == TROUBLE_OUTDATED ? "it is older than kubelet"
              : planned                            ? "it is drained for maintenance"
              : server->verdict.fault              ? server->verdict.reason
                                                   : "the node's requests fail or are late");
    server->pool->counts.closed[action->close_reason] += action->count;
}

/* Sets *acts if there is an action. Returns false if less urgent cases may go on instead. */
static bool conclude(const struct trial *trial, struct pass *pass, struct action *action,
                     bool *acts)
{
    struct server *server = trial->server, *witness = trial->witness.server;
    enum check check = trial->rule->check;
    /* The client must not be sent straight back. */
    if (choice_compare_health(witness, server, pass->now) >= 0)
        return true;
    if (!is_reached(trial, pass)) {
        *acts = reach(trial, pass, action);
        return true;
    }
    enum round_result progress = recheck_next(trial, pass, action);
    *acts = progress == ROUND_ACTS;
    if (*acts || progress == ROUND_ACQUITS)
        return *acts;
    /* A drain needs no recheck, but as recent a pass by the witness. */
    const struct round *round = &server->evidence.round;
    usec confirmed_at = round->sent ? round->sent_at : witness->evidence.reached_at;
    usec since = MAX(trial->valid_from, confirmed_at) - 2 * trial->witness.latency;
    if (progress == ROUND_WAITS || !pass_due(pass, trial->recheck_at))
        return true;
    bool must_read = trial->witness.must_read;
    if (track_of(witness, check)->as_of < since ||
        (must_read && track_of(witness, CHECK_READ)->as_of < since)) {
        *acts = ask_once(witness, check, since, pass, action) ||
                (must_read && !track_of(witness, check)->pending &&
                 ask_once(witness, CHECK_READ, since, pass, action));
        return true;
    }
    *acts = progress == ROUND_CONFIRMS &&
            (server->connection_count || server->fence == FENCE_NEW) &&
            (trial->against->trouble != TROUBLE_SILENT || server->verdict.state == STATE_DEAD);
    if (*acts)
        close_connections(trial, pass, action);
    return true;
}

static bool pursue(struct server *server, struct pass *pass, struct action *action)
{
    struct fault_case cases[MAX_CASES];
    unsigned count = cases_find(server, pass, cases);
    for (const struct fault_case *against = cases; against < cases + count; against++) {
        struct trial trial = {.server = server,
                              .against = against,
                              .rule = &trouble_rules[against->trouble],
                              .witness = witness_find(server, against, pass)};
        bool acts = false;
        if ((!trial.witness.server || !pass_due(pass, trial.witness.clears_at)) &&
            search_witness(server, against, pass, action))
            return true;
        if (!trial.witness.server)
            continue;
        plan_trial(&trial, pass);
        bool engaged = !trial.witness.may_be_lucky && recheck_is_near(&trial, pass) &&
                       conclude(&trial, pass, action, &acts);
        if (acts || watch(&trial, pass, action))
            return true;
        if (engaged)
            break;
    }
    return false;
}

/* Only a close takes the fence up to FENCE_ALL. */
static bool move_fence(struct server *server, struct action *action)
{
    if (fencing_applies(server) == (server->fence != FENCE_NONE))
        return false;
    *action = (struct action){
        .kind = ACTION_FENCE, .server = server, .fences = server->fence == FENCE_ALL};
    server->fence = server->fence == FENCE_NONE ? FENCE_NEW : FENCE_NONE;
    return true;
}

bool closing_next(struct pool *pool, struct pass *pass, struct action *action)
{
    struct server *server;
    POOL_FOREACH (server, pool)
        if (move_fence(server, action) ||
            ((server->connection_count || fencing_could_move_pods(server)) &&
             pursue(server, pass, action)))
            return true;
    return search_next(pool, pass, action);
}
