/* A client that has a server: a relay, joined to its link in the pool. */
#ifndef APILB_PROXY_CONNECTION_H
#define APILB_PROXY_CONNECTION_H

#include "net/relay.h"
#include "proxy/balancer.h"

extern const struct relay_handlers connection_relay_handlers;

/* Takes over both sides, and resets them if there is no memory. `sent` bytes have come from the
 * client already. */
void connection_open(struct balancer *balancer, struct server *server, struct relay_side sides[2],
                     size_t sent);
/* Each of these two frees the link's connection. */
void connection_reset(struct pool_connection *link);
void connection_export(struct pool_connection *link, struct relay_side sides[2]);

/* The balancer's audit timer: finds flows that were lost while their server stayed healthy. */
void connection_audit_all(void *owner);

#endif
