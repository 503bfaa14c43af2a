/* A socket on the event loop. Its handler and owner can be changed without a system call. */
#ifndef APILB_NET_CHANNEL_H
#define APILB_NET_CHANNEL_H

#include "net/loop.h"
#include <event2/event_struct.h>
#include <stdbool.h>

struct channel;

/* `what` is EV_READ or EV_WRITE, level-triggered. The handler may free the channel. */
typedef void channel_handler(struct channel *channel, short what, void *owner);

struct channel {
    struct event readable, writable;
    channel_handler *handler;
    void *owner;
    int fd;
    short interest;
};

/* Takes over `fd`, and resets it on failure. The channel starts with no interest. */
struct channel *channel_new(struct loop *loop, int fd, channel_handler *handler, void *owner);
void channel_free(struct channel *channel);
/* Frees it so that the peer sees a reset. */
void channel_reset(struct channel *channel);
/* Frees it, but leaves the descriptor open and returns it. */
int channel_release(struct channel *channel);

/* Any of EV_READ and EV_WRITE. Fails only if out of memory. */
bool channel_want(struct channel *channel, short interest);

#endif
