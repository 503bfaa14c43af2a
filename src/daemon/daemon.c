/* The daemon's life: start, reload and stop. */
#include "daemon/daemon.h"
#include "daemon/admin.h"
#include "daemon/listeners.h"
#include "daemon/restart.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "proxy/connection.h"
#include "proxy/dialer.h"
#include "sources/saved.h"
#include "upstream/credentials.h"
#include "upstream/routes.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Descriptors that clients can't have: our own, the admin endpoint's, the pipes', and some for
 * racing dials. Each server and each pool needs a few more. */
#define RESERVE (32 + HTTP_SERVER_MAX_CLIENTS + 2 * PIPES_MAX)
#define RESERVE_FOR_SERVER 2
#define RESERVE_FOR_POOL 4

static const int signals[] = {SIGHUP, SIGTERM, SIGINT};

struct daemon {
    struct flags flags;
    struct context context;
    struct pools *pools;
    struct watcher *watcher;
    struct http_server *admin;
    struct event *signals[COUNT(signals)];
    struct timer watchdog;
    unsigned descriptor_limit;
    usec started_at;
    int64_t start_time; /* read once, since alerts take any change for a restart */
    uint64_t reloads, failed_reloads;
    struct error config_error, summary;
};

static void fill_report(const struct daemon *daemon, struct report *report)
{
    const struct credentials *credentials = daemon->context.credentials;
    *report = (struct report){.now = clock_now(),
                              .started_at = daemon->started_at,
                              .start_time = daemon->start_time,
                              .pid = getpid(),
                              .config_error = daemon->config_error.text,
                              .credentials_error = credentials->last_error.text,
                              .reloads = daemon->reloads,
                              .failed_reloads = daemon->failed_reloads,
                              .dropped_log_lines = log_dropped(),
                              .client_expiry = tls_identity_expiry(credentials->tls),
                              .ca_expiry = tls_authorities_expiry(credentials->tls)};
    pools_report(daemon->pools, report);
}

static void make_page(const char *path, struct http_page *page, void *owner)
{
    struct report report;
    fill_report(owner, &report);
    admin_page(path, &report, page);
}

static bool has_room(const char *pool, void *owner)
{
    struct daemon *daemon = owner;
    return !pool[0] || balancer_has_room(pools_find(daemon->pools, pool)->balancer);
}

static void on_accepted(const char *pool, int fd, void *owner)
{
    struct daemon *daemon = owner;
    if (pool[0])
        dialer_accept(pools_find(daemon->pools, pool)->balancer, fd);
    else
        http_server_serve(daemon->admin, fd);
}

static unsigned most_clients(const struct daemon *daemon)
{
    unsigned reserve = RESERVE + (unsigned)ports_count(daemon->context.ports);
    const struct pool_entry *entry;
    TAILQ_FOREACH (entry, &daemon->pools->entries, entry)
        reserve += RESERVE_FOR_POOL + RESERVE_FOR_SERVER * entry->balancer->pool->server_count;
    unsigned most =
        MAX((daemon->descriptor_limit - MIN(reserve, daemon->descriptor_limit / 2)) / 2, 1);
    unsigned configured = daemon->context.config->max_connections;
    return configured ? MIN(configured, most) : most;
}

static void tell_systemd(struct daemon *daemon)
{
    struct report report;
    struct error summary;
    fill_report(daemon, &report);
    admin_summary(&report, &summary);
    if (strcmp(summary.text, daemon->summary.text) != 0 &&
        systemd_notify("STATUS=%s", summary.text))
        daemon->summary = summary;
}

static void settle(void *owner)
{
    struct daemon *daemon = owner;
    pools_settle(daemon->pools);
    daemon->context.max_clients = most_clients(daemon);
    if (daemon->context.turned_away)
        ports_resume(daemon->context.ports);
    daemon->context.turned_away = false;
    if (systemd_present())
        tell_systemd(daemon);
}

