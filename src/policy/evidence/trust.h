/* A server's certificate, and the ways of asking that it calls for. Only for evidence.c. */
#ifndef APILB_POLICY_TRUST_H
#define APILB_POLICY_TRUST_H

#include "policy/action.h"
#include "policy/evidence/answer.h"

/* Forgets how to ask, and calls for a probe on a new connection. */
void trust_reset(struct server *server, usec now);
void trust_asked(struct server *server, const struct question *question);
/* A request has not reached the server. */
void trust_unanswered(struct server *server, usec now);
/* A client has aborted its handshake. Returns whether the certificate is looked at now. */
bool trust_doubted(struct server *server, usec now);
/* Returns true if the fault may lie in how we asked, and the probe is repeated in another way. */
bool trust_ask_differently(struct server *server, enum check check, const struct answer *answer,
                           usec now);
/* Returns whether the certificate is judged otherwise than before. */
bool trust_take(struct server *server, const struct question *question, const struct answer *answer,
                usec now);

#endif
