#include "policy/verdict/witness.h"
#include "policy/evidence/facts.h"
#include "policy/verdict/choice.h"

/* A slow witness shows that the servers share a load, such as the clients of one that has gone.
 * Moving between them adds to that load, so the witness must be this many times better. */
#define WITNESS_FACTOR 8
#define FLAKY_RUNS 3 /* of poor reads */
/* The good reads in a row that a witness needs for each standby in doubt, and at most. */
#define RUN_PER_DOUBT 4
#define LONGEST_RUN 20

/* Where a server has failed its clients outright, any that serves them is better, ready or not. If
 * our own CA is wrong, every server is untrusted, and one is as good a place as another. */
bool witness_may_be(const struct server *peer, const struct server *accused,
                    const struct fault_case *against)
{
    if (peer == accused || !peer->sources)
        return false;
    if (peer->verdict.state == STATE_UNTRUSTED)
        return peer->verdict.fault == FAULT_CERTIFICATE && server_is_unverified(peer) &&
               server_is_unverified(accused) && !peer->pool->survey.usable_count &&
               against->trouble != TROUBLE_DRAINED;
    if (trouble_rules[against->trouble].spread)
        return peer->verdict.usable && (!peer->drained_at || !accused->verdict.usable) &&
               (!peer->verdict.outdated_since || !accused->verdict.usable ||
                accused->verdict.outdated_since) &&
               !(peer->verdict.outdated_since && against->trouble == TROUBLE_OUTDATED) &&
               !(peer->drained_at && against->trouble == TROUBLE_DRAINED);
    return peer->verdict.usable ||
           (peer->verdict.state == STATE_UNREADY && !peer->evidence.refused &&
            server_serves_reads(peer) && track_of(peer, CHECK_READ)->answered_at >= against->since);
}

static bool passes(const struct server *peer, enum check check, usec since, struct pass *pass)
{
    const struct track *track = track_of(peer, check);
    bool good = check == CHECK_READ ? track_says(track, OUTCOME_PASSED)
                                    : track->answered_at && !track_failed(track);
    return good && track->answered_at >= since && !pass_due(pass, silent_at(peer)) &&
           !pass_due(pass, overdue_at(peer, check));
}

static unsigned count_poor_reads(const struct server *server, struct pass *pass)
{
    unsigned count = pass_due(pass, late_at(server)) ? WITNESS_FACTOR : 0;
    for (uint32_t bits = server->evidence.poor_reads; bits; bits >>= 1)
        count += bits & 1;
    return count;
}

/* As when every server rejects the node's credentials. A flaky server fails many in a row too. */
static bool fail_alike(const struct server *peer, const struct server *accused, struct pass *pass)
{
    const struct track *ours = track_of(accused, CHECK_READ), *theirs = track_of(peer, CHECK_READ);
    return track_failed(ours) && track_failed(theirs) && ours->status == theirs->status &&
           pass_due(pass, ours->bad_since + ALL_FAIL);
}

/* A connection that is still served moves only to a server that is plainly better. Nor does a pass
 * show much on a server that fails now and then. */
static bool is_better_place(const struct server *peer, const struct server *accused,
                            const struct trouble_rule *rule, struct pass *pass)
{
    enum check check = rule->check;
    if (!peer->verdict.usable) {
        if (choice_compare_health(peer, accused, pass->now) >= 0)
            return false;
        /* That order may change when the peer becomes suspect. */
        if (!choice_compare_state(peer, accused))
            pass_due(pass, suspect_at(peer));
    }
    if (!rule->spread)
        return check != CHECK_READ || !peer->evidence.poor_since || poor_runs(peer) < FLAKY_RUNS ||
               2 * count_poor_reads(peer, pass) <= count_poor_reads(accused, pass);
    bool is_poor = peer->evidence.poor_since || pass_due(pass, overdue_at(peer, CHECK_READ));
    if (check != CHECK_READ)
        return !is_poor || fail_alike(peer, accused, pass);
    return !is_poor &&
           (WITNESS_FACTOR * count_poor_reads(peer, pass) <= count_poor_reads(accused, pass) &&
            peer->evidence.latency <= wait_most(peer->pool) / WITNESS_FACTOR / 4);
}

/* When the peer came back from trouble or a drain that the accused may share, or 0. */
static usec recovered_at(const struct server *peer, const struct fault_case *against)
{
    const struct trouble_rule *rule = &trouble_rules[against->trouble];
    usec back_at = MAX(peer->verdict.since, peer->undrained_at);
    if (rule->spread)
        return back_at > against->since ? back_at : 0;
    usec at = MAX(track_of(peer, rule->check)->good_since, peer->evidence.resumed_at);
    /* A standby's only sign of a stall may be its /readyz. */
    usec ready_at = track_of(peer, CHECK_READY)->good_since;
    if (against->trouble == TROUBLE_NO_ETCD && ready_at > against->since)
        at = MAX(at, ready_at);
    return at > against->since || (rule->check == CHECK_READ && peer->evidence.poor_since) ? at : 0;
}

