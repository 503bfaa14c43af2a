#include "referee.h"

/* The rules' figures are restated here, so that a change to the policy can't change them too. */
#define STAGGER (250 * MILLISECOND)
#define SLOWEST_READYZ (4 * SECOND)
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
            !world.etcd_stalled)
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
        referee_verdict(flow->node, flow->api, VERDICT_REFUSED);
    if (message != MESSAGE_GREETED && message != MESSAGE_REPLY)
        return;
    /* Whatever else is outstanding has been unanswered only since this byte. */
    unsigned outstanding = peer->asking[0].busy + peer->asking[1].busy + peer->attempts;
    bool settles_one = message == MESSAGE_REPLY &&
                       (flow == &peer->asking[0].flow || flow == &peer->asking[1].flow);
    peer->record.asked_at = 0;
    if (outstanding > settles_one)
        begin_silence(&peer->record);
}

void referee_verdict(struct node *node, const struct apiserver *api, enum verdict verdict)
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

void referee_woke(struct node *node)
{
    RULE(node, allow(&node->wakes, 20 * MILLISECOND, 200), "its timer must not spin");
}

void referee_asking(struct node *node, const struct apiserver *api, enum message question)
{
    struct record *record = record_of(node, api);
    if (question == MESSAGE_VERSION) {
        RULE(node, world.now - record->pinged_at >= SECOND, "at most one ping a second");
        record->pinged_at = world.now;
        return;
    }
    bool steadily_bad = !record->good || (is_mute(node, api) && record->asked_at);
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

void referee_declared(struct node *node, const struct apiserver *api, enum state state)
{
    struct record *record = record_of(node, api);
    record->declared = state;
    if (state == STATE_UNREADY && !record->bad) {
        RULE(node, world.now - record->answered_at > SLOWEST_READYZ + SECOND,
             "a slow probe is no verdict");
        referee_verdict(node, api, VERDICT_UNREADY);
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
        witnessed |= other != api && record_of(node, other)->good && at && world.now - at >= SECOND;
    }
    RULE(node, witnessed, "an eviction needs a good answer elsewhere, in the silence, 1 s old");
    node->evicted_at = world.now;
}

void referee_closing(struct node *node, const struct apiserver *api, enum close_reason close_reason)
{
    const struct record *record = record_of(node, api);
    switch (close_reason) {
    case CLOSE_DEAD:
        judge_eviction(node, api);
        break;
    case CLOSE_DRAINED:
        RULE(node, record->drained_for >= world.rules.drain_timeout,
             "a drain lasts drain-timeout, counted while another server is usable");
        RULE(node, other_good_at(node, api) >= record->drain_due_at,
             "a drain ends on a fresh answer from another server");
        break;
    case CLOSE_REBALANCED:
        RULE(node, world.rules.rebalance && record->good && other_good_at(node, api),
             "only `rebalance` closes a good connection, and only with somewhere to go");
        break;
    case CLOSE_LOST:
        world_fail("the policy can't know that a flow is lost");
    }
}

void referee_dialling(const struct client *client, const struct apiserver *api, size_t index)
{
    struct node *node = client->node;
    usec newest = 0;
    RULE(node, !client->attempts[index].api, "an attempt's place is free before it is reused");
    for (size_t i = 0; i < DIAL_WIDTH; i++) {
        RULE(node, client->attempts[i].api != api, "one client has one attempt on a server");
        if (client->attempts[i].api)
            newest = MAX(newest, client->attempted_at[i]);
    }
    if (!newest)
        return;
    world.tally.races++;
    RULE(node, world.now - newest >= STAGGER, "attempts are staggered");
    if (world.now - newest < world.rules.dead_after)
        RULE(node, allow(&node->races, RACE_COST, RACE_BURST), "a token bucket bounds racing");
    RULE(node, !record_of(node, api)->bad || !other_good_at(node, api),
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
    if (!mute && !(leaving && !api->is.untrusted && !api->is.unauthorized))
        return;
    usec since = MAX(MAX(api->changed_at, record->linked_at), record->distrusted_until);
    usec age = MIN(refuge_age(node, api), world.now - since);
    if (mute)
        RULE(node, age <= LONGEST_STRANDED, "a silent server loses its connections");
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
    RULE(node, !pool_next(node->pool, world.now, &action) && node->pool->deadline >= deadline,
         "every event must wake the pool in time for what it makes due");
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
