/* Checks saved servers against the present CA. They are outside the pool, so no client can reach
 * one that belongs to another cluster. */
#ifndef APILB_SOURCES_CANDIDATES_H
#define APILB_SOURCES_CANDIDATES_H

#include "policy/members.h"
#include "upstream/request.h"

/* Called with a server whose certificate was verified. */
typedef void candidate_handler(const struct address *address, void *owner);

struct candidates *candidates_new(const struct upstream *upstream, struct pool *pool,
                                  candidate_handler *verified, void *owner);
void candidates_free(struct candidates *candidates);

/* `config` is borrowed until the next call. */
void candidates_configure(struct candidates *candidates, const struct pool_config *config);
/* Replaces the set, and checks it at once. */
void candidates_set(struct candidates *candidates, const struct address_set *set);
/* Call when the pool's health has changed. */
void candidates_follow_health(struct candidates *candidates);
/* False until the first round of checks has ended. */
bool candidates_are_checked(const struct candidates *candidates);

#endif
