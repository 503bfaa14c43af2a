/* A `server-file`, as it last was when valid. Emptying, breaking or deleting it changes nothing.
 * A copy in the state directory makes that hold across a reboot. */
#ifndef APILB_SOURCES_SEED_FILE_H
#define APILB_SOURCES_SEED_FILE_H

#include "base/host.h"
#include "files/files.h"

/* A zeroed one is empty. */
struct seed_file {
    struct host *hosts;
    size_t count;
    struct buffer text;
    bool copy_is_read;
    struct error last_error;
};

/* A NULL path empties it. */
void seed_file_refresh(struct seed_file *file, const char *pool, const char *path,
                       const char *state_dir, struct files *files);
void seed_file_clear(struct seed_file *file);

#endif
