#include "policy/health.h"
#include "base/text.h"
#include "policy/private.h"

/* What an idle server may spend on a probe. More than that is distance, even where the kernel
 * can't see it, as behind a proxy. */
#define SERVICE_TIME (4 * MILLISECOND)
#define RETRY_LOCAL_ERROR SECOND
#define RENEWAL_WINDOW (HOUR * 24 * 30)
#define RENEWAL_CHECK_INTERVAL HOUR

void health_init(struct server *server, usec now)
{
    struct health *health = &server->health;
    health->state = STATE_UNKNOWN;
    health->since = health->probing.wanted_at[CHECK_READY] = now;
    health->probing.wanted_at[CHECK_READ] = NEVER;
    text_copy(health->silence_reason, REASON_SIZE, "not probed yet");
    text_copy(health->reason, REASON_SIZE, health->silence_reason);
    server->reported = server->logged =
        (struct reported_state){.state = STATE_UNKNOWN, .since = now};
    pool_wake(server->pool, now);
}

void health_asked(struct server *server, usec since, usec now)
{
    struct silence *silence = &server->health.silence;
    if (silence->asked_at)
        return;
    silence->asked_at = since;
    pool_wake(server->pool, MAX(since + patience_grace(server), now));
}

void health_await(struct server *server, usec since, usec now)
{
    struct silence *silence = &server->health.silence;
    since = MAX(since, server->health.heard_at);
    health_asked(server, since, now);
    if (!silence->awaited_at || since < silence->awaited_at)
        silence->awaited_at = since;
}

bool health_is_suspect(const struct server *server, usec now)
{
    usec awaited_at = server->health.silence.awaited_at;
    return awaited_at && now - awaited_at >= patience_grace(server);
}

bool health_is_doubtful(const struct server *server, usec now)
{
    return health_is_suspect(server, now) || server->health.checks[CHECK_READY].hangs ||
           server->health.checks[CHECK_READ].hangs;
}

void health_heard(struct server *server, usec now)
{
    struct health *health = &server->health;
    if (health->silence.pinged_at || health_is_suspect(server, now))
        pool_wake(server->pool, now);
    if (health->silence.suspected_at)
        health->resumed_at = now;
    health->silence = (struct silence){0};
    health->heard_at = now;
    /* While a probe is slow, keep pinging a server that has connections. Ping any other once. */
    if (health->probing.probe_pending &&
        (server->connection_count || !health->probing.overtaken_at))
        health_await(server, now, now);
    if (!health->dead)
        return;
    health->dead = false;
    health->probing.timeouts[CHECK_READY] = 0;
    text_copy(health->silence_reason, REASON_SIZE, "answering again");
    probing_expedite(server, CHECK_READY, now);
    state_update(server->pool, now);
}

void health_died(struct server *server, const char *reason, usec now)
{
    struct health *health = &server->health;
    health->dead = true;
    text_copy(health->silence_reason, REASON_SIZE, reason);
    for (struct check_result *result = health->checks; result < health->checks + CHECK_COUNT;
         result++) {
        result->answered_at = 0;
        result->failing_since = result->hangs ? result->failing_since : 0;
    }
    state_update(server->pool, now);
}

void health_accepted(struct server *server, usec now)
{
    if (server->health.probing.probe_pending)
        probing_accepted(server, now);
}

void health_probe_sent(struct server *server, usec now)
{
    struct probing *probing = &server->health.probing;
    probing->sent_at = now;
    /* It at most doubles, so that one handshake during a pause changes little. */
    usec most = probing->handshake_time ? 2 * probing->handshake_time : NEVER;
    if (probing->accepted)
        probing->handshake_time = MIN(now - probing->handshake_at, most);
    if (probing->overtaken_at || server->closing.began_at)
        pool_wake(server->pool, now);
}

/* Call before the answer is recorded. */
static void sample_check(struct check_result *result, const struct answer *answer, usec now)
{
    usec lasted = result->failing_since ? now - result->failing_since : 0;
    if (verdict_is_failure(answer->verdict))
        patience_sample_failure(result, lasted, now);
    if (answer->verdict != VERDICT_READY)
        return;
    if (check_failed(result) && result->verdict == VERDICT_FAILING)
        patience_sample_failure(result, result->answered_at - result->failing_since, now);
    else if (result->slowest_until && (!result->answered_at || result->verdict != VERDICT_READY))
        patience_sample_failure(result, NEVER, now); /* it may have restarted, and be cold */
    else /* `lasted` covers an earlier request that hung and was abandoned */
        patience_sample_check(result, MAX(lasted, answer->latency) - answer->round_trip, now);
}

