#include "sources/cluster.h"
#include "format/endpoints.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "policy/evidence/home.h"
#include "upstream/api.h"

#include <stdlib.h>

#define WATCH_MAX_BYTES ((size_t)4 * 1024 * 1024) /* then watch anew, which paces a flood */

struct cluster {
    const struct upstream *upstream;
    struct pool *pool, *apiservers;
    const struct config *config;
    const struct service_config *service; /* its name is NULL for the apiservers */
    cluster_handler *listed;
    void *owner;
    struct api *api;
    struct slices *slices;
    struct discovery discovery;
    struct tracking_timer timer;
    enum discovery_mode logged_mode;
    usec answered_at;
    size_t watched_bytes;
    bool watch_failed, empty, concluded;
    int last_status; /* of the reply behind last_error */
    struct error watch_error, last_error, shown_error, why_unused;
};

static struct error log_subject(const struct cluster *cluster)
{
    struct error subject;
    struct host_text server = api_server_label(cluster->api);
    error_set(&subject, "%s: discovery%s%s", cluster->pool->name, server.text[0] ? " at " : "",
              server.text);
    return subject;
}

static void set_error(struct cluster *cluster, int level, int status, const char *text)
{
    struct error subject = log_subject(cluster);
    cluster->last_status = text ? status : 0;
    error_set(&cluster->shown_error, "%s", text ? text : "");
    if (log_error_change(&cluster->last_error, level, subject.text, text) && !text &&
        cluster->logged_mode != DISCOVERY_WAITING)
        log_info("%s works again", subject.text);
}

static void log_mode(struct cluster *cluster)
{
    enum discovery_mode mode = cluster->discovery.mode;
    if (mode == DISCOVERY_WATCH && mode != cluster->logged_mode)
        log_info("%s: discovery is watching for changes at %s", cluster->pool->name,
                 api_server_label(cluster->api).text);
    if (mode == DISCOVERY_POLL && mode != cluster->logged_mode)
        log_info("%s: discovery is polling every %s, now at %s", cluster->pool->name,
                 duration_format(cluster->discovery.interval).text,
                 api_server_label(cluster->api).text);
    cluster->logged_mode = mode;
}

bool cluster_admit(const struct config *config, const struct routes *routes,
                   struct address *address)
{
    bool in_range = !config->discovery_cidr_count;
    for (size_t i = 0; i < config->discovery_cidr_count; i++)
        in_range |= cidr_contains(&config->discovery_cidrs[i], address);
    if (config->discovery_port)
        address->port = config->discovery_port;
    return in_range && !routes_address_is_own(routes, address);
}

struct server *cluster_find(struct pool *pool, const struct config *config, struct address listed)
{
    listed.port = config->discovery_port ? config->discovery_port : listed.port;
    return members_find(pool, &(struct member){.address = listed});
}

/* A copy of a cluster may list the original's servers, which must not be saved as its own. */
static void pass_on(struct cluster *cluster, struct address_set *set)
{
    struct server *source = api_consistent_source(cluster->api);
    size_t kept = 0;
    if (source && !cluster->service->name)
        home_listed(source, set, cluster->discovery.began_at, clock_now());
    for (size_t i = 0; i < set->count; i++) {
        const struct server *server = cluster_find(cluster->pool, cluster->config, set->items[i]);
        if (!server || !server->verdict.foreign_since)
            set->items[kept++] = set->items[i];
    }
    set->count = kept;
    if (kept)
        cluster->listed(set, cluster->owner);
}

