/* TCP, as far as timing goes: delay, and retransmission with back-off across a cut. */
#include "world.h"

#define ROUND_TRIP 400
#define SYN_RETRY SECOND
#define DATA_RETRY (200 * MILLISECOND)
#define UNACKNOWLEDGED_LIMIT (15 * MINUTE)
#define MAX_DOUBLINGS 9

bool network_is_cut(const struct node *node, const struct apiserver *api)
{
    return node->offline || node->index % 100 < api->is.cut_percent;
}

enum failure_kind network_failure(enum sim_message message)
{
    return message == MESSAGE_REFUSED     ? FAILURE_REFUSED
           : message == MESSAGE_TIMED_OUT ? FAILURE_UNREACHABLE
                                          : FAILURE_BROKEN;
}

usec network_round_trip(const struct apiserver *api)
{
    return ROUND_TRIP + api->is.delay;
}

static bool is_void(const struct sim_event *event)
{
    return ((const struct flow *)event->subject)->epoch != event->epoch;
}

static void reach_apiserver(const struct sim_event *event)
{
    if (!is_void(event))
        api_receive(event->subject, event->message);
}

static void reach_node(const struct sim_event *event)
{
    struct flow *flow = event->subject;
    if (is_void(event))
        return;
    flow->receive(flow, event->message, event->status);
}

static void transmit(const struct sim_event *event)
{
    if (is_void(event))
        return;
    struct flow *flow = event->subject;
    struct sim_event next = *event;
    bool outward = event->message < MESSAGE_ACCEPTED;
    bool blocked = event->message == MESSAGE_SYN && flow->node->no_new_flows;
    if (!flow->lost && !blocked && !(outward && flow->unheard) &&
        !network_is_cut(flow->node, flow->api)) {
        if (outward && event->tries)
            flow->retries = 0;
        next.run = outward ? reach_apiserver : reach_node;
        next.node = outward ? NULL : flow->node;
        world_schedule((network_round_trip(flow->api) + world_draw(0, flow->api->is.jitter)) / 2,
                       next);
        return;
    }
    usec first = event->message <= MESSAGE_SYN || event->message == MESSAGE_ACCEPTED ? SYN_RETRY
                                                                                     : DATA_RETRY;
    usec wait = first << MIN(event->tries, MAX_DOUBLINGS);
    next.tries++;
    if (outward && !flow->retries && !event->tries)
        flow->stalled_at = world.now;
    if (outward && event->tries) {
        flow->retries = MAX(flow->retries, event->tries);
        if (flow->client)
            client_audit(flow->client);
    }
    if (outward && world.now - flow->stalled_at > UNACKNOWLEDGED_LIMIT) {
        next.run = reach_node;
        next.node = flow->node;
        next.message = MESSAGE_TIMED_OUT;
    }
    world_schedule(wait, next);
}

void flow_reply(struct flow *flow, enum sim_message message, unsigned status)
{
    transmit(&(struct sim_event){.run = transmit,
                                 .subject = flow,
                                 .epoch = flow->epoch,
                                 .message = (uint8_t)message,
                                 .status = (uint16_t)status});
}

void flow_send(struct flow *flow, enum sim_message message)
{
    flow_reply(flow, message, 0);
}

void flow_open(struct flow *flow, struct node *node, struct apiserver *api)
{
    flow_close(flow);
    flow->node = node;
    flow->api = api;
    flow->life = api->life;
    flow->lost = flow->unheard = false;
    flow->client = NULL;
    flow->retries = 0;
    flow->bad_replica = world_draw(0, 2) == 0;
    LIST_INSERT_HEAD(&api->flows, flow, entry);
    flow_send(flow, MESSAGE_SYN);
}

void flow_close(struct flow *flow)
{
    if (!flow->api)
        return;
    LIST_REMOVE(flow, entry);
    flow->api = NULL;
    flow->epoch++;
}
