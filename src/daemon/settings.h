/* Gets the configuration from the flags and its file. */
#ifndef APILB_DAEMON_SETTINGS_H
#define APILB_DAEMON_SETTINGS_H

#include "files/files.h"

/* `files` may be NULL. The default file may be absent. */
struct config *settings_load(struct flags flags, const struct files *files, struct error *error);
/* The file that was last accepted under systemd. NULL if there is none, or if it is no good with
 * these flags either. */
struct config *settings_load_last_good(struct flags flags, const struct files *files);

#endif
