/* Evidence about a server from apilb's own requests. */
#ifndef APILB_POLICY_HEALTH_H
#define APILB_POLICY_HEALTH_H

#include "policy/connection.h"

/* A byte from the server. A completed TCP handshake is not one, because the kernel of a frozen
 * server still makes those. */
void health_heard(struct server *server, usec now);
/* The probe in flight has made a new TCP connection; it has sent its request. */
void health_accepted(struct server *server, usec now);
void health_probe_sent(struct server *server, usec now);

/* The end of the latest ACTION_PROBE or ACTION_PING. */
void health_probed(struct server *server, const struct answer *answer, usec now);
void health_pinged(struct server *server, const struct answer *answer, usec now);
/* The end of an ACTION_RECHECK, of `check`. Returns true if the caller must keep that
 * connection alone, and abandon any other request, because the others may lead to a bad replica. */
bool health_rechecked(struct server *server, enum check check, const struct answer *answer,
                      usec now);

/* Discovery has read from etcd as the node, which saves a probe from doing so. */
void health_polled(struct server *server, usec latency, usec now);

/* Probes it soon, on a new connection. */
void health_ask_again(struct server *server, usec now);
/* Takes over what an earlier process knew. */
void health_restore(struct server *server, enum state state, bool usable, const char *reason,
                    usec age, usec now);

#endif
