#include "daemon/listeners.h"
#include "base/random.h"
#include "base/text.h"
#include "daemon/local_apiserver.h"
#include "net/listener.h"
#include "net/loop.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETRY (500 * MILLISECOND)
#define STORE_PREFIX "apilb-listener-"

struct port {
    TAILQ_ENTRY(port) entry;
    struct listeners *listeners;
    struct address address;
    char pool[POOL_NAME_SIZE];
    struct listener *listener;      /* NULL while we can't have it, or must not */
    char activated[POOL_NAME_SIZE]; /* its name in a socket unit, which makes it wanted */
    bool configured, inherited;
    bool is_cluster_port; /* without which apilb still starts and is ready */
    bool wanted_as_cluster_port;
    bool contested;        /* another program has held it */
    bool takes_ipv4;       /* though its address is the IPv6 wildcard */
    const char *wanted_by; /* the pool, during listeners_configure() */
    int failure;           /* the errno of the latest bind, or 0 */
    struct error last_error;
};

struct listeners {
    struct loop *loop;
    const struct files *files;
    const struct listeners_handlers *handlers;
    void *owner;
    TAILQ_HEAD(, port) all;
    size_t count;
    struct static_pods static_pods;
    struct local_apiserver local;
    struct timer retry;
};

bool listeners_is_pool(const char *name)
{
    return strcmp(name, LISTENER_ADMIN) != 0 && strcmp(name, LISTENER_METRICS) != 0;
}

static bool has_room(void *owner)
{
    struct port *port = owner;
    return port->listeners->handlers->has_room(port->pool, port->listeners->owner);
}

static void on_accepted(int fd, const struct address *peer, void *owner)
{
    struct port *port = owner;
    port->listeners->handlers->accepted(port->pool, fd, peer, port->listeners->owner);
}

static bool attach(struct port *port, int fd)
{
    static const struct listener_handlers handlers = {.has_room = has_room,
                                                      .accepted = on_accepted};
    return (port->listener = listener_new(port->listeners->loop, fd, &handlers, port)) != NULL;
}

static struct address_text store_name(const struct port *port)
{
    struct address_text address = address_format(&port->address), name;
    snprintf(name.text, sizeof name.text, STORE_PREFIX "%016" PRIx64,
             hash_bytes(0, address.text, strlen(address.text)));
    return name;
}

/* Returns 0 or an errno. */
static int open_port(struct port *port)
{
    int fd = socket_listen(&port->address);
    port->contested = fd < 0 && (port->contested || errno == EADDRINUSE);
    if (fd < 0)
        return errno;
    local_apiserver_acquit(&port->listeners->local, &port->address);
    if (!attach(port, fd))
        return ENOMEM;
    systemd_store(store_name(port).text, &fd, 1);
    return 0;
}

static void close_port(struct port *port)
{
    if (!port->listener)
        return;
    shutdown(listener_fd(port->listener), SHUT_RDWR); /* which stops systemd's copy too, at once */
    systemd_unstore(store_name(port).text);
    listener_free(port->listener);
    port->listener = NULL;
}

static struct port *add_port(struct listeners *listeners, const struct address *address)
{
    struct port *port = calloc(1, sizeof *port);
    if (!port)
        return NULL;
    *port = (struct port){.listeners = listeners, .address = *address, .pool = LISTENER_ADMIN};
    listeners->count++;
    TAILQ_INSERT_TAIL(&listeners->all, port, entry);
    return port;
}

static void remove_port(struct port *port)
{
    TAILQ_REMOVE(&port->listeners->all, port, entry);
    port->listeners->count--;
    listener_free(port->listener);
    free(port);
}

void listeners_inherit(struct listeners *listeners, struct inherited *inherited, size_t count)
{
    for (struct inherited *each = inherited; each < inherited + count; each++) {
        struct address address;
        struct port *port;
        if (!socket_listening_address(each->fd, &address) ||
            !(port = add_port(listeners, &address)))
            continue;
        if (strncmp(each->name, STORE_PREFIX, strlen(STORE_PREFIX)) != 0)
            text_copy(port->activated, sizeof port->activated,
                      each->name[0] ? each->name : "unknown");
        port->inherited = true;
        port->takes_ipv4 = address_is_wildcard(&address) && socket_is_dual_stack(each->fd);
        socket_tune_listener(each->fd);
        attach(port, each->fd);
        each->fd = -1;
    }
}

