/* A pool: servers, their health, and the connections placed on them.
 *
 * Nothing in policy/ does I/O, reads a clock or calls back. The caller reports events, and when
 * pool->deadline comes it calls pool_next() until that returns false, carrying out each action.
 * Any event may move the deadline earlier.
 *
 * Events become evidence/, from which verdict/ judges each server, and from both plan/ derives the
 * next action. Each includes only those before it. */
#ifndef APILB_POLICY_POOL_H
#define APILB_POLICY_POOL_H

#include "policy/action.h"

/* `identity` is stable for a node, and `seed` differs for each run. `rules` is borrowed. */
struct pool *pool_new(const char *name, const struct rules *rules, uint64_t identity,
                      uint64_t seed);
/* Every connection must be detached, and every dial ended. */
void pool_free(struct pool *pool);
void pool_set_rules(struct pool *pool, const struct rules *rules, usec now);

/* Whether its probe is an apiserver's /readyz, and whether there are credentials for a read. Call
 * it whenever either may have changed: every server is probed again, on a new connection. */
void pool_set_checks(struct pool *pool, bool probes_readyz, bool has_credentials, usec now);
/* Takes over what an earlier process knew of a server. */
void pool_restore(struct server *server, enum state state, bool usable, const char *reason,
                  usec age, usec now);

bool pool_next(struct pool *pool, usec now, struct action *action);

#endif
