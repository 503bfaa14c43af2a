#include "sources/saved.h"
#include "base/random.h"
#include "format/json.h"
#include "format/saved_list.h"
#include "os/clock.h"
#include "os/log.h"
#include "sources/cluster.h"
#include "upstream/credentials.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RETRY_WRITE (10 * SECOND)
/* A clock that is far off at boot must not age a former server away before it was tried. */
#define MAX_LOADED_AGE (FORMER_MAX_AGE - HOUR)

enum trust {
    TRUST_UNDECIDED,
    TRUST_WITHHELD,  /* the list is not in the pool */
    TRUST_ON_PAROLE, /* there is no CA, but the seeds are those that it was learned from */
    TRUST_FULL,
};

struct saved {
    struct balancer *apiservers;
    const struct seeds *seeds;
    struct saved_list state;
    enum trust trust;
    uint64_t filter, directory, on_disk, unwritten; /* hashes */
    struct timer retry;
    struct error last_error;
};

static uint64_t hash_text(const char *text, size_t length)
{
    return hash_bytes(1, text, length);
}

static void load(struct saved *saved)
{
    const struct config *config = saved->apiservers->context->config;
    struct path path = path_join(config->state_dir, SAVED_LIST_NAME);
    struct buffer text = {0};
    struct error error;
    enum file_result result = file_read(path.text, JSON_MAX_BYTES, &text, &error);
    saved->on_disk = hash_text(text.data, text.length);
    timer_set(&saved->retry, NEVER);
    if (result == FILE_FAILED)
        log_warning("ignoring the saved list: %s", error.text);
    else if (result == FILE_READ && !saved->state.servers.count &&
             !saved_list_parse(text.data, text.length, &saved->state, &error))
        log_warning("ignoring the saved list: %s: %s", path.text, error.text);
    buffer_clear(&text);
}

static void put_in_pool(struct saved *saved)
{
    const struct context *context = saved->apiservers->context;
    const struct saved_list *state = &saved->state;
    struct member members[POOL_MAX_SERVERS];
    usec now = clock_now();
    size_t count = 0;
    for (size_t i = 0; i < state->former_count; i++) {
        int64_t age = CLAMP(clock_wall() - state->former[i].delisted, 0, MAX_LOADED_AGE / SECOND);
        members[count] =
            (struct member){.address = state->former[i].address, .delisted_at = now - age * SECOND};
        count += discovery_admit(context, &members[count]);
    }
    members_set(saved->apiservers->pool, SOURCE_FORMER, members, count, now);
    count = 0;
    for (size_t i = 0; i < state->servers.count; i++) {
        members[count] = (struct member){.address = state->servers.items[i]};
        count += discovery_admit(context, &members[count]);
    }
    members_set(saved->apiservers->pool, SOURCE_SAVED, members, count, now);
}

static bool seeds_are_unchanged(const struct saved *saved)
{
    const struct buffer *then = &saved->state.seeds;
    struct buffer now = {0};
    seeds_list(saved->seeds, &now);
    bool same = hash_text(now.data, now.length) == hash_text(then->data, then->length);
    buffer_clear(&now);
    return same;
}

static enum trust decide(struct saved *saved)
{
    const struct context *context = saved->apiservers->context;
    const struct tls *tls = context->credentials->tls;
    if (!context->config->discovery)
        return TRUST_WITHHELD;
    if (!tls_has_authorities(tls))
        return seeds_are_unchanged(saved) ? TRUST_ON_PAROLE : TRUST_WITHHELD;
    if (saved->state.servers.count &&
        !authorities_overlap(&saved->state.authorities, tls_fingerprints(tls))) {
        log_warning("dropping the learned servers: they belong to a cluster with another CA");
        saved_list_clear(&saved->state);
        unlink(path_join(context->config->state_dir, SAVED_LIST_NAME).text);
        saved->on_disk = 0;
        saved->trust = TRUST_UNDECIDED;
    }
    return TRUST_FULL;
}

void saved_refresh(struct saved *saved)
{
    const struct config *config = saved->apiservers->context->config;
    uint64_t directory = hash_text(config->state_dir, strlen(config->state_dir));
    if (config->discovery && directory != saved->directory) {
        bool had_list = saved->state.servers.count;
        saved->directory = directory;
        load(saved);
        saved->trust = had_list ? saved->trust : TRUST_UNDECIDED;
    }
    uint64_t filter = hash_bytes(config->discovery_port, config->discovery_cidrs,
                                 config->discovery_cidr_count * sizeof(struct cidr));
    enum trust trust = decide(saved);
    if (trust == saved->trust && filter == saved->filter)
        return;
    saved->trust = trust;
    saved->filter = filter;
    members_forget_learned(saved->apiservers->pool, clock_now());
    if (trust != TRUST_WITHHELD)
        put_in_pool(saved);
    else if (config->discovery && saved->state.servers.count)
        log_info("not using the saved list until there is a CA: the seeds have changed");
    balancer_schedule(saved->apiservers);
}

