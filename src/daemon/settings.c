#include "daemon/settings.h"
#include "os/file.h"
#include "os/log.h"

#define LAST_GOOD_NAME "last-good.yaml"

static struct config *parse(struct flags flags, const struct buffer *text, struct error *error)
{
    const char *path = config_path_flag(flags.count, flags.items);
    struct config_input input = {.flag_count = flags.count,
                                 .flags = flags.items,
                                 .path = path ? path : DEFAULT_CONFIG_PATH,
                                 .text = text->data,
                                 .length = text->length};
    return config_new(&input, error);
}

struct config *settings_load(struct flags flags, struct buffer *text, struct error *error)
{
    const char *path = config_path_flag(flags.count, flags.items);
    struct buffer own = {0};
    text = text ? text : &own;
    enum file_result result =
        file_read(path ? path : DEFAULT_CONFIG_PATH, CONFIG_MAX_BYTES, text, error);
    bool good = result == FILE_READ || (result == FILE_ABSENT && !path);
    struct config *config = good ? parse(flags, text, error) : NULL;
    buffer_clear(&own);
    return config;
}

/* The copy is needed when the file is broken, so only the flags can give its `state-dir`. Returns
 * the configuration of the flags alone. */
static struct config *read_last_good(struct flags flags, struct buffer *text)
{
    struct error ignored;
    struct config *from_flags = parse(flags, &(struct buffer){0}, &ignored);
    if (from_flags)
        file_read(path_join(from_flags->state_dir, LAST_GOOD_NAME).text, CONFIG_MAX_BYTES, text,
                  &ignored);
    return from_flags;
}

void settings_keep_as_last_good(struct flags flags, const struct buffer *text)
{
    struct buffer kept = {0};
    struct error error;
    struct config *from_flags = read_last_good(flags, &kept);
    bool same = kept.data && buffer_equal(&kept, text);
    if (from_flags && !same &&
        !file_replace(from_flags->state_dir, LAST_GOOD_NAME, text->data, text->length, &error))
        log_warning("can't keep a copy of the configuration to fall back on: %s", error.text);
    config_free(from_flags);
    buffer_clear(&kept);
}

struct config *settings_load_last_good(struct flags flags)
{
    struct buffer text = {0};
    struct error ignored;
    config_free(read_last_good(flags, &text));
    struct config *config = text.data ? parse(flags, &text, &ignored) : NULL;
    buffer_clear(&text);
    return config;
}
