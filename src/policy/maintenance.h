/* Servers that the operator has drained. */
#ifndef APILB_POLICY_MAINTENANCE_H
#define APILB_POLICY_MAINTENANCE_H

#include "policy/pass.h"

/* `hosts` is borrowed until the next call. A name stands for the servers of that seed, and port 0
 * for any port. */
void maintenance_set(struct pool *pool, const struct host *hosts, size_t count, usec now);
/* What a read of the Service has shown. It is ignored if it is stale, or another cluster's. */
void maintenance_take(const struct server *source, const struct cluster_drains *drains,
                      int64_t wall_now, usec sent_at, usec now);
/* A further pool goes by what the apiservers' pool has read. */
void maintenance_follow(struct pool *pool, const struct pool *apiservers, usec now);
/* Ends the cluster's drains whose time has come, even if no read passes. */
void maintenance_expire(struct pool *pool, struct pass *pass);
void maintenance_init(struct server *server, usec now);
/* Call when a server's name has changed. */
void maintenance_classify(struct server *server, usec now);
/* An earlier process had it drained for so long, with that place among the fleet. */
void maintenance_restore(struct server *server, usec age, unsigned spread, usec now);

#endif
