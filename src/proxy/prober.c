#include "proxy/prober.h"
#include "os/clock.h"
#include "os/log.h"
#include "upstream/request.h"
#include "upstream/routes.h"

#include <stdlib.h>

/* When no request gets past a 401, the credentials are tried again this often. */
#define RETRY_CREDENTIALS (5 * MINUTE)

enum question {
    QUESTION_NONE,
    QUESTION_PROBE,
    QUESTION_PING,
};

struct lane {
    struct prober *prober;
    struct http_client *client;
    enum question question;
    bool identified;
    bool stale; /* its connection must not be used again */
};

struct prober {
    struct balancer *balancer;
    struct server *server;
    struct lane lanes[2];
    usec rejected_at; /* our credentials drew a 401, so we ask without them; or 0 */
};

static void send_question(struct lane *lane, enum question question)
{
    const struct prober *prober = lane->prober;
    const struct balancer *balancer = prober->balancer;
    struct request request;
    if (lane->stale)
        http_client_close(lane->client);
    lane->stale = false;
    lane->question = question;
    lane->identified =
        request_prepare_probe(&request, balancer->context, balancer->config, prober->server->name,
                              &prober->server->address, prober->rejected_at);
    if (question == QUESTION_PING && balancer->config->probe.kind == PROBE_READYZ)
        request.http.path = "/version"; /* needs no etcd */
    http_client_get(lane->client, &request.http);
}

static void start_afresh(struct prober *prober, usec rejected_at)
{
    prober->rejected_at = rejected_at;
    for (struct lane *lane = prober->lanes; lane < prober->lanes + 2; lane++) {
        lane->stale = true;
        if (lane->question == QUESTION_NONE)
            http_client_close(lane->client);
    }
}

static void report(struct balancer *balancer, struct server *server, enum question question,
                   const struct answer *answer)
{
    if (answer->verdict == VERDICT_LOCAL_ERROR)
        balancer_note_own_trouble(balancer, answer->reason);
    (question == QUESTION_PROBE ? health_probed : health_pinged)(server, answer, clock_now());
    balancer_schedule(balancer);
}

static void on_done(const struct http_result *result, void *owner)
{
    struct lane *lane = owner;
    struct prober *prober = lane->prober;
    struct balancer *balancer = prober->balancer;
    enum question question = lane->question;
    lane->question = QUESTION_NONE;

    if (question == QUESTION_PROBE && result->reply.status == 401) {
        usec now = clock_now();
        if (lane->identified) {
            start_afresh(prober, now);
            send_question(lane, QUESTION_PROBE);
            return;
        }
        if (prober->rejected_at && now - prober->rejected_at > RETRY_CREDENTIALS)
            start_afresh(prober, 0);
    }
    struct error reason;
    struct answer answer = request_judge_probe(&balancer->config->probe, result, &reason);
    routes_note_failure(balancer->context->routes, &result->failure);
    report(balancer, prober->server, question, &answer);
}

static void on_connected(void *owner)
{
    const struct lane *lane = owner;
    if (lane->question == QUESTION_PROBE)
        health_accepted(lane->prober->server);
}

static void on_heard(void *owner)
{
    const struct prober *prober = ((struct lane *)owner)->prober;
    health_heard(prober->server, clock_now());
    balancer_schedule(prober->balancer);
}

static struct prober *prober_new(struct balancer *balancer, struct server *server)
{
    static const struct http_handlers handlers = {
        .connected = on_connected, .heard = on_heard, .done = on_done};
    struct prober *prober = server->owner = calloc(1, sizeof *prober);
    if (!prober)
        return NULL;
    prober->balancer = balancer;
    prober->server = server;
    for (struct lane *lane = prober->lanes; lane < prober->lanes + 2; lane++) {
        lane->prober = prober;
        if (!(lane->client = http_client_new(balancer->context->loop, &handlers, lane))) {
            prober_free(server);
            return NULL;
        }
    }
    return prober;
}

void prober_free(struct server *server)
{
    struct prober *prober = server->owner;
    for (size_t i = 0; prober && i < 2; i++)
        http_client_free(prober->lanes[i].client);
    free(prober);
    server->owner = NULL;
}

static bool is_ready(const struct lane *lane)
{
    return lane->question == QUESTION_NONE && !lane->stale && http_client_is_open(lane->client);
}

void prober_ask(struct balancer *balancer, const struct action *action)
{
    enum question question = action->kind == ACTION_PROBE ? QUESTION_PROBE : QUESTION_PING;
    struct prober *prober = action->server->owner;
    if (!prober && !(prober = prober_new(balancer, action->server))) {
        report(balancer, action->server, question,
               &(struct answer){.verdict = VERDICT_LOCAL_ERROR, .reason = "out of memory"});
        return;
    }
    struct lane *first = &prober->lanes[0], *second = &prober->lanes[1];
    for (struct lane *lane = first; lane <= second; lane++) {
        if (lane->question != question)
            continue;
        http_client_close(lane->client);
        lane->question = QUESTION_NONE;
    }
    if (action->reconnect)
        start_afresh(prober, 0);
    bool use_second = first->question != QUESTION_NONE || (!is_ready(first) && is_ready(second));
    send_question(use_second ? second : first, question);
}
