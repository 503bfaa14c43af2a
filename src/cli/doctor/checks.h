/* The doctor's checks. Those that take `sources` judge a pool after observe_pools(). */
#ifndef APILB_CLI_DOCTOR_CHECKS_H
#define APILB_CLI_DOCTOR_CHECKS_H

#include "cli/fetch.h"
#include "daemon/pool_table.h"

#define DOCTOR_TIMEOUT (6 * SECOND) /* /readyz takes 4 s when etcd stalls */

/* findings.c: the output. Each line is printed at once, since some checks take a while. */
struct findings {
    unsigned faults, warnings;
};

enum finding {
    FINDING_GOOD,
    FINDING_WARNING,
    FINDING_FAULT,
};

/* Follow each warning and fault with a remedy. */
void finding_add(struct findings *findings, enum finding finding, const char *format, ...)
    PRINTF_LIKE(3, 4);
void finding_remedy(const char *format, ...) PRINTF_LIKE(1, 2);

/* observe.c: runs the daemon's own sources and probes until each has answered, so that the doctor
 * sees what the daemon sees. `status` is the running daemon's, or NULL. */
void observe_pools(struct pool_table *pools, const json_t *status);
/* Takes over `config`, and calls `run` with its pools, which store nothing and accept no client. */
enum exit_status observe_run(struct config *config,
                             enum exit_status (*run)(struct pool_table *pools, void *owner),
                             void *owner);

/* node.c: what can be seen without a server. Returns the daemon's /status, or NULL. */
json_t *check_node(struct findings *findings, const struct config *config,
                   const struct upstream *upstream);
/* The address that this node's clients should dial. */
struct host client_address(const struct config *config);
/* Whether a TCP connection to it can be made. */
bool address_accepts(const struct address *address);

/* admin_files.c */
/* As address_accepts(), for any address of a name. */
bool host_accepts(const struct upstream *upstream, const struct host *host);
void check_admin_files(struct findings *findings, const struct config *config,
                       const struct upstream *upstream);

/* servers.c */
void check_seeds(struct findings *findings, const struct sources *sources);
void check_servers(struct findings *findings, const struct sources *sources, bool daemon_runs);
struct host_text server_description(const struct server *server);

/* cluster.c. `public_ca` gets the CA of cluster-info, unverified, and so good only for checking
 * names. */
void check_cluster(struct findings *findings, const struct sources *apiservers,
                   struct tls *public_ca);

/* certificates.c */
void check_certificates(struct findings *findings, const struct sources *apiservers,
                        struct tls *public_ca);

#endif
