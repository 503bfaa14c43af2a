/* Static-pod manifests, as far as they tell where a local kube-apiserver will listen. */
#ifndef APILB_CONFIG_MANIFEST_H
#define APILB_CONFIG_MANIFEST_H

#include "base/address.h"

/* True if the text is a host-network pod that runs kube-apiserver. *address gets its
 * --bind-address and --secure-port, or their defaults, 0.0.0.0 and 6443. */
bool manifest_apiserver_address(const char *text, size_t length, struct address *address);

#endif
