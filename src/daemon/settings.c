#include "daemon/settings.h"
#include "files/paths.h"

static struct config *load(struct flags flags, const struct files *files, const char *path,
                           bool optional, struct error *error)
{
    struct buffer text = {0};
    enum file_result result = files_read(files, path, CONFIG_MAX_BYTES, &text, error);
    bool good = result == FILE_READ || (result == FILE_ABSENT && optional);
    struct config *config = good ? config_from_text(flags, &text, error) : NULL;
    buffer_clear(&text);
    return config;
}

struct config *settings_load(struct flags flags, const struct files *files, struct error *error)
{
    return load(flags, files, config_path(flags), !config_path_flag(flags.count, flags.items),
                error);
}

struct config *settings_load_last_good(struct flags flags, const struct files *files)
{
    struct error ignored;
    return load(flags, files, paths_last_good(flags).text, false, &ignored);
}