void health_record(struct server *server, enum check check, const struct answer *answer,
                   usec asked_at, usec now)
{
    struct check_result *result = &server->health.checks[check];
    bool passed = answer->verdict == VERDICT_READY;
    bool failed = verdict_is_failure(answer->verdict);
    /* A read is judged only against its peers', so ask them when it starts to fail. */
    if (failed && check == CHECK_READ && !result->failing_since)
        probing_ask_others(server, check, now);
    /* A read made before /readyz was refused no longer shows that the server works. */
    if (check == CHECK_READY && answer->verdict == VERDICT_INCONCLUSIVE &&
        result->verdict != VERDICT_INCONCLUSIVE)
        server->health.checks[CHECK_READ].answered_at = server->health.probing.read_at = 0;
    sample_check(result, answer, now);
    result->failing_since = !failed ? 0 : result->failing_since ? result->failing_since : asked_at;
    result->hangs = false;
    result->verdict = answer->verdict;
    result->status = answer->status;

    result->answered_at = now;
    text_copy(result->reason, REASON_SIZE, answer->reason ? answer->reason : "");
    if (passed) {
        result->latencies[1] = result->latencies[0];
        result->latencies[0] = answer->latency;
    }
    state_update(server->pool, now);
    pool_wake(server->pool, now);
}

void health_hung(struct server *server, enum check check, usec now)
{
    struct answer answer = {.verdict =
                                server->pool->probes_readyz ? VERDICT_FAILING : VERDICT_UNREADY,
                            .reason = check == CHECK_READ ? "the node's requests get no answer"
                                                          : "alive, but its probe gets no answer"};
    health_record(server, check, &answer, server->health.probing.probe_at, now);
}

/* A refusal is an answer: a server that is shutting down still serves its open connections. */
void health_refused(struct server *server, const char *reason, usec now)
{
    if (server->health.usable)
        patience_expect_surge(server->pool, now);
    health_heard(server, now);
    server->health.probing.reconnect = true;
    health_record(server, CHECK_READY,
                  &(struct answer){.verdict = VERDICT_REFUSED, .reason = reason}, now, now);
}

/* Handles the results that are no answer to a check. Returns whether this one is. */
static bool take_answer(struct server *server, const struct answer *answer, usec asked_at, usec now)
{
    struct health *health = &server->health;
    pool_wake(server->pool, now);
    if (answer->verdict == VERDICT_UNREACHABLE) {
        health_await(server, now, now);
        if (health->dead)
            health_died(server, answer->reason, now);
        return false;
    }
    if (answer->verdict == VERDICT_LOCAL_ERROR) {
        health->silence = (struct silence){0};
        if (!health->dead)
            text_copy(health->silence_reason, REASON_SIZE, answer->reason);
        return false;
    }
    health->served_at = MAX(health->served_at, asked_at);
    if (answer->verdict == VERDICT_REFUSED)
        health_refused(server, answer->reason, now);
    else
        health_heard(server, now);
    return answer->verdict != VERDICT_REFUSED;
}

/* Returns true if the fault may lie in how we asked, and the probe is repeated in another way. */
static bool ask_differently(struct server *server, enum check check, const struct answer *answer,
                            usec now)
{
    struct probing *probing = &server->health.probing;
    if (answer->verdict == VERDICT_UNTRUSTED) {
        /* A server may hold a public certificate for the seed's name, which kubelet never sees. */
        probing->omit_sni = answer->sent_seed_name;
        if (!probing->omit_sni)
            return false;
    } else if (check == CHECK_READY && answer->status == 401 && answer->identified) {
        /* Bad credentials draw 401 on every path, which would hide the server's readiness. */
        probing->anonymous = true;
        probing->read_at = 0;
    } else {
        probing->anonymous &= check != CHECK_READ || answer->verdict != VERDICT_READY;
        return false;
    }
    probing->wanted_at[CHECK_READY] = now;
    return true;
}

static void take_certificate(struct server *server, const struct answer *answer, usec now)
{
    struct health *health = &server->health;
    bool was_untrusted = server_is_unverified(server);
    if (!answer->status && !answer->certificate && answer->verdict != VERDICT_READY)
        return;
    health->certificate = answer->certificate;
    health->lacks_address = answer->lacks_address;
    if (answer->expiry)
        health->certificate_expiry = answer->expiry;
    /* A kept connection would never show that the certificate has been renewed. */
    if (answer->expiry && answer->expires_in < RENEWAL_WINDOW / SECOND &&
        now - health->probing.handshake_at >= RENEWAL_CHECK_INTERVAL)
        health->probing.reconnect = true;
    text_copy(health->certificate_reason, REASON_SIZE,
              answer->certificate_reason ? answer->certificate_reason : "");

    if (!health->certificate)
        health->probing.untrusted_handshakes = 0;
    else if (health->probing.accepted || answer->verdict == VERDICT_UNTRUSTED)
        health->probing.untrusted_handshakes++;
    /* What mended this one, such as the node's clock, may have mended the others. */
    struct server *other;
    POOL_FOREACH (other, server->pool)
        if (was_untrusted && !server_is_unverified(server) && server_is_unverified(other))
            probing_restart(other, now);
}

static void take_result(struct server *server, enum check check, const struct answer *answer,
                        usec asked_at, usec now)
{
    bool recovered = !server->health.usable;

    take_certificate(server, answer, now);
    health_record(server, answer->verdict == VERDICT_UNTRUSTED ? CHECK_READY : check, answer,
                  asked_at, now);
    closing_add_witness(server, recovered, patience_for_answer(server, answer, asked_at, now), now);
    probing_answered(server, check, now);
}

