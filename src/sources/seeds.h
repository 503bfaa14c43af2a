/* The servers that a pool is told of: `server`, `server-file`, or else the kubeconfig's. */
#ifndef APILB_SOURCES_SEEDS_H
#define APILB_SOURCES_SEEDS_H

#include "net/watcher.h"
#include "proxy/balancer.h"

struct seeds *seeds_new(struct balancer *balancer);
void seeds_free(struct seeds *seeds);

/* Brings the pool up to date with the configuration, the kubeconfig and the server file. */
void seeds_refresh(struct seeds *seeds, struct watcher *watcher);
/* Hurries the names that lead to no usable server. */
void seeds_follow_health(struct seeds *seeds);
/* Takes a server of an earlier process's server file, if the file gives none now. */
void seeds_recall_filed(struct seeds *seeds, struct server *server);
/* Gives a name an address that an earlier process knew. */
void seeds_recall(struct seeds *seeds, const char *name, const struct address *address);

/* Every seed as it was written, sorted, each ending in a newline. */
void seeds_list(const struct seeds *seeds, struct buffer *out);
/* NULL or empty if all is well. */
const char *seeds_trouble(const struct seeds *seeds);

#endif
