/* Which server is best: by health, then `prefer`, then source, then `policy`, then affinity. */
#ifndef APILB_POLICY_CHOICE_H
#define APILB_POLICY_CHOICE_H

#include "policy/pool.h"

/* The first entry of `prefer` that fits an address and its seed's name; or else their number. */
unsigned choice_preference(const struct rules *rules, const char *name,
                           const struct address *address);
/* For a client: the best listed server outside `skip`, however bad. NULL if there is none. */
struct server *choice_best(struct pool *pool, const struct server_set *skip, usec now);
/* For apilb's own requests: the best that is trusted and not dead; or, given one to `avoid`, the
 * next in turn among the healthiest. The policy's state is not touched. */
struct server *choice_api_server(struct pool *pool, const struct server *avoid, usec now);

#endif
