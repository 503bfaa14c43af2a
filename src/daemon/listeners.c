#include "daemon/listeners.h"
#include "base/random.h"
#include "base/text.h"
#include "daemon/static_pods.h"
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

#define RETRY (2 * SECOND)
#define STORE_PREFIX "apilb-listener-"
#define POOL_NAME_SIZE 64

struct port {
    TAILQ_ENTRY(port) entry;
    struct ports *ports;
    struct address address;
    char pool[POOL_NAME_SIZE];
    struct listener *listener;      /* NULL while we can't have it, or must not */
    char activated[POOL_NAME_SIZE]; /* its name in a socket unit, which makes it wanted */
    bool configured, inherited;
    const char *wanted_by; /* the pool, during ports_configure() */
    struct error last_error;
};

struct ports {
    struct loop *loop;
    const struct ports_handlers *handlers;
    void *owner;
    TAILQ_HEAD(, port) all;
    struct static_pods claims;
    struct timer retry;
};

static bool has_room(void *owner)
{
    struct port *port = owner;
    return port->ports->handlers->has_room(port->pool, port->ports->owner);
}

static void on_accepted(int fd, void *owner)
{
    struct port *port = owner;
    port->ports->handlers->accepted(port->pool, fd, port->ports->owner);
}

static bool attach(struct port *port, int fd)
{
    static const struct listener_handlers handlers = {.has_room = has_room,
                                                      .accepted = on_accepted};
    return (port->listener = listener_new(port->ports->loop, fd, &handlers, port)) != NULL;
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
    if (fd < 0)
        return errno;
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

static struct port *add_port(struct ports *ports, const struct address *address)
{
    struct port *port = calloc(1, sizeof *port);
    if (!port)
        return NULL;
    port->ports = ports;
    port->address = *address;
    TAILQ_INSERT_TAIL(&ports->all, port, entry);
    return port;
}

static void remove_port(struct port *port)
{
    TAILQ_REMOVE(&port->ports->all, port, entry);
    listener_free(port->listener);
    free(port);
}

void ports_inherit(struct ports *ports, struct inherited *inherited, size_t count)
{
    for (struct inherited *each = inherited; each < inherited + count; each++) {
        struct address address;
        struct port *port;
        if (!socket_listening_address(each->fd, &address) || !(port = add_port(ports, &address)))
            continue;
        if (strncmp(each->name, STORE_PREFIX, strlen(STORE_PREFIX)) != 0)
            text_copy(port->activated, sizeof port->activated,
                      each->name[0] ? each->name : "unknown");
        port->inherited = true;
        socket_tune_listener(each->fd);
        attach(port, each->fd);
        each->fd = -1;
    }
}

static bool explain(const struct port *port, const char *pool, int cause, struct error *error)
{
    struct address_text address = address_format(&port->address);
    if (!pool[0])
        return error_set(error, "carrying on without it: can't listen on %s: %s; see `admin`",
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

/* Gives up the ports that are claimed, and tries for those that we lack. */
static void reconcile(void *owner)
{
    struct ports *ports = owner;
    struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry) {
        const char *subject = port->pool[0] ? port->pool : "admin endpoint";
        struct error error;
        int cause;
        if (!port->configured)
            continue;
        const char *manifest = static_pods_find(&ports->claims, &port->address);
        if (manifest) {
            error_set(
                &error,
                "port %u is claimed by the kube-apiserver of %s, so apilb does not listen on %s; "
                "give apilb another port with `listen`, or give the apiserver "
                "--bind-address=NODE-IP",
                port->address.port, manifest, address_format(&port->address).text);
            close_port(port);
        } else if (!port->listener && (cause = open_port(port))) {
            explain(port, port->pool, cause, &error);
            timer_expedite(&ports->retry, clock_now() + RETRY);
        }
        if (log_error_change(&port->last_error, port->pool[0] ? LOG_ERR : LOG_WARNING, subject,
                             port->listener ? NULL : error.text) &&
            port->listener)
            log_info("%s: listening on %s", subject, address_format(&port->address).text);
    }
}

/* A socket unit's socket goes to the pool that it is named for, or else to the apiservers. */
static const char *pool_for_activated(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->pool_count; i++)
        if (strcmp(config->pools[i].name, name) == 0)
            return config->pools[i].name;
    return strcmp(name, "admin") == 0 ? "" : config->pools[0].name;
}

static bool want(struct ports *ports, const struct address *address, const char *pool)
{
    struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry)
        if (address_equal(&port->address, address) ||
            (port->activated[0] && address_is_wildcard(&port->address) &&
             port->address.port == address->port))
            break;
    if (!port && !(port = add_port(ports, address)))
        return false;
    port->wanted_by = pool;
    return true;
}

