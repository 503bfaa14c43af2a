#include "sources/cluster.h"
#include "base/random.h"
#include "daemon/listeners.h"
#include "format/endpoints.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "policy/members.h"
#include "upstream/api.h"
#include "upstream/credentials.h"

#include <stdlib.h>

#define RETRY_BETTER_MODE 30 /* in discovery intervals */
#define RETRY_FORBIDDEN_SERVICE 3
#define FIRST_BACKOFF (250 * MILLISECOND)
#define MAX_RETRY_AFTER MINUTE
#define EARLY_POLL SECOND
#define WATCH_TIME (5 * MINUTE)
#define SOUND_WATCH (5 * SECOND)                  /* one that lasts this long was no failure */
#define MAX_FAILED_WATCHES 4                      /* then poll, for a while */
#define WATCH_MAX_BYTES ((size_t)4 * 1024 * 1024) /* then watch anew, so a flood is paced */

enum step {
    STEP_LIST,
    STEP_WATCH,
    STEP_ENDPOINTS,
};

struct discovery {
    struct balancer *balancer, *apiservers;
    struct api *api;
    struct slices *slices;
    struct timer timer;
    uint64_t random;
    enum discovery_mode mode;
    enum step step;
    usec list_again_at, watch_again_at; /* after each was refused */
    usec asked_at, not_before, answered_at;
    unsigned failures, failed_watches, health_changes;
    size_t watched_bytes;
    enum watch_event last_event;
    struct error watch_error, last_error, unusable;
};

static const struct service_config *service_of(const struct discovery *discovery)
{
    const struct service_config *service = &discovery->balancer->config->service;
    return service->name ? service : NULL;
}

static const char *port_of(const struct discovery *discovery)
{
    return discovery->balancer->config->service.port;
}

static usec interval(const struct discovery *discovery)
{
    return discovery->balancer->context->config->discovery_interval;
}

static void go_on(struct discovery *discovery, enum step step, usec wait)
{
    discovery->step = step;
    wait = random_scale(&discovery->random, wait, 90, 110);
    timer_set(&discovery->timer, MAX(clock_now() + wait, discovery->not_before));
}

static usec back_off(struct discovery *discovery)
{
    usec wait = FIRST_BACKOFF << MIN(discovery->failures, 16);
    discovery->failures++;
    return MIN(wait, interval(discovery));
}

static void set_trouble(struct discovery *discovery, int level, const char *text)
{
    struct error subject;
    error_set(&subject, "%s: discovery", discovery->balancer->config->name);
    bool was_troubled = discovery->last_error.text[0];
    if (log_error_change(&discovery->last_error, level, subject.text, text) && !text &&
        was_troubled && discovery->mode != DISCOVERY_WAITING)
        log_info("%s works again", subject.text);
}

static void set_mode(struct discovery *discovery, enum discovery_mode mode)
{
    if (mode == DISCOVERY_WATCH && mode != discovery->mode)
        log_info("%s: discovery is watching for changes", discovery->balancer->config->name);
    if (mode == DISCOVERY_POLL && mode != discovery->mode)
        log_info("%s: discovery is polling every %s", discovery->balancer->config->name,
                 duration_format(interval(discovery)).text);
    discovery->mode = mode;
}

bool discovery_admit(const struct context *context, struct member *member)
{
    const struct config *config = context->config;
    struct address *address = &member->address;
    bool in_range = !config->discovery_cidr_count;
    for (size_t i = 0; i < config->discovery_cidr_count; i++)
        in_range |= cidr_contains(&config->discovery_cidrs[i], address);
    if (config->discovery_port) {
        member->advertised_port = address->port;
        address->port = config->discovery_port;
    }
    return in_range && !ports_reached_by(context->ports, address);
}

