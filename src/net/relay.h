/* Moves bytes both ways between two sockets. Half-close passes through, a reset stays a reset,
 * and a slow reader applies back-pressure to its writer. There is no timeout. */
#ifndef APILB_NET_RELAY_H
#define APILB_NET_RELAY_H

#include "base/buffer.h"
#include "net/channel.h"
#include "net/pipes.h"

#include <stdint.h>

enum side {
    SIDE_CLIENT,
    SIDE_SERVER,
};

struct relay;

struct relay_handlers {
    /* Bytes were read from a side; 0 for the end of its stream. Must not stop the relay. */
    void (*traffic)(struct relay *relay, enum side from, size_t bytes);
    /* Both sockets are closed. `cause` is 0, or the errno that `side` gave. May free the relay. */
    void (*ended)(struct relay *relay, enum side side, int cause);
};

/* What all relays share: one buffer, and the pipes. */
struct relay_hub *relay_hub_new(struct loop *loop, const struct relay_handlers *handlers);
void relay_hub_free(struct relay_hub *hub);

/* One direction: what was read from a side and is on its way to the other. */
struct flow {
    char *unsent;
    uint32_t offset, length;
    struct pipe *pipe; /* holds the unsent bytes instead, during splicing */
    bool blocked;      /* waiting until the other side can take more */
    bool bulk;         /* the last read was large, so the next uses splice() */
    bool ended;        /* the end of the stream was read */
    bool shut;         /* and passed on */
};

/* The owner embeds it. The fields are the relay's own. */
struct relay {
    struct relay_hub *hub;
    struct channel *channels[2];
    struct flow flows[2];
};

/* A side as it enters or leaves a relay. */
struct relay_side {
    struct channel *channel;
    struct buffer unsent; /* read from this side, and not yet written to the other */
    bool ended;
};

/* Takes over both sides' channels and buffers. The relay may end, and its handler be called,
 * inside this call. */
void relay_start(struct relay *relay, struct relay_hub *hub, struct relay_side sides[2]);
/* Stops relaying, and gives the caller all that relay_start() needs to go on. Check each buffer's
 * `failed`. No handler is called. */
void relay_export(struct relay *relay, struct relay_side sides[2]);
/* Resets both sides. No handler is called. */
void relay_reset(struct relay *relay);
void relay_side_reset(struct relay_side *side);

/* A side whose stream has ended is no longer read, so a later error on it must be polled for. */
bool relay_is_half_closed(const struct relay *relay);
bool relay_ended_side_failed(const struct relay *relay);

#endif