static void review_files(void *owner)
{
    struct daemon *daemon = owner;
    struct context *context = &daemon->context;
    bool changed = credentials_refresh(context->credentials, context->config, daemon->watcher);
    pools_refresh(daemon->pools, daemon->watcher, changed);
    ports_refresh(context->ports, context->config, daemon->watcher);
    context_changed(context);
}

/* Takes over `config`. On failure the old one stays in force. The files are yet to be reviewed. */
static bool apply(struct daemon *daemon, struct config *config, struct error *error)
{
    bool prepared = pools_prepare(daemon->pools, config) || error_set(error, "out of memory");
    if (!prepared || !ports_configure(daemon->context.ports, config, error)) {
        pools_abort(daemon->pools, config);
        return false;
    }
    log_configure(config->log_level, config->log_json);
    daemon->context.config = config;
    routes_configure(daemon->context.routes, &config->proxy);
    pools_commit(daemon->pools, config);
    return true;
}

static enum exit_status load_and_apply(struct daemon *daemon, struct error *error)
{
    struct buffer text = {0};
    struct config *config = settings_load(daemon->flags, &text, error);
    enum exit_status status = EXIT_USAGE;
    if (config && !daemon->context.config) {
        log_configure(config->log_level, config->log_json);
        log_info("apilb " PACKAGE_VERSION " is starting");
    }
    if (config)
        status = apply(daemon, config, error) ? EXIT_OK : EXIT_RUNTIME;
    if (status == EXIT_OK && systemd_present())
        settings_keep_as_last_good(daemon->flags, &text);
    buffer_clear(&text);
    return status;
}