/* It is saved as the cluster gave it, so that a wrong `discovery-port` can be taken back. */
static struct address advertised(const struct server *server)
{
    struct address address = server->address;
    address.port = server->advertised_port ? server->advertised_port : address.port;
    return address;
}

/* A time that was saved before stays as it is, so that the text changes only with the list. */
static struct former describe_former(const struct saved_list *old, const struct server *server)
{
    struct address address = advertised(server);
    for (size_t i = 0; i < old->former_count; i++)
        if (address_equal(&old->former[i].address, &address))
            return old->former[i];
    return (struct former){address,
                           MAX(clock_wall() - (clock_now() - server->delisted_at) / SECOND, 0)};
}

static void take_from_pool(struct saved *saved)
{
    const struct buffer *authorities =
        tls_fingerprints(saved->apiservers->context->credentials->tls);
    struct saved_list state = {0};
    const struct server *server;
    POOL_FOREACH (server, saved->apiservers->pool) {
        struct address address = advertised(server);
        if (server->sources & (SOURCE_BIT(SOURCE_CLUSTER) | SOURCE_BIT(SOURCE_SAVED)))
            address_set_add(&state.servers, &address);
        else if ((server->sources & SOURCE_BIT(SOURCE_FORMER)) &&
                 state.former_count < FORMER_MAX_COUNT)
            state.former[state.former_count++] = describe_former(&saved->state, server);
    }
    /* What `discovery-cidr` leaves out stays saved, so that a wrong range can be taken back too. */
    for (size_t i = 0; i < saved->state.servers.count; i++) {
        const struct address *old = &saved->state.servers.items[i];
        if (!discovery_admit(saved->apiservers->context, &(struct member){.address = *old}))
            address_set_add(&state.servers, old);
    }
    buffer_add(&state.authorities, authorities->data, authorities->length);
    seeds_list(saved->seeds, &state.seeds);
    bool good = state.servers.count && !state.authorities.failed && !state.seeds.failed;
    saved_list_clear(good ? &saved->state : &state);
    if (good)
        saved->state = state;
}

static void write_out(void *owner)
{
    struct saved *saved = owner;
    struct buffer text = {0};
    struct error error = {"out of memory"};
    if (saved->trust != TRUST_FULL || !saved->state.servers.count)
        return;
    saved_list_print(&saved->state, &text);
    uint64_t hash = hash_text(text.data, text.length);
    if (hash == saved->unwritten && saved->retry.at != NEVER) {
        /* Not yet: a try touches the directory, which a watcher may take for news. */
    } else if (!text.failed && (hash == saved->on_disk ||
                                file_replace(saved->apiservers->context->config->state_dir,
                                             SAVED_LIST_NAME, text.data, text.length, &error))) {
        saved->on_disk = hash;
        timer_set(&saved->retry, NEVER);
        if (log_error_change(&saved->last_error, LOG_INFO, "", NULL))
            log_info("the server list can be saved again");
    } else {
        log_error_change(&saved->last_error, LOG_WARNING,
                         "carrying on without saving the server list", error.text);
        saved->unwritten = hash;
        timer_set(&saved->retry, clock_now() + RETRY_WRITE);
    }
    buffer_clear(&text);
}

void saved_follow_pool(struct saved *saved)
{
    if (saved->trust != TRUST_FULL)
        return;
    take_from_pool(saved);
    write_out(saved);
}

void saved_export(struct saved *saved, struct buffer *out)
{
    if (saved->state.servers.count)
        saved_list_print(&saved->state, out);
}

void saved_import(struct saved *saved, const struct buffer *text)
{
    struct saved_list state = {0};
    struct error ignored;
    if (!saved_list_parse(text->data, text->length, &state, &ignored))
        return;
    saved_list_clear(&saved->state);
    saved->state = state;
}

struct saved *saved_new(struct balancer *apiservers, const struct seeds *seeds)
{
    struct saved *saved = calloc(1, sizeof *saved);
    if (!saved)
        return NULL;
    saved->apiservers = apiservers;
    saved->seeds = seeds;
    timer_init(&saved->retry, apiservers->context->loop, write_out, saved);
    return saved;
}

void saved_free(struct saved *saved)
{
    if (!saved)
        return;
    timer_set(&saved->retry, NEVER);
    saved_list_clear(&saved->state);
    free(saved);
}
