/* Evidence about a server: traffic, and the answers to probes and pings. */
#ifndef APILB_POLICY_HEALTH_H
#define APILB_POLICY_HEALTH_H

#include "policy/pool.h"

enum verdict {
    VERDICT_READY,
    VERDICT_INCONCLUSIVE, /* it answers, but won't tell us: 401, 403 or 429 */
    VERDICT_UNREADY,      /* any other answer */
    VERDICT_REFUSED,      /* its port refuses */
    VERDICT_UNTRUSTED,    /* its certificate fails verification */
    VERDICT_UNREACHABLE,  /* the network gave up, which is silence and not an answer */
    VERDICT_LOCAL_ERROR,  /* we could not ask, which counts against no server */
};

struct answer {
    enum verdict verdict;
    const char *reason;
    usec latency;    /* from request to reply, handshakes apart; 0 if there was no reply */
    usec round_trip; /* the kernel's least for the connection; 0 if not known */
};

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

/* The way of asking has changed (a new CA, say): asks again soon, on a new connection. */
void health_ask_again(struct server *server, usec now);
/* Takes over what an earlier process knew. */
void health_restore(struct server *server, enum state state, bool usable, const char *reason,
                    usec age, usec now);

#endif