/* A dual-stack Service lists each pod twice. The node can reach the apiservers' family. */
static void keep_one_family(struct address_set *set, const struct pool *apiservers)
{
    uint16_t family = AF_INET6;
    size_t kept = 0;
    const struct server *server;
    POOL_FOREACH (server, apiservers)
        if (server->sources && server->address.family != AF_INET6)
            family = AF_INET;
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i].family == family)
            set->items[kept++] = set->items[i];
    set->count = kept ? kept : set->count;
}

static bool publish(struct discovery *discovery, struct address_set *set, struct error *error)
{
    struct balancer *balancer = discovery->balancer;
    struct member members[POOL_MAX_SERVERS];
    size_t count = 0;
    if (service_of(discovery))
        keep_one_family(set, discovery->apiservers->pool);
    for (const struct address *address = set->items; address < set->items + set->count; address++) {
        members[count] = (struct member){.address = *address};
        count += service_of(discovery) ? !ports_reached_by(balancer->context->ports, address)
                                       : discovery_admit(balancer->context, &members[count]);
    }

    const char *why = "the cluster lists no address, so the list stays as it is";
    if (set->count)
        why = "every address that the cluster lists is apilb's own or outside discovery-cidr, so "
              "the list stays as it is";
    else if (port_of(discovery))
        why = "the Service has no ready endpoint with that port, so the list stays as it is";
    log_error_change(&discovery->unusable, LOG_INFO, balancer->config->name, count ? NULL : why);
    bool whole = !count || members_set(balancer->pool, SOURCE_CLUSTER, members, count, clock_now());
    balancer_schedule(balancer);
    discovery->answered_at = clock_now();
    return whole || error_set(error, "there is no memory or room for every server");
}

static bool publish_slices(struct discovery *discovery, struct error *error)
{
    struct address_set set;
    return slices_addresses(discovery->slices, &set, error) && publish(discovery, &set, error);
}

static void fail(struct discovery *discovery, enum step next, const char *error)
{
    set_trouble(discovery, LOG_WARNING, error);
    go_on(discovery, next, back_off(discovery));
}

static void poll_again(struct discovery *discovery, enum step step)
{
    discovery->failures = 0;
    set_trouble(discovery, LOG_INFO, NULL);
    set_mode(discovery, DISCOVERY_POLL);
    go_on(discovery, step, interval(discovery));
}

static bool is_refusal(const struct http_reply *reply)
{
    return reply->status == 403 || reply->status == 404;
}

static void take_refused_list(struct discovery *discovery, const char *error)
{
    if (!service_of(discovery)) {
        discovery->list_again_at = clock_now() + RETRY_BETTER_MODE * interval(discovery);
        go_on(discovery, STEP_ENDPOINTS, 0);
        return;
    }
    struct error advice;
    error_set(&advice, "%s; apply rbac-pools.yaml to let nodes read them", error);
    set_trouble(discovery, LOG_WARNING, advice.text);
    go_on(discovery, STEP_LIST, RETRY_FORBIDDEN_SERVICE * interval(discovery));
}

static void take_list(struct discovery *discovery, const struct http_reply *reply,
                      const char *error)
{
    struct error cause;
    if (is_refusal(reply)) {
        take_refused_list(discovery, error);
    } else if (error) {
        fail(discovery, STEP_LIST, error);
    } else if (!slices_load(discovery->slices, reply->body.data, reply->body.length,
                            port_of(discovery), &cause) ||
               !publish_slices(discovery, &cause)) {
        api_distrust(discovery->api);
        fail(discovery, STEP_LIST, cause.text);
    } else if (clock_now() < discovery->watch_again_at || !slices_version(discovery->slices)[0]) {
        poll_again(discovery, STEP_LIST);
    } else {
        set_trouble(discovery, LOG_INFO, NULL);
        go_on(discovery, STEP_WATCH, 0);
    }
}

