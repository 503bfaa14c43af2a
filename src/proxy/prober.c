#include "proxy/prober.h"
#include "os/clock.h"
#include "os/log.h"
#include "policy/health.h"

#include <stdlib.h>

#define SLOTS 2

/* One HTTP connection, and the request on it. */
struct slot {
    struct prober *prober;
    struct http_client *client;
    enum action_kind kind;
    bool busy, identified;
    bool stale; /* its connection must not be used again */
};

struct prober {
    struct probers *set;
    struct server *server;
    struct slot slots[SLOTS];
};

static void report(struct probers *set, struct server *server, enum action_kind kind,
                   const struct answer *answer)
{
    if (answer->verdict == VERDICT_LOCAL_ERROR && log_may_repeat(&set->quiet_until))
        log_warning("%s: can't dial, through no fault of a server: %s", server->pool->name,
                    answer->reason);
    (kind == ACTION_PROBE ? health_probed : health_pinged)(server, answer, clock_now());
}

static void on_done(const struct http_result *result, void *owner)
{
    struct slot *slot = owner;
    struct probers *set = slot->prober->set;
    struct error reason;
    struct answer answer = {.status = result->reply.status,
                            .identified = slot->identified,
                            .latency = result->latency,
                            .round_trip = result->round_trip};
    slot->busy = false;
    answer_judge(&answer, &set->config->probe, &result->failure, result->reply.body.data, &reason);
    routes_note_failure(set->upstream->routes, &result->failure);
    report(set, slot->prober->server, slot->kind, &answer);
}

static void on_connected(void *owner)
{
    const struct slot *slot = owner;
    if (slot->kind == ACTION_PROBE)
        health_accepted(slot->prober->server);
}

static void on_heard(void *owner)
{
    const struct slot *slot = owner;
    health_heard(slot->prober->server, clock_now());
}

static struct prober *prober_new(struct probers *set, struct server *server)
{
    static const struct http_handlers handlers = {
        .connected = on_connected, .heard = on_heard, .done = on_done};
    struct prober *prober = server->owner = calloc(1, sizeof *prober);
    if (!prober)
        return NULL;
    prober->set = set;
    prober->server = server;
    for (struct slot *slot = prober->slots; slot < prober->slots + SLOTS; slot++) {
        slot->prober = prober;
        if (!(slot->client = http_client_new(set->upstream->loop, &handlers, slot))) {
            prober_free(server);
            return NULL;
        }
    }
    return prober;
}

void prober_free(struct server *server)
{
    struct prober *prober = server->owner;
    for (size_t i = 0; prober && i < SLOTS; i++)
        http_client_free(prober->slots[i].client);
    free(prober);
    server->owner = NULL;
}

/* Abandons any request of the same kind. Returns a free slot, with an open connection if possible.
 */
static struct slot *take_slot(struct prober *prober, const struct action *action)
{
    struct slot *best = NULL;
    for (struct slot *slot = prober->slots; slot < prober->slots + SLOTS; slot++) {
        bool abandoned = slot->busy && slot->kind == action->kind;
        slot->stale |= action->reconnect || abandoned;
        if (slot->busy && !abandoned)
            continue;
        if (slot->stale)
            http_client_close(slot->client);
        slot->busy = slot->stale = false;
        if (!best || (!http_client_is_open(best->client) && http_client_is_open(slot->client)))
            best = slot;
    }
    return best;
}

void prober_ask(struct probers *set, const struct action *action)
{
    struct prober *prober = action->server->owner;
    if (!prober && !(prober = prober_new(set, action->server))) {
        report(set, action->server, action->kind,
               &(struct answer){.verdict = VERDICT_LOCAL_ERROR, .reason = "out of memory"});
        return;
    }
    struct request request;
    struct slot *slot = take_slot(prober, action);
    request_prepare_probe(&request, set->upstream, set->config, action);
    slot->busy = true;
    slot->kind = action->kind;
    slot->identified = request.http.peer.identify;
    http_client_get(slot->client, &request.http);
}
