#include "sources/saved.h"
#include "base/random.h"
#include "format/json.h"
#include "format/saved_list.h"
#include "os/clock.h"
#include "os/log.h"
#include "policy/evidence/home.h"
#include "sources/candidates.h"
#include "sources/cluster.h"

#include <stdlib.h>
#include <string.h>

struct saved {
    const struct upstream *upstream;
    struct pool *pool;
    const struct config *config;
    struct saved_list list;
    struct membership node;
    struct candidates *candidates;
    struct address_set verified; /* candidates that have passed under the present CA, as dialled */
    bool published;              /* the pool reflects the list, under this trust and filter */
    enum trust trust;
    struct error read_error;
    uint64_t filter, directory; /* hashes */
};

/* Returns false if it should be read again. */
static bool load(struct saved *saved, const char *path)
{
    struct buffer text = {0};
    struct error error;
    enum file_result result =
        files_read(saved->upstream->files, path, JSON_MAX_BYTES, &text, &error);
    log_error_change(&saved->read_error, LOG_WARNING, "ignoring the saved list",
                     result == FILE_FAILED ? error.text : NULL);
    if (result == FILE_READ && !saved->list.servers.count &&
        !saved_list_parse(text.data, text.length, &saved->list, &error))
        log_warning("ignoring the saved list: %s: %s", path, error.text);
    buffer_clear(&text);
    return result != FILE_FAILED;
}

/* The list's entries of one source, as they would be dialled. Those that may go into the pool are
 * returned, and those that must first be verified are added to `candidates`. */
static size_t gather(const struct saved *saved, enum source source, struct member *members,
                     struct address_set *candidates)
{
    const struct saved_list *list = &saved->list;
    size_t count = 0, total = source == SOURCE_SAVED ? list->servers.count : list->former_count;
    for (size_t i = 0; saved->trust != TRUST_NONE && i < total; i++) {
        struct member member = {.address = list->servers.items[i]};
        bool other_ca = saved->trust == TRUST_OTHER_CA;
        if (source == SOURCE_FORMER) {
            member.address = list->former[i].address;
            member.delisted_at = saved_delisted_at(&list->former[i], clock_wall(), clock_now());
            other_ca |= list->former[i].other_ca;
        }
        if (!cluster_admit(saved->config, saved->upstream->routes, &member.address))
            continue;
        if (!other_ca || address_set_has(&saved->verified, &member.address))
            members[count++] = member;
        else if (saved->node.authorities.length)
            address_set_add(candidates, &member.address);
    }
    return count;
}

static void publish(struct saved *saved, bool to_pool)
{
    struct member members[POOL_MAX_SERVERS];
    struct address_set candidates = {0};
    if (to_pool)
        members_forget_learned(saved->pool, clock_now());
    for (enum source source = SOURCE_SAVED; source <= SOURCE_FORMER; source++) {
        size_t count = gather(saved, source, members, &candidates);
        if (to_pool)
            members_set(saved->pool, source, members, count, clock_now());
    }
    for (size_t i = 0; i < saved->list.former_count; i++) {
        const struct former *former = &saved->list.former[i];
        struct server *server = cluster_find(saved->pool, saved->config, former->address);
        if (server && former->apart)
            home_recall_apart(server, clock_now());
    }
    candidates_set(saved->candidates, &candidates);
}

static void on_verified(const struct address *address, void *owner)
{
    struct saved *saved = owner;
    struct member members[POOL_MAX_SERVERS];
    address_set_add(&saved->verified, address);
    struct server *server =
        members_get(saved->pool, &(struct member){.address = *address}, clock_now());
    for (enum source source = SOURCE_SAVED; server && source <= SOURCE_FORMER; source++)
        for (size_t i = gather(saved, source, members, &(struct address_set){0}); i--;)
            if (address_equal(&members[i].address, address) && !(server->sources & SOURCES_LEARNED))
                members_restore(server, source, clock_now());
}

static void write_list(struct saved *saved)
{
    struct buffer text = {0};
    if (!saved->config->discovery || !saved->list.learned_as.authorities.length)
        return;
    saved_list_print(&saved->list, &text);
    files_store(saved->upstream->files, path_join(saved->config->state_dir, SAVED_LIST_NAME).text,
                &text);
    buffer_clear(&text);
}

/* The list is now known to be this node's cluster's. */
static void confirm(struct saved *saved)
{
    buffer_assign(&saved->list.learned_as.authorities, &saved->node.authorities);
    buffer_assign(&saved->list.learned_as.seeds, &saved->node.seeds);
    saved->list.superseded = 0;
    write_list(saved);
}

