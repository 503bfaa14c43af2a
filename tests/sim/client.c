/* A client of apilb, such as kubelet, together with the proxy's work for it. */
#include "base/random.h"
#include "policy/connection.h"
#include "referee.h"

#include <stdlib.h>

#define MAX_STEPS_AT_ONCE 100
#define MAX_DOUBLINGS 5
#define REQUEST_BYTES 200
#define REPLY_BYTES 500
#define NOTE_BYTES 35  /* a window update; an alert is no longer */
#define TICK_BYTES 134 /* a watch's bookmark */
#define CLIENT_TIMEOUT (10 * SECOND)
#define TICK (500 * MILLISECOND)

static void begin(const struct sim_event *event);
static void drive(struct client *client);

/* A client has one timer, so this cancels the one before. */
static void set_timer(struct client *client, usec delay, void (*run)(const struct sim_event *))
{
    world_schedule(
        delay, (struct sim_event){
                   .run = run, .subject = client, .node = client->node, .epoch = ++client->epoch});
}

static struct client *whose_timer(const struct sim_event *event)
{
    struct client *client = event->subject;
    return client->epoch == event->epoch ? client : NULL;
}

static void say(struct client *client, enum sim_message message)
{
    if (message != MESSAGE_NOTE && !client->asked_at)
        client->asked_at = world.now;
    if (message != MESSAGE_NOTE)
        client->requested_at = world.now;
    connection_sent(&client->link, message == MESSAGE_NOTE ? NOTE_BYTES : REQUEST_BYTES, world.now);
    flow_send(client->flow, message);
}

void client_send(struct client *client, enum sim_message message)
{
    say(client, message);
    node_settle(client->node);
}

static void leave(struct client *client)
{
    connection_ended(&client->link, false, client->flow->retries > 1, world.now);
    client_close(client);
}

static void request(const struct sim_event *event)
{
    struct client *client = whose_timer(event);
    if (!client)
        return;
    if (client->habits.impatient && client->asked_at &&
        world.now - client->asked_at >= CLIENT_TIMEOUT) {
        world.tally.failed_requests++;
        leave(client);
        return;
    }
    say(client, MESSAGE_REQUEST);
    set_timer(client, random_scale(&world.random, client->habits.period, 95, 105), request);
}

static void end_dial(struct client *client)
{
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        if (&client->attempts[i] != client->flow)
            flow_close(&client->attempts[i]);
    dial_end(&client->dial, world.now);
    client->dialling = false;
    client->epoch++;
}

static void hang_up(struct client *client)
{
    if (client->dialling)
        end_dial(client);
    if (!client->flow)
        return;
    pool_detach(&client->link, world.now);
    node_peer(client->flow)->links--;
    client->flow->api->links--;
    flow_close(client->flow);
    client->flow = NULL;
    client->epoch++;
}

void client_close(struct client *client)
{
    hang_up(client);
    client->closed_at = world.now;
    client->closes++;
    if (!client->habits.once)
        set_timer(client,
                  world_draw(0, world.setup.backoff << MIN(client->failures, MAX_DOUBLINGS)),
                  begin);
}

static void tick(const struct sim_event *event)
{
    struct flow *flow = event->subject;
    if (flow->epoch != event->epoch)
        return;
    if (!flow->api->is.frozen)
        flow_reply(flow, MESSAGE_TICK, 0);
    world_schedule(TICK, *event);
}

static void audit(const struct sim_event *event)
{
    struct client *client = event->subject;
    client->audited = false;
    if (!client->flow)
        return;
    if (connection_audit(&client->link, &(struct flow_sample){.retries = client->flow->retries},
                         world.now)) {
        referee_losing(client->flow);
        world.tally.closed[CLOSE_LOST]++;
        client_close(client);
    } else if (client->flow->retries) {
        client_audit(client);
    }
}

void client_audit(struct client *client)
{
    if (!client->audited)
        world_schedule(FLOW_AUDIT_INTERVAL,
                       (struct sim_event){.run = audit, .subject = client, .node = client->node});
    client->audited = true;
}

static void win(struct client *client, size_t index)
{
    client->flow = &client->attempts[index];
    struct peer *peer = node_peer(client->flow);
    world_trace(client->node, "a client reaches server %u", client->flow->api->index);
    peer->links++;
    client->flow->api->links++;
    pool_attach(&client->link, client->dial.attempts[index].server, world.now);
    end_dial(client);
    client->flow->client = client;
    client->flow->identified = true;
    client->asked_at = 0;
    if (!client->habits.plain)
        connection_in_handshake(&client->link);
    if (!client->habits.plain && client->flow->api->is.lacks_name) {
        world.tally.failed_handshakes++;
        connection_sent(&client->link, NOTE_BYTES, world.now);
        leave(client);
        return;
    }
    if (client->habits.ticks)
        world_schedule(
            TICK,
            (struct sim_event){.run = tick, .subject = client->flow, .epoch = client->flow->epoch});
    client->served_at = world.now;
    client->failures = 0;
    world.tally.longest_dial = MAX(world.tally.longest_dial, world.now - client->dialled_at);
    say(client, MESSAGE_RELIST);
    if (client->habits.period)
        set_timer(client, world_draw(0, client->habits.period), request);
}

