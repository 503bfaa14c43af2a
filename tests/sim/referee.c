#include "referee.h"

/* What users are promised, stated here so that a change to the policy can't change it too. */
#define OUTLASTED (3 * SECOND)
#define SHORTEST_FLAKY (15 * SECOND)
#define SHORTEST_SERVED (30 * SECOND)
#define LONGEST_STRANDED (30 * SECOND)
#define LONGEST_SERVED (100 * SECOND) /* 90 s, once a probe has found the trouble */
#define LONGEST_FLAKY (5 * MINUTE)
#define LONGEST_SHUNNED (3 * MINUTE)
#define LOST_AFTER (16 * SECOND)
#define RACE_BURST 50
#define RACE_COST (500 * MILLISECOND)

/* A node learns of a change a request later, and may miss a recovery between two probes. */
#define NEWS_DELAY SECOND
#define UNSEEN_RECOVERY (10 * SECOND)

#define RULE(node, condition, text)                                                                \
    REQUIRE(condition, "node %u broke a rule: %s", (node)->index, text)

static bool allow(struct allowance *allowance, usec cost, unsigned burst)
{
    allowance->paid_until = MAX(allowance->paid_until, world.now) + cost;
    return allowance->paid_until - world.now <= burst * cost;
}

/* What a client of this node meets on the server's good replicas. */
static enum service service_of(const struct node *node, const struct apiserver *api)
{
    const struct condition *is = &api->is;
    if (is->frozen || network_is_cut(node, api) || is->phase == PHASE_DOWN ||
        is->phase == PHASE_STARTING || world.etcd_stalled || api_fails_clients(api))
        return SERVICE_NONE;
    if (is->flaky)
        return SERVICE_FLAKY;
    if (is->requests == 429 || is->queued || is->fails_check || is->phase != PHASE_SERVING ||
        is->lag + is->slow > world.rules.dead_after || api->drained_at)
        return SERVICE_POOR;
    return SERVICE_GOOD;
}

/* Whether a new client would be served well, and the node can know it. */
static bool is_refuge(const struct node *node, const struct apiserver *api)
{
    return api_is_flawless(api) && !network_is_cut(node, api) && !node->no_new_flows;
}

static void note(struct spell *spell, bool holds, usec shortest_gap)
{
    if (holds && !spell->holds && (!spell->ended_at || world.now - spell->ended_at >= shortest_gap))
        spell->began_at = world.now;
    if (!holds && spell->holds)
        spell->ended_at = world.now;
    spell->holds = holds;
}

static bool held_lately(const struct spell *spell, usec within)
{
    return spell->holds || (spell->ended_at && world.now - spell->ended_at <= within);
}

static usec age(const struct spell *spell)
{
    return spell->holds ? world.now - spell->began_at : 0;
}

void referee_notice(struct node *node)
{
    EACH_API (api) {
        struct record *record = &node->peers[api->index].record;
        enum service service = service_of(node, api);
        bool stalls = api->is.flood > world.rules.dead_after / 3 || world.etcd_delay > SECOND ||
                      node->no_new_flows;
        note(&record->failing, service == SERVICE_NONE || stalls, UNSEEN_RECOVERY);
        note(&record->ill, service <= SERVICE_POOR || stalls, 2 * UNSEEN_RECOVERY);
        note(&record->flaky, service == SERVICE_FLAKY || service == SERVICE_NONE, 0);
        bool is_up = !api->is.frozen && !network_is_cut(node, api) && api->is.phase != PHASE_DOWN &&
                     api->is.phase != PHASE_STARTING;
        bool answers = is_up && !node->no_new_flows;
        note(&record->up, is_up, 0);
        note(&record->serving, answers, 0);
        note(&record->working, answers && service != SERVICE_NONE, 0);
        note(&record->refuge, is_refuge(node, api), 0);
        note(&record->drained, api->drained_at, 0);
        note(&record->distrusted, api->is.untrusted, 0);
        if (service != record->service)
            record->changed_at = world.now;
        record->service = service;
    }
}

void referee_notice_all(void)
{
    EACH_NODE (node)
        referee_notice(node);
}