static bool mark_wanted(struct ports *ports, const struct config *config)
{
    bool good = config->admin.family == AF_UNSPEC || want(ports, &config->admin, "");
    for (size_t i = 1; i < config->pool_count; i++)
        for (size_t j = 0; j < config->pools[i].listen_count; j++)
            good &= want(ports, &config->pools[i].listen[j], config->pools[i].name);

    const struct pool_config *first = &config->pools[0];
    bool activated = false;
    struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry) {
        if (!port->activated[0] || port->wanted_by)
            continue;
        port->wanted_by = pool_for_activated(config, port->activated);
        activated |= port->wanted_by == first->name;
    }
    for (size_t j = 0; j < first->listen_count && !(activated && first->listen_is_default); j++)
        good &= want(ports, &first->listen[j], first->name);
    return good;
}

static bool open_new(struct port *port, const struct static_pods *claims, struct error *error)
{
    if (port->listener || port->configured || !port->wanted_by || !port->wanted_by[0] ||
        static_pods_find(claims, &port->address))
        return true;
    int cause = open_port(port);
    if (cause == EADDRINUSE) {
        /* Going from 127.0.0.1:6443 to 0.0.0.0:6443, say, we are in our own way. */
        struct port *other;
        TAILQ_FOREACH (other, &port->ports->all, entry)
            if (!other->wanted_by && other->address.port == port->address.port)
                close_port(other);
        cause = open_port(port);
    }
    return !cause || explain(port, port->wanted_by, cause, error);
}

static void conclude(struct port *port, bool commit)
{
    const char *pool = port->wanted_by;
    port->wanted_by = NULL;
    if (commit && pool) {
        if (port->listener && (!port->configured || strcmp(port->pool, pool) != 0) && pool[0])
            log_info("%s: listening on %s", pool, address_format(&port->address).text);
        text_copy(port->pool, sizeof port->pool, pool);
        port->configured = true;
    } else if (commit || (!port->configured && !port->inherited)) {
        if (port->configured && port->pool[0])
            log_info("%s: no longer listening on %s", port->pool,
                     address_format(&port->address).text);
        close_port(port);
        remove_port(port);
    }
}

bool ports_configure(struct ports *ports, const struct config *config, struct error *error)
{
    struct static_pods claims = ports->claims;
    struct port *port, *next;
    static_pods_read(&claims, config->manifest_dir, NULL);
    bool good = mark_wanted(ports, config) || error_set(error, "out of memory");
    TAILQ_FOREACH (port, &ports->all, entry)
        good = good && open_new(port, &claims, error);
    for (port = TAILQ_FIRST(&ports->all); port; port = next) {
        next = TAILQ_NEXT(port, entry);
        conclude(port, good);
    }
    if (good)
        ports->claims = claims;
    reconcile(ports);
    ports_resume(ports);
    return good;
}

void ports_refresh(struct ports *ports, const struct config *config, struct watcher *watcher)
{
    static_pods_read(&ports->claims, config->manifest_dir, watcher);
    reconcile(ports);
}

void ports_resume(struct ports *ports)
{
    struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry)
        if (port->listener)
            listener_resume(port->listener);
}

bool ports_named_by(const struct ports *ports, const struct host *host)
{
    const struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry)
        if (socket_host_reaches(host, &port->address))
            return true;
    return false;
}

bool ports_reached_by(const struct ports *ports, const struct address *address)
{
    return ports_named_by(ports, &(struct host){.address = *address});
}

size_t ports_count(const struct ports *ports)
{
    size_t count = 0;
    const struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry)
        count++;
    return count;
}

void ports_report(const struct ports *ports, struct pool_report *report)
{
    const struct port *port;
    TAILQ_FOREACH (port, &ports->all, entry) {
        if (strcmp(port->pool, report->name) != 0)
            continue;
        if (!port->listener)
            report->listen_error = port->last_error.text;
        if (report->listen_count < CONFIG_MAX_LISTENERS)
            report->listen[report->listen_count++] = port->address;
    }
}

struct ports *ports_new(struct loop *loop, const struct ports_handlers *handlers, void *owner)
{
    struct ports *ports = calloc(1, sizeof *ports);
    if (!ports)
        return NULL;
    ports->loop = loop;
    ports->handlers = handlers;
    ports->owner = owner;
    TAILQ_INIT(&ports->all);
    timer_init(&ports->retry, loop, reconcile, ports);
    return ports;
}

void ports_free(struct ports *ports)
{
    if (!ports)
        return;
    for (struct port *port = TAILQ_FIRST(&ports->all), *next; port; port = next) {
        next = TAILQ_NEXT(port, entry);
        remove_port(port);
    }
    timer_set(&ports->retry, NEVER);
    free(ports);
}
