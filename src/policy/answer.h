/* What the result of a probe or a dial says about a server. */
#ifndef APILB_POLICY_ANSWER_H
#define APILB_POLICY_ANSWER_H

#include "base/failure.h"
#include "policy/rules.h"

enum verdict {
    VERDICT_READY,
    VERDICT_INCONCLUSIVE, /* 401, 403 or 429, which say nothing of readiness */
    VERDICT_UNREADY,      /* any other answer */
    VERDICT_REFUSED,      /* its port refuses */
    VERDICT_UNTRUSTED,    /* its certificate fails verification */
    VERDICT_UNREACHABLE,  /* a network error, which counts as silence */
    VERDICT_LOCAL_ERROR,  /* we could not ask, which counts against no server */
};

struct answer {
    enum verdict verdict;
    const char *reason;
    int status;      /* of the HTTP reply, or 0 */
    bool identified; /* the request carried the node's credentials */
    enum certificate_fault certificate;
    usec latency;    /* from request to reply, without handshakes; 0 if there was no reply */
    usec round_trip; /* the kernel's minimum for the connection; 0 if not known */
};

enum verdict answer_of_failure(enum failure_kind kind);
/* Sets the verdict and the reason from `failure`, or if there was none, from answer->status and
 * `body`, which may be NULL. The reason is stored in *reason. */
void answer_judge(struct answer *answer, const struct probe_config *probe,
                  const struct failure *failure, const char *body, struct error *reason);

#endif
