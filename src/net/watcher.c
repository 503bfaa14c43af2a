#include "net/watcher.h"
#include "base/text.h"
#include "net/channel.h"
#include "os/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

/* Files are read once events have paused, so that a writer can finish, or after MAX_DEBOUNCE. */
#define DEBOUNCE (200 * MILLISECOND)
#define MAX_DEBOUNCE SECOND
/* Without inotify, we poll. With it, we poll rarely, because mounts and NFS send no event. */
#define POLL_INTERVAL (3 * SECOND)
#define RECHECK_INTERVAL MINUTE

#define MAX_WATCHES 512
#define MAX_LINKS 8
#define CHANGES                                                                                    \
    (IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF)

struct watches {
    int ids[MAX_WATCHES];
    size_t count;
};

struct watcher {
    struct loop *loop;
    void (*read_files)(void *owner);
    void *owner;
    struct channel *channel;
    struct timer timer;
    usec first_event_at;
    bool must_poll; /* something can't be watched, or couldn't be read */
    struct watches watches;
};

static bool has(const struct watches *watches, int id)
{
    for (size_t i = 0; i < watches->count; i++)
        if (watches->ids[i] == id)
            return true;
    return false;
}

/* Returns false if there is no such path. */
static bool watch(struct watcher *watcher, const char *path, uint32_t events)
{
    int id = inotify_add_watch(watcher->channel->fd, path, events | IN_MASK_ADD);
    if (id < 0 && (errno == ENOENT || errno == ENOTDIR))
        return false;
    if (id < 0 || watcher->watches.count == MAX_WATCHES)
        watcher->must_poll = true;
    else if (!has(&watcher->watches, id))
        watcher->watches.ids[watcher->watches.count++] = id;
    return true;
}

static struct path parent_of(const char *path)
{
    struct path parent;
    text_copy(parent.text, sizeof parent.text, path);
    char *slash = strrchr(parent.text, '/');
    if (slash)
        slash[slash == parent.text] = '\0';
    else
        text_copy(parent.text, sizeof parent.text, ".");
    return parent;
}

static void watch_nearest_directory(struct watcher *watcher, const char *path)
{
    struct path directory = parent_of(path);
    while (!watch(watcher, directory.text, CHANGES) && directory.text[0] && directory.text[1])
        directory = parent_of(directory.text);
}

/* A deployment may replace a symlink in the path, such as current/, with no event for the file. */
static void watch_links_above(struct watcher *watcher, const char *path)
{
    struct stat status;
    for (struct path each = parent_of(path), above; each.text[0]; each = above) {
        above = parent_of(each.text);
        if (strcmp(above.text, each.text) == 0)
            break;
        if (lstat(each.text, &status) == 0 && S_ISLNK(status.st_mode))
            watch(watcher, above.text, CHANGES);
    }
}

void watcher_add(struct watcher *watcher, const char *path)
{
    if (!watcher || !watcher->channel || strcmp(path, "/dev/null") == 0)
        return;
    struct path link, target;
    text_copy(link.text, sizeof link.text, path);
    watch(watcher, path, CHANGES | IN_MODIFY);
    for (int i = 0; i < MAX_LINKS; i++) {
        watch_nearest_directory(watcher, link.text);
        watch_links_above(watcher, link.text);
        ssize_t length = readlink(link.text, target.text, sizeof target.text - 1);
        if (length <= 0)
            break;
        target.text[length] = '\0';
        link = target.text[0] == '/' ? target : path_join(parent_of(link.text).text, target.text);
    }
}

enum file_result watcher_read(struct watcher *watcher, const char *path, size_t limit,
                              struct buffer *out, struct error *error)
{
    struct stat status;
    watcher_add(watcher, path);
    if (watcher && stat(path, &status) == 0 && S_ISFIFO(status.st_mode)) {
        error_set(error, "%s: a pipe can be read only once; use a file", path);
        return FILE_FAILED;
    }
    enum file_result result = file_read(path, limit, out, error);
    if (watcher && result == FILE_FAILED)
        watcher->must_poll = true;
    return result;
}

static void on_events(struct channel *channel, short what UNUSED, void *owner)
{
    struct watcher *watcher = owner;
    char events[4096];
    if (read(channel->fd, events, sizeof events) <= 0)
        return;
    usec now = clock_now();
    if (!watcher->first_event_at)
        watcher->first_event_at = now;
    timer_set(&watcher->timer, MIN(now + DEBOUNCE, watcher->first_event_at + MAX_DEBOUNCE));
}

void watcher_refresh(struct watcher *watcher)
{
    int fd = watcher->channel ? -1 : inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd >= 0)
        watcher->channel = channel_new(watcher->loop, fd, on_events, watcher);
    watcher->must_poll = !watcher->channel || !channel_want(watcher->channel, EV_READ);
    watcher->first_event_at = 0;

    struct watches old = watcher->watches;
    watcher->watches.count = 0;
    watcher->read_files(watcher->owner);
    for (size_t i = 0; i < old.count; i++)
        if (watcher->channel && !has(&watcher->watches, old.ids[i]))
            inotify_rm_watch(watcher->channel->fd, old.ids[i]);
    timer_set(&watcher->timer,
              clock_now() + (watcher->must_poll ? POLL_INTERVAL : RECHECK_INTERVAL));
}

static void on_timer(void *owner)
{
    watcher_refresh(owner);
}

struct watcher *watcher_new(struct loop *loop, void (*read_files)(void *owner), void *owner)
{
    struct watcher *watcher = calloc(1, sizeof *watcher);
    if (!watcher)
        return NULL;
    *watcher = (struct watcher){.loop = loop, .read_files = read_files, .owner = owner};
    timer_init(&watcher->timer, loop, on_timer, watcher);
    return watcher;
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    timer_set(&watcher->timer, NEVER);
    channel_free(watcher->channel);
    free(watcher);
}