static bool publish(struct cluster *cluster, struct address_set *set, struct error *error)
{
    const struct routes *routes = cluster->upstream->routes;
    struct member members[POOL_MAX_SERVERS];
    size_t count = 0;
    if (cluster->service->name)
        discovery_keep_one_family(set, cluster->apiservers);
    for (const struct address *address = set->items; address < set->items + set->count; address++) {
        members[count] = (struct member){.address = *address};
        count += cluster->service->name
                     ? !routes_address_is_own(routes, address)
                     : cluster_admit(cluster->config, routes, &members[count].address);
    }

    const char *why = "the cluster lists no address, so the list stays as it is";
    if (set->count)
        why = "every address that the cluster lists is apilb's own or outside discovery-cidr, so "
              "the list stays as it is";
    else if (cluster->service->port)
        why = "the Service has no ready endpoint with that port, so the list stays as it is";
    log_error_change(&cluster->why_unused, LOG_INFO, log_subject(cluster).text, count ? NULL : why);
    cluster->answered_at = clock_now();
    if (!count)
        return true;
    pass_on(cluster, set);
    return members_set(cluster->pool, SOURCE_CLUSTER, members, count, clock_now()) ||
           error_set(error, "there is no memory or room for every server");
}

static bool publish_slices(struct cluster *cluster, struct error *error)
{
    struct address_set set;
    if (!slices_addresses(cluster->slices, &set, error))
        return false;
    cluster->empty = !set.count && !cluster->service->name;
    /* Endpoints are read next, and only they can show that the cluster lists nothing. */
    return cluster->empty || publish(cluster, &set, error);
}

static bool on_line(const char *line, size_t length, void *owner)
{
    struct cluster *cluster = owner;
    struct error *error = &cluster->watch_error;
    discovery_watch_opened(&cluster->discovery);
    log_mode(cluster);
    cluster->watched_bytes += length + 1;
    enum watch_event event =
        length ? slices_apply(cluster->slices, line, length, cluster->service->port, error)
               : WATCH_BOOKMARK;
    cluster->watch_failed =
        event == WATCH_CHANGE ? !publish_slices(cluster, error) : event != WATCH_BOOKMARK;
    if (cluster->watch_failed)
        return false;
    cluster->answered_at = clock_now();
    return cluster->watched_bytes < WATCH_MAX_BYTES && !(event == WATCH_CHANGE && cluster->empty);
}

static bool take_body(struct cluster *cluster, const struct buffer *body, struct error *error)
{
    struct address_set set;
    switch (cluster->discovery.step) {
    case STEP_LIST:
        return slices_load(cluster->slices, body->data, body->length, cluster->service->port,
                           error) &&
               publish_slices(cluster, error);
    case STEP_ENDPOINTS:
        return endpoints_parse(body->data, body->length, NULL, &set, error) &&
               publish(cluster, &set, error);
    case STEP_WATCH:
        break;
    }
    *error = cluster->watch_error;
    return !cluster->watch_failed;
}

static bool on_done(const struct http_reply *reply, const char *failure, void *owner)
{
    struct cluster *cluster = owner;
    bool watched = cluster->discovery.step == STEP_WATCH;
    bool needs_role = cluster->service->name && (reply->status == 403 || reply->status == 404);
    struct error error;
    if (failure)
        error_set(&error, "%s%s", failure,
                  needs_role ? "; apply rbac-pools.yaml to let nodes read them" : "");
    struct discovery_result result = {.status = reply->status,
                                      .retry_after = reply->retry_after * SECOND,
                                      .valid =
                                          !failure && take_body(cluster, &reply->body, &error)};
    result.empty = cluster->empty;
    result.has_version = slices_version(cluster->slices)[0];
    if (discovery_finish(&cluster->discovery, &result, clock_now())) {
        set_error(cluster, LOG_WARNING, reply->status, result.valid ? NULL : error.text);
        if (!result.valid)
            error_set(&cluster->shown_error, "%s: %s", api_server_label(cluster->api).text,
                      error.text);
        cluster->concluded = true;
    } else if (!result.valid) {
        log_debug("%s: %s", log_subject(cluster).text, error.text);
    }
    log_mode(cluster);
    return result.valid || watched;
}

