/* The `cluster` source: the apiservers, or a Service's endpoints, as the API lists them. */
#ifndef APILB_SOURCES_CLUSTER_H
#define APILB_SOURCES_CLUSTER_H

#include "format/report.h"
#include "upstream/request.h"

/* Called with each list that is put in the pool, as the cluster advertised it. */
typedef void cluster_handler(const struct address_set *listed, void *owner);

/* The two pools are the same for the apiserver pool. */
struct cluster *cluster_new(const struct upstream *upstream, struct pool *pool,
                            struct pool *apiservers, cluster_handler *listed, void *owner);
void cluster_free(struct cluster *cluster);

/* Call when the configuration or the credentials change. Both are borrowed until the next call. A
 * NULL `pool` stops it. */
void cluster_restart(struct cluster *cluster, const struct config *config,
                     const struct pool_config *pool);
void cluster_follow_health(struct cluster *cluster);
void cluster_report(const struct cluster *cluster, struct pool_report *report);

/* Applies `discovery-port` to an advertised apiserver, and returns whether it may be used. */
bool cluster_admit(const struct config *config, const struct routes *routes,
                   struct address *address);
/* The pool's server for an advertised apiserver, or NULL. */
struct server *cluster_find(struct pool *pool, const struct config *config, struct address listed);

#endif
