/* Asking the peers of a server in trouble, to find one that is well. Both functions return as those
 * of plan.h do. */
#ifndef APILB_POLICY_SEARCH_H
#define APILB_POLICY_SEARCH_H

#include "policy/action.h"
#include "policy/verdict/cases.h"

/* For a case that has no witness yet. */
bool search_witness(const struct server *accused, const struct fault_case *against,
                    struct pass *pass, struct action *action);
/* For verdicts that wait on a peer's, and for a pool with no usable server. */
bool search_next(struct pool *pool, struct pass *pass, struct action *action);

#endif
