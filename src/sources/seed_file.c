#include "sources/seed_file.h"
#include "config/file_text.h"
#include "config/server_file.h"
#include "files/paths.h"
#include "os/log.h"

#include <stdlib.h>
#include <string.h>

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
static void read_copy(struct seed_file *file, const char *path, const char *copy,
                      const struct files *files)
{
    struct buffer text = {0};
    struct error ignored;
    size_t length = strlen(path);
    files_read(files, copy, CONFIG_MAX_BYTES + length + 1, &text, &ignored);
    file->copy_is_read = true;
    if (text.length > length && memcmp(text.data, path, length) == 0 && text.data[length] == '\n') {
        buffer_drop(&text, length + 1);
        take(file, path, &text, &ignored);
    }
    buffer_clear(&text);
}

static void write_copy(const struct seed_file *file, const char *path, const char *copy,
                       struct files *files)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s\n", path);
    buffer_add(&text, file->text.data, file->text.length);
    files_store(files, copy, &text);
    buffer_clear(&text);
}

void seed_file_refresh(struct seed_file *file, const char *pool, const char *path,
                       const char *state_dir, struct files *files)
{
    struct path copy = paths_server_file_copy(state_dir, pool);
    struct buffer text = {0};
    struct error error;
    if (!path) {
        seed_file_clear(file);
        return;
    }
    if (!file->copy_is_read && !file->count && !files_is_pending(files, copy.text))
        read_copy(file, path, copy.text, files);
    bool good = files_read(files, path, CONFIG_MAX_BYTES, &text, &error) == FILE_READ &&
                take(file, path, &text, &error);
    buffer_clear(&text);
    if (!good && file->count)
        error_set(&error, "%s; the last good list stays", error.text);
    if (log_error_change(&file->last_error, LOG_WARNING, pool, good ? NULL : error.text) && good)
        log_info("%s: %s is good again", pool, path);
    if (good)
        write_copy(file, path, copy.text, files);
}
