#include "sources/drained.h"
#include "config/server_file.h"
#include "os/log.h"

#include <stdlib.h>

static void publish(void *owner)
{
    struct drained *drained = owner;
    size_t most = drained->entry_count, count = 0;
    for (size_t i = 0; i < drained->entry_count; i++)
        most += drained->names[i] ? drained->names[i]->dns.count : 0;
    struct host *hosts = calloc(most + 1, sizeof *hosts), *old = drained->hosts;
    if (!hosts)
        return;
    for (size_t i = 0; i < drained->entry_count; i++) {
        hosts[count++] = drained->entries[i];
        for (size_t j = 0; drained->names[i] && j < drained->names[i]->dns.count; j++) {
            hosts[count].address = drained->names[i]->dns.addresses[j];
            hosts[count++].address.port = drained->entries[i].address.port;
        }
    }
    drained->hosts = hosts;
    drained->count = count;
    drained->changed(drained->owner);
    free(old);
}

static void free_entries(struct drained *drained)
{
    for (size_t i = 0; i < drained->entry_count; i++)
        name_free(drained->names[i]);
    free(drained->names);
    free(drained->entries);
}

/* Takes over `entries`. A name that stays keeps its addresses. */
static bool replace(struct drained *drained, struct host *entries, size_t count,
                    struct error *error)
{
    struct name **names = calloc(count + 1, sizeof(struct name *));
    if (!names) {
        free(entries);
        return error_set(error, "out of memory");
    }
    bool changed = count != drained->entry_count;
    for (size_t i = 0; i < drained->entry_count; i++) {
        size_t index = host_find(entries, count, &drained->entries[i]);
        if (index == count) {
            log_info("%s is no longer drained", drain_entry_format(&drained->entries[i]).text);
            continue;
        }
        names[index] = drained->names[i];
        drained->names[i] = NULL;
    }
    for (size_t i = 0; i < count; i++) {
        if (entries[i].name[0] && !names[i])
            names[i] = name_new(drained->upstream->loop, drained->upstream->files, entries[i].name,
                                (struct name_handlers){.changed = publish}, drained);
        if (host_find(drained->entries, drained->entry_count, &entries[i]) < drained->entry_count)
            continue;
        changed = true;
        log_info("%s is drained for maintenance", drain_entry_format(&entries[i]).text);
    }
    free_entries(drained);
    drained->entries = entries;
    drained->names = names;
    drained->entry_count = count;
    if (changed)
        publish(drained);
    return true;
}

void drained_refresh(struct drained *drained, const char *path)
{
    struct buffer text = {0};
    struct host *entries = NULL;
    size_t count = 0;
    struct error error;
    if (files_is_pending(drained->upstream->files, path))
        return;
    enum file_result result =
        files_read(drained->upstream->files, path, CONFIG_MAX_BYTES, &text, &error);
    bool good = (result == FILE_ABSENT ||
                 (result == FILE_READ &&
                  drain_file_parse(path, text.data, text.length, &entries, &count, &error))) &&
                replace(drained, entries, count, &error);
    buffer_clear(&text);
    if (!good && drained->entry_count)
        error_set(&error, "%s; the last good list stays", error.text);
    if (log_error_change(&drained->last_error, LOG_WARNING, "drain-file",
                         good ? NULL : error.text) &&
        good)
        log_info("drain-file: %s is good again", path);
}

void drained_clear(struct drained *drained)
{
    free_entries(drained);
    free(drained->hosts);
    *drained = (struct drained){0};
}

const char *drained_error(const struct drained *drained)
{
    if (drained->last_error.text[0])
        return drained->last_error.text;
    for (size_t i = 0; i < drained->entry_count; i++)
        if (drained->names[i] && drained->names[i]->last_error.text[0])
            return drained->names[i]->last_error.text;
    return NULL;
}
