/* The ports that a kube-apiserver static pod on this node has, or will want. Whichever of us starts
 * second fails to bind, so holding such a port could keep a control plane from starting. */
#ifndef APILB_FILES_STATIC_PODS_H
#define APILB_FILES_STATIC_PODS_H

#include "base/address.h"
#include "files/watch.h"

#define STATIC_PODS_MAX 8

struct static_pods {
    size_t count;
    struct {
        struct address address;
        char manifest[256];
    } items[STATIC_PODS_MAX];
};

/* `watches` may be NULL. Returns false if it found no claim, but could not read everything. */
bool static_pods_read(struct static_pods *pods, const char *directory, struct watches *watches);
/* The manifest that a listener on `address` would be in the way of, or NULL. */
const char *static_pods_find(const struct static_pods *pods, const struct address *address);

#endif
