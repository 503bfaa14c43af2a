/* Records apilb's own requests, and their answers. */
#include "base/random.h"
#include "base/text.h"
#include "policy/evidence/evidence.h"
#include "policy/evidence/facts.h"
#include "policy/evidence/home.h"
#include "policy/evidence/trust.h"

#include <string.h>

/* What an idle server may spend on a probe. More than that is distance, even where the kernel
 * can't see it, as behind a proxy. */
#define SERVICE_TIME (4 * MILLISECOND)
#define MOST_GOOD_READS 8

static void forget_reads(struct evidence *evidence)
{
    evidence->poor_since = evidence->poor_reads = 0;
    for (enum check check = CHECK_READ; check < CHECK_COUNT; check++)
        evidence->tracks[check] = (struct track){0};
}

/* A request that waits for etcd is no silence while its delay was to be expected. */
static usec expected_time(const struct server *server, const struct question *question)
{
    if (question->fresh)
        return 0;
    if (question->check != CHECK_READY)
        return usual_delay(server, question->check);
    const struct track *ready = track_of(server, CHECK_READY);
    if (ping_overtook(server, track_of(server, CHECK_READ)->owed_since))
        return SLOWEST_READYZ;
    if (server_is_used(server))
        return MIN(ready->took, SLOWEST_READYZ);
    /* Nobody waits on a standby, so one that has been slow is spared a ping for each probe. */
    usec slowest = MAX(ready->took, MAX(ready->latencies[0], ready->latencies[1]));
    return slowest > GRACE ? ONE_HANGS : 0;
}

static void asked(struct server *server, const struct question *question, usec now)
{
    struct evidence *evidence = &server->evidence;
    struct track *track = &evidence->tracks[question->check];
    evidence_owed(server, now + expected_time(server, question), now);
    trust_asked(server, question);
    if (question->recheck) {
        struct round *round = &evidence->round;
        if (!round->began_at)
            *round = (struct round){.check = question->check, .began_at = now};
        round->sent++;
        round->sent_at = round->progress_at = now;
        return;
    }
    /* The wide first interval spreads out a fleet that booted together. */
    track->jitter = (unsigned)(track->sent_at ? random_scale(&server->pool->random, 100, 95, 105)
                                              : random_scale(&server->pool->random, 100, 30, 100));
    track->pending = true;
    track->connected = track->local_error = false;
    track->fresh = question->fresh;
    track->sent_at = now;
    /* No other may follow before this one has had the time to connect. */
    if (question->paced)
        server->pool->renewed_at =
            MAX(server->pool->renewed_at, now - RENEWAL_GAP + wait_grace(server));
    if (question->hinted)
        track->hinted_at = now;
    if (question->check == CHECK_READ)
        evidence->requested_at = 0;
}

static void end_round(struct evidence *evidence, usec now)
{
    if (evidence->round.sent == RECHECKS)
        evidence->full_round_at = now;
    evidence->round = (struct round){0};
}

void evidence_acted(const struct action *action, usec now)
{
    if (action->kind == ACTION_ASK)
        asked(action->server, &action->question, now);
    else if (action->kind == ACTION_ABANDON)
        end_round(&action->server->evidence, now);
    else if (action->kind == ACTION_CLOSE && action->close_reason != CLOSE_REBALANCED)
        evidence_expect_surge(action->server, now);
}

static void advance(struct server *server, const struct question *question, usec now)
{
    if (question->recheck)
        server->evidence.round.progress_at = now;
    else
        server->evidence.tracks[question->check].connected = true;
    if (question->paced)
        server->pool->renewed_at = now;
    pool_wake(server->pool, now);
}

void evidence_connected(struct server *server, const struct question *question, usec now)
{
    struct round *round = &server->evidence.round;
    server->evidence.connected_at = now;
    if (question->recheck && question->sent_at >= server->pool->paused_until)
        round->round_trip = MAX(round->round_trip, now - question->sent_at);
    advance(server, question, now);
}

void evidence_written(struct server *server, const struct question *question, usec now)
{
    struct evidence *evidence = &server->evidence;
    struct track *track = &evidence->tracks[question->check];
    if (question->fresh)
        evidence->handshake = now - evidence->connected_at;
    if (question->fresh && evidence->handshake <= wait_grace(server))
        evidence->prompt_at = now;
    evidence->round.written += question->recheck;
    if (!question->recheck && !track->owed_since)
        track->owed_since = now;
    advance(server, question, now);
}

/* Of requests that overlap, only the first to be answered counts. So one pause gives one sample,
 * and a request that waits for etcd while a ping passes gives none. */
static void sample_latency(struct evidence *evidence, usec latency, usec now)
{
    if (evidence->sampled_at > now - latency)
        return;
    evidence->sampled_at = now;
    evidence->latencies[evidence->latency_count++ % LATENCY_SAMPLES] = latency;
    usec worst = 0, second = 0;
    for (size_t i = 0; i < LATENCY_SAMPLES; i++) {
        second = MAX(second, MIN(worst, evidence->latencies[i]));
        worst = MAX(worst, evidence->latencies[i]);
    }
    evidence->latency = second ? second : MIN(worst, GRACE);
}

