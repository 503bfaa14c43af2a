#include "sources/saved.h"
#include "base/random.h"
#include "format/json.h"
#include "format/saved_list.h"
#include "os/clock.h"
#include "os/log.h"
#include "sources/cluster.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RETRY_WRITE (10 * SECOND)

struct saved {
    const struct upstream *upstream;
    struct pool *pool;
    const struct config *config;
    bool read_only;
    struct saved_list list;
    bool published; /* the pool reflects the list, under this trust and filter */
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
    struct path path = path_join(saved->config->state_dir, SAVED_LIST_NAME);
    struct buffer text = {0};
    struct error error;
    enum file_result result = file_read(path.text, JSON_MAX_BYTES, &text, &error);
    saved->on_disk = hash_text(text.data, text.length);
    timer_set(&saved->retry, NEVER);
    if (result == FILE_FAILED)
        log_warning("ignoring the saved list: %s", error.text);
    else if (result == FILE_READ && !saved->list.servers.count &&
             !saved_list_parse(text.data, text.length, &saved->list, &error))
        log_warning("ignoring the saved list: %s: %s", path.text, error.text);
    buffer_clear(&text);
}

static void publish(struct saved *saved)
{
    const struct saved_list *list = &saved->list;
    const struct routes *routes = saved->upstream->routes;
    struct member members[POOL_MAX_SERVERS];
    usec now = clock_now();
    size_t count = 0;
    members_forget_learned(saved->pool, now);
    if (saved->trust == TRUST_NONE) {
        if (saved->config->discovery && list->servers.count)
            log_info("not using the saved list until there is a CA: the seeds have changed");
        return;
    }
    for (size_t i = 0; i < list->former_count; i++) {
        members[count] =
            (struct member){.address = list->former[i].address,
                            .delisted_at = saved_delisted_at(&list->former[i], clock_wall(), now)};
        count += cluster_admit(saved->config, routes, &members[count].address);
    }
    members_set(saved->pool, SOURCE_FORMER, members, count, now);
    count = 0;
    for (size_t i = 0; i < list->servers.count; i++) {
        members[count] = (struct member){.address = list->servers.items[i]};
        count += cluster_admit(saved->config, routes, &members[count].address);
    }
    members_set(saved->pool, SOURCE_SAVED, members, count, now);
}

static void write_list(void *owner)
{
    struct saved *saved = owner;
    struct buffer text = {0};
    struct error error = {"out of memory"};
    if (saved->read_only || saved->trust != TRUST_VERIFIED || !saved->list.servers.count)
        return;
    saved_list_print(&saved->list, &text);
    uint64_t hash = hash_text(text.data, text.length);
    if (hash == saved->unwritten && saved->retry.at != NEVER) {
        /* Wait for the retry timer: a failed write fires inotify, and would loop. */
    } else if (!text.failed &&
               (hash == saved->on_disk || file_replace(saved->config->state_dir, SAVED_LIST_NAME,
                                                       text.data, text.length, &error))) {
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

static void discard(struct saved *saved)
{
    log_warning("dropping the learned servers: they belong to a cluster with another CA");
    saved_list_clear(&saved->list);
    if (!saved->read_only)
        unlink(path_join(saved->config->state_dir, SAVED_LIST_NAME).text);
    saved->on_disk = 0;
    saved->published = false;
}

void saved_refresh(struct saved *saved, const struct config *config, const struct buffer *seeds)
{
    const struct buffer *authorities = tls_fingerprints(saved->upstream->credentials->tls);
    uint64_t directory = hash_text(config->state_dir, strlen(config->state_dir));
    uint64_t filter = hash_bytes(config->discovery_port, config->discovery_cidrs,
                                 config->discovery_cidr_count * sizeof(struct cidr));
    saved->config = config;
    if (config->discovery && directory != saved->directory) {
        saved->directory = directory;
        saved->published &= saved->list.servers.count > 0;
        load(saved);
    }
    enum trust trust =
        config->discovery ? saved_list_trust(&saved->list, authorities, seeds) : TRUST_NONE;
    if (trust == TRUST_OTHER_CLUSTER) {
        discard(saved);
        trust = TRUST_VERIFIED;
    }
    bool changed = !saved->published || trust != saved->trust || filter != saved->filter;
    saved->published = true;
    saved->trust = trust;
    saved->filter = filter;
    if (changed)
        publish(saved);
    if (trust != TRUST_VERIFIED)
        return;
    buffer_assign(&saved->list.authorities, authorities);
    buffer_assign(&saved->list.seeds, seeds);
    write_list(saved);
}

void saved_record(struct saved *saved, const struct address_set *listed)
{
    saved_list_update(&saved->list, listed, clock_wall());
    write_list(saved);
}

void saved_export(struct saved *saved, struct buffer *out)
{
    if (saved->list.servers.count)
        saved_list_print(&saved->list, out);
}

void saved_import(struct saved *saved, const struct buffer *text)
{
    struct saved_list list = {0};
    struct error ignored;
    if (!saved_list_parse(text->data, text->length, &list, &ignored))
        return;
    saved_list_clear(&saved->list);
    saved->list = list;
}

struct saved *saved_new(const struct upstream *upstream, struct pool *apiservers, bool read_only)
{
    struct saved *saved = calloc(1, sizeof *saved);
    if (!saved)
        return NULL;
    *saved = (struct saved){.upstream = upstream, .pool = apiservers, .read_only = read_only};
    timer_init(&saved->retry, upstream->loop, write_list, saved);
    return saved;
}

void saved_free(struct saved *saved)
{
    if (!saved)
        return;
    timer_set(&saved->retry, NEVER);
    saved_list_clear(&saved->list);
    free(saved);
}
