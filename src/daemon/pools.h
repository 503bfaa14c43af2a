/* All the pools, each with the sources that feed it, kept in step with the configuration. */
#ifndef APILB_DAEMON_POOLS_H
#define APILB_DAEMON_POOLS_H

#include "format/report.h"
#include "net/watcher.h"
#include "proxy/balancer.h"

struct pool_entry {
    TAILQ_ENTRY(pool_entry) entry;
    struct config *config; /* the one that holds its settings: an old one, if it is retired */
    struct balancer *balancer;
    struct seeds *seeds;
    struct discovery *discovery;
    struct expect *expect;
    uint32_t origin; /* a hash of the `port` or `service` that its learned servers came by */
};

/* Read-only outside pools.c. The first entry is the apiserver pool. */
struct pools {
    struct context *context;
    TAILQ_HEAD(, pool_entry) entries;
    struct saved *saved;
    struct buffer authorities; /* the fingerprints of the latest CA that there was */
};

struct pools *pools_new(struct context *context);
void pools_free(struct pools *pools);

/* A new configuration is prepared, which alone can fail, and then committed or aborted. Both of
 * those take it over. Commit it once it has become context->config. */
bool pools_prepare(struct pools *pools, struct config *config);
void pools_commit(struct pools *pools, struct config *config);
void pools_abort(struct pools *pools, struct config *config);

/* Reads the pools' files again. */
void pools_refresh(struct pools *pools, struct watcher *watcher, bool new_credentials);
/* Lets each part catch up with the others. */
void pools_settle(struct pools *pools);

/* NULL if no configured pool has that name. */
struct pool_entry *pools_find(const struct pools *pools, const char *name);
void pools_report(const struct pools *pools, struct report *report);

#endif
