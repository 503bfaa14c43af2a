#include "upstream/proxy_addresses.h"
#include "os/clock.h"
#include "os/log.h"
#include "policy/http_proxy.h"
#include "upstream/name.h"

#include <stdlib.h>

struct proxy_addresses {
    struct loop *loop;
    struct dial_history *history;
    const struct proxy_handlers *handlers;
    struct host host;
    struct name *name;
    struct address current;
    size_t turn; /* where in the name's addresses the next comparison starts */
    struct route trial_route;
    struct {
        struct connector connector;
        struct address address;
    } trials[PROXY_MAX_TRIALS];
    struct http_proxy choice;
    struct tracking_timer timer;
};

static struct address address_at(const struct proxy_addresses *proxy, size_t index)
{
    struct address address = proxy->name->dns.addresses[index % proxy->name->dns.count];
    address.port = proxy->host.address.port;
    return address;
}

struct address proxy_addresses_current(struct proxy_addresses *proxy)
{
    for (size_t i = 0; i < proxy->name->dns.count; i++) {
        struct address address = address_at(proxy, i);
        if (address_equal(&address, &proxy->current))
            return address;
    }
    return proxy->name->dns.count ? proxy->current = address_at(proxy, 0) : proxy->host.address;
}

static void note_progress(struct proxy_addresses *proxy, size_t index, enum progress progress,
                          const struct failure *failure)
{
    if (progress == PROGRESS_PENDING)
        return;
    connector_close(&proxy->trials[index].connector);
    enum trial outcome = progress == PROGRESS_DONE                             ? TRIAL_CONNECTED
                         : failure->at_proxy || failure->kind == FAILURE_LOCAL ? TRIAL_UNREACHABLE
                                                                               : TRIAL_DENIED;
    http_proxy_trial_ended(&proxy->choice, index, outcome, clock_now());
}

static void on_trial(struct channel *channel, short what UNUSED, void *owner)
{
    struct proxy_addresses *proxy = owner;
    struct failure failure;
    size_t i = 0;
    while (i < PROXY_MAX_TRIALS - 1 && proxy->trials[i].connector.channel != channel)
        i++;
    note_progress(proxy, i, connector_advance(&proxy->trials[i].connector, &failure), &failure);
}

static void start_trial(struct proxy_addresses *proxy, struct address address)
{
    size_t i = proxy->choice.count++;
    struct failure failure;
    proxy->trial_route.address = proxy->trials[i].address = address;
    note_progress(proxy, i,
                  connector_start(&proxy->trials[i].connector, proxy->loop, &proxy->trial_route,
                                  on_trial, proxy, &failure),
                  &failure);
}

static void drop_trials(struct proxy_addresses *proxy)
{
    for (size_t i = 0; i < PROXY_MAX_TRIALS; i++)
        connector_close(&proxy->trials[i].connector);
    proxy->choice.count = 0;
}

static void compare(struct proxy_addresses *proxy)
{
    drop_trials(proxy);
    start_trial(proxy, proxy_addresses_current(proxy));
    for (size_t i = 0; i < proxy->name->dns.count && proxy->choice.count < PROXY_MAX_TRIALS; i++) {
        struct address address = address_at(proxy, proxy->turn++);
        if (!address_equal(&address, &proxy->current))
            start_trial(proxy, address);
    }
}

static void move(struct proxy_addresses *proxy, const struct address *address)
{
    log_warning("proxy: moving from %s to %s, which opens the tunnels that the first does not",
                address_format(&proxy->current).text, address_format(address).text);
    proxy->current = *address;
    connector_abandon_tunnels(proxy->history);
    proxy->handlers->moved(proxy->handlers->owner);
}

static void on_deadline(void *owner)
{
    struct proxy_addresses *proxy = owner;
    size_t index = 0;
    for (enum proxy_step step;
         (step = http_proxy_next(&proxy->choice, clock_now(), &index)) != PROXY_WAIT;) {
        if (step == PROXY_COMPARE)
            compare(proxy);
        else if (step == PROXY_MOVE)
            move(proxy, &proxy->trials[index].address);
        else
            drop_trials(proxy);
        if (step == PROXY_LOST)
            proxy->handlers->lost(&proxy->trials[0].address, proxy->choice.began_at,
                                  proxy->handlers->owner);
    }
}

/* While another address may work, failing to reach this one is no fault of the server's. */
static void on_tunnel_problem(const struct host_text *target, struct failure *failure, void *owner)
{
    struct proxy_addresses *proxy = owner;
    if (proxy->name->dns.count < 2)
        return;
    proxy->trial_route.target = *target;
    http_proxy_doubt(&proxy->choice, clock_now());
    if (failure && failure->at_proxy && !proxy->choice.unreachable)
        failure->kind = FAILURE_LOCAL;
}

void proxy_addresses_note_silence(struct proxy_addresses *proxy, const struct host_text *target)
{
    if (proxy->name->dns.count < 2)
        return;
    proxy->trial_route.target = *target;
    http_proxy_silence(&proxy->choice, clock_now());
}

void proxy_addresses_note_heard(struct proxy_addresses *proxy)
{
    http_proxy_heard(&proxy->choice);
}

void proxy_addresses_configure(struct proxy_addresses *proxy, const char *authorization,
                               usec dead_after)
{
    proxy->trial_route.authorization = authorization;
    proxy->choice.dead_after = dead_after;
    proxy->history->watch =
        (struct tunnel_watch){on_tunnel_problem, proxy, http_proxy_grace(&proxy->choice)};
}

bool proxy_addresses_are_of(const struct proxy_addresses *proxy, const struct host *host)
{
    return host_equal(&proxy->host, host);
}

struct proxy_addresses *proxy_addresses_new(struct loop *loop, const struct files *files,
                                            const struct host *host, struct dial_history *history,
                                            const struct proxy_handlers *handlers)
{
    struct proxy_addresses *proxy = malloc(sizeof *proxy);
    if (!proxy)
        return NULL;
    *proxy = (struct proxy_addresses){.loop = loop,
                                      .history = history,
                                      .handlers = handlers,
                                      .host = *host,
                                      .trial_route.proxied = true,
                                      .choice.deadline = NEVER};
    tracking_timer_start(&proxy->timer, loop, &proxy->choice.deadline, on_deadline, proxy);
    if ((proxy->name = name_new(loop, files, host->name, (struct name_handlers){0}, NULL)))
        return proxy;
    proxy_addresses_free(proxy);
    return NULL;
}

void proxy_addresses_free(struct proxy_addresses *proxy)
{
    if (!proxy)
        return;
    proxy->history->watch = (struct tunnel_watch){0};
    drop_trials(proxy);
    tracking_timer_stop(&proxy->timer);
    name_free(proxy->name);
    free(proxy);
}