static void receive_linked(struct client *client, enum sim_message message, unsigned status)
{
    if (message == MESSAGE_TICK || message == MESSAGE_REPLY)
        connection_received(&client->link, message == MESSAGE_TICK ? TICK_BYTES : REPLY_BYTES,
                            world.now);
    if (message == MESSAGE_TICK)
        return;
    if (message == MESSAGE_REPLY) {
        client->asked_at = 0;
        client->worked_at = status == 200 ? world.now : client->worked_at;
        world.tally.failed_requests += status != 200;
        if (status != 200 && client->habits.impatient) {
            leave(client);
            return;
        }
        /* HTTP/2 acknowledges some of what it reads. */
        if (client->habits.period >= SECOND && !world_draw(0, 3))
            say(client, MESSAGE_NOTE);
        return;
    }
    if (message == MESSAGE_TIMED_OUT) {
        connection_lost(&client->link, world.now);
        world.tally.closed[CLOSE_LOST]++;
    }
    leave(client);
}

static void receive(struct flow *flow, enum sim_message message, unsigned status)
{

    struct client *client = flow->owner;
    size_t index = (size_t)(flow - client->attempts);
    if (flow == client->flow) {
        receive_linked(client, message, status);
        return;
    }
    if (message == MESSAGE_ACCEPTED) {
        dial_connected(&client->dial, index, world.now);
        if (!client->habits.plain)
            flow_send(flow, MESSAGE_HELLO);
    } else if (message == MESSAGE_GREETED) {
        dial_answered(&client->dial, index, false, world.now);
    } else {
        flow_close(flow);
        dial_failed(&client->dial, index, answer_of_failure(network_failure(message)),
                    "a dial failed", world.now);
    }
    drive(client);
}

static void start_attempt(struct client *client, size_t index)
{
    struct apiserver *api = node_api(client->dial.attempts[index].server);
    struct flow *flow = &client->attempts[index];
    world_trace(client->node, "dials server %u", api->index);
    referee_racing(client);
    client->attempted_at[index] = world.now;
    flow->receive = receive;
    flow->owner = client;
    flow_open(flow, client->node, api);
}

static void redrive(const struct sim_event *event)
{
    struct client *client = whose_timer(event);
    if (client)
        drive(client);
}

void client_wake(struct client *client)
{
    if (client->dialling)
        set_timer(client, 0, redrive);
}

static void drive(struct client *client)
{
    for (unsigned count = 0; count < MAX_STEPS_AT_ONCE; count++) {
        size_t index;
        switch (dial_next(&client->dial, world.now, &index)) {
        case DIAL_WAIT:
            REQUIRE(client->dial.deadline > world.now && client->dial.deadline != NEVER,
                    "a dial of node %u has no sensible deadline", client->node->index);
            set_timer(client, client->dial.deadline - world.now, redrive);
            return;
        case DIAL_START:
            start_attempt(client, index);
            break;
        case DIAL_DROP:
            flow_close(&client->attempts[index]);
            break;
        case DIAL_WIN:
            win(client, index);
            return;
        case DIAL_GIVE_UP:
            referee_giving_up(client);
            world.tally.failed_clients++;
            client->failures++;
            client_close(client);
            return;
        }
    }
    world_fail("a dial of node %u never runs out of steps", client->node->index);
}

static void begin(const struct sim_event *event)
{
    struct client *client = whose_timer(event);
    if (!client)
        return;
    world.tally.dials++;
    client->dialling = true;
    client->dialled_at = world.now;
    dial_begin(&client->dial, client->node->pool, world.now);
    dial_client_sent(&client->dial, client->habits.plain ? FIRST_BYTES_OTHER : FIRST_BYTES_HELLO,
                     world.now);
    drive(client);
}

struct client *client_new(struct node *node, struct habits habits)
{
    struct client *client = world_allocate(NULL, sizeof *client);
    *client = (struct client){.node = node, .habits = habits};
    LIST_INSERT_HEAD(&node->clients, client, entry);
    set_timer(client, 0, begin);
    return client;
}

void client_free(struct client *client)
{
    hang_up(client);
    free(client);
}
