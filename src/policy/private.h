/* What the files of policy/ share with each other alone. */
#ifndef APILB_POLICY_PRIVATE_H
#define APILB_POLICY_PRIVATE_H

#include "policy/health.h"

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

static inline bool check_passes(const struct check_result *result)
{
    return result->answered_at && result->verdict == VERDICT_READY && !result->hangs;
}

static inline bool verdict_is_failure(enum verdict verdict)
{
    return verdict == VERDICT_FAILING || verdict == VERDICT_SHUTDOWN ||
           verdict == VERDICT_UNREADY || verdict == VERDICT_REFUSED;
}

/* By its latest answer, as opposed to a request that only hangs. */
static inline bool check_failed(const struct check_result *result)
{
    return result->answered_at && verdict_is_failure(result->verdict);
}

static inline bool server_is_unverified(const struct server *server)
{
    return server->health.certificate && server->health.certificate != CERTIFICATE_CLIENT_NAME;
}

/* Whether the address may front several replicas. It is taken for one apiserver's own if the
 * cluster lists it among others, and the certificate holds it. */
static inline bool server_may_be_shared(const struct server *server)
{
    return server->pool->listed_count < 2 || server->health.lacks_address ||
           !(server->sources & (SOURCES_LEARNED | SOURCE_BIT(SOURCE_FORMER)));
}

/* Each *_next() returns true with one action that is due, or notes its deadline in the pass. */

/* members.c */
bool members_next(struct server *server, struct pass *pass, struct action *action);

/* health.c */
void health_init(struct server *server, usec now);
/* The server has been sent something at `since` that may need no answer, or that must have one. */
void health_asked(struct server *server, usec since, usec now);
void health_await(struct server *server, usec since, usec now);
void health_record(struct server *server, enum check check, const struct answer *answer,
                   usec asked_at, usec now);
void health_refused(struct server *server, const char *reason, usec now);
void health_hung(struct server *server, enum check check, usec now);
void health_died(struct server *server, const char *reason, usec now);
/* Suspect: an answer is overdue, and it has sent no byte. Doubtful: suspect, or a check hangs. */
bool health_is_suspect(const struct server *server, usec now);
bool health_is_doubtful(const struct server *server, usec now);

/* state.c */
void state_update(struct pool *pool, usec now);
bool state_next(struct server *server, struct pass *pass, struct action *action);

/* probing.c */
bool probing_next(struct server *server, struct pass *pass, struct action *action);
struct action probing_request(struct server *server, enum action_kind kind, enum check check);
usec probing_due(const struct server *server, unsigned usable_count);
usec probing_dead_at(const struct server *server);
void probing_expedite(struct server *server, enum check check, usec now);
/* Abandons the probe in flight for one on a new connection. */
void probing_restart(struct server *server, usec now);
void probing_check_certificate(struct server *server, usec now);
/* Probes early every server that could be a witness against this one. */
void probing_ask_others(const struct server *server, enum check check, usec now);
void probing_accepted(struct server *server, usec now);
void probing_overtaken(struct server *server, usec now);
void probing_answered(struct server *server, enum check check, usec now);
void probing_skip_pause(struct server *server, usec pause, usec now);

/* patience.c */
void patience_sample(struct server *server, usec latency, usec now);
void patience_sample_check(struct check_result *result, usec latency, usec now);
/* The check has failed, or has just recovered. `lasted` is NEVER if that is not known. */
void patience_sample_failure(struct check_result *result, usec lasted, usec now);
void patience_expect_surge(struct pool *pool, usec now);
void patience_note_eviction(struct pool *pool, usec now);
/* How long an answer may take before we ping, and before the server is dead. */
usec patience_grace(const struct server *server);
usec patience_limit(const struct server *server, usec asked_at);
/* The wait that a witness's answer calls for.  */
usec patience_for_answer(const struct server *witness, const struct answer *answer, usec asked_at,
                         usec now);
/* How long a silent server has once its witness has answered. */
usec patience_after_witness(const struct server *server);
/* How long a failing server has, at least, once this witness has passed its check. */
usec patience_after_check(const struct server *witness);
/* How long a good replica would need for a check on a new connection. */
usec patience_recheck(const struct server *server, enum check check);

/* closing.c */
bool closing_next(struct server *server, struct pass *pass, struct action *action);
bool closing_may_witness(const struct server *witness, const struct server *server);
/* Call for each answer to a check. */
void closing_add_witness(struct server *witness, bool recovered, usec wait, usec now);
/* A recheck has made the check that closing is not waiting on. */
void closing_take_other_check(struct server *server, const struct answer *answer);
void closing_forget(const struct server *witness);
/* Makes the action that closes all its connections, for a cause that began at `since`. */
void closing_close_all(struct server *server, enum close_reason reason, usec since, usec now,
                       struct action *action);

/* maintenance.c */
bool maintenance_lists(const struct server *server);
/* It is drained, and a server that is not is usable. */
bool maintenance_applies(const struct server *server);
bool maintenance_next(struct server *server, struct pass *pass, struct action *action);

/* choice.c */
void choice_classify(struct server *server);
void choice_measure(struct server *server, usec sample);
void choice_find_near(struct pool *pool);
void choice_update_sticky(struct server *server, usec now);
void choice_note_departure(struct server *server, usec now);
/* Negative if `a` is better than `b` before `policy` applies, and zero if they are equal. */
int choice_compare_rank(const struct server *a, const struct server *b, usec now);

/* rebalance.c */
bool rebalance_next(struct pool *pool, struct pass *pass, struct action *action);

#endif
