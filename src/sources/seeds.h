/* The `seed` and `file` sources: `server` and `server-file`, or else the kubeconfig's server. */
#ifndef APILB_SOURCES_SEEDS_H
#define APILB_SOURCES_SEEDS_H

#include "upstream/request.h"

struct seeds *seeds_new(const struct upstream *upstream, struct pool *pool);
void seeds_free(struct seeds *seeds);
/* `config` is borrowed until the next call, and takes effect at seeds_refresh(). NULL stops it. */
void seeds_configure(struct seeds *seeds, const struct pool_config *config, bool use_kubeconfig);

/* Brings the pool up to date with the configuration, the kubeconfig and the server file. */
void seeds_refresh(struct seeds *seeds, const char *state_dir);
/* A name that leads to no usable server is resolved sooner, and is left to the proxy if there is
 * one. */
void seeds_follow_health(struct seeds *seeds);
/* Takes what an earlier process knew of a server: the name that led to it, and whether the server
 * file listed it. They stand until DNS answers, or the file lists a server. */
void seeds_restore(struct seeds *seeds, struct server *server, const char *name, bool in_file);

/* Every seed as it was written, sorted, each ending in a newline. */
void seeds_list(const struct seeds *seeds, struct buffer *out);
/* False until every name has been looked up once. */
bool seeds_are_resolved(const struct seeds *seeds);

enum seed_error {
    SEED_ERROR_FILE,
    SEED_ERROR_NAME,
    SEED_ERROR_ADDRESS,
};

/* The present error with that index, or NULL past the last. */
const char *seeds_error(const struct seeds *seeds, size_t index, enum seed_error *kind);

#endif
