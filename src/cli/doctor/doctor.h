/* What the doctor's examinations share with each other alone. */
#ifndef APILB_CLI_DOCTOR_DOCTOR_H
#define APILB_CLI_DOCTOR_DOCTOR_H

#include "cli/fetch.h"
#include "daemon/static_pods.h"
#include "format/endpoints.h"
#include "upstream/request.h"

#define DOCTOR_TIMEOUT (6 * SECOND) /* /readyz takes 4 s when etcd stalls */

struct patient {
    struct host host; /* with both a name and an address, if a seed led to it */
    bool advertised;  /* the cluster lists it, or did when the list was saved */
    bool examined;
    enum verdict verdict;
    struct error reason;
};

struct ward {
    const struct pool_config *pool;
    struct patient patients[POOL_MAX_SERVERS];
    size_t count;
};

struct doctor {
    struct context context; /* with no relays, and no ports in `ports` */
    json_t *status;         /* the daemon's, or NULL */
    struct static_pods claims;
    struct ward apiservers;
    struct tls *public_ca; /* from cluster-info, unverified: good only for examining names */
    struct buffer out;
    unsigned faults, warnings;
};

enum finding {
    FINDING_GOOD,
    FINDING_WARNING,
    FINDING_FAULT,
};

/* Anything but good news is followed by its remedy. */
void doctor_find(struct doctor *doctor, enum finding finding, const char *format, ...)
    PRINTF_LIKE(3, 4);
void doctor_advise(struct doctor *doctor, const char *format, ...) PRINTF_LIKE(2, 3);

/* doctor_node.c: what can be seen without a server. */
void doctor_examine_node(struct doctor *doctor);
/* Whether a client that dials there comes to one of apilb's listeners. */
bool doctor_is_apilb(const struct doctor *doctor, const struct host *host);
/* The address that this node's clients should use. */
struct host_text doctor_front_door(const struct doctor *doctor);
/* The daemon's report of a pool, or NULL. */
const json_t *doctor_pool_status(const struct doctor *doctor, const struct pool_config *pool);

/* doctor_ward.c: finding a pool's servers. */
void doctor_gather(struct doctor *doctor, struct ward *ward);
void doctor_admit(struct doctor *doctor, struct ward *ward, const char *name,
                  const struct address *address, bool advertised);
/* The apiservers of a cluster's list, as discovery would take them. */
void doctor_admit_advertised(struct doctor *doctor, const struct address_set *set);
struct host_text doctor_label(const struct patient *patient);

/* doctor_servers.c */
void doctor_probe(struct doctor *doctor, struct ward *ward);
bool doctor_is_usable(const struct patient *patient);
void doctor_report_servers(struct doctor *doctor, const struct ward *ward);
void doctor_examine_certificates(struct doctor *doctor);

/* doctor_cluster.c: what a good apiserver can tell. It may admit more servers. */
void doctor_examine_cluster(struct doctor *doctor);

#endif
