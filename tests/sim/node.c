/* The event loop of one node: it runs the pool's timer, and carries out its actions. */
#include "base/random.h"
#include "policy/members.h"
#include "referee.h"

#define MAX_PASSES_AT_ONCE 100

struct apiserver *node_api(const struct server *server)
{
    return &world.apis[server->address.ip[3]];
}

struct peer *node_peer(const struct flow *flow)
{
    return &flow->node->peers[flow->api->index];
}

static void close_links(struct node *node, const struct action *action)
{
    struct apiserver *api = node_api(action->server);
    world_trace(node, "closes on server %u: %s", api->index,
                close_reason_name(action->close_reason));
    referee_closing(node, api, action);
    struct client *client;
    LIST_FOREACH (client, &node->clients, entry) {
        if (action->connection ? action->connection != &client->link
                               : client->link.server != action->server)
            continue;
        world.tally.closed[action->close_reason]++;
        api->closed[action->close_reason]++;
        client_close(client);
    }
    if (action->close_reason == CLOSE_DEAD || action->close_reason == CLOSE_FAILING)
        world.tally.last_eviction_at = world.now;
}

static void report_change(struct node *node, const struct server *server)
{
    struct apiserver *api = node_api(server);
    world_trace(node, "server %u is %s: %s", api->index, state_name(server->health.state),
                server->health.reason);
    struct client *client;
    LIST_FOREACH (client, &node->clients, entry)
        client_wake(client);
    world.tally.changes++;
    world.tally.deaths += server->health.state == STATE_DEAD;
    referee_declared(node, api, server->health.state);
}

static void carry_out(struct node *node, const struct action *action)
{
    node->peers[node_api(action->server)->index].server = action->server;
    switch (action->kind) {
    case ACTION_PROBE:
    case ACTION_PING:
    case ACTION_RECHECK:
        prober_ask(node, action);
        break;
    case ACTION_CLOSE:
        close_links(node, action);
        break;
    case ACTION_CHANGED:
        report_change(node, action->server);
        break;
    case ACTION_LOG:
        world.tally.log_lines++;
        break;
    case ACTION_LISTED:
        break;
    case ACTION_FORGET:
        prober_forget(node, node_api(action->server));
        break;
    }
}

static void wake(const struct event *event)
{
    struct node *node = event->node;
    if (event->epoch != node->epoch)
        return;
    node->timer_at = NEVER;
    referee_woke(node);
    struct action action;
    for (unsigned count = 0; node->pool->deadline <= world.now; count++) {
        REQUIRE(count < MAX_PASSES_AT_ONCE, "node %u is in a busy loop", node->index);
        if (pool_next(node->pool, world.now, &action))
            carry_out(node, &action);
    }
}

void node_settle(struct node *node)
{
    poller_update(node);
    referee_audit(node);
    if (node->pool->deadline >= node->timer_at)
        return;
    node->timer_at = node->pool->deadline;
    world_schedule(node->timer_at - world.now,
                   (struct event){.run = wake, .node = node, .epoch = ++node->epoch});
}

void node_boot(struct node *node)
{
    uint64_t identity = hash_bytes(world.setup.seed, &node->index, sizeof node->index);
    node->pool =
        pool_new("apiserver", &world.rules, identity, random_below(&world.random, UINT64_MAX));
    REQUIRE(node->pool, "out of memory");
    node->changed_at = node->audited_at = world.now;

    struct member saved[MAX_APISERVERS];
    size_t count = 0;
    EACH_API (api)
        if (!api->is.delisted)
            saved[count++] = (struct member){.address = api_address(api)};
    pool_set_checks(node->pool, true, !world.setup.no_credentials, world.now);
    members_set(node->pool, world.setup.seeded ? SOURCE_SEED : SOURCE_SAVED, saved, count,
                world.now);
    poller_start(node);
    node_settle(node);
}

void node_halt(struct node *node)
{
    for (struct client *client = LIST_FIRST(&node->clients), *next; client; client = next) {
        next = LIST_NEXT(client, entry);
        client_free(client);
    }
    pool_free(node->pool);
}

void node_pause(struct node *node, usec duration)
{
    world_trace(node, "pauses for %s", duration_brief(duration).text);
    node->paused_until = MAX(node->paused_until, world.now + duration);
    node->changed_at = node->paused_until;
}

void node_set_offline(struct node *node, bool offline)
{
    if (offline != node->offline)
        world_trace(node, "goes %s", offline ? "offline" : "online");
    node->offline = offline;
    node->changed_at = MAX(node->changed_at, world.now);
}
