#include "sources/seeds.h"
#include "daemon/listeners.h"
#include "os/clock.h"
#include "os/log.h"
#include "policy/choice.h"
#include "policy/members.h"
#include "sources/seed_file.h"
#include "upstream/credentials.h"
#include "upstream/name.h"
#include "upstream/routes.h"

#include <stdlib.h>
#include <string.h>

#define MAX_HOSTS ((size_t)2 * POOL_MAX_SERVERS)

struct seeds {
    struct balancer *balancer;
    struct seed_file file;
    struct host fallback; /* the kubeconfig's server */
    bool has_fallback;
    bool file_is_wanting; /* there is a server file, but it leads to no address so far */
    struct name **names;
    size_t name_count;
    struct error last_error;
};

struct hosts {
    const struct host *items;
    size_t count;
};

static struct hosts hosts_of(const struct seeds *seeds, enum source source)
{
    const struct pool_config *config = seeds->balancer->config;
    if (source == SOURCE_FILE)
        return (struct hosts){seeds->file.hosts, seeds->file.count};
    if (seeds->has_fallback)
        return (struct hosts){&seeds->fallback, 1};
    return (struct hosts){config->seeds, config->seed_count};
}

static struct name **find_name(struct name **names, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (names[i] && strcmp(names[i]->text, text) == 0)
            return &names[i];
    return NULL;
}

/* One source's members, as they are gathered. */
struct roll {
    struct member members[POOL_MAX_SERVERS];
    size_t count;
    struct error *last_error;
};

static void enrol(const struct seeds *seeds, struct roll *roll, const struct host *host,
                  struct address address)
{
    address.port = host->address.port;
    if (address.family != AF_UNSPEC && !address_can_serve(&address))
        error_set(roll->last_error, "%s leads to %s, which can't be a server",
                  host_format(host).text, address_format(&address).text);
    else if (ports_reached_by(seeds->balancer->context->ports, &address))
        error_set(roll->last_error, "%s is apilb's own listener, so it is not used",
                  host_format(host).text);
    else if (roll->count == POOL_MAX_SERVERS)
        error_set(roll->last_error, "the seeds are over the limit of %d servers", POOL_MAX_SERVERS);
    else
        roll->members[roll->count++] =
            (struct member){.address = address, .name = host->name[0] ? host->name : NULL};
}

static void gather(const struct seeds *seeds, enum source source, struct roll *roll)
{
    struct hosts hosts = hosts_of(seeds, source);
    for (const struct host *host = hosts.items; hosts.count--; host++) {
        struct name **found = find_name(seeds->names, seeds->name_count, host->name);
        const struct name *name = found ? *found : NULL;
        for (size_t i = 0; name && i < name->count; i++)
            enrol(seeds, roll, host, name->addresses[i]);
        /* Behind a proxy, it may be that only the proxy can resolve outside names. */
        bool left_to_proxy =
            name && !name->count && name->last_error.text[0] &&
            routes_find(seeds->balancer->context->routes, host->name, &host->address).proxied;
        if (!host->name[0] || left_to_proxy)
            enrol(seeds, roll, host, host->address);
    }
}

/* A server keeps one name. It should be the one that `no-proxy`, or else `prefer`, speaks of. */
static bool has_weightier_name(const struct seeds *seeds, const struct member *a,
                               const struct member *b)
{
    struct routes *routes = seeds->balancer->context->routes;
    const struct rules *rules = &seeds->balancer->config->rules;
    if (!a->name || !b->name)
        return a->name;
    bool proxied = routes_find(routes, a->name, &a->address).proxied;
    if (proxied != routes_find(routes, b->name, &b->address).proxied)
        return !proxied;
    return choice_preference(rules, a->name, &a->address) <
           choice_preference(rules, b->name, &b->address);
}

/* Gives `member` the name of any other seed for its address, if that one matters more. */
static void compare_names(const struct seeds *seeds, struct member *member, const struct roll *roll)
{
    for (const struct member *other = roll->members; other < roll->members + roll->count; other++)
        if (other->name != member->name && member->address.family != AF_UNSPEC &&
            address_equal(&other->address, &member->address) &&
            has_weightier_name(seeds, other, member))
            member->name = other->name;
}

static void publish_roll(struct seeds *seeds, enum source source, struct roll *roll,
                         const struct roll *other)
{
    for (size_t i = 0; i < roll->count; i++) {
        compare_names(seeds, &roll->members[i], roll);
        compare_names(seeds, &roll->members[i], other);
    }
    if (!members_set(seeds->balancer->pool, source, roll->members, roll->count, clock_now()))
        error_set(roll->last_error, "there is no memory or room for every seed");
}

static void publish(void *owner)
{
    struct seeds *seeds = owner;
    struct error trouble = {0};
    struct roll configured = {.last_error = &trouble}, filed = {.last_error = &trouble};
    if (seeds->balancer->retired || seeds->balancer->config->port)
        return;
    gather(seeds, SOURCE_SEED, &configured);
    gather(seeds, SOURCE_FILE, &filed);
    publish_roll(seeds, SOURCE_SEED, &configured, &filed);
    seeds->file_is_wanting = seeds->balancer->config->server_file && !filed.count;
    if (!seeds->file_is_wanting)
        publish_roll(seeds, SOURCE_FILE, &filed, &configured);
    log_error_change(&seeds->last_error, LOG_WARNING, seeds->balancer->config->name,
                     trouble.text[0] ? trouble.text : NULL);
    balancer_schedule(seeds->balancer);
}

