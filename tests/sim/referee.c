#include "referee.h"

/* The rules' figures are restated here, so that a change to the policy can't change them too. */
#define STAGGER (250 * MILLISECOND)
#define SLOWEST_READYZ (4 * SECOND)
#define RECHECKS (world.setup.seeded ? 8 : 2)
#define LOST_AFTER (16 * SECOND)
#define RACE_BURST 50
#define RACE_COST (500 * MILLISECOND)
/* A standby interval to hear of a better server, the longest patience, and a probe's timeout. */
#define LONGEST_STRANDED (30 * SECOND)

#define DEADLINE_AUDITS 250 /* nodes; it is the one check that is slow */

#define RULE(node, condition, text)                                                                \
    REQUIRE(condition, "node %u broke a rule: %s", (node)->index, text)

static struct record *record_of(struct node *node, const struct apiserver *api)
{
    return &node->peers[api->index].record;
}

static void take_verdict(struct node *node, const struct apiserver *api, enum verdict verdict);

static bool allow(struct allowance *allowance, usec cost, unsigned burst)
{
    allowance->paid_until = MAX(allowance->paid_until, world.now) + cost;
    return allowance->paid_until - world.now <= burst * cost;
}

static bool is_mute(const struct node *node, const struct apiserver *api)
{
    return api->is.frozen || network_is_cut(node, api);
}

/* For how long some server besides `except` has been all that this node could wish for. */
static usec refuge_age(const struct node *node, const struct apiserver *except)
{
    usec since = world.now;
    EACH_API (api) {
        const struct condition *is = &api->is;
        if (api != except && node->peers[api->index].server && !is_mute(node, api) &&
            is->phase == PHASE_SERVING && !is->untrusted && !is->delisted && !is->flood &&
            !world.etcd_stalled && !world.etcd_delay && !api_fails_clients(api) &&
            !is->lacks_name && !is->one_replica && !is->slow)
            since =
                MIN(since, MAX(api->changed_at, node->peers[api->index].record.distrusted_until));
    }
    return world.now - MAX(since, MAX(node->changed_at, world.congested_at));
}

/* The latest good answer from another server whose last word it still is, or 0. */
static usec other_good_at(struct node *node, const struct apiserver *except)
{
    usec latest = 0;
    EACH_API (api)
        if (api != except && record_of(node, api)->good)
            latest = MAX(latest, record_of(node, api)->good_at);
    return latest;
}

static void begin_silence(struct record *record)
{
    record->asked_at = world.now;
    for (size_t i = 0; i < world.setup.apiservers; i++)
        record->vouched_at[i] = 0;
}

void referee_sent(const struct flow *flow)
{
    struct record *record = &node_peer(flow)->record;
    if (!record->asked_at)
        begin_silence(record);
}

void referee_received(const struct flow *flow, enum message message)
{
    struct peer *peer = node_peer(flow);
    if (message == MESSAGE_REFUSED && flow != &flow->node->polling.flow)
        take_verdict(flow->node, flow->api, VERDICT_REFUSED);
    if (message != MESSAGE_GREETED && message != MESSAGE_REPLY && message != MESSAGE_TICK)
        return;
    for (size_t i = 0; i < COUNT(peer->asking); i++)
        if (message == MESSAGE_GREETED && flow == &peer->asking[i].flow &&
            peer->asking[i].kind == ACTION_RECHECK)
            return;
    /* Whatever else is outstanding has been unanswered only since this byte. */
    unsigned outstanding = peer->attempts;
    bool settles_one = false;
    for (size_t i = 0; i < COUNT(peer->asking); i++) {
        outstanding += peer->asking[i].busy;
        settles_one |= message == MESSAGE_REPLY && flow == &peer->asking[i].flow;
    }
    peer->record.heard_at = world.now;
    peer->record.asked_at = 0;
    if (outstanding > settles_one)
        begin_silence(&peer->record);
}