/* When etcd is slow for all, a few reads may be quick by chance. So a check is taken to be as slow
 * as either of its last two passes, or as `often` of its last eight. */
static usec typical_latency(const struct track *track, unsigned often)
{
    usec typical = MAX(track->latencies[0], track->latencies[1]);
    for (size_t i = 0; i < PASS_SAMPLES; i++) {
        unsigned as_slow = 0;
        for (size_t j = 0; j < PASS_SAMPLES; j++)
            as_slow += track->latencies[j] >= track->latencies[i];
        if (as_slow >= often)
            typical = MAX(typical, track->latencies[i]);
    }
    return typical;
}

/* If both were often slow before the trouble, the witness's slowest pass was no accident. */
static usec check_latency(const struct server *peer, const struct server *accused, enum check check)
{
    const struct track *track = track_of(peer, check);
    bool shared =
        MIN(typical_latency(track, 3), typical_latency(track_of(accused, check), 6)) > GRACE;
    return typical_latency(track, shared ? 1 : 3);
}

/* The more standbys are flaky too, the likelier it is that one passes a few reads by chance. */
static bool may_be_lucky(const struct server *peer)
{
    return peer->evidence.good_run <
           MIN(RUN_PER_DOUBT * peer->pool->survey.doubted_count, LONGEST_RUN);
}

static struct witness describe(struct server *peer, const struct server *accused,
                               const struct fault_case *against)
{
    const struct trouble_rule *rule = &trouble_rules[against->trouble];
    usec recovered = recovered_at(peer, against), latency = peer->evidence.latency;
    bool must_read = rule->check == CHECK_READY && reads_tell(peer) &&
                     !track_failed(track_of(accused, CHECK_READ));
    if (rule->check != CHECK_LIFE)
        latency = MAX(latency, check_latency(peer, accused, rule->check));
    if (must_read)
        latency = MAX(latency, track_of(peer, CHECK_READ)->latencies[0]);
    return (struct witness){.server = peer,
                            .must_read = must_read,
                            .may_be_lucky = against->trouble == TROUBLE_FLAKY && may_be_lucky(peer),
                            .clears_at =
                                recovered && !rule->spread ? recovered + SHARED_TROUBLE : recovered,
                            .latency = latency,
                            .patience = MIN(WITNESS_FACTOR * latency, wait_most(peer->pool))};
}

static bool shares_trouble(const struct server *peer, const struct fault_case *against,
                           struct pass *pass)
{
    enum check check = trouble_rules[against->trouble].check;
    usec since = pass_due(pass, silent_at(peer)) ? peer->evidence.silent_since
                                                 : troubled_since(peer, check, pass);
    return since && since > against->since - peer->pool->rules->standby_interval;
}

/* From when it lets the case go on, apart from the delay of a few milliseconds that any has. */
static usec allows_at(const struct witness *witness, usec since)
{
    return MAX(witness->clears_at, since + MAX(witness->patience, SECOND));
}

static bool is_better_witness(const struct witness *a, const struct witness *b, usec since)
{
    if (!b->server || allows_at(a, since) != allows_at(b, since))
        return !b->server || allows_at(a, since) < allows_at(b, since);
    if (!a->server->drained_at != !b->server->drained_at)
        return b->server->drained_at;
    /* One that has made a new connection since is spared another. */
    bool reached = a->server->evidence.reached_at >= since;
    if (reached != (b->server->evidence.reached_at >= since))
        return reached;
    bool stuck = track_of(a->server, CHECK_LIFE)->pending;
    if (stuck != track_of(b->server, CHECK_LIFE)->pending)
        return stuck;
    return a->server->affinity > b->server->affinity;
}

struct witness witness_find(const struct server *accused, const struct fault_case *against,
                            struct pass *pass)
{
    const struct trouble_rule *rule = &trouble_rules[against->trouble];
    struct witness best = {0}, second = {0};
    bool shared = false;
    struct server *peer;
    POOL_FOREACH (peer, accused->pool) {
        if (peer == accused || !peer->sources)
            continue;
        if (!witness_may_be(peer, accused, against) ||
            !passes(peer, rule->check, against->since, pass) ||
            !is_better_place(peer, accused, rule, pass)) {
            shared |= shares_trouble(peer, against, pass);
            continue;
        }
        struct witness each = describe(peer, accused, against);
        if (is_better_witness(&each, &best, against->since)) {
            second = best;
            best = each;
        } else if (is_better_witness(&each, &second, against->since)) {
            second = each;
        }
    }
    /* A fleet must not move to the first server that returns, while the rest may be about to. */
    if (best.clears_at && !rule->spread && (second.server || shared))
        best.clears_at = MIN(best.clears_at + FIRST_BACK - SHARED_TROUBLE,
                             second.server ? MAX(second.clears_at, best.clears_at) : NEVER);
    return best;
}