static bool is_poor(const struct server *server, const struct answer *answer)
{
    return outcome_is_failure(answer->outcome) || answer->outcome == OUTCOME_SHED ||
           answer->latency - answer->round_trip > server->pool->rules->dead_after;
}

/* In a row, for the poor ones to be forgiven. The more often it has relapsed, the more. */
static unsigned good_reads_needed(const struct server *server)
{
    return MIN(2 + poor_runs(server), MOST_GOOD_READS);
}

/* When the trouble that an answer shows began. Our own pause is no part of it. */
static usec first_sign(const struct server *server, enum check check, usec sent_at)
{
    usec owed_since = track_of(server, check)->owed_since;
    sent_at = MAX(sent_at, server->pool->paused_until);
    return owed_since ? MIN(owed_since, sent_at) : sent_at;
}

static void score_read(struct server *server, const struct answer *answer, usec sent_at)
{
    struct evidence *evidence = &server->evidence;
    bool poor = is_poor(server, answer);
    bool follows = sent_at - track_of(server, CHECK_READ)->answered_at <= 2 * WATCH_GAP;
    evidence->good_run = poor ? 0 : follows ? evidence->good_run + 1 : 1;
    evidence->poor_reads = evidence->poor_reads << 1 | poor;
    if (poor) {
        evidence->poor_by_error = outcome_is_failure(answer->outcome);
        if (!evidence->poor_since)
            evidence->poor_since = first_sign(server, CHECK_READ, sent_at);
    } else if (!(evidence->poor_reads & ((1u << good_reads_needed(server)) - 1))) {
        evidence->poor_since = 0;
    }
    evidence->unproven &= outcome_is_failure(answer->outcome) || answer->outcome == OUTCOME_SHED;
}

static void record(struct server *server, enum check check, const struct answer *answer,
                   usec sent_at, usec now)
{
    struct evidence *evidence = &server->evidence;
    struct track *track = &evidence->tracks[check];
    bool failed = outcome_is_failure(answer->outcome);
    if (check == CHECK_READ)
        score_read(server, answer, sent_at);
    /* The read that hangs may be queued, or only on a lost flow. */
    if (check == CHECK_HEARTBEAT && !failed && deciding_read(server) == CHECK_READ)
        evidence->retry_before = MAX(evidence->retry_before, sent_at);
    /* A server that restarts without etcd answers 403 to everything. */
    if (check == CHECK_READY && answer->outcome == OUTCOME_INCONCLUSIVE && answer->status &&
        track->outcome != OUTCOME_INCONCLUSIVE)
        evidence_void_answers(evidence);
    evidence->unproven &= server->pool->can_read;

    if (!failed && (track->bad_since || now > overdue_at(server, check)))
        track->good_since = now;
    if (failed && !track->bad_since)
        track->bad_since = first_sign(server, check, sent_at);
    if (!failed && !(check == CHECK_READY && evidence->refused))
        track->bad_since = 0;
    if (!failed)
        track->cleared_at = MAX(track->cleared_at, sent_at);
    track->failures = failed ? track->failures + 1 : 0;
    track->owed_since = 0;
    track->answered_at = now;
    track->as_of = sent_at;
    track->outcome = answer->outcome;
    track->status = answer->status;
    track->took = answer->latency;
    text_copy(track->reason, REASON_SIZE, answer->reason ? answer->reason : "");
    if (answer->outcome == OUTCOME_PASSED) {
        memmove(track->latencies + 1, track->latencies, sizeof track->latencies - sizeof(usec));
        track->latencies[0] = answer->latency;
    }
}

static void measure(struct server *server, enum check check, const struct answer *answer, usec now)
{
    struct evidence *evidence = &server->evidence;
    if (!answer->latency)
        return;
    if (answer->latency <= wait_grace(server))
        evidence->prompt_at = now;
    if (check != CHECK_LIFE)
        histogram_add(&server->counts.probes, answer->latency);
    if (outcome_is_failure(answer->outcome))
        return;
    sample_latency(evidence, answer->latency, now);
    if (check == CHECK_READY)
        evidence->distances[evidence->distance_count++ % LATENCY_SAMPLES] =
            MAX(answer->round_trip, answer->latency - SERVICE_TIME);
}

/* Handles the results in which the server said nothing. Returns whether this is one. */
static bool take_error(struct server *server, const struct question *question,
                       const struct answer *answer, usec now)
{
    struct evidence *evidence = &server->evidence;
    bool local = answer->outcome == OUTCOME_LOCAL_ERROR;
    if (!local && answer->outcome != OUTCOME_REFUSED && answer->outcome != OUTCOME_UNREACHABLE)
        return false;
    if (question->recheck) {
        evidence->round.spoiled |= local;
        evidence->round.failed++;
    } else {
        evidence->tracks[question->check].local_error = local;
        evidence->tracks[question->check].owed_since = 0;
    }
    trust_unanswered(server, now);
    if (answer->outcome == OUTCOME_REFUSED)
        evidence_refused(server, answer->reason, now);
    else if (!evidence->refused)
        text_copy(evidence->network_error, REASON_SIZE, answer->reason);
    if (local)
        evidence_withdraw(server);
    else if (answer->outcome == OUTCOME_UNREACHABLE)
        evidence_owed(server, now, now);
    return true;
}

