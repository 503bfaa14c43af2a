/* apilb's own requests: probes and pings on two kept connections, and discovery on its own. */
#include "policy/choice.h"
#include "policy/members.h"
#include "referee.h"

#define POLL_TIMEOUT (10 * SECOND)
#define IDLE_CLOSE (90 * SECOND) /* by the apiserver */

static void receive(struct flow *flow, enum message message, unsigned status);

static void hang_up(struct channel *channel)
{
    flow_close(&channel->flow);
    channel->busy = channel->secured = false;
}

static void ask(struct channel *channel, struct node *node, struct apiserver *api,
                enum message question)
{
    if (world.now - channel->used_at > IDLE_CLOSE)
        hang_up(channel);
    channel->busy = true;
    channel->question = question;
    channel->reused = channel->secured;
    channel->asked_at = world.now;
    channel->flow.receive = receive;
    channel->flow.owner = channel;
    if (channel->secured)
        flow_send(&channel->flow, question);
    else
        flow_open(&channel->flow, node, api);
}

static void learn_list(struct node *node)
{
    struct member members[MAX_APISERVERS];
    size_t count = 0;
    EACH_API (api)
        if (!api->is.delisted)
            members[count++] = (struct member){.address = api_address(api)};
    if (count)
        members_set(node->pool, SOURCE_CLUSTER, members, count, world.now);
}

static void conclude(struct channel *channel, enum verdict verdict, const char *reason,
                     bool replied)
{
    struct node *node = channel->flow.node;
    struct apiserver *api = channel->flow.api;
    struct server *server = node->peers[api->index].server;
    struct answer answer = {.verdict = verdict, .reason = reason};
    channel->busy = false;
    channel->used_at = world.now;
    if (replied) {
        answer.latency = world.now - channel->asked_at;
        answer.round_trip = channel->round_trip;
    } else {
        hang_up(channel);
    }
    if (channel->question == MESSAGE_READYZ) {
        referee_verdict(node, api, verdict);
        health_probed(server, &answer, world.now);
    } else if (channel->question == MESSAGE_VERSION) {
        health_pinged(server, &answer, world.now);
    } else if (replied) {
        health_heard(server, world.now);
        node->informed = verdict == VERDICT_READY;
        if (node->informed)
            learn_list(node);
    }
}

static void receive(struct flow *flow, enum message message, unsigned status)
{
    struct channel *channel = flow->owner;
    struct apiserver *api = flow->api;
    if (!channel->busy) {
        hang_up(channel);
    } else if (message == MESSAGE_ACCEPTED) {
        channel->round_trip = world.now - channel->asked_at;
        if (channel->question == MESSAGE_READYZ)
            health_accepted(node_peer(flow)->server);
        flow_send(flow, MESSAGE_HELLO);
    } else if (message == MESSAGE_GREETED && api->is.untrusted) {
        health_heard(node_peer(flow)->server, world.now);
        conclude(channel, VERDICT_UNTRUSTED, "untrusted", false);
    } else if (message == MESSAGE_GREETED) {
        health_heard(node_peer(flow)->server, world.now);
        channel->secured = true;
        channel->asked_at = world.now;
        flow_send(flow, channel->question);
    } else if (message == MESSAGE_REPLY && status == 200) {
        conclude(channel, VERDICT_READY, "200", true);
    } else if (message == MESSAGE_REPLY) {
        conclude(channel, status == 401 ? VERDICT_INCONCLUSIVE : VERDICT_UNREADY, "not 200", true);
    } else if (message == MESSAGE_REFUSED) {
        conclude(channel, VERDICT_REFUSED, "refused", false);
    } else if (message == MESSAGE_TIMED_OUT) {
        conclude(channel, VERDICT_UNREACHABLE, "timed out", false);
    } else if (channel->reused) {
        hang_up(channel);
        ask(channel, flow->node, api, channel->question);
    } else {
        conclude(channel, VERDICT_UNREADY, "reset", false);
    }
}

void prober_ask(struct node *node, const struct action *action)
{
    struct apiserver *api = node_api(action->server);
    struct channel *pair = node->peers[api->index].asking;
    enum message question = action->kind == ACTION_PROBE ? MESSAGE_READYZ : MESSAGE_VERSION;
    world_trace(node, "%s server %u%s", action->kind == ACTION_PROBE ? "probes" : "pings",
                api->index, action->reconnect ? " anew" : "");
    referee_asking(node, api, question);
    world.tally.probes += question == MESSAGE_READYZ;
    world.tally.pings += question == MESSAGE_VERSION;
    for (size_t i = 0; i < 2; i++)
        if (pair[i].busy ? pair[i].question == question : action->reconnect)
            hang_up(&pair[i]);
    bool second = pair[0].busy || (!pair[0].secured && pair[1].secured && !pair[1].busy);
    ask(&pair[second], node, api, question);
}

void prober_poll(struct node *node)
{
    struct channel *channel = &node->polling;
    if (channel->busy && world.now - channel->asked_at < POLL_TIMEOUT)
        return;
    struct server *current = node->api_server ? node->peers[node->api_server->index].server : NULL;
    struct server *server = current;
    if (!current || !server_is_usable(current) || !node->informed)
        server = choice_api_server(node->pool, node->informed ? NULL : current, world.now);
    if (!server || (server->health.state == STATE_UNKNOWN && !server->health.usable))
        return;
    if (channel->busy || server != current)
        hang_up(channel);
    node->api_server = node_api(server);
    node->informed = false;
    world.tally.polls++;
    ask(channel, node, node->api_server, MESSAGE_POLL);
}

void prober_forget(struct node *node, const struct apiserver *api)
{
    struct peer *peer = &node->peers[api->index];
    hang_up(&peer->asking[0]);
    hang_up(&peer->asking[1]);
    if (node->api_server == api)
        hang_up(&node->polling);
    peer->server = NULL;
    peer->record = (struct record){0};
}
