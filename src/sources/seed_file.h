/* A `server-file`, as it last was when valid. Emptying, breaking or deleting it changes nothing.
 * A copy in the state directory makes that hold across a reboot. */
#ifndef APILB_SOURCES_SEED_FILE_H
#define APILB_SOURCES_SEED_FILE_H

#include "base/host.h"
#include "net/watcher.h"

/* A zeroed one is empty. */
struct seed_file {
    struct host *hosts;
    size_t count;
    struct buffer text;
    uint64_t copy_hash; /* of the copy on disk; 0 until that has been read */
    usec retry_at;
    struct error last_error, copy_error;
};

/* A NULL path empties it. With `read_only`, the copy is not written. */
void seed_file_refresh(struct seed_file *file, const char *pool, const char *path,
                       const char *state_dir, bool read_only, struct watcher *watcher);
void seed_file_clear(struct seed_file *file);

#endif
