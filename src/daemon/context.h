/* What the parts of the daemon share. daemon.c owns all of it. */
#ifndef APILB_DAEMON_CONTEXT_H
#define APILB_DAEMON_CONTEXT_H

#include "config/config.h"
#include "net/loop.h"

struct context {
    struct loop *loop;
    const struct config *config; /* replaced by a reload */
    struct credentials *credentials;
    struct routes *routes;
    struct ports *ports;
    struct relay_hub *relays;
    unsigned clients, max_clients; /* of all pools, waiting or relayed */
    bool turned_away;              /* a listener has stopped for want of room */
    struct timer settle;
};

/* Says that health, membership or room has changed. The parts that follow those catch up on the
 * next turn of the loop, so none is ever entered from inside another. */
static inline void context_changed(struct context *context)
{
    timer_expedite(&context->settle, 0);
}

#endif
