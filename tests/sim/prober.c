/* Probes, pings and rechecks, on kept connections. */
#include "referee.h"

#define SLOTS COUNT(((struct peer *)0)->asking)

static void done(struct channel *channel, struct answer *answer, enum failure_kind kind)
{
    struct peer *peer = node_peer(&channel->flow);
    enum check check = channel->question == MESSAGE_READ ? CHECK_READ : CHECK_READY;
    struct failure failure = {
        .kind = kind, .certificate = answer->certificate, .error = {"it failed"}};
    struct error reason;
    const char *body = answer->status == STATUS_SHUTDOWN ? "[-]shutdown failed" : "[-]etcd failed";
    if (answer->status == STATUS_SHUTDOWN)
        answer->status = 500;
    answer_judge(answer, check, &(struct probe_config){.kind = PROBE_READYZ}, &failure, body,
                 &reason);
    if (channel->kind == ACTION_PING) {
        health_pinged(peer->server, answer, world.now);
        return;
    }
    peer->record.errs[check] = answer->status >= 500;
    if (channel->kind == ACTION_PROBE ||
        (answer->verdict == VERDICT_READY && check == peer->server->closing.check))
        referee_answered(channel->flow.node, channel->flow.api, check, answer);
    if (channel->kind == ACTION_PROBE)
        health_probed(peer->server, answer, world.now);
    else if (health_rechecked(peer->server, check, answer, world.now))
        for (struct channel *other = peer->asking; other < peer->asking + SLOTS; other++)
            if (other != channel)
                channel_close(other);
}

static int merit(const struct channel *channel, const struct action *action, bool identified)
{
    if (!channel->secured)
        return 1;
    return action->kind != ACTION_RECHECK && channel->identified == identified ? 2 : 0;
}

void prober_ask(struct node *node, const struct action *action)
{
    struct apiserver *api = node_api(action->server);
    struct channel *slots = node->peers[api->index].asking, *best = NULL;
    enum message question = action->kind == ACTION_PING   ? MESSAGE_LIVEZ
                            : action->check == CHECK_READ ? MESSAGE_READ
                                                          : MESSAGE_READYZ;
    bool identified = !action->anonymous && !world.setup.no_credentials;
    world_trace(node, "%s server %u%s%s",
                action->kind == ACTION_PROBE  ? "probes"
                : action->kind == ACTION_PING ? "pings"
                                              : "rechecks",
                api->index, question == MESSAGE_READ ? " by a read" : "",
                action->reconnect ? " anew" : "");
    referee_asking(node, api, action);
    world.tally.probes += action->kind != ACTION_PING;
    world.tally.pings += action->kind == ACTION_PING;
    struct channel *oldest = NULL;
    unsigned in_flight = 0;
    for (struct channel *slot = slots; slot < slots + SLOTS; slot++) {
        if (!slot->busy || slot->kind != action->kind)
            continue;
        in_flight++;
        if (!oldest || slot->began_at < oldest->began_at)
            oldest = slot;
    }
    if (oldest && (action->kind != ACTION_RECHECK || in_flight == RECHECKS_IN_FLIGHT))
        channel_close(oldest);
    for (struct channel *slot = slots; slot < slots + SLOTS; slot++) {
        if (!slot->busy && action->reconnect)
            channel_close(slot);
        if (!slot->busy &&
            (!best || merit(slot, action, identified) > merit(best, action, identified)))
            best = slot;
    }
    REQUIRE(best, "node %u has too many requests in flight", node->index);
    if (action->kind == ACTION_RECHECK || best->lenient != action->unverified)
        channel_close(best);
    best->done = done;
    best->began_at = world.now;
    best->kind = action->kind;
    best->lenient = action->unverified;
    channel_ask(best, node, api, question, identified);
}

void prober_forget(struct node *node, const struct apiserver *api)
{
    struct peer *peer = &node->peers[api->index];
    for (size_t i = 0; i < SLOTS; i++)
        channel_close(&peer->asking[i]);
    if (node->polling.flow.api == api)
        flow_close(&node->polling.flow);
    peer->server = NULL;
    peer->record = (struct record){0};
}
