/* Concludes each server's state from the evidence. A server is judged against its peers: a fault
 * that all share is not theirs, and moving would not help. */
#ifndef APILB_POLICY_STATE_H
#define APILB_POLICY_STATE_H

#include "policy/pass.h"

void state_init(struct server *server, usec now);
/* Judges restored evidence, and dates the result. */
void state_restore(struct server *server, usec age, usec now);
void state_update(struct pool *pool, struct pass *pass);

/* When its reads began to fail, be shed or hang so that a peer's pass would put it at fault. 0 if
 * they have not. */
usec state_reads_fail_since(const struct server *server, struct pass *pass);
/* Whether each check that a dial waits for has ended. */
bool state_is_vetted(const struct server *server);
/* Whether nothing is left to learn from its first checks. */
bool state_is_settled(const struct server *server);

#endif
