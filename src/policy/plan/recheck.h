/* Before a close, the failed check is repeated on new connections. One that passes shows that only
 * a flow or a replica is at fault, and the server keeps its connections. */
#ifndef APILB_POLICY_RECHECK_H
#define APILB_POLICY_RECHECK_H

#include "policy/action.h"
#include "policy/verdict/witness.h"

/* One case, as it stands in this pass. */
struct trial {
    struct server *server;
    const struct fault_case *against;
    const struct trouble_rule *rule;
    struct witness witness;
    bool for_losers; /* only the connections that lose by staying are in question */
    usec valid_from; /* rechecks from before then would not show that the trouble has lasted */
    usec recheck_at;
};

enum round_result {
    ROUND_ACTS,
    ROUND_WAITS,   /* to send one */
    ROUND_IS_SENT, /* and waits for their answers */
    ROUND_ACQUITS,
    ROUND_CONFIRMS,
};

/* Whether the time has come to prepare for the rechecks. */
bool recheck_is_near(const struct trial *trial, struct pass *pass);
/* Fills in the action only if it returns ROUND_ACTS. */
enum round_result recheck_next(const struct trial *trial, struct pass *pass, struct action *action);

#endif
