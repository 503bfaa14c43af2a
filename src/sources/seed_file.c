#include "sources/seed_file.h"
#include "base/random.h"
#include "config/file_text.h"
#include "config/server_file.h"
#include "os/clock.h"
#include "os/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COPY_PREFIX "server-file."
#define RETRY_WRITE (10 * SECOND)

void seed_file_clear(struct seed_file *file)
{
    free(file->hosts);
    buffer_clear(&file->text);
    *file = (struct seed_file){0};
}

/* On success `file` takes over `text`. */
static bool take(struct seed_file *file, const char *path, struct buffer *text, struct error *error)
{
    struct host *hosts;
    size_t count;
    if (file_text_is_cut_short(text, &file->text))
        return error_set(
            error, "%s: its last line looks half written; if it is whole, end it with a newline",
            path);
    if (!server_file_parse(path, text->data, text->length, &hosts, &count, error))
        return false;
    if (!count)
        return error_set(error, "%s: it lists no server", path);
    free(file->hosts);
    buffer_clear(&file->text);
    file->hosts = hosts;
    file->count = count;
    file->text = *text;
    *text = (struct buffer){0};
    return true;
}

/* A copy is the file's path, a newline, and then its bytes. One of another path is not used. */
static void read_copy(struct seed_file *file, const char *path, const char *copy)
{
    struct buffer text = {0};
    struct error ignored;
    size_t length = strlen(path);
    watcher_read(NULL, copy, CONFIG_MAX_BYTES + length + 1, &text, &ignored);
    file->copy_hash = hash_bytes(1, text.data, text.length);
    if (text.length > length && memcmp(text.data, path, length) == 0 && text.data[length] == '\n') {
        buffer_drop(&text, length + 1);
        take(file, path, &text, &ignored);
    }
    buffer_clear(&text);
}

static void write_copy(struct seed_file *file, const char *path, const char *state_dir,
                       const char *name)
{
    struct buffer text = {0};
    struct error error;
    buffer_printf(&text, "%s\n", path);
    buffer_add(&text, file->text.data, file->text.length);
    uint64_t hash = hash_bytes(1, text.data, text.length);
    /* A failed write fires inotify, and would loop if each refresh tried again. */
    if (!text.failed && hash != file->copy_hash && clock_now() >= file->retry_at) {
        bool written = file_replace(state_dir, name, text.data, text.length, &error);
        log_error_change(&file->copy_error, LOG_WARNING,
                         "carrying on without saving the server file", written ? NULL : error.text);
        file->copy_hash = written ? hash : file->copy_hash;
        file->retry_at = written ? 0 : clock_now() + RETRY_WRITE;
    }
    buffer_clear(&text);
}

void seed_file_refresh(struct seed_file *file, const char *pool, const char *path,
                       const char *state_dir, bool read_only, struct watcher *watcher)
{
    char name[sizeof COPY_PREFIX + POOL_NAME_SIZE];
    struct buffer text = {0};
    struct error error;
    if (!path) {
        seed_file_clear(file);
        return;
    }
    snprintf(name, sizeof name, COPY_PREFIX "%s", pool);
    if (!file->copy_hash)
        read_copy(file, path, path_join(state_dir, name).text);
    bool good = watcher_read(watcher, path, CONFIG_MAX_BYTES, &text, &error) == FILE_READ &&
                take(file, path, &text, &error);
    buffer_clear(&text);
    if (!good && file->count)
        error_set(&error, "%s; the last good list stays", error.text);
    if (log_error_change(&file->last_error, LOG_WARNING, pool, good ? NULL : error.text) && good)
        log_info("%s: %s is good again", pool, path);
    if (good && !read_only)
        write_copy(file, path, state_dir, name);
}
