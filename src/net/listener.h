/* Accepts connections, and leaves them in the backlog when there is no room for them. */
#ifndef APILB_NET_LISTENER_H
#define APILB_NET_LISTENER_H

#include "base/address.h"
#include "net/loop.h"
#include <stdbool.h>

struct listener_handlers {
    /* False stops accepting until listener_resume(). */
    bool (*has_room)(void *owner);
    /* Takes over `fd`. */
    void (*accepted)(int fd, const struct address *peer, void *owner);
};

/* Takes over `fd`, even on failure. */
struct listener *listener_new(struct loop *loop, int fd, const struct listener_handlers *handlers,
                              void *owner);
void listener_free(struct listener *listener);
void listener_resume(struct listener *listener);
int listener_fd(const struct listener *listener);

#endif