static void write_path(const struct cluster *cluster, usec watch_time, struct buffer *path)
{
    const struct service_config *service = cluster->service;
    bool cached = discovery_uses_cache(cluster->apiservers);
    if (cluster->discovery.step == STEP_ENDPOINTS) {
        buffer_printf(path, ENDPOINTS_PATH "%s", cached ? "?resourceVersion=0" : "");
        return;
    }
    buffer_printf(path, "/apis/discovery.k8s.io/v1/namespaces/%s/endpointslices?%s%%3D%s",
                  service->name ? service->namespace : "default",
                  service->name ? "labelSelector=kubernetes.io%2Fservice-name"
                                : "fieldSelector=metadata.name",
                  service->name ? service->name : "kubernetes");
    if (watch_time)
        buffer_printf(path,
                      "&watch=true&allowWatchBookmarks=true&resourceVersion=%s&timeoutSeconds=%d",
                      slices_version(cluster->slices), (int)(watch_time / SECOND));
    else if (cached)
        buffer_printf(path, "&resourceVersion=0");
}

static void on_timer(void *owner)
{
    struct cluster *cluster = owner;
    struct discovery *discovery = &cluster->discovery;
    struct buffer path = {0};
    if (clock_now() < discovery->due_at)
        return;
    usec watch_time = discovery_begin(discovery, clock_now());
    cluster->watched_bytes = 0;
    cluster->watch_failed = false;
    write_path(cluster, watch_time, &path);
    enum api_start start =
        api_get(cluster->api, discovery->step == STEP_ENDPOINTS ? "Endpoints" : "EndpointSlices",
                &path, watch_time);
    buffer_clear(&path);

    if (start == API_NO_SERVER)
        set_error(cluster, discovery->mode == DISCOVERY_WAITING ? LOG_DEBUG : LOG_INFO, 0,
                  "there is no server to ask");
    if (start != API_STARTED)
        discovery_not_sent(discovery, start == API_NO_SERVER, clock_now());
    log_mode(cluster);
}

void cluster_restart(struct cluster *cluster, const struct config *config,
                     const struct pool_config *pool)
{
    bool of_service = pool && pool->service.name;
    bool on = cluster->pool == cluster->apiservers ? config->discovery : of_service;
    cluster->config = config;
    cluster->service = pool ? &pool->service : NULL;
    if (!on) {
        cluster->answered_at = cluster->last_status = 0;
        cluster->last_error.text[0] = cluster->shown_error.text[0] = '\0';
    }
    api_restart(cluster->api, config);
    discovery_restart(&cluster->discovery, on, of_service, config->discovery_interval);
    log_mode(cluster);
}

void cluster_follow_health(struct cluster *cluster)
{
    if (api_follow_health(cluster->api))
        discovery_abandoned(&cluster->discovery, clock_now());
    discovery_follow_health(&cluster->discovery, cluster->apiservers, clock_now());
}

void cluster_report(const struct cluster *cluster, struct pool_report *report)
{
    const struct error *credentials = &cluster->upstream->credentials->last_error;
    report->mode = cluster->discovery.mode;
    report->awaits_api |= report->mode != DISCOVERY_OFF && !cluster->concluded &&
                          credentials_are_complete(cluster->upstream->credentials);
    report->discovered_at = cluster->answered_at;
    report->discovery_status = cluster->last_status;
    report->discovery_error = report->mode == DISCOVERY_WAITING && credentials->text[0]
                                  ? credentials->text
                                  : cluster->shown_error.text;
}

struct cluster *cluster_new(const struct upstream *upstream, struct pool *pool,
                            struct pool *apiservers, cluster_handler *listed, void *owner)
{
    static const struct api_handlers handlers = {.line = on_line, .done = on_done};
    struct cluster *cluster = malloc(sizeof *cluster);
    if (!cluster)
        return NULL;
    *cluster = (struct cluster){.upstream = upstream,
                                .pool = pool,
                                .apiservers = apiservers,
                                .listed = listed,
                                .owner = owner,
                                .discovery = {.random = process_random_seed(), .due_at = NEVER}};
    tracking_timer_start(&cluster->timer, upstream->loop, &cluster->discovery.due_at, on_timer,
                         cluster);
    if ((cluster->api = api_new(upstream, apiservers, &handlers, cluster)) &&
        (cluster->slices = slices_new()))
        return cluster;
    cluster_free(cluster);
    return NULL;
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    tracking_timer_stop(&cluster->timer);
    api_free(cluster->api);
    slices_free(cluster->slices);
    free(cluster);
}
