/* Every pool, with its sockets and its sources, kept in step with the configuration. */
#ifndef APILB_DAEMON_POOL_TABLE_H
#define APILB_DAEMON_POOL_TABLE_H

#include "proxy/pool_io.h"
#include "sources/drained.h"
#include "sources/sources.h"

struct pool_entry {
    TAILQ_ENTRY(pool_entry) entry;
    struct config *config; /* holds its settings: an old one, if the pool has been removed */
    struct pool *pool;
    struct pool_io *io;
    struct sources *sources;
};

/* The owner embeds it, and sets the fields before `config`. The first entry is the apiserver pool.
 */
struct pool_table {
    const struct upstream *upstream;
    struct relay_hub *relays; /* NULL if no client will be accepted */
    struct admission admission;
    const struct config *config;
    struct drained drained;
    TAILQ_HEAD(, pool_entry) entries;
};

void pool_table_clear(struct pool_table *table);

/* A new configuration is prepared, which alone can fail, and then committed or aborted. Both of
 * those take it over. After a commit, refresh before the loop runs again. */
bool pool_table_prepare(struct pool_table *table, struct config *config);
void pool_table_commit(struct pool_table *table, struct config *config);
void pool_table_abort(struct pool_table *table, struct config *config);

/* Reads the credentials and the pools' files again. */
void pool_table_refresh(struct pool_table *table);
/* Call when admission.update fires. */
void pool_table_update(struct pool_table *table);

/* If an accepted socket is the far end of one of apilb's own dials, resets it, marks the server
 * that was dialled, and returns true. */
bool pool_table_refuse_own_dial(struct pool_table *table, int fd, const struct address *peer);

/* NULL if no configured pool has that name. */
struct pool_entry *pool_table_find(const struct pool_table *table, const char *name);
/* Fills in each pool's report, but for its listeners. */
void pool_table_report(const struct pool_table *table, struct report *report);

#endif
