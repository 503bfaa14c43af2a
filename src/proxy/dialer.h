/* A client that has no server yet: the sockets behind a policy dial, and the bytes kept for it. */
#ifndef APILB_PROXY_DIALER_H
#define APILB_PROXY_DIALER_H

#include "net/relay.h"
#include "proxy/balancer.h"

/* Takes over an accepted client. */
void dialer_accept(struct balancer *balancer, int fd);
/* Takes over a client that may have spoken already. */
void dialer_resume(struct balancer *balancer, struct relay_side *client);

/* Has each of the pool's dialers look again, in the next turn of the loop. */
void dialer_wake_all(struct balancer *balancer);
/* Each of these two frees the dialer. */
void dialer_reset(struct dialer *dialer);
void dialer_export(struct dialer *dialer, struct relay_side *client);

#endif
