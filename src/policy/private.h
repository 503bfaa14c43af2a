/* What the files of policy/ share with each other alone. */
#ifndef APILB_POLICY_PRIVATE_H
#define APILB_POLICY_PRIVATE_H

#include "policy/pool.h"

/* Waking later than this shows that the process was paused or starved. */
#define PAUSE_THRESHOLD (100 * MILLISECOND)

#define LONG_LIVED (10 * SECOND) /* for a connection */

/* One pass over what may be due, which also finds the next deadline. */
struct pass {
    usec now, next;
    unsigned usable_count; /* pool_count_usable() */
};

static inline bool pass_due(struct pass *pass, usec at)
{
    if (at > pass->now)
        pass->next = MIN(pass->next, at);
    return at <= pass->now;
}

static inline void pool_wake(struct pool *pool, usec at)
{
    pool->deadline = MIN(pool->deadline, at);
}

/* Moves a past moment forward by the length of a pause. Zero stays zero. */
static inline void skip_pause(usec *moment, usec pause, usec now)
{
    if (*moment)
        *moment = MIN(*moment + pause, now);
}

static inline bool set_has(const struct server_set *set, unsigned slot)
{
    return set->bits[slot / 64] >> (slot % 64) & 1;
}

static inline void set_put(struct server_set *set, unsigned slot, bool present)
{
    uint64_t bit = (uint64_t)1 << (slot % 64);
    set->bits[slot / 64] = present ? set->bits[slot / 64] | bit : set->bits[slot / 64] & ~bit;
}

/* Each *_next() returns true with one action that is due, or notes its deadline in the pass. */

/* members.c */
bool members_next(struct server *server, struct pass *pass, struct action *action);

/* health.c */
void health_set(struct server *server, enum state state, bool usable, const char *reason, usec now);
void health_await(struct server *server, usec since, usec now);
void health_refused(struct server *server, const char *reason, usec now);
void health_connected(struct server *server, usec now);
bool health_is_suspect(const struct server *server, usec now);

/* probing.c */
bool probing_next(struct server *server, struct pass *pass, struct action *action);
void probing_expedite(struct server *server, usec now);
void probing_restart(struct server *server, usec now);
void probing_ask_others(const struct server *server, usec now);
void probing_accepted(struct server *server);
void probing_overtaken(struct server *server, usec now);
void probing_skip_pause(struct server *server, usec pause, usec now);
usec probing_probe_due(const struct server *server, unsigned usable_count);

/* patience.c */
void patience_sample(struct server *server, usec latency);
void patience_expect_surge(struct pool *pool, usec now);
void patience_note_eviction(struct pool *pool, usec now);
/* How long an answer may take before we look into it, and before the server is dead. */
usec patience_grace(const struct server *server);
usec patience_limit(const struct server *server, usec asked_at);
/* How long a silent server still has once its witness has answered. */
usec patience_after_witness(const struct server *server);

/* closing.c */
bool closing_next(struct server *server, struct pass *pass, struct action *action);
void closing_add_witness(struct server *witness, bool recovered, usec took, usec now);
void closing_remove_witness(const struct server *witness, usec now);

/* choice.c */
void choice_classify(struct server *server);
void choice_measure(struct server *server, usec sample);
void choice_find_near(struct pool *pool);
void choice_update_sticky(struct server *server, usec now);
/* Negative if `a` is better than `b` before the policy has its say, zero if they are peers. */
int choice_compare_rank(const struct server *a, const struct server *b, usec now);

/* rebalance.c */
bool rebalance_next(struct pool *pool, struct pass *pass, struct action *action);

#endif
