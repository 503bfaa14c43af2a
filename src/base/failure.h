/* Why a connection or a request failed. */
#ifndef APILB_BASE_FAILURE_H
#define APILB_BASE_FAILURE_H

#include "base/error.h"

enum failure_kind {
    FAILURE_NONE,
    FAILURE_REFUSED,      /* by the server's port, or by the proxy */
    FAILURE_UNREACHABLE,  /* nothing came back from the server */
    FAILURE_BROKEN,       /* it closed the connection, or broke the protocol */
    FAILURE_UNTRUSTED,    /* its certificate failed verification */
    FAILURE_INCOMPATIBLE, /* our TLS and its have no terms in common */
    FAILURE_LOCAL,        /* we lack descriptors, memory or ports */
};

enum certificate_fault {
    CERTIFICATE_VALID,
    CERTIFICATE_CLIENT_NAME, /* it is this cluster's, but lacks the name that kubelet verifies */
    CERTIFICATE_NAME,
    CERTIFICATE_DATES,
    CERTIFICATE_ISSUER, /* or any other fault of the chain */
};

struct failure {
    enum failure_kind kind;
    enum certificate_fault certificate; /* for FAILURE_UNTRUSTED */
    int cause;                          /* an errno, or 0 */
    bool at_proxy;                      /* the proxy failed before CONNECT was sent */
    struct error error;
};

enum progress {
    PROGRESS_PENDING,
    PROGRESS_DONE,
    PROGRESS_FAILED,
};

/* Both return PROGRESS_FAILED. */
enum progress failure_set(struct failure *failure, enum failure_kind kind, const char *text);
enum progress failure_from_errno(struct failure *failure, int cause);

#endif
