/* The ports that a kube-apiserver static pod on this node has, or will want. Whichever of us starts
 * second fails to bind, so holding such a port could keep a control plane from starting. */
#ifndef APILB_DAEMON_STATIC_PODS_H
#define APILB_DAEMON_STATIC_PODS_H

#include "base/address.h"
#include "net/watcher.h"

#define STATIC_PODS_MAX 8

struct static_pods {
    size_t count;
    struct {
        struct address address;
        char manifest[256];
    } items[STATIC_PODS_MAX];
};

/* `directory` and `watcher` may be NULL. If something can't be read, the old entries stay. */
void static_pods_read(struct static_pods *pods, const char *directory, struct watcher *watcher);
/* The manifest that a listener on `address` would be in the way of, or NULL. */
const char *static_pods_find(const struct static_pods *pods, const struct address *address);

#endif
