#include "proxy/balancer.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "policy/health.h"
#include "proxy/connection.h"
#include "proxy/dialer.h"
#include "proxy/prober.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WARNING_GAP MINUTE

static void log_health(const struct balancer *balancer, const struct action *action)
{
    const struct health *health = &action->server->health;
    bool bad = !health->usable && health->state != STATE_UNKNOWN;
    log_line(bad ? LOG_WARNING : LOG_INFO, "%s: %s is %s: %s (was %s for %s)",
             balancer->config->name, server_label(action->server).text, state_name(health->state),
             health->reason, state_name(action->was), duration_brief(action->lasted).text);
}

static void log_listing(const struct balancer *balancer, const struct action *action)
{
    const struct server *server = action->server;
    char sources[64] = "";
    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        size_t length = strlen(sources);
        if (server->sources & SOURCE_BIT(source))
            snprintf(sources + length, sizeof sources - length, "%s%s", length ? ", " : "",
                     source_name(source));
    }
    if (!server->sources)
        log_info("%s: %s is removed: no source lists it", balancer->config->name,
                 server_label(server).text);
    else
        log_info("%s: %s %s: %s", balancer->config->name, server_label(server).text,
                 action->was_listed_by ? "has new sources" : "is added", sources);
}

static void reset_links(struct server *server)
{
    while (!TAILQ_EMPTY(&server->connections))
        connection_reset(TAILQ_FIRST(&server->connections));
}

static void close_links(const struct balancer *balancer, const struct action *action)
{
    struct server *server = action->server;
    if (action->connection) {
        log_info("%s: moving a connection from %s to rebalance, after %s", balancer->config->name,
                 server_label(server).text,
                 duration_brief(clock_now() - action->connection->opened_at).text);
        connection_reset(action->connection);
        return;
    }
    bool dead = action->close_reason == CLOSE_DEAD;
    usec since = dead ? server->health.silence.asked_at : server->health.since;
    log_warning(
        "%s: closing %u connection%s to %s: it has been %s for %s, and another server is usable",
        balancer->config->name, server->connection_count, server->connection_count == 1 ? "" : "s",
        server_label(server).text, dead ? "silent" : "unready",
        duration_brief(clock_now() - since).text);
    reset_links(server);
}

static void carry_out(struct balancer *balancer, const struct action *action)
{
    switch (action->kind) {
    case ACTION_PROBE:
    case ACTION_PING:
        prober_ask(balancer, action);
        break;
    case ACTION_CLOSE:
        close_links(balancer, action);
        break;
    case ACTION_CHANGED:
        log_health(balancer, action);
        balancer->health_changes++;
        dialer_wake_all(balancer);
        context_changed(balancer->context);
        break;
    case ACTION_LISTED:
        log_listing(balancer, action);
        context_changed(balancer->context);
        break;
    case ACTION_FORGET:
        prober_free(action->server);
        break;
    }
}

static void on_deadline(void *owner)
{
    struct balancer *balancer = owner;
    struct action action;
    while (pool_next(balancer->pool, clock_now(), &action))
        carry_out(balancer, &action);
    timer_set(&balancer->timer, balancer->pool->deadline);
}

struct balancer *balancer_new(struct context *context, const struct pool_config *config)
{
    struct balancer *balancer = calloc(1, sizeof *balancer);
    if (!balancer || !(balancer->pool = pool_new(&config->rules, process_node_identity(),
                                                 process_random_seed()))) {
        free(balancer);
        return NULL;
    }
    balancer->context = context;
    balancer->config = config;
    timer_init(&balancer->timer, context->loop, on_deadline, balancer);
    timer_init(&balancer->audit_timer, context->loop, connection_audit_all, balancer);
    return balancer;
}

void balancer_free(struct balancer *balancer)
{
    if (!balancer)
        return;
    while (!LIST_EMPTY(&balancer->dialers))
        dialer_reset(LIST_FIRST(&balancer->dialers));
    struct server *server;
    POOL_FOREACH (server, balancer->pool) {
        reset_links(server);
        prober_free(server);
    }
    timer_set(&balancer->timer, NEVER);
    timer_set(&balancer->audit_timer, NEVER);
    pool_free(balancer->pool);
    free(balancer);
}

void balancer_configure(struct balancer *balancer, const struct pool_config *config)
{
    balancer->config = config;
    pool_set_rules(balancer->pool, &config->rules, clock_now());
    pool_keep_former(balancer->pool, !config->service.name);
    balancer_ask_again(balancer);
}

void balancer_ask_again(struct balancer *balancer)
{
    struct server *server;
    POOL_FOREACH (server, balancer->pool)
        health_ask_again(server, clock_now());
    balancer_schedule(balancer);
}

static bool may_warn(struct balancer *balancer)
{
    usec now = clock_now();
    if (now < balancer->quiet_until)
        return false;
    balancer->quiet_until = now + WARNING_GAP;
    return true;
}

bool balancer_has_room(struct balancer *balancer)
{
    struct context *context = balancer->context;
    bool full = context->clients >= context->max_clients;
    if (!full && balancer->waiting < BALANCER_MAX_WAITING)
        return true;
    context->turned_away = true;
    if (may_warn(balancer))
        log_warning("%s: new clients stay in the backlog: the limit of %u %s is reached",
                    balancer->config->name, full ? context->max_clients : BALANCER_MAX_WAITING,
                    full ? "connections (max-connections, or the descriptor limit)"
                         : "clients waiting for a server");
    return false;
}

void balancer_client_came(struct balancer *balancer)
{
    balancer->clients++;
    balancer->context->clients++;
}

void balancer_client_left(struct balancer *balancer)
{
    balancer->clients--;
    balancer->context->clients--;
    if (balancer->context->turned_away || balancer->retired)
        context_changed(balancer->context);
}

void balancer_note_own_trouble(struct balancer *balancer, const char *reason)
{
    if (may_warn(balancer))
        log_warning("%s: can't dial, through no fault of a server: %s", balancer->config->name,
                    reason);
}