/* A recheck that passes has found a good flow or replica, so the later requests go by it. */
static enum keeping take_recheck(struct server *server, const struct question *question,
                                 const struct answer *answer, usec now)
{
    struct evidence *evidence = &server->evidence;
    bool fails = answer->outcome == OUTCOME_UNTRUSTED ||
                 (question->check == CHECK_READ ? is_poor(server, answer)
                                                : outcome_is_failure(answer->outcome));
    if (fails) {
        evidence->round.failed++;
        return DISCARD;
    }
    evidence->round.passed_at = now;
    evidence->retry_before = evidence->round.began_at;
    record(server, question->check, answer, question->sent_at, now);
    return KEEP_ALONE;
}

enum keeping evidence_answered(struct server *server, const struct question *question,
                               const struct answer *given, usec now)
{
    struct evidence *evidence = &server->evidence;
    struct answer copy = *given, *answer = &copy;
    evidence_skip_pause(server->pool, now);
    pool_wake(server->pool, now);
    if (question->sent_at < server->pool->paused_until)
        answer->latency = 0; /* it includes our own pause */
    if (!question->recheck) {
        evidence->tracks[question->check].pending = false;
        evidence->tracks[question->check].ended_at = now;
    }
    if (take_error(server, question, answer, now))
        return DISCARD;

    if (question->fresh && (answer->status || answer->outcome != OUTCOME_BAD_ANSWER))
        evidence_reached(server, question->sent_at, now - answer->latency, now);
    evidence_heard(server, now);
    evidence->served_at = MAX(evidence->served_at, question->sent_at);
    if (trust_ask_differently(server, question->check, answer, now)) {
        evidence->tracks[question->check].owed_since = 0;
        evidence->round.spoiled |= question->recheck;
        return KEEP;
    }
    bool judged_anew = trust_take(server, question, answer, now);
    if (judged_anew)
        forget_reads(evidence);
    enum keeping keeping =
        (question->fresh && question->check != CHECK_LIFE) || judged_anew ? KEEP_ALONE : KEEP;
    if (question->recheck)
        keeping = take_recheck(server, question, answer, now);
    else if (answer->outcome == OUTCOME_UNTRUSTED)
        record(server, CHECK_READY, answer, question->sent_at, now);
    else
        record(server, question->check, answer, question->sent_at, now);
    measure(server, question->check, answer, now);
    home_take(server, question->check, answer, question->sent_at);
    return keeping;
}

/* It only renews a pass, since it reads another object, perhaps from another replica. */
void evidence_polled(struct server *server, usec latency, usec now)
{
    struct evidence *evidence = &server->evidence;
    struct track *read = &evidence->tracks[CHECK_READ];
    usec sent_at = now - latency;
    if (read->pending || read->sent_at > sent_at || !track_says(read, OUTCOME_PASSED) ||
        evidence->poor_since || latency > wait_grace(server))
        return;
    read->sent_at = sent_at;
    read->ended_at = now;
    evidence->requested_at = 0;
    record(server, CHECK_READ, &(struct answer){.status = 200, .latency = latency}, sent_at, now);
    pool_wake(server->pool, now);
}

void evidence_ask_again(struct server *server, usec now)
{
    struct evidence *evidence = &server->evidence;
    trust_reset(server, now);
    evidence->retry_before = now;
    if (!server->pool->can_read)
        forget_reads(evidence);
}

void evidence_restore(struct server *server, enum state state, bool usable, const char *reason,
                      usec age, usec now)
{
    static const enum outcome outcomes[STATE_COUNT] = {[STATE_UNKNOWN] = OUTCOME_INCONCLUSIVE,
                                                       [STATE_UNREADY] = OUTCOME_BAD_ANSWER,
                                                       [STATE_UNTRUSTED] = OUTCOME_UNTRUSTED};
    struct answer answer = {.outcome = outcomes[state],
                            .reason = reason,
                            .certificate =
                                state == STATE_UNTRUSTED ? CERTIFICATE_ISSUER : CERTIFICATE_VALID,
                            .certificate_reason = reason};
    if (state == STATE_DEAD) {
        server->evidence.silent_since = MAX(now - wait_limit(server, now), 1);
        text_copy(server->evidence.network_error, REASON_SIZE, reason);
    } else if (state != STATE_UNKNOWN || usable) {
        usec sent_at = MAX(now - MIN(age, MINUTE), 1);
        trust_take(server, &(struct question){.sent_at = sent_at}, &answer, now);
        record(server, CHECK_READY, &answer, sent_at, now);
        server->evidence.unproven = false;
    }
    pool_wake(server->pool, now);
}
