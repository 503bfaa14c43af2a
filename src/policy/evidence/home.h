/* Records which cluster is the node's own, and what each server says of its cluster. */
#ifndef APILB_POLICY_HOME_H
#define APILB_POLICY_HOME_H

#include "policy/evidence/answer.h"

/* The node's cluster, as it was saved; 0 if the node has none yet. `rejoined` says that the node's
 * credentials have changed since. */
void home_set(struct pool *pool, uint64_t cluster, bool rejoined, usec now);
/* An earlier process saw it list other apiservers than that cluster does. This holds until it is
 * asked again, and is ignored once discovery has answered. */
void home_recall_apart(struct server *server, usec now);
/* Discovery has read this list from etcd, on that server, by a request sent at that time. */
void home_listed(struct server *source, const struct address_set *list, usec sent_at, usec now);

/* For questions.c. */
void home_take(struct server *server, enum check check, const struct answer *answer, usec sent_at);

#endif