static bool explain_bind_error(const struct port *port, const char *pool, int cause,
                               struct error *error)
{
    struct address_text address = address_format(&port->address);
    if (!listeners_is_pool(pool))
        return error_set(error, "carrying on without it: can't listen on %s: %s; see `%s`",
                         address.text, strerror(cause),
                         strcmp(pool, LISTENER_ADMIN) == 0 ? "admin" : "metrics-listen");
    if (port->is_cluster_port)
        return error_set(
            error, "can't listen on the cluster port, %s: %s. Free it, or set `cluster-port: off`",
            address.text, strerror(cause));
    if (cause != EADDRINUSE)
        return error_set(error, "can't listen on %s: %s", address.text, strerror(cause));
    return error_set(
        error,
        "can't listen on %s: port %u is already in use. `ss -ltnp` shows by what. Stop "
        "that if it is another balancer; if it is a kube-apiserver, give it "
        "--bind-address=NODE-IP; or give apilb another port with `listen`",
        address.text, port->address.port);
}

/* Closes the ports that a static pod claims, and tries to bind those that we lack. */
static void retry_binding(void *owner)
{
    struct listeners *listeners = owner;
    struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry) {
        struct error error;
        port->failure = 0;
        if (!port->configured)
            continue;
        const char *manifest = static_pods_find(&listeners->static_pods, &port->address);
        if (port->contested && listeners->handlers->apiservers(listeners->owner))
            local_apiserver_suspect(&listeners->local,
                                    listeners->handlers->apiservers(listeners->owner),
                                    &port->address);
        if (manifest) {
            error_set(
                &error,
                "port %u is claimed by the kube-apiserver of %s, so apilb does not listen on %s; "
                "if clients there need failover, give apilb another port with `listen`, or give "
                "the apiserver --bind-address=NODE-IP",
                port->address.port, manifest, address_format(&port->address).text);
            close_port(port);
        } else if (!port->listener && local_apiserver_claims(&listeners->local, &port->address)) {
            error_set(&error,
                      "port %u is kept for this node's apiserver, %s, which is down; if that is "
                      "gone for good, stop apilb, delete %.200s and start it again",
                      port->address.port, address_format(&listeners->local.address).text,
                      listeners->local.path.text);
            timer_expedite(&listeners->retry, clock_now() + RETRY);
        } else if (!port->listener && (port->failure = open_port(port))) {
            explain_bind_error(port, port->pool, port->failure, &error);
            timer_expedite(&listeners->retry, clock_now() + RETRY);
        }
        bool minor = !listeners_is_pool(port->pool) || port->failure == EADDRINUSE;
        if (log_error_change(&port->last_error, minor ? LOG_WARNING : LOG_ERR, port->pool,
                             port->listener ? NULL : error.text) &&
            port->listener)
            log_info("%s: listening on %s", port->pool, address_format(&port->address).text);
    }
}

/* A socket unit's socket goes to the pool that it is named for, or else to the apiservers. */
static const char *pool_for_activated(const struct config *config, const char *name)
{
    const struct pool_config *pool = config_find_pool(config, name);
    return pool ? pool->name : strcmp(name, "admin") == 0 ? LISTENER_ADMIN : config->pools[0].name;
}

static bool want(struct listeners *listeners, const struct address *address, const char *pool,
                 bool is_cluster_port)
{
    struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry)
        if (address_equal(&port->address, address) ||
            (port->activated[0] && address_is_wildcard(&port->address) &&
             port->address.port == address->port))
            break;
    if (!port && !(port = add_port(listeners, address)))
        return false;
    port->wanted_by = pool;
    port->wanted_as_cluster_port = is_cluster_port;
    return true;
}

static bool mark_wanted(struct listeners *listeners, const struct config *config)
{
    bool good =
        config->admin.family == AF_UNSPEC || want(listeners, &config->admin, LISTENER_ADMIN, false);
    if (config->metrics_listen.family != AF_UNSPEC)
        good &= want(listeners, &config->metrics_listen, LISTENER_METRICS, false);
    for (size_t i = 1; i < config->pool_count; i++)
        for (size_t j = 0; j < config->pools[i].listen_count; j++)
            good &= want(listeners, &config->pools[i].listen[j], config->pools[i].name, false);

    const struct pool_config *first = &config->pools[0];
    bool activated = false;
    struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry) {
        if (!port->activated[0] || port->wanted_by)
            continue;
        port->wanted_by = pool_for_activated(config, port->activated);
        activated |= port->wanted_by == first->name;
    }
    for (size_t j = 0; j < first->listen_count && !(activated && first->listen_is_default); j++)
        good &= want(listeners, &first->listen[j], first->name, false);
    struct address cluster = config_cluster_listener(config);
    return (!cluster.family || want(listeners, &cluster, first->name, true)) && good;
}

static bool open_new(struct port *port, const struct static_pods *static_pods, bool wait_for_ports,
                     struct error *error)
{
    if (port->listener || port->configured || !port->wanted_by || port->wanted_as_cluster_port ||
        !listeners_is_pool(port->wanted_by) || static_pods_find(static_pods, &port->address) ||
        local_apiserver_claims(&port->listeners->local, &port->address))
        return true;
    int cause = open_port(port);
    if (cause == EADDRINUSE) {
        /* Our own old listener may hold the port, as in a change from 127.0.0.1 to 0.0.0.0. */
        struct port *other;
        TAILQ_FOREACH (other, &port->listeners->all, entry)
            if (!other->wanted_by && other->address.port == port->address.port)
                close_port(other);
        cause = open_port(port);
    }
    return !cause || (cause == EADDRINUSE && wait_for_ports) ||
           explain_bind_error(port, port->wanted_by, cause, error);
}

