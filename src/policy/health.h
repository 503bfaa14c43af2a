/* Evidence about a server: traffic, and the answers to probes and pings. */
#ifndef APILB_POLICY_HEALTH_H
#define APILB_POLICY_HEALTH_H

#include "policy/pool.h"

/* Traffic on a connection. Both take constant time. */
void health_sent(struct pool_connection *connection, size_t bytes, usec now);
void health_received(struct pool_connection *connection, size_t bytes, usec now);
/* A byte from the server on any other connection. A completed TCP handshake is not one: the
 * kernel of a frozen server still makes those. */
void health_heard(struct server *server, usec now);

/* The probe in flight has made a new TCP connection. That is no sign of life, but it shows that
 * yet another would only lengthen the server's queue. */
void health_accepted(struct server *server);
/* The end of the latest ACTION_PROBE or ACTION_PING. */
void health_probed(struct server *server, const struct answer *answer, usec now);
void health_pinged(struct server *server, const struct answer *answer, usec now);

/* Probes it soon, on a new connection, because the CA or a setting has changed. */
void health_ask_again(struct server *server, usec now);
/* Takes over what an earlier process knew. */
void health_restore(struct server *server, enum state state, bool usable, const char *reason,
                    usec age, usec now);

#endif
