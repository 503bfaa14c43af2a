#include "proxy/prober.h"
#include "format/hello.h"
#include "os/clock.h"
#include "os/log.h"
#include "policy/health.h"

#include <assert.h>
#include <stdlib.h>

#define SLOTS (2 + RECHECKS_IN_FLIGHT)

/* One HTTP connection, and the request on it. */
struct slot {
    struct prober *prober;
    struct http_client *client;
    enum action_kind kind;
    enum check check;
    usec asked_at;
    bool busy, identified, sent_seed_name, proxied;
    bool stale; /* its connection must not be used again */
};

struct prober {
    struct probers *set;
    struct server *server;
    struct slot slots[SLOTS];
    bool has_loop;
    bool loop_seen; /* since the latest probe ended */
};

/* Returns as health_rechecked(). */
static bool report(struct probers *set, struct server *server, enum action_kind kind,
                   enum check check, const struct answer *answer)
{
    if (answer->verdict == VERDICT_LOCAL_ERROR && log_may_repeat(&set->quiet_until))
        log_warning("%s: can't dial, through no fault of a server: %s", server->pool->name,
                    answer->reason);
    if (kind == ACTION_RECHECK)
        return health_rechecked(server, check, answer, clock_now());
    (kind == ACTION_PROBE ? health_probed : health_pinged)(server, answer, clock_now());
    return false;
}

static void close_slot(struct slot *slot)
{
    http_client_close(slot->client);
    slot->busy = slot->stale = false;
}

static void on_done(const struct http_result *result, void *owner)
{
    struct slot *slot = owner;
    struct prober *prober = slot->prober;
    struct error reason;
    struct answer answer = {.status = result->reply.status,
                            .identified = slot->identified,
                            .sent_seed_name = slot->sent_seed_name,
                            .lacks_address = result->lacks_address,
                            .expiry = result->expiry,
                            .expires_in = result->expiry - clock_wall(),
                            .latency = result->latency,
                            .round_trip = result->round_trip};
    struct failure failure = result->failure;
    slot->busy = false;
    if (prober->loop_seen)
        failure_set(&failure, FAILURE_REFUSED, LOOP_REASON);
    if (slot->kind == ACTION_PROBE) {
        prober->has_loop = prober->loop_seen;
        prober->loop_seen = false;
    }
    answer_judge(&answer, slot->check, &prober->set->config->probe, &failure,
                 result->reply.body.data, &reason);
    if (!report(prober->set, prober->server, slot->kind, slot->check, &answer))
        return;
    for (struct slot *other = prober->slots; other < prober->slots + SLOTS; other++)
        if (other != slot)
            close_slot(other);
}

static void on_connected(void *owner)
{
    const struct slot *slot = owner;
    if (slot->kind == ACTION_PROBE)
        health_accepted(slot->prober->server, clock_now());
}

static void on_sent(void *owner)
{
    const struct slot *slot = owner;
    if (slot->kind == ACTION_PROBE)
        health_probe_sent(slot->prober->server, clock_now());
}

/* A recheck must be answered in full: a server whose handlers hang still makes handshakes. */
static void on_heard(void *owner)
{
    const struct slot *slot = owner;
    routes_note_heard(slot->prober->set->upstream->routes, slot->proxied);
    if (slot->kind != ACTION_RECHECK)
        health_heard(slot->prober->server, clock_now());
}

static struct prober *prober_new(struct probers *set, struct server *server)
{
    static const struct http_handlers handlers = {
        .connected = on_connected, .sent = on_sent, .heard = on_heard, .done = on_done};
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

/* A kept connection of the right kind is best. Next is none, so that a connection of the other kind
 * stays open. A recheck needs a new one. */
static int slot_merit(const struct slot *slot, const struct action *action, bool identified)
{
    if (!http_client_is_open(slot->client))
        return 1;
    return action->kind != ACTION_RECHECK && slot->identified == identified ? 2 : 0;
}

/* Abandons what this request replaces, and returns a free slot. */
static struct slot *take_slot(struct prober *prober, const struct action *action, bool identified)
{
    struct slot *best = NULL, *oldest = NULL;
    unsigned in_flight = 0;
    for (struct slot *slot = prober->slots; slot < prober->slots + SLOTS; slot++) {
        if (!slot->busy || slot->kind != action->kind)
            continue;
        in_flight++;
        if (!oldest || slot->asked_at < oldest->asked_at)
            oldest = slot;
    }
    if (oldest && (action->kind != ACTION_RECHECK || in_flight == RECHECKS_IN_FLIGHT))
        close_slot(oldest);
    for (struct slot *slot = prober->slots; slot < prober->slots + SLOTS; slot++) {
        slot->stale |= action->reconnect;
        if (!slot->busy && slot->stale)
            close_slot(slot);
        if (!slot->busy &&
            (!best || slot_merit(slot, action, identified) > slot_merit(best, action, identified)))
            best = slot;
    }
    assert(best);
    if (action->kind == ACTION_RECHECK)
        close_slot(best);
    return best;
}

void prober_ask(struct probers *set, const struct action *action)
{
    struct prober *prober = action->server->owner;
    if (!prober && !(prober = prober_new(set, action->server))) {
        report(set, action->server, action->kind, action->check,
               &(struct answer){.verdict = VERDICT_LOCAL_ERROR, .reason = "out of memory"});
        return;
    }
    struct request request;
    request_prepare_probe(&request, set->upstream, set->config, action);
    struct slot *slot = take_slot(prober, action, request.http.peer.identify);
    slot->busy = true;
    slot->asked_at = clock_now();
    slot->kind = action->kind;
    slot->check = action->check;
    slot->sent_seed_name = request.sends_seed_name;
    slot->identified = request.http.peer.identify;
    slot->proxied = request.http.route.proxied;
    if (action->kind == ACTION_PING)
        routes_note_silence(set->upstream->routes, &request.http.route);
    http_client_get(slot->client, &request.http);
}

void prober_note_loop(struct probers *set, struct server *server)
{
    struct prober *prober = server->owner ? server->owner : prober_new(set, server);
    if (!prober)
        return;
    if (!prober->has_loop)
        health_ask_again(server, clock_now());
    prober->has_loop = prober->loop_seen = true;
}

bool prober_has_loop(const struct server *server)
{
    const struct prober *prober = server->owner;
    return prober && prober->has_loop;
}

bool prober_refuse_own_hello(struct pool *pool, const struct buffer *hello)
{
    const void *random = hello_random(hello->data, hello->length);
    struct server *server;
    POOL_FOREACH (server, pool) {
        const struct prober *prober = server->owner;
        for (size_t i = 0; random && prober && i < SLOTS; i++) {
            if (!http_client_sent_random(prober->slots[i].client, random))
                continue;
            prober_note_loop(prober->set, server);
            return true;
        }
    }
    return false;
}