static void take_verdict(struct node *node, const struct apiserver *api, enum verdict verdict)
{
    struct record *record = record_of(node, api);
    if (verdict == VERDICT_UNREACHABLE)
        return;
    record->distrusted_until =
        verdict == VERDICT_UNTRUSTED ? NEVER : MIN(record->distrusted_until, world.now);
    record->good = verdict == VERDICT_READY || verdict == VERDICT_INCONCLUSIVE;
    record->bad = !record->good;
    record->answered_at = world.now;
    if (!record->good)
        return;
    record->good_at = world.now;
    record->drained_for = 0;
    EACH_API (other)
        if (!record_of(node, other)->vouched_at[api->index])
            record_of(node, other)->vouched_at[api->index] = world.now;
}

void referee_answered(struct node *node, const struct apiserver *api, enum check check,
                      const struct answer *answer)
{
    struct record *record = record_of(node, api);
    bool passed = answer->verdict == VERDICT_READY;
    if (check == CHECK_READY && !(answer->status == 401 && answer->identified))
        take_verdict(node, api, answer->verdict);
    if (answer->certificate)
        record->distrusted_until = NEVER;
    /* Any answer to a read shows life, and so makes a witness against a silent server. */
    EACH_API (other) {
        struct record *theirs = record_of(node, other);
        if (!theirs->vouched_at[api->index] && (answer->status || answer->certificate))
            theirs->vouched_at[api->index] = world.now;
        if (passed && (other == api || !theirs->first_passed_at[check][api->index]))
            theirs->first_passed_at[check][api->index] = world.now;
        if (passed && other != api)
            record->first_passed_at[check][other->index] = 0;
    }
    if (passed)
        record->passed_at[check] = world.now;
    if (passed && check == CHECK_READ && record->good)
        record->new_connections = 0;
}

void referee_woke(struct node *node)
{
    RULE(node, allow(&node->wakes, 20 * MILLISECOND, 200), "its timer must not spin");
}

void referee_asking(struct node *node, const struct apiserver *api, const struct action *action)
{
    struct record *record = record_of(node, api);
    RULE(node, !action->unverified || action->anonymous,
         "an unverified server gets no credentials");
    if (action->kind == ACTION_RECHECK)
        RULE(node, node->peers[api->index].links, "only a server with connections is rechecked");
    if (action->kind == ACTION_PING) {
        RULE(node, world.now - record->pinged_at >= SECOND, "at most one ping a second");
        record->pinged_at = world.now;
        return;
    }
    bool steadily_bad = action->kind == ACTION_PROBE && action->check == CHECK_READY &&
                        !(api->is.untrusted && node->peers[api->index].links) &&
                        (!record->good || (is_mute(node, api) && record->asked_at));
    /* The burst leaves room for the fresh verdict that ends a drain. */
    if (steadily_bad && !api->is.flood &&
        MIN(refuge_age(node, api), world.now - api->changed_at) > LONGEST_STRANDED)
        RULE(node, allow(&record->probes, world.rules.standby_interval * 9 / 10, 3),
             "while another server is ready, a bad one is probed no faster than a standby");
}

static usec silence(struct node *node, const struct apiserver *api)
{
    usec asked_at = record_of(node, api)->asked_at;
    return asked_at ? world.now - asked_at : 0;
}

/* Whether a peer has been passing, for `age` and within the last `age` too, a check that this
 * server has not passed since. */
static bool has_better_peer(struct node *node, const struct apiserver *api, usec age)
{
    for (enum check check = 0; check < CHECK_COUNT; check++)
        EACH_API (other) {
            usec first = record_of(node, api)->first_passed_at[check][other->index];
            usec last = record_of(node, other)->passed_at[check];
            if (other != api && first && last - first >= age)
                return true;
        }
    return false;
}