void health_probed(struct server *server, const struct answer *answer, usec now)
{
    struct probing *probing = &server->health.probing;
    enum check check = probing->check;
    probing->probe_pending = false;
    if (answer->verdict == VERDICT_LOCAL_ERROR)
        probing->wanted_at[CHECK_READY] = now + RETRY_LOCAL_ERROR;
    if (answer->verdict == VERDICT_REFUSED)
        probing->wanted_at[CHECK_READY] = NEVER;
    if (!take_answer(server, answer, probing->probe_at, now) ||
        ask_differently(server, check, answer, now))
        return;

    probing->wanted_at[check] = NEVER;
    probing->timeouts[check] = 0;
    if (answer->latency)
        histogram_add(&server->counts.probes, answer->latency);
    if (answer->latency && check == CHECK_READY)
        patience_sample(server, answer->latency, now);
    if (!probing->overtaken_at && check == CHECK_READY && !verdict_is_failure(answer->verdict) &&
        answer->verdict != VERDICT_UNTRUSTED)
        choice_measure(server, MAX(answer->round_trip, answer->latency - SERVICE_TIME));
    /* A ping that a later probe has overtaken is probably on a lost flow. */
    if (probing->probe_at > probing->ping_at)
        probing->ping_pending = false;
    take_result(server, check, answer, probing->probe_at, now);
}

void health_pinged(struct server *server, const struct answer *answer, usec now)
{
    struct probing *probing = &server->health.probing;
    probing->ping_pending = false;
    if (answer->latency)
        patience_sample(server, answer->latency, now);
    if (answer->latency && answer->latency <= patience_grace(server) && probing->probe_pending)
        probing_overtaken(server, now);
    take_answer(server, answer, probing->ping_at, now);
}

bool health_rechecked(struct server *server, enum check check, const struct answer *answer,
                      usec now)
{
    struct probing *probing = &server->health.probing;
    usec asked_at = server->closing.recheck_at ? server->closing.recheck_at : now;
    if (answer->verdict == VERDICT_LOCAL_ERROR && server->closing.rechecks)
        server->closing.rechecks--;
    else if (answer->verdict != VERDICT_UNREACHABLE)
        server->closing.recheck_at = 0;
    if (!take_answer(server, answer, asked_at, now))
        return false;
    if (check != server->closing.check)
        closing_take_other_check(server, answer);
    if (check != server->closing.check || answer->verdict != VERDICT_READY)
        return false;
    probing->probe_pending = probing->ping_pending = probing->reconnect = false;
    probing->timeouts[check] = 0;
    server->health.silence = (struct silence){0};
    server->health.checks[check == CHECK_READ ? CHECK_READY : CHECK_READ].hangs = false;
    take_result(server, check, answer, asked_at, now);
    return true;
}

void health_polled(struct server *server, usec latency, usec now)
{
    usec asked_at = now - latency;
    struct probing *probing = &server->health.probing;
    /* It only renews a pass, since it reads another object, perhaps from another replica. */
    if (probing->probe_pending || !server->health.usable ||
        !check_passes(&server->health.checks[CHECK_READ]))
        return;
    probing->read_at = asked_at;
    /* It replaces a probe too, though never two in a row. */
    if (server->connection_count && probing->check == CHECK_READY) {
        probing->probe_at = MAX(probing->probe_at, asked_at);
        probing->check = CHECK_READ;
    }
    health_record(server, CHECK_READ,
                  &(struct answer){.verdict = VERDICT_READY, .latency = latency}, asked_at, now);
}

void health_ask_again(struct server *server, usec now)
{
    struct health *health = &server->health;
    health->probing.untrusted_handshakes = 0;
    health->probing.accepted = health->probing.anonymous = health->probing.omit_sni = false;
    health->probing.read_at = 0;
    if (!server->pool->can_read) {
        health->checks[CHECK_READ] = (struct check_result){0};
        health->probing.wanted_at[CHECK_READ] = NEVER;
    }
    probing_restart(server, now);
}

void health_restore(struct server *server, enum state state, bool usable, const char *reason,
                    usec age, usec now)
{
    static const enum verdict verdicts[STATE_COUNT] = {[STATE_UNKNOWN] = VERDICT_INCONCLUSIVE,
                                                       [STATE_UNREADY] = VERDICT_UNREADY,
                                                       [STATE_UNTRUSTED] = VERDICT_UNTRUSTED};
    struct health *health = &server->health;
    struct answer answer = {
        .verdict = verdicts[state], .reason = reason, .certificate_reason = reason};
    text_copy(health->silence_reason, REASON_SIZE, reason);
    if (state == STATE_DEAD) {
        health_died(server, reason, now);
    } else if (state != STATE_UNKNOWN || usable) {
        answer.certificate = state == STATE_UNTRUSTED ? CERTIFICATE_ISSUER : CERTIFICATE_VALID;
        take_certificate(server, &answer, now);
        health_record(server, CHECK_READY, &answer, now - MIN(age, MINUTE) - 1, now);
    }
    health->since = now - age;
    server->reported = server->logged =
        (struct reported_state){health->state, health->usable, health->since};
}
