/* When a bad server loses its connections. Every fault takes the same steps: ask the peers for a
 * witness that passes the same check, wait, confirm the fault on new connections, and close. */
#include "base/random.h"
#include "base/text.h"
#include "policy/private.h"

/* The least wait after a witness has passed: when both checks answer 5xx, when /readyz states the
 * fault, when both checks hang or a read is refused, and when one hangs and may yet be answered. */
#define CONFIRMED_WAIT (250 * MILLISECOND)
#define STATED_WAIT SECOND
#define FAILED_WAIT (2 * SECOND)
#define SLOW_WAIT (4500 * MILLISECOND)
#define ASK_PEERS_GAP (500 * MILLISECOND)

/* New connections that must all find the fault, since an address may front several replicas. For
 * one apiserver's own address, a fleet's handshakes would do more harm than good. */
#define RECHECKS_OF_SHARED 8
#define RECHECKS_OF_FAILING 2
#define RECHECKS_OF_SILENT 1

/* If our own CA is wrong, every server is untrusted, and one is as good a place as another. */
bool closing_may_witness(const struct server *witness, const struct server *server)
{
    return server_is_usable(witness) ||
           (witness->sources && witness->health.fault == FAULT_CERTIFICATE &&
            server_is_unverified(witness) && server_is_unverified(server));
}

void closing_add_witness(struct server *witness, bool recovered, usec wait, usec now)
{
    bool first_back = recovered && pool_count_usable(witness->pool) == 1;
    struct server *server;
    POOL_FOREACH (server, witness->pool) {
        struct silence *silence = &server->health.silence;
        if (!silence->suspected_at || silence->witness || !closing_may_witness(witness, server))
            continue;
        silence->witness = witness;
        silence->witnessed_at = now;
        silence->witness_wait = wait;
        /* After a long silence TCP has backed off, so give the server a new connection. */
        if (now - silence->suspected_at >= SECOND && (server->connection_count || first_back))
            probing_restart(server, now);
    }
}

void closing_forget(const struct server *witness)
{
    struct server *server;
    POOL_FOREACH (server, witness->pool)
        if (server->health.silence.witness == witness)
            server->health.silence.witness = NULL;
}

/* Finds the most urgent reason to close, and the check that shows it. Returns false if none. */
static bool find_reason(const struct server *server, enum close_reason *reason, enum check *check)
{
    const struct health *health = &server->health;
    const struct check_result *ready = &health->checks[CHECK_READY],
                              *read = &health->checks[CHECK_READ];
    bool failing = health->fault == FAULT_READYZ || health->fault == FAULT_REQUESTS;
    bool by_read =
        health->fault == FAULT_REQUESTS || (read->failing_since && !ready->failing_since);
    *check = by_read ? CHECK_READ : CHECK_READY;
    *reason = failing || by_read || (ready->hangs && health->fault != FAULT_REFUSED)
                  ? CLOSE_FAILING
                  : CLOSE_DRAINED;
    /* Once there is a witness, go on with that check, whatever else the server fails meanwhile. A
     * server whose handlers hang is silent between handshakes, so a hang goes before a silence. */
    const struct closing *closing = &server->closing;
    if (closing->reason == CLOSE_FAILING && closing->resumed_at &&
        health->checks[closing->check].failing_since &&
        (*reason == CLOSE_FAILING || closing->check == CHECK_READ)) {
        *check = closing->check;
        *reason = CLOSE_FAILING;
    } else if (health->silence.suspected_at &&
               (health->dead || !(failing || ready->hangs || read->hangs))) {
        *check = CHECK_READY;
        *reason = CLOSE_DEAD;
    }
    return health->silence.suspected_at || read->failing_since || ready->failing_since;
}

/* How much longer a silent server has. NEVER without a witness. */
static usec silence_left(struct server *server, usec now)
{
    struct silence *silence = &server->health.silence;
    if (silence->witness && !closing_may_witness(silence->witness, server)) {
        silence->witness = NULL;
        probing_ask_others(server, CHECK_READY, now);
    }
    if (!silence->witness)
        return NEVER;
    usec at = silence->witnessed_at + patience_after_witness(server);
    return (server->health.dead ? at : MAX(at, probing_dead_at(server))) - now;
}

