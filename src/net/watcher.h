/* Tells when files may have changed, so that they can be read again. It follows files that are
 * replaced, that sit behind symbolic links, or whose directories don't exist yet. */
#ifndef APILB_NET_WATCHER_H
#define APILB_NET_WATCHER_H

#include "net/loop.h"
#include "os/file.h"

/* `read_files` must read every file of interest through watcher_read(), or name it to
 * watcher_add(). What it leaves out is no longer watched. */
struct watcher *watcher_new(struct loop *loop, void (*read_files)(void *owner), void *owner);
void watcher_free(struct watcher *watcher);
/* Calls `read_files` now. */
void watcher_refresh(struct watcher *watcher);

/* In these two, `watcher` may be NULL. */
void watcher_add(struct watcher *watcher, const char *path);
/* Like file_read(). A file that is there but can't be read is tried again soon. */
enum file_result watcher_read(struct watcher *watcher, const char *path, size_t limit,
                              struct buffer *out, struct error *error);

#endif