static void take_endpoints(struct discovery *discovery, const struct http_reply *reply,
                           const char *error)
{
    struct address_set set;
    struct error cause;
    if (error) {
        fail(discovery, STEP_ENDPOINTS, error);
    } else if (!endpoints_parse(reply->body.data, reply->body.length, NULL, &set, &cause) ||
               !publish(discovery, &set, &cause)) {
        api_distrust(discovery->api);
        fail(discovery, STEP_ENDPOINTS, cause.text);
    } else {
        poll_again(discovery, STEP_ENDPOINTS);
    }
}

static bool on_line(const char *line, size_t length, void *owner)
{
    struct discovery *discovery = owner;
    struct error *error = &discovery->watch_error;
    set_mode(discovery, DISCOVERY_WATCH);
    discovery->watched_bytes += length + 1;
    if (length)
        discovery->last_event =
            slices_apply(discovery->slices, line, length, port_of(discovery), error);
    if (length && discovery->last_event == WATCH_CHANGE && !publish_slices(discovery, error))
        discovery->last_event = WATCH_FAILED;
    if (discovery->last_event == WATCH_EXPIRED || discovery->last_event == WATCH_FAILED)
        return false;
    discovery->answered_at = clock_now();
    return discovery->watched_bytes < WATCH_MAX_BYTES;
}

/* Watches end for many everyday reasons, and the list that follows is the judge of whether
 * discovery works. One that keeps failing gives way to polling. */
static void take_watch_end(struct discovery *discovery, const struct http_reply *reply,
                           const char *error)
{
    usec now = clock_now();
    bool clean =
        !error && discovery->last_event != WATCH_EXPIRED && discovery->last_event != WATCH_FAILED;
    if (!clean)
        log_debug("%s: discovery: %s", discovery->balancer->config->name,
                  error ? error : discovery->watch_error.text);
    if (now - discovery->asked_at >= SOUND_WATCH) {
        discovery->failures = discovery->failed_watches = 0;
    } else if (!clean && (is_refusal(reply) || ++discovery->failed_watches >= MAX_FAILED_WATCHES)) {
        discovery->watch_again_at = now + RETRY_BETTER_MODE * interval(discovery);
        discovery->failed_watches = 0;
    }
    go_on(discovery, clean ? STEP_WATCH : STEP_LIST, back_off(discovery));
}

static void on_done(const struct http_reply *reply, const char *error, void *owner)
{
    struct discovery *discovery = owner;
    if (error)
        discovery->not_before = clock_now() + MIN(reply->retry_after * SECOND, MAX_RETRY_AFTER);
    switch (discovery->step) {
    case STEP_LIST:
        take_list(discovery, reply, error);
        break;
    case STEP_WATCH:
        take_watch_end(discovery, reply, error);
        break;
    case STEP_ENDPOINTS:
        take_endpoints(discovery, reply, error);
        break;
    }
}

void discovery_slices_path(const struct service_config *service, struct buffer *path)
{
    buffer_printf(path, "/apis/discovery.k8s.io/v1/namespaces/%s/endpointslices?%s%%3D%s",
                  service ? service->namespace : "default",
                  service ? "labelSelector=kubernetes.io%2Fservice-name"
                          : "fieldSelector=metadata.name",
                  service ? service->name : "kubernetes");
}

/* Returns how long a watch is to last, or 0. */
static usec write_path(struct discovery *discovery, struct buffer *path)
{
    if (discovery->step == STEP_ENDPOINTS) {
        buffer_printf(path, ENDPOINTS_PATH);
        return 0;
    }
    discovery_slices_path(service_of(discovery), path);
    if (discovery->step == STEP_LIST) {
        buffer_printf(path, "&resourceVersion=0");
        return 0;
    }
    usec time = random_scale(&discovery->random, WATCH_TIME, 100, 200);
    buffer_printf(path, "&watch=true&allowWatchBookmarks=true&resourceVersion=%s&timeoutSeconds=%d",
                  slices_version(discovery->slices), (int)(time / SECOND));
    return time;
}

