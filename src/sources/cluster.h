/* Keeps a pool's cluster source in step with the API: the apiservers themselves, or a Service. It
 * lists and watches EndpointSlices where it may, and otherwise polls. */
#ifndef APILB_SOURCES_CLUSTER_H
#define APILB_SOURCES_CLUSTER_H

#include "format/report.h"
#include "policy/members.h"
#include "proxy/balancer.h"

/* resourceVersion=0 is answered from the apiserver's cache, which spares etcd. */
#define ENDPOINTS_PATH "/api/v1/namespaces/default/endpoints/kubernetes?resourceVersion=0"

/* The two balancers are the same for the apiserver pool. */
struct discovery *discovery_new(struct balancer *balancer, struct balancer *apiservers);
void discovery_free(struct discovery *discovery);

/* The configuration or the credentials have changed. */
void discovery_restart(struct discovery *discovery);
/* The apiservers' health may have changed. */
void discovery_follow_health(struct discovery *discovery);
void discovery_report(const struct discovery *discovery, struct pool_report *report);

/* The path that selects a Service's slices, or with NULL the apiservers'. It ends in a query. */
void discovery_slices_path(const struct service_config *service, struct buffer *path);
/* Applies `discovery-port` to an advertised apiserver, and returns whether it may be used. */
bool discovery_admit(const struct context *context, struct member *member);

#endif