/* Among the peers that have passed the check since `since`, the shortest wait that any allows.
 * NEVER if there is none. */
static usec witness_wait(const struct server *server, enum check check, usec since)
{
    const struct server *other;
    usec wait = NEVER;
    POOL_FOREACH (other, server->pool) {
        const struct check_result *result = &other->health.checks[check];
        if (other != server && closing_may_witness(other, server) && check_passes(result) &&
            result->answered_at >= since && !other->health.silence.suspected_at)
            wait = MIN(wait, patience_after_check(other));
    }
    return wait;
}

static usec least_wait(const struct closing *closing, const struct check_result *result)
{
    if (!check_failed(result))
        return closing->passes_other ? SLOW_WAIT : FAILED_WAIT;
    if (closing->fails_other && result->status >= 500)
        return CONFIRMED_WAIT;
    return closing->check == CHECK_READY && result->status ? STATED_WAIT : FAILED_WAIT;
}

/* The same for a failed check. The clock runs only while there is a witness; without one, a drain
 * pauses and any other wait starts again. */
static usec check_left(struct server *server, usec now)
{
    struct closing *closing = &server->closing;
    const struct check_result *result = &server->health.checks[closing->check];
    usec wait = witness_wait(server, closing->check, result->failing_since);
    if (closing->resumed_at)
        closing->spent += now - closing->resumed_at;
    if (closing->resumed_at && wait == NEVER)
        pool_wake(server->pool, now); /* another fault may now come first */
    closing->resumed_at = wait == NEVER ? 0 : now;
    if (wait == NEVER && closing->reason == CLOSE_FAILING)
        closing->spent = 0;
    if (wait == NEVER)
        return NEVER;
    if (closing->reason == CLOSE_DRAINED)
        return server->pool->rules->drain_timeout * closing->jitter / 1000 - closing->spent;
    return MAX(wait, least_wait(closing, result)) - closing->spent;
}

/* The witness's verdict may be old when the wait ends, so get it again. */
static bool witness_stands(struct server *server, struct pass *pass)
{
    struct closing *closing = &server->closing;
    usec now = pass->now;
    if (closing->reason == CLOSE_DEAD)
        return server->health.dead && !health_is_suspect(server->health.silence.witness, now);
    if (!closing->expired_at) {
        closing->expired_at = now;
        probing_ask_others(server, closing->check, now);
    }
    usec wait = witness_wait(server, closing->check, closing->expired_at);
    return wait != NEVER &&
           (closing->reason != CLOSE_FAILING || pass_due(pass, now + wait - closing->spent));
}

/* Rechecks come as late as possible, so that a short fault costs no handshake. Each counts once it
 * has failed, or has had the time that a good replica would need. Returns whether all have. */
static bool recheck(struct server *server, usec left, struct pass *pass, struct action *action)
{
    struct closing *closing = &server->closing;
    unsigned needed = server_may_be_shared(server)    ? RECHECKS_OF_SHARED
                      : closing->reason == CLOSE_DEAD ? RECHECKS_OF_SILENT
                                                      : RECHECKS_OF_FAILING;
    /* When a check hangs or answers 5xx, the other check decides the wait, so it goes first. */
    const struct check_result *result = &server->health.checks[closing->check];
    bool erred = check_failed(result) && result->status >= 500;
    bool try_other = closing->reason == CLOSE_FAILING && !closing->passes_other &&
                     server->pool->can_read && !server_is_unverified(server) &&
                     (erred || !check_failed(result));
    enum check check = try_other == (closing->check == CHECK_READY) ? CHECK_READ : CHECK_READY;
    usec each = patience_recheck(server, check);
    if (closing->recheck_at && !pass_due(pass, closing->recheck_at + each))
        return false;
    if (closing->rechecks >= needed)
        return true;
    /* `lead` is how long before the wait ends this one is sent. After a 5xx the first goes early,
     * since its answer may shorten the wait. */
    usec lead = (needed - closing->rechecks) * each;
    if (try_other && erred && !closing->rechecks)
        lead = MAX(lead, FAILED_WAIT);
    if (pass_due(pass, pass->now + left - lead)) {
        if (!closing->rechecks++ && closing->reason != CLOSE_DEAD)
            probing_expedite(server, closing->check, pass->now);
        closing->recheck_at = pass->now;
        *action = probing_request(server, ACTION_RECHECK, check);
    }
    return false;
}

