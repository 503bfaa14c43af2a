/* Gets the configuration from the flags and its file, and keeps the last good file aside. */
#ifndef APILB_DAEMON_SETTINGS_H
#define APILB_DAEMON_SETTINGS_H

#include "config/config.h"

#define DEFAULT_CONFIG_PATH SYSCONFDIR "/apilb/apilb.yaml"
/* In $RUNTIME_DIRECTORY, after each reload: empty, or why it was refused. */
#define RELOAD_RESULT_NAME "reload-result"

struct flags {
    int count;
    char *const *items;
};

/* `text`, which may be NULL, gets the file's content. The default file may be absent. */
struct config *settings_load(struct flags flags, struct buffer *text, struct error *error);

void settings_keep_as_last_good(struct flags flags, const struct buffer *text);
/* NULL if there is none, or if it is no good with these flags either. */
struct config *settings_load_last_good(struct flags flags);

#endif
