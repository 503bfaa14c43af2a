/* The CA and the node's credentials, from the kubeconfig and `ca-file`. They may appear late,
 * rotate or vanish. A file that is absent removes what it gave; a broken one changes nothing. */
#ifndef APILB_UPSTREAM_CREDENTIALS_H
#define APILB_UPSTREAM_CREDENTIALS_H

#include "config/config.h"
#include "config/kubeconfig.h"
#include "net/tls.h"
#include "net/watcher.h"

/* In rising order of severity. */
enum credentials_fault {
    CREDENTIALS_FINE,
    CREDENTIALS_ABSENT, /* as before a join */
    CREDENTIALS_UNREADABLE,
    CREDENTIALS_UNSUPPORTED,
    CREDENTIALS_MALFORMED,
};

/* Read-only outside credentials.c. */
struct credentials {
    struct kubeconfig *kubeconfig; /* the last that could be read, or NULL */
    struct tls *tls;
    struct buffer token;
    struct error last_error; /* why something is missing or stale; empty if nothing is */
    enum credentials_fault fault;
    uint64_t ca_hash, identity_hash, hash;
};

struct credentials *credentials_new(void);
void credentials_free(struct credentials *credentials);

/* Reads the files again. `watcher` may be NULL. Returns whether requests would now differ. */
bool credentials_refresh(struct credentials *credentials, const struct config *config,
                         struct watcher *watcher);
/* Whether there is both a CA and a certificate or token, as API requests need. */
bool credentials_are_complete(const struct credentials *credentials);

#endif
