/* Carries one server's probes and pings, and reports their answers to its health. It uses one
 * kept-alive connection, and a second only while the first is busy. */
#ifndef APILB_PROXY_PROBER_H
#define APILB_PROXY_PROBER_H

#include "proxy/balancer.h"

/* Carries out an ACTION_PROBE or ACTION_PING. The prober is made on first use, and is the server's
 * `owner`. */
void prober_ask(struct balancer *balancer, const struct action *action);
void prober_free(struct server *server);

#endif
