/* The HTTP client: one request at a time on a kept TLS connection. */
#include "world.h"

#define IDLE_CLOSE (90 * SECOND) /* by the apiserver */

void channel_close(struct channel *channel)
{
    flow_close(&channel->flow);
    channel->busy = channel->secured = false;
}

static void finish(struct channel *channel, enum failure_kind failure, unsigned status)
{
    struct answer answer = {.status = (int)status,
                            .identified = channel->identified,
                            .certificate = channel->secured || failure == FAILURE_UNTRUSTED
                                               ? channel->certificate
                                               : CERTIFICATE_VALID};
    channel->busy = false;
    channel->used_at = world.now;
    if (failure == FAILURE_NONE) {
        answer.latency = world.now - channel->asked_at;
        answer.round_trip = channel->round_trip;
    }
    channel->done(channel, &answer, failure);
    if (failure != FAILURE_NONE)
        channel_close(channel);
}

static void send_request(struct channel *channel)
{
    if (channel != &channel->flow.node->polling && channel->kind == ACTION_PROBE)
        health_probe_sent(node_peer(&channel->flow)->server, world.now);
    flow_send(&channel->flow, channel->question);
}

static void receive(struct flow *flow, enum message message, unsigned status)
{
    struct channel *channel = flow->owner;
    struct apiserver *api = flow->api;
    struct server *server = node_peer(flow)->server;
    if (channel->busy && channel->kind != ACTION_RECHECK &&
        (message == MESSAGE_GREETED || message == MESSAGE_REPLY))
        health_heard(server, world.now);
    if (message == MESSAGE_GREETED)
        channel->certificate = api->is.untrusted    ? CERTIFICATE_ISSUER
                               : api->is.lacks_name ? CERTIFICATE_CLIENT_NAME
                                                    : CERTIFICATE_VALID;
    if (!channel->busy) {
        channel_close(channel);
    } else if (message == MESSAGE_ACCEPTED) {
        channel->round_trip = network_round_trip(api);
        if (channel != &flow->node->polling && channel->kind == ACTION_PROBE)
            health_accepted(server, world.now);
        flow_send(flow, MESSAGE_HELLO);
    } else if (message == MESSAGE_GREETED && api->is.untrusted && !channel->lenient) {
        finish(channel, FAILURE_UNTRUSTED, 0);
    } else if (message == MESSAGE_GREETED) {
        channel->secured = true;
        channel->asked_at = world.now;
        send_request(channel);
    } else if (message == MESSAGE_REPLY) {
        finish(channel, FAILURE_NONE, status);
    } else if (message == MESSAGE_RESET && channel->reused) {
        channel_close(channel);
        channel_ask(channel, flow->node, api, channel->question, channel->identified);
    } else {
        finish(channel, network_failure(message), 0);
    }
}

void channel_ask(struct channel *channel, struct node *node, struct apiserver *api,
                 enum message question, bool identified)
{
    if (world.now - channel->used_at > IDLE_CLOSE || channel->flow.api != api ||
        channel->identified != identified)
        channel_close(channel);
    channel->busy = true;
    channel->question = question;
    channel->identified = channel->flow.identified = identified;
    channel->reused = channel->secured;
    channel->asked_at = world.now;
    channel->flow.receive = receive;
    channel->flow.owner = channel;
    if (channel->secured)
        send_request(channel);
    else
        flow_open(&channel->flow, node, api);
}