/* For how long another server has been all that this node could wish for. One that was untrusted is
 * looked at only every few minutes. */
static usec refuge_age(const struct node *node, const struct apiserver *except, bool may_be_drained)
{
    usec longest = 0;
    EACH_API (api) {
        const struct record *record = &node->peers[api->index].record;
        if (api != except && node->peers[api->index].server &&
            (may_be_drained || !held_lately(&record->drained, LONGEST_SERVED)) &&
            !held_lately(&record->distrusted, 3 * MINUTE))
            longest = MAX(longest, MIN(age(&record->refuge), world.now - api->congested_at));
    }
    return MIN(longest, world.now - node->paused_until);
}

void referee_woke(struct node *node)
{
    RULE(node, allow(&node->wakes, 20 * MILLISECOND, 200 + 4 * world.setup.apiservers),
         "its timer must not spin");
}

void referee_asking(const struct http_client *client)
{
    struct node *node = client->node;
    bool is_poll = client->message >= MESSAGE_LIST;
    world.tally.requests++;
    world.tally.pings += client->message == MESSAGE_LIVEZ;
    world.tally.polls += is_poll;
    RULE(node, !client->lenient || !client->flow.identified,
         "an unverified server gets no credentials");
    RULE(node, allow(&node->peers[client->flow.api->index].record.requests, SECOND / 3, 40),
         "no server is asked more than three times a second for long");
}

/* How stale the node's knowledge of this server may be. */
static usec news_delay(const struct node *node, const struct apiserver *api)
{
    usec paused = node->paused_until + NEWS_DELAY > world.now ? node->paused_for : 0;
    return NEWS_DELAY + 4 * api->longest_delay + paused;
}

/* With its port closed, nothing tells a server that was held up from one that hangs. */
static bool seems_hung(const struct node *node, const struct apiserver *api)
{
    const struct record *record = &node->peers[api->index].record;
    return api->is.phase == PHASE_CLOSED && (held_lately(&record->flaky, 2 * UNSEEN_RECOVERY) ||
                                             held_lately(&record->failing, 2 * UNSEEN_RECOVERY));
}

/* A server that fails its clients may be left for one that only answers. */
static bool has_better_place(const struct node *node, const struct apiserver *from)
{
    bool fails = held_lately(&node->peers[from->index].record.failing, news_delay(node, from)) ||
                 world.now - from->congested_at < 2 * OUTLASTED || seems_hung(node, from);
    EACH_API (api) {
        const struct record *record = &node->peers[api->index].record;
        usec delay = OUTLASTED + news_delay(node, api) + news_delay(node, from);
        if (api != from && held_lately(fails ? &record->serving : &record->working, delay))
            return true;
    }
    return false;
}

void referee_cutting(const struct client *client)
{
    const struct node *node = client->node;
    const struct apiserver *api = client->flow->api;
    const struct record *record = &node->peers[api->index].record;
    usec delay = news_delay(node, api);
    RULE(node, has_better_place(node, api), "a connection is cut only for a better place");
    world.tally.cut_on_good_replica += api->is.one_replica && !client->flow->bad_replica;
    /* A queue, such as that of a fleet's handshakes, is trouble too. The scenarios judge it. */
    if (world.now - api->congested_at < 2 * OUTLASTED ||
        (api->is.one_replica && (client->flow->bad_replica || world.setup.nodes > 1)))
        return;
    RULE(node, held_lately(&record->ill, delay), "a well server's connection is never cut");
    if (held_lately(&record->failing, delay)) {
        bool quiet =
            !client->asked_at && client->requested_at < record->ill.began_at - api->longest_delay;
        RULE(node, !quiet || world.now - record->ill.began_at > OUTLASTED - api->longest_delay,
             "a quiet connection outlasts any trouble of 3 s");
        return;
    }
    if (seems_hung(node, api))
        return;
    /* Nor does anything tell one kind of slowness that gives way to another from lost etcd. */
    if (api->longest_delay > world.rules.dead_after &&
        world.now - api->changed_at < MAX(OUTLASTED, api->longest_delay))
        return;
    usec least =
        MIN(held_lately(&record->flaky, SHORTEST_SERVED) ? SHORTEST_FLAKY : SHORTEST_SERVED,
            world.rules.drain_timeout);
    RULE(node, world.now - record->ill.began_at >= least || api->is.flaky,
         "a connection that is served is not cut in haste");
}

