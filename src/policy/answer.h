/* What the result of a probe or a dial says about a server. */
#ifndef APILB_POLICY_ANSWER_H
#define APILB_POLICY_ANSWER_H

#include "base/failure.h"
#include "policy/rules.h"

enum verdict {
    VERDICT_READY,        /* the check passed */
    VERDICT_INCONCLUSIVE, /* it says nothing of what was asked: 401, 403 or 429 to /readyz */
    VERDICT_FAILING,      /* /readyz names a check other than shutdown, or a read fails */
    VERDICT_SHUTDOWN,     /* /readyz names that check alone */
    VERDICT_UNREADY,      /* any other answer */
    VERDICT_REFUSED,      /* its port refuses */
    VERDICT_UNTRUSTED,    /* its certificate fails verification, so nothing was asked */
    VERDICT_UNREACHABLE,  /* a network error, which counts as silence */
    VERDICT_LOCAL_ERROR,  /* we could not ask, which counts against no server */
};

enum check {
    CHECK_READY, /* /readyz, or the pool's own probe */
    CHECK_READ,  /* a read as the node, which needs authentication, authorization and etcd */
};
#define CHECK_COUNT (CHECK_READ + 1)

struct answer {
    enum verdict verdict;
    const char *reason;
    int status;          /* of the HTTP reply, or 0 */
    bool identified;     /* the request carried the node's credentials */
    bool sent_seed_name; /* as SNI, which kubelet does not */
    bool lacks_address;  /* the certificate does not hold the IP that was dialled */
    /* Unless the certificate is valid: why verification fails, or else that it lacks the name that
     * the node's clients verify. */
    enum certificate_fault certificate;
    const char *certificate_reason;
    int64_t expiry,
        expires_in;  /* of the certificate, in Unix seconds or 0; and in seconds from now */
    usec latency;    /* from request to reply, without handshakes; 0 if there was no reply */
    usec round_trip; /* the kernel's minimum for the connection; 0 if not known */
};

enum verdict answer_of_failure(enum failure_kind kind);
/* Sets the verdict and the reason from `failure`, or if there was none, from answer->status and
 * `body`, which may be NULL. The answer then points into *reason and *failure. */
void answer_judge(struct answer *answer, enum check check, const struct probe_config *probe,
                  const struct failure *failure, const char *body, struct error *reason);

#endif
