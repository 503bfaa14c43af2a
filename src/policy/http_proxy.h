/* Which address of the HTTP proxy to use. One is used until there is reason to doubt it. Then the
 * same CONNECT is sent to every address, which tells a bad address from a bad server.
 *
 * Report events, and call http_proxy_next() at `deadline` until it returns PROXY_WAIT. */
#ifndef APILB_POLICY_HTTP_PROXY_H
#define APILB_POLICY_HTTP_PROXY_H

#include "base/duration.h"

#define PROXY_MAX_TRIALS 8 /* addresses in one comparison; the one in use is the first */

enum trial {
    TRIAL_PENDING,
    TRIAL_CONNECTED,
    TRIAL_DENIED,      /* the proxy was reached, but gave no tunnel */
    TRIAL_UNREACHABLE, /* it was not reached */
};

/* Start from a zeroed one with `deadline` NEVER, and keep `dead_after` set. */
struct http_proxy {
    usec dead_after, deadline;
    usec compare_at;           /* when the next comparison starts, or 0 */
    bool cancellable;          /* by any byte through the proxy */
    usec began_at, outdone_at; /* the latest comparison; and when another address did better */
    size_t count;              /* of its trials; 0 once it is over */
    enum trial trials[PROXY_MAX_TRIALS];
    unsigned replaced; /* comparisons in a row that were replaced undecided */
    bool moved;
    bool unreachable; /* the latest comparison reached no address */
};

enum proxy_step {
    PROXY_WAIT,
    PROXY_COMPARE, /* drop any trials, start new ones, and set `count` */
    PROXY_MOVE,    /* use the address of trial *index from now on */
    PROXY_LOST,    /* the first trial's address has stayed silent, so its tunnels may be dead too */
    PROXY_FINISH,  /* drop the trials */
};

/* A tunnel has failed or is slow to open. */
void http_proxy_doubt(struct http_proxy *proxy, usec now);
/* A server has gone quiet on open tunnels, or has been heard on one. */
void http_proxy_silence(struct http_proxy *proxy, usec now);
void http_proxy_heard(struct http_proxy *proxy);
void http_proxy_trial_ended(struct http_proxy *proxy, size_t index, enum trial outcome, usec now);
enum proxy_step http_proxy_next(struct http_proxy *proxy, usec now, size_t *index);
/* How long a tunnel may take to open before that is a reason for doubt. */
usec http_proxy_grace(const struct http_proxy *proxy);

#endif