static void log_trust(const struct saved *saved)
{
    if (!saved->config->discovery || !saved->list.servers.count)
        return;
    if (saved->trust == TRUST_NONE)
        log_info("not using the saved list until there is a CA: the node may have moved");
    else if (saved->trust == TRUST_OTHER_CA)
        log_warning("the saved servers were learned under another CA: each is used only once the "
                    "present CA verifies it");
}

void saved_refresh(struct saved *saved, const struct config *config, const struct buffer *seeds)
{
    const struct credentials *credentials = saved->upstream->credentials;
    const struct buffer *authorities = tls_fingerprints(credentials->tls);
    struct path path = path_join(config->state_dir, SAVED_LIST_NAME);
    uint64_t directory = hash_bytes(1, path.text, strlen(path.text));
    uint64_t filter = hash_bytes(config->discovery_port, config->discovery_cidrs,
                                 config->discovery_cidr_count * sizeof(struct cidr));
    bool new_ca = !buffer_equal(&saved->node.authorities, authorities);
    bool was_reset = saved->node.client && !credentials->kubeconfig;
    saved->config = config;
    candidates_configure(saved->candidates, &config->pools[0]);
    saved->node.client = credentials_client_hash(credentials);
    buffer_assign(&saved->node.authorities, authorities);
    buffer_assign(&saved->node.seeds, seeds);
    if (config->discovery && directory != saved->directory &&
        !files_is_pending(saved->upstream->files, path.text)) {
        saved->published &= saved->list.servers.count > 0;
        saved->directory = load(saved, path.text) ? directory : 0;
    }
    if (was_reset || (saved->node.client && !saved_list_binds(&saved->list, &saved->node)))
        saved->list.cluster = 0;
    home_set(saved->pool, saved->list.cluster,
             saved->list.cluster && saved->node.client != saved->list.learned_as.client,
             clock_now());
    enum trust trust =
        config->discovery ? saved_list_trust(&saved->list, &saved->node) : TRUST_NONE;
    bool changed = !saved->published || trust != saved->trust || filter != saved->filter ||
                   (new_ca && trust == TRUST_OTHER_CA);
    saved->published = true;
    saved->trust = trust;
    saved->filter = filter;
    if (new_ca)
        saved->verified.count = 0;
    if (changed)
        log_trust(saved);
    if (changed || new_ca)
        publish(saved, changed);
    if (trust == TRUST_VERIFIED && saved->list.servers.count)
        confirm(saved);
    else if (saved->list.servers.count)
        write_list(saved);
}

void saved_record(struct saved *saved, const struct address_set *listed)
{
    bool changed = saved->trust != TRUST_VERIFIED;
    size_t former_count = saved->list.former_count;
    saved_list_update(&saved->list, listed, &saved->node, clock_wall());
    for (size_t i = 0; i < saved->list.former_count; i++) {
        struct former *former = &saved->list.former[i];
        const struct server *server = cluster_find(saved->pool, saved->config, former->address);
        former->apart = server && server->allegiance.apart;
    }
    saved->list.cluster = saved->pool->belonging.cluster;
    home_set(saved->pool, saved->list.cluster, false, clock_now());
    saved->list.learned_as.client = saved->node.client;
    saved->trust = TRUST_VERIFIED;
    confirm(saved);
    if (changed || former_count != saved->list.former_count)
        publish(saved, changed);
}

void saved_follow_health(struct saved *saved)
{
    candidates_follow_health(saved->candidates);
    if (saved->trust != TRUST_OTHER_CA || saved->verified.count || !saved->list.servers.count ||
        !pool_count_usable(saved->pool) || !saved_list_supersede(&saved->list, clock_wall()))
        return;
    write_list(saved);
    if (!saved->list.servers.count)
        publish(saved, false);
}

bool saved_is_checked(const struct saved *saved)
{
    return candidates_are_checked(saved->candidates);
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

struct saved *saved_new(const struct upstream *upstream, struct pool *apiservers)
{
    struct saved *saved = calloc(1, sizeof *saved);
    if (!saved)
        return NULL;
    *saved = (struct saved){.upstream = upstream, .pool = apiservers};
    if ((saved->candidates = candidates_new(upstream, apiservers, on_verified, saved)))
        return saved;
    free(saved);
    return NULL;
}

void saved_free(struct saved *saved)
{
    if (!saved)
        return;
    candidates_free(saved->candidates);
    buffer_clear(&saved->node.authorities);
    buffer_clear(&saved->node.seeds);
    saved_list_clear(&saved->list);
    free(saved);
}
