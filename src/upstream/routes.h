/* The way to each server: direct, or through the proxy. It is the same for clients, probes and
 * discovery. */
#ifndef APILB_UPSTREAM_ROUTES_H
#define APILB_UPSTREAM_ROUTES_H

#include "config/config.h"
#include "net/connector.h"

struct routes *routes_new(struct loop *loop);
void routes_free(struct routes *routes);
/* `proxy` is borrowed until the next call. */
void routes_configure(struct routes *routes, const struct proxy_config *proxy);

/* `name` is the seed that led to the address, or "". The route lasts until the next reload. */
struct route routes_find(struct routes *routes, const char *name, const struct address *address);
/* To another port of that server, by the same way. */
struct route routes_find_port(struct routes *routes, const char *name,
                              const struct address *address, uint16_t port);
/* So that a proxy with several addresses is tried at the next. */
void routes_note_failure(struct routes *routes, const struct failure *failure);

#endif