void closing_take_other_check(struct server *server, const struct answer *answer)
{
    struct closing *closing = &server->closing;
    closing->fails_other = answer->verdict == VERDICT_FAILING && answer->status >= 500;
    if (answer->verdict != VERDICT_READY)
        return;
    closing->passes_other = true;
    /* One apiserver that has answered with the fault is spared a further handshake. */
    if (server_may_be_shared(server) || !check_failed(&server->health.checks[closing->check]))
        closing->rechecks = 0;
}

static void begin(struct server *server, enum close_reason reason, enum check check, usec now)
{
    server->closing =
        (struct closing){.reason = reason,
                         .check = check,
                         .began_at = now,
                         .asked_peers_at = now,
                         .jitter = (unsigned)random_scale(&server->pool->random, 1000, 100, 120)};
    probing_ask_others(server, check, now);
    pool_wake(server->pool, now);
}

static bool any_refuses_reads(const struct pool *pool)
{
    const struct server *server;
    POOL_FOREACH (server, pool) {
        const struct check_result *read = &server->health.checks[CHECK_READ];
        if (check_failed(read) && read->status)
            return true;
    }
    return false;
}

/* Ask throughout the wait, so that a recovery is seen, and etcd being slow for all shows in the
 * witnesses. A standby is seldom read, so without a witness, look for one whose reads have
 * recovered. That is left out while reads only hang, since each would cost a handshake. */
static void keep_asking(struct server *server, usec left, struct pass *pass)
{
    struct closing *closing = &server->closing;
    bool refused = closing->check == CHECK_READ && any_refuses_reads(server->pool);
    usec gap = left == NEVER ? server->pool->rules->standby_interval : ASK_PEERS_GAP;
    if (left <= 0 || (left == NEVER && !refused))
        return;
    if (pass->now >= closing->asked_peers_at + gap) {
        closing->asked_peers_at = pass->now;
        probing_ask_others(server, closing->check, pass->now);
        if (left != NEVER)
            probing_expedite(server, closing->check, pass->now);
    }
    pass_due(pass, closing->asked_peers_at + gap);
}

void closing_close_all(struct server *server, enum close_reason reason, usec since, usec now,
                       struct action *action)
{
    server->eviction =
        (struct eviction){.at = now, .reason = reason, .count = server->connection_count};
    text_copy(server->eviction.cause, REASON_SIZE, server->health.reason);
    if (reason == CLOSE_DEAD)
        patience_note_eviction(server->pool, now);
    patience_expect_surge(server->pool, now);
    server->counts.evictions++;
    server->pool->counts.closed[reason] += server->connection_count;
    *action = (struct action){
        .kind = ACTION_CLOSE, .server = server, .close_reason = reason, .lasted = now - since};
}

bool closing_next(struct server *server, struct pass *pass, struct action *action)
{
    struct closing *closing = &server->closing;
    enum close_reason reason;
    enum check check;
    usec now = pass->now;
    action->server = NULL;
    if (!server->connection_count || !find_reason(server, &reason, &check)) {
        *closing = (struct closing){0};
        return false;
    }
    const struct check_result *result = &server->health.checks[check];
    usec since = reason == CLOSE_DEAD ? server->health.silence.suspected_at : result->failing_since;
    if (!closing->began_at || closing->began_at < since || reason != closing->reason ||
        check != closing->check)
        begin(server, reason, check, now);

    usec left = reason == CLOSE_DEAD ? silence_left(server, now) : check_left(server, now);
    if (left > 0)
        closing->expired_at = 0;
    if (reason == CLOSE_FAILING)
        keep_asking(server, left, pass);
    if (left == NEVER) {
        closing->rechecks = 0;
        return false;
    }
    bool stands = pass_due(pass, now + left) && witness_stands(server, pass);
    if (!recheck(server, left, pass, action) || !stands)
        return action->server;
    /* A hang becomes a verdict only now. Report that before what follows from it. */
    if (reason != CLOSE_DEAD && !check_failed(result)) {
        health_hung(server, check, now);
        return false;
    }
    closing_close_all(server, reason,
                      reason == CLOSE_DEAD ? server->health.silence.asked_at : since, now, action);
    return true;
}