void referee_declared(struct node *node, const struct apiserver *api, enum state state)
{
    struct record *record = record_of(node, api);
    record->declared = state;
    if (state == STATE_UNREADY && !record->bad && !has_better_peer(node, api, 0)) {
        RULE(node, world.now - record->answered_at > SLOWEST_READYZ + SECOND,
             "a slow probe is no verdict, unless a peer passes the same check");
        take_verdict(node, api, VERDICT_UNREADY);
    }
    if (state != STATE_DEAD)
        return;
    usec silent = silence(node, api);
    RULE(node, silent >= world.rules.dead_after, "dead means asked, and silent for dead-after");
    if (world.now - silent > node->evicted_at && world.now - node->evicted_at < MINUTE)
        RULE(node, silent >= 2 * world.rules.dead_after, "patience doubles after an eviction");
    record->good = record->bad = false;
}

static void judge_eviction(struct node *node, const struct apiserver *api)
{
    const struct record *record = record_of(node, api);
    RULE(node, silence(node, api) >= world.rules.dead_after, "only the silent are evicted");
    RULE(node, record->declared == STATE_DEAD, "a death is reported before its eviction");
    bool witnessed = false;
    EACH_API (other) {
        usec at = record->vouched_at[other->index];
        witnessed |=
            other != api &&
            (record_of(node, other)->good || record_of(node, other)->distrusted_until == NEVER) &&
            at && world.now - at >= SECOND;
    }
    RULE(node, witnessed, "an eviction needs a good answer elsewhere, in the silence, 1 s old");
    node->evicted_at = world.now;
}

static void judge_maintenance(struct node *node, const struct apiserver *api)
{
    usec due_at = api->drained_at + world.rules.drain_timeout;
    RULE(node, api->drained_at && world.now >= due_at, "maintenance waits for drain-timeout");
    bool replaced = false;
    EACH_API (other)
        replaced |= !other->drained_at && record_of(node, other)->good &&
                    record_of(node, other)->good_at >= due_at;
    RULE(node, replaced, "maintenance ends on a fresh answer from a server that is not drained");
}

void referee_closing(struct node *node, const struct apiserver *api, const struct action *action)
{
    const struct record *record = record_of(node, api);
    bool errs_on_both = record->errs[CHECK_READY] && record->errs[CHECK_READ];
    if (action->maintenance) {
        judge_maintenance(node, api);
        return;
    }
    switch (action->close_reason) {
    case CLOSE_DEAD:
        judge_eviction(node, api);
        break;
    case CLOSE_DRAINED:
        RULE(node, record->drained_for >= world.rules.drain_timeout,
             "a drain lasts drain-timeout, counted while another server is usable");
        RULE(node, other_good_at(node, api) >= record->drain_due_at,
             "a drain ends on a fresh answer from another server");
        RULE(node, record->new_connections >= RECHECKS, "a fault is confirmed on new connections");
        break;
    case CLOSE_FAILING:
        RULE(node, has_better_peer(node, api, errs_on_both ? 0 : SECOND * 3 / 4),
             "a failing server is left only for one that has kept passing the same check");
        RULE(node, record->new_connections >= RECHECKS, "a fault is confirmed on new connections");
        break;
    case CLOSE_REBALANCED:
        RULE(node, world.rules.rebalance && record->good && other_good_at(node, api),
             "only `rebalance` closes a good connection, and only with somewhere to go");
        break;
    case CLOSE_LOST:
        world_fail("a lost flow is closed by its own audit");
    }
}

void referee_losing(const struct flow *flow)
{
    struct node *node = flow->node;
    RULE(node, world.now - flow->stalled_at >= LOST_AFTER, "a lost flow has long been stalled");
    RULE(node,
         flow->lost || flow->unheard ||
             (network_is_cut(node, flow->api) &&
              world.now - node_peer(flow)->record.heard_at < 5 * SECOND),
         "a flow is lost only while its server answers on others");
}