void referee_losing(const struct flow *flow)
{
    const struct node *node = flow->node;
    RULE(node, world.now - flow->stalled_at >= LOST_AFTER, "a lost flow has long been stalled");
    RULE(node,
         flow->lost || flow->unheard ||
             (network_is_cut(node, flow->api) &&
              world.now - node_peer(flow)->record.changed_at < 5 * SECOND),
         "a flow is lost only while its server answers on others");
}

void referee_diverting(const struct node *node, const struct apiserver *from)
{
    const struct record *record = &node->peers[from->index].record;
    usec well_for = MIN(age(&record->refuge), world.now - from->congested_at);
    RULE(node,
         MIN(well_for, world.now - node->paused_until) < LONGEST_SHUNNED ||
             held_lately(&record->drained, NEWS_DELAY) ||
             held_lately(&record->distrusted, LONGEST_SHUNNED),
         "pods return to a server that is well");
    bool has_other = !record->serving.holds;
    EACH_API (api)
        has_other |= api != from && held_lately(&node->peers[api->index].record.up,
                                                LONGEST_STRANDED + news_delay(node, api));
    RULE(node, has_other, "pods are never kept from the last server that answers");
}

void referee_racing(const struct client *client)
{
    usec newest = 0;
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        if (client->attempts[i].api)
            newest = MAX(newest, client->attempted_at[i]);
    world.tally.races += newest != 0;
    if (newest && world.now - newest < world.rules.dead_after)
        RULE(client->node, allow(&client->node->races, RACE_COST, RACE_BURST),
             "racing adds a bounded load");
}

void referee_giving_up(const struct client *client)
{
    const struct node *node = client->node;
    usec waited = world.now - client->dialled_at;
    RULE(node, waited >= world.rules.connect_timeout, "a client is held until connect-timeout");
    RULE(node, refuge_age(node, NULL, true) < waited + LONGEST_STRANDED,
         "no client fails while there is a good server");
}

/* Without a read, an HTTP error can't be seen, and nor can a rare one with them. */
static bool is_visible(const struct node *node, const struct apiserver *api)
{
    const struct condition *is = &api->is;
    bool reads = !world.setup.no_credentials && !is->untrusted &&
                 !held_lately(&node->peers[api->index].record.distrusted, 3 * MINUTE);
    return (reads && (!is->flaky || is->flaky >= 50)) || is->frozen || network_is_cut(node, api);
}

static void audit_stays(const struct node *node, const struct clients *clients)
{
    const struct client *client;
    LIST_FOREACH (client, clients, entry) {
        const struct apiserver *api = client->flow ? client->flow->api : NULL;
        const struct record *record = api ? &node->peers[api->index].record : NULL;
        if (!record || record->service > SERVICE_POOR)
            continue;
        /* A shutdown has its own drain, whatever ailed the server before. */
        bool anew = record->distrusted.ended_at ||
                    (record->service == SERVICE_POOR && api->is.phase != PHASE_SERVING);
        usec since = MAX(record->changed_at, anew ? api->changed_at : 0);
        usec stayed = world.now - MAX(since, client->served_at);
        usec longest = record->service == SERVICE_NONE ? LONGEST_STRANDED
                       : record->service == SERVICE_FLAKY
                           ? LONGEST_FLAKY
                           : MAX(LONGEST_SERVED, 2 * world.rules.drain_timeout);
        /* With its port closed it can't be asked, and so may only be drained. */
        if (api->is.phase == PHASE_CLOSED)
            longest += LONGEST_STRANDED / 2;
        RULE(node,
             stayed <= longest ||
                 refuge_age(node, api, record->service == SERVICE_NONE) <= longest ||
                 !is_visible(node, api),
             "no client stays on a bad server beside a well one");
    }
}

void referee_audit(const struct node *node)
{
    audit_stays(node, &node->clients);
    audit_stays(node, &node->pods);
}