static void reload(struct daemon *daemon)
{
    struct error *error = &daemon->config_error, ignored;
    systemd_notify("RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now());
    if (load_and_apply(daemon, error) == EXIT_OK) {
        daemon->reloads++;
        error->text[0] = '\0';
        log_info("the configuration is reloaded");
    } else {
        daemon->failed_reloads++;
        log_error("the configuration is refused, and the old one stays in force: %s", error->text);
    }
    watcher_refresh(daemon->watcher);
    settle(daemon);
    const char *directory = getenv("RUNTIME_DIRECTORY");
    if (directory)
        file_replace(directory, RELOAD_RESULT_NAME, error->text, strlen(error->text), &ignored);
    systemd_notify("READY=1");
}

static void on_signal(evutil_socket_t number, short what, void *owner)
{
    (void)what;
    struct daemon *daemon = owner;
    if (number == SIGHUP)
        reload(daemon);
    else
        event_base_loopbreak(loop_events(daemon->context.loop));
}

static void feed_watchdog(void *owner)
{
    struct daemon *daemon = owner;
    usec limit = systemd_watchdog_limit();
    if (!limit)
        return;
    bool fed = systemd_notify("WATCHDOG=1");
    timer_set(&daemon->watchdog, clock_now() + limit / (fed ? 3 : 20));
}

static bool create_parts(struct daemon *daemon)
{
    static const struct ports_handlers handlers = {.has_room = has_room, .accepted = on_accepted};
    struct context *context = &daemon->context;
    for (size_t i = 0; i < COUNT(signals); i++)
        if (!(daemon->signals[i] =
                  evsignal_new(loop_events(context->loop), signals[i], on_signal, daemon)) ||
            evsignal_add(daemon->signals[i], NULL) != 0)
            return false;
    return (context->credentials = credentials_new()) &&
           (context->routes = routes_new(context->loop)) &&
           (context->ports = ports_new(context->loop, &handlers, daemon)) &&
           (context->relays = relay_hub_new(context->loop, &connection_relay_handlers)) &&
           (daemon->pools = pools_new(context)) &&
           (daemon->watcher = watcher_new(context->loop, review_files, daemon)) &&
           (daemon->admin = http_server_new(context->loop, make_page, daemon));
}

static void free_parts(struct daemon *daemon)
{
    struct context *context = &daemon->context;
    http_server_free(daemon->admin);
    watcher_free(daemon->watcher);
    ports_free(context->ports);
    pools_free(daemon->pools);
    relay_hub_free(context->relays);
    routes_free(context->routes);
    credentials_free(context->credentials);
    timer_set(&context->settle, NEVER);
    timer_set(&daemon->watchdog, NEVER);
    for (size_t i = 0; i < COUNT(signals); i++)
        if (daemon->signals[i])
            event_free(daemon->signals[i]);
}

/* Under a service manager nobody is watching, and one bad push must not cut off a fleet. */
static enum exit_status configure_first(struct daemon *daemon)
{
    struct error error, ignored;
    enum exit_status status = load_and_apply(daemon, &error);
    if (status == EXIT_OK)
        return status;
    struct config *last_good = systemd_present() ? settings_load_last_good(daemon->flags) : NULL;
    if (!last_good || !apply(daemon, last_good, &ignored)) {
        log_error("%s", error.text);
        return status;
    }
    daemon->config_error = error;
    log_error("the configuration is refused, and the last good one is used instead: %s",
              error.text);
    return EXIT_OK;
}

static enum exit_status start(struct daemon *daemon, struct inherited *inherited, size_t count)
{
    ports_inherit(daemon->context.ports, inherited, count);
    enum exit_status status = configure_first(daemon);
    if (status != EXIT_OK)
        return status; /* what is stored stays stored, for a later try */

    struct handover record = {0};
    restart_read_record(inherited, count, &record);
    saved_import(daemon->pools->saved, &record.saved_list);
    watcher_refresh(daemon->watcher);
    restart_take_over(daemon->pools, inherited, count, &record);
    handover_clear(&record);
    settle(daemon);

    const struct pool_entry *first = TAILQ_FIRST(&daemon->pools->entries);
    if (!first->balancer->config->seed_count && !first->balancer->config->server_file &&
        !first->balancer->pool->server_count && !daemon->context.credentials->kubeconfig)
        log_warning("there is no server to forward to yet: set `server` or `server-file`");
    /* Not once a server is usable: on a control-plane node, kubelet starts the apiserver. */
    systemd_notify("READY=1");
    feed_watchdog(daemon);
    return EXIT_OK;
}

/* A second SIGTERM, or a SIGHUP, must not cut the hand-over short. */
static void stop(struct daemon *daemon)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT(signals); i++)
        sigaddset(&blocked, signals[i]);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    log_info("stopping");
    saved_follow_pool(daemon->pools->saved);
    if (systemd_present())
        restart_hand_over(daemon->pools);
    systemd_notify("STOPPING=1");
}

enum exit_status daemon_run(struct flags flags)
{
    struct daemon daemon = {.flags = flags,
                            .started_at = clock_now(),
                            .start_time = clock_wall(),
                            .descriptor_limit = process_raise_descriptor_limit()};
    struct inherited *inherited;
    size_t count;
    log_configure(LOG_INFO, false);
    struct loop *loop = systemd_inherit(&inherited, &count) ? loop_new() : NULL;
    if (!loop) {
        log_error("can't start: out of memory or descriptors");
        free(inherited);
        return EXIT_RUNTIME;
    }
    daemon.context.loop = loop;
    timer_init(&daemon.context.settle, loop, settle, &daemon);
    timer_init(&daemon.watchdog, loop, feed_watchdog, &daemon);

    enum exit_status status = EXIT_RUNTIME;
    if (create_parts(&daemon))
        status = start(&daemon, inherited, count);
    else
        log_error("can't start: out of memory");
    free(inherited);
    if (status == EXIT_OK) {
        /* It fails only for want of memory, and the connections are worth waiting for that. */
        while (event_base_dispatch(loop_events(loop)) < 0)
            usleep(100 * MILLISECOND);
        stop(&daemon);
    }
    free_parts(&daemon);
    loop_free(loop);
    return status;
}
