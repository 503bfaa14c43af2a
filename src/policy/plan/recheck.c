#include "policy/plan/recheck.h"
#include "policy/evidence/facts.h"
#include "policy/plan/ask.h"

#define FEW_RECHECKS 2

/* An urgent close is decided by the read that queues with kubelet's heartbeat. Against silence any
 * request will do, since its handshake is a sign of life. */
static enum check recheck_of(const struct trial *trial)
{
    enum check check = trial->rule->check;
    if (check == CHECK_LIFE)
        return reads_tell(trial->server) ? CHECK_HEARTBEAT : CHECK_READY;
    return check == CHECK_READ && !trial->rule->spread ? CHECK_HEARTBEAT : check;
}

/* For about a second it has completed no handshake and given no answer promptly. */
static bool is_congested(const struct evidence *evidence, struct pass *pass)
{
    return evidence->round.began_at && pass_due(pass, evidence->round.began_at + 2 * RECHECK_GAP) &&
           pass_due(pass, evidence->prompt_at + WATCH_GAP);
}

/* A connection that waits is itself a sign that it has the bad replica. A fleet's rechecks must not
 * swamp one apiserver, so an address that seems to be one gets few while it answers only slowly, or
 * when all have lately been needed. */
static unsigned rechecks_needed(const struct trial *trial, struct pass *pass)
{
    const struct server *server = trial->server;
    const struct evidence *evidence = &server->evidence;
    if (trial->against->trouble >= TROUBLE_FOREIGN)
        return 0;
    if (trial->for_losers && trial->rule->losers == LOSERS_WAITING)
        return 1;
    bool congested = trial->against->trouble != TROUBLE_SILENT && is_congested(evidence, pass);
    bool repeated = evidence->full_round_at && pass->now < evidence->full_round_at + ROUND_MEMORY;
    return (congested || repeated) && !server_may_be_shared(server) ? FEW_RECHECKS : RECHECKS;
}

/* When to send the recheck after `sent` others. That is as late as may be, so that a short trouble
 * costs no handshake. Against silence, a few are given as long as all would be. */
static usec recheck_time(const struct trial *trial, unsigned sent, unsigned needed)
{
    bool is_early = trial->against->trouble == TROUBLE_SILENT && sent + 1 < needed;
    return trial->recheck_at - (is_early ? (RECHECKS - 1 - sent) * RECHECK_GAP : 0);
}

bool recheck_is_near(const struct trial *trial, struct pass *pass)
{
    usec first_at = recheck_time(trial, 0, rechecks_needed(trial, pass));
    return pass_due(pass, first_at - wait_grace(trial->server));
}

/* The time that a good replica would need for a handshake, or for an answer. Where there is no
 * hurry, that is as long as a read may take without being late. */
static usec step_time(const struct trial *trial)
{
    const struct server *server = trial->server;
    const struct evidence *witness = &trial->witness.server->evidence;
    const struct track *life = track_of(server, CHECK_LIFE);
    usec since = trial->against->since;
    usec handshake = witness->connected_at >= since ? witness->handshake : 0;
    usec ping = life->as_of >= since ? MIN(life->took, server->pool->rules->dead_after) : 0;
    usec path =
        MAX(server->evidence.round.round_trip, MIN(server->evidence.latency, witness->latency));
    usec least = trial->rule->spread ? MIN(server->pool->rules->dead_after, ROUND_LIFETIME / 4) : 0;
    least = MAX(least, wait_grace(server));
    return CLAMP(2 * MAX(MAX(handshake, ping), path), least, wait_most(server->pool));
}

/* Whether the round's last recheck still speaks for the present. */
static bool is_recent(const struct trial *trial, struct pass *pass)
{
    const struct round *round = &trial->server->evidence.round;
    usec step = step_time(trial);
    if (round->sent_at < MAX(trial->valid_from, trial->recheck_at - step))
        return false;
    return round->passed_at || (trial->against->answered && !round->failed) ||
           !pass_due(pass, round->progress_at + 2 * step + 2 * trial->witness.latency);
}

/* Whether the round in progress can't decide this case, so that another must begin. */
static bool is_void(const struct trial *trial, struct pass *pass)
{
    const struct round *round = &trial->server->evidence.round;
    bool is_over = round->sent == RECHECKS || round->passed_at;
    return round->check != recheck_of(trial) ||
           ((round->passed_at || round->failed) && round->began_at < trial->against->since) ||
           (is_over && !is_recent(trial, pass) && pass_due(pass, trial->recheck_at)) ||
           (round->spoiled && pass_due(pass, round->progress_at + RETRY_GAP));
}

/* Where only some reads are poor, one more on the replica that passed decides. */
static enum round_result judge_pass(const struct trial *trial)
{
    const struct evidence *evidence = &trial->server->evidence;
    bool poor_again = track_of(trial->server, CHECK_READ)->as_of >= evidence->round.passed_at &&
                      last_read_was_poor(trial->server);
    return recheck_of(trial) == CHECK_READ && poor_again ? ROUND_CONFIRMS : ROUND_ACQUITS;
}

/* A recheck counts once it has failed, or has had its time. Errors must be seen again, since a
 * server that has recovered may be slow. */
static enum round_result judge_round(const struct trial *trial, struct pass *pass)
{
    const struct round *round = &trial->server->evidence.round;
    if (round->failed >= round->sent)
        return ROUND_CONFIRMS;
    bool stands = round->failed || !trial->against->answered;
    return stands && pass_due(pass, round->progress_at + step_time(trial)) ? ROUND_CONFIRMS
                                                                           : ROUND_IS_SENT;
}

enum round_result recheck_next(const struct trial *trial, struct pass *pass, struct action *action)
{
    struct server *server = trial->server;
    const struct round *round = &server->evidence.round;
    unsigned needed = rechecks_needed(trial, pass);
    if (!needed)
        return ROUND_CONFIRMS;
    if (round->began_at && is_void(trial, pass)) {
        *action = (struct action){.kind = ACTION_ABANDON, .server = server};
        return ROUND_ACTS;
    }
    if (round->spoiled)
        return ROUND_WAITS;
    if (round->passed_at)
        return judge_pass(trial);
    if (round->sent >= needed && is_recent(trial, pass))
        return judge_round(trial, pass);

    /* They go in turn, since the first to pass ends them. */
    bool has_turn = round->failed >= round->sent ||
                    (!trial->against->answered && round->written >= round->sent);
    usec at = recheck_time(trial, round->sent, needed);
    if (round->sent == RECHECKS ||
        !pass_due(pass, MAX(at, has_turn ? 0 : round->sent_at + RECHECK_GAP)))
        return ROUND_WAITS;
    ask_now(server, recheck_of(trial), pass->now, action);
    action->question.recheck = action->question.fresh = true;
    return ROUND_ACTS;
}