static void finish_configure(struct port *port, bool commit)
{
    const char *pool = port->wanted_by;
    port->wanted_by = NULL;
    if (commit && pool) {
        if (port->listener && (!port->configured || strcmp(port->pool, pool) != 0) &&
            listeners_is_pool(pool))
            log_info("%s: listening on %s", pool, address_format(&port->address).text);
        text_copy(port->pool, sizeof port->pool, pool);
        port->configured = true;
        port->is_cluster_port = port->wanted_as_cluster_port && !port->activated[0];
    } else if (commit || (!port->configured && !port->inherited)) {
        if (port->configured && listeners_is_pool(port->pool))
            log_info("%s: no longer listening on %s", port->pool,
                     address_format(&port->address).text);
        close_port(port);
        remove_port(port);
    }
}

bool listeners_configure(struct listeners *listeners, const struct config *config,
                         bool wait_for_ports, struct error *error)
{
    struct static_pods static_pods = listeners->static_pods;
    struct port *port, *next;
    files_static_pods(listeners->files, config->manifest_dir, &static_pods);
    local_apiserver_refresh(&listeners->local, config);
    bool good = mark_wanted(listeners, config) || error_set(error, "out of memory");
    TAILQ_FOREACH (port, &listeners->all, entry)
        good = good && open_new(port, &static_pods, wait_for_ports, error);
    for (port = TAILQ_FIRST(&listeners->all); port; port = next) {
        next = TAILQ_NEXT(port, entry);
        finish_configure(port, good);
    }
    if (good)
        listeners->static_pods = static_pods;
    retry_binding(listeners);
    listeners_resume(listeners);
    return good;
}

void listeners_refresh(struct listeners *listeners, const struct config *config)
{
    files_static_pods(listeners->files, config->manifest_dir, &listeners->static_pods);
    local_apiserver_refresh(&listeners->local, config);
    retry_binding(listeners);
}

void listeners_resume(struct listeners *listeners)
{
    struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry)
        if (port->listener)
            listener_resume(port->listener);
}

static bool is_reached(const struct port *port, const struct host *host)
{
    struct address ipv4 = {.family = AF_INET, .port = port->address.port};
    return socket_host_reaches(host, &port->address) ||
           (port->takes_ipv4 && socket_host_reaches(host, &ipv4));
}

bool listeners_include(const struct listeners *listeners, const struct host *host)
{
    const struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry)
        if (is_reached(port, host))
            return true;
    return false;
}

bool listeners_serve(const struct listeners *listeners, const struct host *host)
{
    const struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry)
        if (port->listener && strcmp(port->pool, "apiserver") == 0 && is_reached(port, host))
            return true;
    return false;
}

void listeners_list_held(const struct listeners *listeners, struct address_set *held)
{
    const struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry)
        if (port->listener && !port->activated[0] &&
            (!port->configured || strcmp(port->pool, "apiserver") == 0))
            address_set_add(held, &port->address);
}

size_t listeners_count(const struct listeners *listeners)
{
    return listeners->count;
}

void listeners_report(const struct listeners *listeners, struct pool_report *report)
{
    const struct port *port;
    TAILQ_FOREACH (port, &listeners->all, entry) {
        if (strcmp(port->pool, report->name) != 0 || port->is_cluster_port)
            continue;
        if (!port->listener)
            report->listen_error = port->last_error.text;
        if (!port->listener && (port->failure || !socket_has_listener(&port->address)))
            report->unanswered = port->last_error.text;
        if (report->listen_count < CONFIG_MAX_LISTENERS)
            report->listen[report->listen_count++] =
                (struct listener_report){port->address, port->listener, port->failure};
    }
}

struct listeners *listeners_new(struct loop *loop, struct files *files,
                                const struct listeners_handlers *handlers, void *owner)
{
    struct listeners *listeners = calloc(1, sizeof *listeners);
    if (!listeners)
        return NULL;
    *listeners = (struct listeners){
        .loop = loop, .files = files, .handlers = handlers, .owner = owner, .local.files = files};
    TAILQ_INIT(&listeners->all);
    timer_init(&listeners->retry, loop, retry_binding, listeners);
    return listeners;
}

void listeners_free(struct listeners *listeners)
{
    if (!listeners)
        return;
    for (struct port *port = TAILQ_FIRST(&listeners->all), *next; port; port = next) {
        next = TAILQ_NEXT(port, entry);
        remove_port(port);
    }
    timer_set(&listeners->retry, NEVER);
    free(listeners);
}
