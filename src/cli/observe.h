/* Lets a command see the servers as the daemon would, by running the daemon's own code. */
#ifndef APILB_CLI_OBSERVE_H
#define APILB_CLI_OBSERVE_H

#include "cli/fetch.h"
#include "daemon/pool_table.h"

#define ANSWER_TIMEOUT (6 * SECOND) /* /readyz takes 4 s when etcd stalls */

/* Takes over `config`, and calls `run` with its pools, which store nothing and accept no client. */
enum exit_status observe_run(struct config *config,
                             enum exit_status (*run)(struct pool_table *pools, void *owner),
                             void *owner);
/* Runs the sources and probes until each has answered. `status` is the running daemon's, or NULL.
 */
void observe_pools(struct pool_table *pools, const json_t *status);
/* Whether a TCP connection can be made to it, or to any address of its name. */
bool host_accepts(const struct upstream *upstream, const struct host *host);

/* Where to dial a listener: on loopback, if it is a wildcard. */
struct address dialled_form(const struct address *listener);
/* The address that this node's clients should dial. */
struct host client_address(const struct config *config);
/* Its address, with the seed's name if it has one. */
struct host_text server_description(const struct server *server);
/* Whether it is one of this node's addresses. */
bool address_is_local(const struct address *address);

#endif
