/* A client that has no server yet: the sockets of a dial, and the bytes kept for replay. */
#ifndef APILB_PROXY_DIALER_H
#define APILB_PROXY_DIALER_H

#include "proxy/connection.h"
#include "upstream/routes.h"

/* One pool's dialers. The owner embeds it, and sets the first four fields. */
struct dialers {
    struct loop *loop;
    struct routes *routes;
    struct pool *pool;
    struct connections *connections; /* where a client goes once it has a server */
    LIST_HEAD(, dialer) all;
    usec quiet_until, failures_quiet_until; /* about local errors, and failed clients */
};

/* Takes over an accepted client. */
void dialer_accept(struct dialers *set, int fd);
/* Takes over a client that may have sent bytes already. */
void dialer_resume(struct dialers *set, struct relay_side *client);

/* Runs each dial again, in the next turn of the loop. */
void dialer_wake_all(struct dialers *set);
/* Each of these two frees the dialer. */
void dialer_reset(struct dialer *dialer);
void dialer_export(struct dialer *dialer, struct relay_side *client);

#endif
