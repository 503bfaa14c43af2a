/* A host name that is kept resolved. A failed, empty or useless answer replaces nothing. */
#ifndef APILB_UPSTREAM_NAME_H
#define APILB_UPSTREAM_NAME_H

#include "base/host.h"
#include "net/loop.h"
#include "net/resolver.h"

/* Read-only outside name.c, but for `admits`. */
struct name {
    char text[HOST_NAME_SIZE];
    struct address *addresses; /* with port 0 */
    size_t count;
    struct error last_error; /* of the latest round; empty if it found something */

    struct loop *loop;
    struct timer timer;
    struct lookup *lookup;
    usec resolved_at, lifetime;
    unsigned retries;
    bool urgent;
    void (*changed)(void *owner);
    /* Optional: whether the owner could use an address. */
    bool (*admits)(const char *name, struct address address, void *owner);
    void *owner;
};

/* `changed` is called when the addresses or the trouble change. It must not free the name. */
struct name *name_new(struct loop *loop, const char *text, void (*changed)(void *), void *owner);
void name_free(struct name *name);
/* While none of its addresses is of any use, a name is resolved sooner than its TTL says. */
void name_set_urgent(struct name *name, bool urgent);
/* Adds an address that an earlier process knew, to serve until DNS answers. */
void name_recall(struct name *name, const struct address *address);

#endif
