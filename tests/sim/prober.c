/* Probes and pings, on two kept connections. */
#include "referee.h"

static void done(struct channel *channel, struct answer *answer, enum failure_kind failure)
{
    struct server *server = node_peer(&channel->flow)->server;
    struct error reason;
    answer_judge(answer, &(struct probe_config){.kind = PROBE_READYZ},
                 &(struct failure){.kind = failure, .error = {"the request failed"}}, NULL,
                 &reason);
    if (channel->question != MESSAGE_READYZ) {
        health_pinged(server, answer, world.now);
        return;
    }
    if (answer->status != 401 || !answer->identified)
        referee_verdict(channel->flow.node, channel->flow.api, answer->verdict);
    health_probed(server, answer, world.now);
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
            channel_close(&pair[i]);
    bool second = pair[0].busy || (!pair[0].secured && pair[1].secured && !pair[1].busy);
    pair[second].done = done;
    channel_ask(&pair[second], node, api, question, !action->anonymous);
}

void prober_forget(struct node *node, const struct apiserver *api)
{
    struct peer *peer = &node->peers[api->index];
    channel_close(&peer->asking[0]);
    channel_close(&peer->asking[1]);
    if (node->polling.flow.api == api)
        flow_close(&node->polling.flow);
    peer->server = NULL;
    peer->record = (struct record){0};
}