static bool leads_elsewhere(const char *name, struct address address, void *owner)
{
    const struct seeds *seeds = owner;
    for (enum source source = SOURCE_SEED; source <= SOURCE_FILE; source++) {
        struct hosts hosts = hosts_of(seeds, source);
        for (const struct host *host = hosts.items; hosts.count--; host++) {
            address.port = host->address.port;
            if (strcmp(host->name, name) == 0 &&
                !ports_reached_by(seeds->balancer->context->ports, &address))
                return true;
        }
    }
    return false;
}

static void free_names(struct seeds *seeds)
{
    for (size_t i = 0; i < seeds->name_count; i++)
        name_free(seeds->names[i]);
    free(seeds->names);
}

/* Names that are still wanted keep their addresses and their schedule. */
static void review_names(struct seeds *seeds)
{
    size_t most = hosts_of(seeds, SOURCE_SEED).count + hosts_of(seeds, SOURCE_FILE).count,
           count = 0;
    struct name **names = calloc(most + 1, sizeof(struct name *));
    if (!names)
        return;
    for (enum source source = SOURCE_SEED; source <= SOURCE_FILE; source++) {
        struct hosts hosts = hosts_of(seeds, source);
        for (const struct host *host = hosts.items; hosts.count--; host++) {
            if (!host->name[0] || find_name(names, count, host->name))
                continue;
            struct name **old = find_name(seeds->names, seeds->name_count, host->name);
            names[count] =
                old ? *old : name_new(seeds->balancer->context->loop, host->name, publish, seeds);
            if (names[count])
                names[count++]->admits = leads_elsewhere;
            if (old)
                *old = NULL;
        }
    }
    free_names(seeds);
    seeds->names = names;
    seeds->name_count = count;
}

/* The old server stays if the kubeconfig vanishes, or comes to name apilb. */
static void review_fallback(struct seeds *seeds)
{
    const struct context *context = seeds->balancer->context;
    const struct pool_config *config = seeds->balancer->config;
    const struct kubeconfig *kubeconfig = context->credentials->kubeconfig;
    if (config != &context->config->pools[0] || config->seed_count || config->server_file) {
        seeds->has_fallback = false;
    } else if (kubeconfig && kubeconfig->has_server &&
               !ports_named_by(context->ports, &kubeconfig->server)) {
        seeds->fallback = kubeconfig->server;
        seeds->has_fallback = true;
    }
}

void seeds_refresh(struct seeds *seeds, struct watcher *watcher)
{
    const struct pool_config *config = seeds->balancer->config;
    review_fallback(seeds);
    seed_file_refresh(&seeds->file, config->name, config->server_file, watcher);
    review_names(seeds);
    publish(seeds);
}

static bool leads_to(const struct name *name, const struct server *server)
{
    struct address address = server->address;
    address.port = 0;
    for (size_t i = 0; i < name->count; i++)
        if (address_equal(&name->addresses[i], &address))
            return true;
    return strcmp(server->name, name->text) == 0;
}

void seeds_follow_health(struct seeds *seeds)
{
    for (size_t i = 0; i < seeds->name_count; i++) {
        bool hope = false;
        const struct server *server;
        POOL_FOREACH (server, seeds->balancer->pool)
            hope |= leads_to(seeds->names[i], server) &&
                    (server->health.usable || server->health.state == STATE_UNKNOWN);
        name_set_urgent(seeds->names[i], !hope);
    }
}

void seeds_recall_filed(struct seeds *seeds, struct server *server)
{
    if (seeds->file_is_wanting)
        members_restore(server, SOURCE_FILE, clock_now());
}

void seeds_recall(struct seeds *seeds, const char *name, const struct address *address)
{
    struct name **found = find_name(seeds->names, seeds->name_count, name);
    if (!found || address->family == AF_UNSPEC)
        return;
    name_recall(*found, address);
    publish(seeds);
}

static int compare_hosts(const void *a, const void *b)
{
    return strcmp(host_format(*(const struct host *const *)a).text,
                  host_format(*(const struct host *const *)b).text);
}

void seeds_list(const struct seeds *seeds, struct buffer *out)
{
    const struct host *all[MAX_HOSTS];
    size_t count = 0;
    for (enum source source = SOURCE_SEED; source <= SOURCE_FILE; source++) {
        struct hosts hosts = hosts_of(seeds, source);
        for (size_t i = 0; i < hosts.count && count < MAX_HOSTS; i++)
            all[count++] = &hosts.items[i];
    }
    qsort(all, count, sizeof(const struct host *), compare_hosts);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || !host_equal(all[i], all[i - 1]))
            buffer_printf(out, "%s\n", host_format(all[i]).text);
}

const char *seeds_trouble(const struct seeds *seeds)
{
    if (seeds->file.last_error.text[0])
        return seeds->file.last_error.text;
    for (size_t i = 0; i < seeds->name_count; i++)
        if (seeds->names[i]->last_error.text[0])
            return seeds->names[i]->last_error.text;
    return seeds->last_error.text;
}

struct seeds *seeds_new(struct balancer *balancer)
{
    struct seeds *seeds = calloc(1, sizeof *seeds);
    if (seeds)
        seeds->balancer = balancer;
    return seeds;
}

void seeds_free(struct seeds *seeds)
{
    if (!seeds)
        return;
    free_names(seeds);
    seed_file_clear(&seeds->file);
    free(seeds);
}
