/* One round of resolving one name, from /etc/hosts or else DNS. Each round has its own c-ares
 * channel, so it reads today's resolv.conf and shares no cache. */
#ifndef APILB_NET_RESOLVER_H
#define APILB_NET_RESOLVER_H

#include "base/host.h"
#include "net/loop.h"

/* Called with the IPv4 and IPv6 records whenever a family's have come, so that neither waits for
 * the other, and never inside lookup_new(). It may free the lookup. */
typedef void lookup_handler(const struct records records[2], void *owner);

struct lookup *lookup_new(struct loop *loop, const char *name, lookup_handler *handler,
                          void *owner);
void lookup_free(struct lookup *lookup);

#endif
