/* The listening sockets, kept in step with the configuration and with systemd's store, so that
 * clients wait, and are not refused, while apilb restarts. */
#ifndef APILB_DAEMON_LISTENERS_H
#define APILB_DAEMON_LISTENERS_H

#include "format/report.h"
#include "net/watcher.h"
#include "os/systemd.h"

/* `pool` is a pool's name, or "" for the admin endpoint. */
struct ports_handlers {
    bool (*has_room)(const char *pool, void *owner);
    void (*accepted)(const char *pool, int fd, void *owner);
};

struct ports *ports_new(struct loop *loop, const struct ports_handlers *handlers, void *owner);
/* Leaves the stored copies listening. */
void ports_free(struct ports *ports);
/* Takes the listening sockets among these, before the first ports_configure(). */
void ports_inherit(struct ports *ports, struct inherited *inherited, size_t count);

/* All or nothing, but that the admin port may be taken, and that a port which a local apiserver
 * claims is left to it. Those are taken up when they come free. */
bool ports_configure(struct ports *ports, const struct config *config, struct error *error);
/* Looks at the static-pod manifests again. */
void ports_refresh(struct ports *ports, const struct config *config, struct watcher *watcher);
/* Accepts again, after a handler said that there was no room. */
void ports_resume(struct ports *ports);

/* Whether a dial to there would come back to us. */
bool ports_reached_by(const struct ports *ports, const struct address *address);
bool ports_named_by(const struct ports *ports, const struct host *host);

size_t ports_count(const struct ports *ports);
/* Fills in the listeners of the pool that `report` names. */
void ports_report(const struct ports *ports, struct pool_report *report);

#endif
