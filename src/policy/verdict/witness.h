/* No connection is closed without a witness: a peer that passes what the server fails, and so is a
 * better place for it. */
#ifndef APILB_POLICY_WITNESS_H
#define APILB_POLICY_WITNESS_H

#include "policy/verdict/cases.h"

struct witness {
    struct server *server; /* NULL if there is none */
    usec clears_at; /* from when its own trouble, if it had any, no longer excuses the other */
    usec latency;   /* of its answers to what it must pass */
    usec patience;  /* the least wait, given that latency */

    bool must_read;    /* too, since /readyz may repeat a verdict from before it lost etcd */
    bool may_be_lucky; /* it has yet to pass enough reads to differ from its flaky peers */
};

struct witness witness_find(const struct server *accused, const struct fault_case *against,
                            struct pass *pass);
/* Whether the peer's clients would be served, as far as is known without the case's own check. */
bool witness_may_be(const struct server *peer, const struct server *accused,
                    const struct fault_case *against);

#endif
