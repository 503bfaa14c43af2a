#include "sources/seed_file.h"
#include "config/config.h"
#include "config/server_file.h"
#include "os/log.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void seed_file_clear(struct seed_file *file)
{
    free(file->hosts);
    buffer_clear(&file->text);
    *file = (struct seed_file){0};
}

/* 192.0.2.1 is a good address, and also the first half of 192.0.2.12. */
static bool is_cut_short(const struct buffer *text, const struct buffer *before)
{
    return text->length && text->length < before->length &&
           memcmp(text->data, before->data, text->length) == 0 &&
           !isspace((unsigned char)text->data[text->length - 1]) &&
           !isspace((unsigned char)before->data[text->length]);
}

static bool load(struct seed_file *file, const char *path, struct watcher *watcher,
                 struct seed_file *loaded, struct error *error)
{
    struct buffer *text = &loaded->text;
    if (watcher_read(watcher, path, CONFIG_MAX_BYTES, text, error) != FILE_READ)
        return false;
    if (is_cut_short(text, &file->text))
        return error_set(
            error, "%s: its last line looks half written; if it is whole, end it with a newline",
            path);
    return server_file_parse(path, text->data, text->length, &loaded->hosts, &loaded->count,
                             error) &&
           (loaded->count || error_set(error, "%s: it lists no server", path));
}

void seed_file_refresh(struct seed_file *file, const char *pool, const char *path,
                       struct watcher *watcher)
{
    struct seed_file loaded = {0};
    struct error cause, error;
    if (!path || load(file, path, watcher, &loaded, &cause)) {
        if (path && file->last_error.text[0])
            log_info("%s: %s is good again", pool, path);
        seed_file_clear(file);
        *file = loaded;
        return;
    }
    seed_file_clear(&loaded);
    error_set(&error, "%s%s", cause.text, file->count ? "; the last good list stays" : "");
    log_error_change(&file->last_error, LOG_WARNING, pool, error.text);
}
