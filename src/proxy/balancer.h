/* One pool at work: it carries out the policy's actions, and holds the pool's clients. */
#ifndef APILB_PROXY_BALANCER_H
#define APILB_PROXY_BALANCER_H

#include "daemon/context.h"
#include "policy/pool.h"

#define BALANCER_MAX_WAITING 1024 /* then new clients stay in the backlog */

struct balancer {
    struct context *context;
    const struct pool_config *config;
    struct pool *pool;
    struct timer timer;
    unsigned health_changes;
    usec quiet_until; /* about our own trouble */
    bool retired;     /* no longer configured; it stays until its clients have gone */

    /* dialer.c's */
    LIST_HEAD(, dialer) dialers;
    unsigned waiting;
    /* connection.c's */
    LIST_HEAD(, connection) audits;
    struct timer audit_timer;

    unsigned clients;
};

/* `config` is borrowed until the next balancer_configure(). */
struct balancer *balancer_new(struct context *context, const struct pool_config *config);
/* Resets its clients. */
void balancer_free(struct balancer *balancer);
void balancer_configure(struct balancer *balancer, const struct pool_config *config);
/* Probes every server soon, on a new connection. */
void balancer_ask_again(struct balancer *balancer);

/* Call after telling the pool of any event. */
static inline void balancer_schedule(struct balancer *balancer)
{
    timer_expedite(&balancer->timer, balancer->pool->deadline);
}

bool balancer_has_room(struct balancer *balancer);
void balancer_client_came(struct balancer *balancer);
void balancer_client_left(struct balancer *balancer);
/* Logs, though not often, that we could not dial for a reason that is no server's fault. */
void balancer_note_own_trouble(struct balancer *balancer, const char *reason);

#endif