static void on_timer(void *owner)
{
    struct discovery *discovery = owner;
    struct buffer path = {0};
    discovery->asked_at = clock_now();
    if (discovery->step == STEP_ENDPOINTS && discovery->asked_at >= discovery->list_again_at)
        discovery->step = STEP_LIST;
    discovery->watched_bytes = 0;
    discovery->last_event = WATCH_BOOKMARK;
    usec stream_for = write_path(discovery, &path);
    const char *what = discovery->step == STEP_ENDPOINTS ? "Endpoints" : "EndpointSlices";
    enum api_start start =
        path.failed ? API_NO_SERVER : api_get(discovery->api, what, path.data, stream_for);
    buffer_clear(&path);

    if (start == API_NO_CREDENTIALS) {
        set_mode(discovery, DISCOVERY_WAITING); /* until discovery_restart() */
    } else if (start == API_NO_SERVER) {
        set_trouble(discovery, discovery->mode == DISCOVERY_WAITING ? LOG_DEBUG : LOG_WARNING,
                    "there is no server to ask");
        go_on(discovery, discovery->step, interval(discovery));
    }
}

void discovery_restart(struct discovery *discovery)
{
    const struct balancer *balancer = discovery->balancer;
    bool on = balancer == discovery->apiservers ? balancer->context->config->discovery
                                                : service_of(discovery) && !balancer->retired;
    api_close(discovery->api);
    discovery->step = STEP_LIST;
    discovery->watch_again_at = discovery->failures = discovery->failed_watches = 0;
    if (!on || discovery->mode == DISCOVERY_OFF) {
        discovery->mode = on ? DISCOVERY_WAITING : DISCOVERY_OFF;
        discovery->answered_at = 0;
        discovery->last_error.text[0] = '\0';
    }
    timer_set(&discovery->timer, on ? discovery->not_before : NEVER);
}

void discovery_follow_health(struct discovery *discovery)
{
    if (discovery->mode == DISCOVERY_OFF)
        return;
    if (api_follow_health(discovery->api))
        go_on(discovery, discovery->step == STEP_WATCH ? STEP_LIST : discovery->step,
              FIRST_BACKOFF);
    if (discovery->health_changes == discovery->apiservers->health_changes)
        return;
    discovery->health_changes = discovery->apiservers->health_changes;
    /* The list may have changed too. But the whole fleet sees this at once, hence the jitter. */
    usec wait = discovery->mode == DISCOVERY_WAITING && !discovery->failures
                    ? 0
                    : random_scale(&discovery->random, EARLY_POLL, 50, 200);
    if (discovery->timer.at != NEVER)
        timer_expedite(&discovery->timer, MAX(clock_now() + wait, discovery->not_before));
}

void discovery_report(const struct discovery *discovery, struct pool_report *report)
{
    const struct error *credentials = &discovery->balancer->context->credentials->last_error;
    report->mode = discovery->mode;
    report->discovered_at = discovery->answered_at;
    report->discovery_error = discovery->mode == DISCOVERY_WAITING && credentials->text[0]
                                  ? credentials->text
                                  : discovery->last_error.text;
}

struct discovery *discovery_new(struct balancer *balancer, struct balancer *apiservers)
{
    static const struct api_handlers handlers = {.line = on_line, .done = on_done};
    struct discovery *discovery = calloc(1, sizeof *discovery);
    if (!discovery)
        return NULL;
    discovery->balancer = balancer;
    discovery->apiservers = apiservers;
    discovery->random = process_random_seed();
    timer_init(&discovery->timer, balancer->context->loop, on_timer, discovery);
    if ((discovery->api = api_new(apiservers, &handlers, discovery)) &&
        (discovery->slices = slices_new()))
        return discovery;
    discovery_free(discovery);
    return NULL;
}

void discovery_free(struct discovery *discovery)
{
    if (!discovery)
        return;
    timer_set(&discovery->timer, NEVER);
    api_free(discovery->api);
    slices_free(discovery->slices);
    free(discovery);
}
