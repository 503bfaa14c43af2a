/* Discovery's requests, as policy/discovery.c schedules them. */
#include "base/random.h"
#include "world.h"

#define DISCOVERY_INTERVAL (10 * SECOND)

static void finish(struct node *node, int status)
{
    struct member members[MAX_APISERVERS];
    size_t count = 0;
    EACH_API (api)
        if (!api->is.delisted)
            members[count++] = (struct member){.address = api_address(api)};
    if (status == 200 && count)
        members_set(node->pool, SOURCE_CLUSTER, members, count, world.now);
    api_server_replied(&node->api_server, status, status == 200);
    discovery_finish(&node->discovery,
                     &(struct discovery_result){.status = status, .valid = status == 200},
                     world.now);
}

static void on_heard(void *owner)
{
    struct node *node = owner;
    struct server *server = api_server_find(&node->api_server, node->pool);
    if (server)
        evidence_heard(server, world.now);
}

static void on_done(const struct http_result *result, void *owner)
{
    struct node *node = owner;
    struct server *server = api_server_find(&node->api_server, node->pool);
    if (server && result->reply.status == 200 && node->polling.message == MESSAGE_POLL)
        evidence_polled(server, result->latency, world.now);
    finish(node, result->reply.status);
}

static void on_timer(const struct sim_event *event)
{
    struct node *node = event->node;
    if (event->epoch != node->poll_epoch)
        return;
    node->poll_at = NEVER;
    if (node->polling.busy) {
        http_client_close(&node->polling);
        finish(node, 0);
        return;
    }
    discovery_begin(&node->discovery, world.now);
    const struct server *server =
        api_server_choose(&node->api_server, node->pool, DISCOVERY_INTERVAL, world.now);
    if (!server) {
        discovery_not_sent(&node->discovery, true, world.now);
        return;
    }
    struct http_request request =
        channel_request(server, node->discovery.step == STEP_LIST  ? MESSAGE_LIST
                                : discovery_uses_cache(node->pool) ? MESSAGE_CACHED_POLL
                                                                   : MESSAGE_POLL);
    http_client_get(&node->polling, &request);
}

void poller_start(struct node *node)
{
    static const struct http_handlers handlers = {.heard = on_heard, .done = on_done};
    node->polling = (struct http_client){.node = node, .handlers = &handlers, .owner = node};
    node->poll_at = NEVER;
    node->discovery.random = random_below(&world.random, UINT64_MAX);
    discovery_restart(&node->discovery, !world.setup.seeded && !world.setup.no_credentials, false,
                      DISCOVERY_INTERVAL);
}

void poller_update(struct node *node)
{
    struct discovery *discovery = &node->discovery;
    if (node->polling.busy && api_server_should_leave(&node->api_server, node->pool)) {
        http_client_close(&node->polling);
        discovery_abandoned(discovery, world.now);
    }
    discovery_follow_health(discovery, node->pool, world.now);
    usec at = node->polling.busy ? discovery->began_at + REQUEST_TIMEOUT : discovery->due_at;
    if (at == node->poll_at)
        return;
    node->poll_at = at;
    world_schedule(at - world.now,
                   (struct sim_event){.run = on_timer, .node = node, .epoch = ++node->poll_epoch});
}