void referee_dialling(const struct client *client, const struct apiserver *api, size_t index)
{
    struct node *node = client->node;
    usec newest = 0, oldest = NEVER;
    bool repeats = false;
    RULE(node, !client->attempts[index].api, "an attempt's place is free before it is reused");
    for (size_t i = 0; i < DIAL_WIDTH; i++) {
        repeats |= client->attempts[i].api == api;
        if (client->attempts[i].api == api)
            oldest = MIN(oldest, client->attempted_at[i]);
        if (client->attempts[i].api)
            newest = MAX(newest, client->attempted_at[i]);
    }
    if (!newest)
        return;
    world.tally.races++;
    RULE(node, !repeats || world.now - oldest >= world.rules.dead_after,
         "a server is dialled again only when an attempt on it has long been silent");
    RULE(node, world.now - newest >= STAGGER, "attempts are staggered");
    if (world.now - newest < world.rules.dead_after)
        RULE(node, allow(&node->races, RACE_COST, RACE_BURST), "a token bucket bounds racing");
    RULE(node,
         !record_of(node, api)->bad || !other_good_at(node, api) || !pool_count_usable(node->pool),
         "while a server is usable, unready and untrusted ones don't race");
}

void referee_giving_up(const struct client *client)
{
    struct node *node = client->node;
    usec waited = world.now - client->dialled_at;
    RULE(node, waited >= world.rules.connect_timeout, "a client is held until connect-timeout");
    RULE(node, refuge_age(node, NULL) < waited + LONGEST_STRANDED,
         "no client fails while there is a good server");
}

/* An upper bound on the drain clock, which the policy may start later but never sooner. */
static void run_drain_clock(struct node *node, const struct apiserver *api)
{
    struct record *record = record_of(node, api);
    if (record->draining && record->bad) {
        usec left = world.rules.drain_timeout - record->drained_for;
        record->drained_for += world.now - node->audited_at;
        if (left > 0)
            record->drain_due_at = node->audited_at + left;
    }
    record->draining = record->bad && other_good_at(node, api);
}

static void audit_links(struct node *node, const struct apiserver *api)
{
    const struct record *record = record_of(node, api);
    bool leaving = api->is.phase == PHASE_UNREADY || api->is.phase == PHASE_CLOSED;
    bool mute = is_mute(node, api);
    bool failing = api_fails_clients(api) && !api->is.untrusted && !world.setup.no_credentials;
    if (!mute && !failing && !(leaving && !api->is.untrusted))
        return;
    usec since = MAX(MAX(api->changed_at, record->linked_at), record->distrusted_until);
    usec age = MIN(refuge_age(node, api), world.now - since);
    if (mute)
        RULE(node, age <= LONGEST_STRANDED, "a silent server loses its connections");
    else if (failing && !leaving)
        RULE(node, age <= LONGEST_STRANDED + 15 * SECOND, "a failing server loses its connections");
    else
        RULE(node, age <= LONGEST_STRANDED + world.rules.drain_timeout * 12 / 10,
             "an unready server is drained");
}

/* Asks the pool before its deadline, when it should have nothing to do and no nearer deadline. */
static void audit_deadline(struct node *node)
{
    usec deadline = node->pool->deadline;
    struct action action;
    if (deadline <= world.now)
        return;
    bool acts = pool_next(node->pool, world.now, &action);
    REQUIRE(!acts && node->pool->deadline >= deadline,
            "node %u broke a rule: every event must wake the pool in time for what it makes due "
            "(action %d, in %s)",
            node->index, acts ? (int)action.kind : -1,
            duration_brief(node->pool->deadline - world.now).text);
    node->pool->deadline = deadline;
}

void referee_audit(struct node *node)
{
    EACH_API (api) {
        run_drain_clock(node, api);
        if (node->peers[api->index].links)
            audit_links(node, api);
    }
    node->audited_at = world.now;
    if (node->index < DEADLINE_AUDITS)
        audit_deadline(node);
}
