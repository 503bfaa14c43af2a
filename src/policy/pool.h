/* A pool: servers, their health, and the connections placed on them.
 *
 * Nothing in policy/ does I/O, reads a clock or calls back. The caller reports events, and when
 * pool->deadline comes it calls pool_next() until that returns false, carrying out each action.
 * Any event may move the deadline earlier. Outside policy/, the structs are read-only but for
 * `owner` and `keeps_former`. */
#ifndef APILB_POLICY_POOL_H
#define APILB_POLICY_POOL_H

#include "base/histogram.h"
#include "policy/answer.h"

#include <sys/queue.h>

#define POOL_CAPACITY 1024 /* servers of all sources together */
#define LATENCY_SAMPLES 4
#define REASON_SIZE 200

enum state {
    STATE_READY,
    STATE_UNKNOWN,
    STATE_UNREADY,
    STATE_UNTRUSTED,
    STATE_DEAD,
};
#define STATE_COUNT (STATE_DEAD + 1)

enum source {
    SOURCE_SEED,
    SOURCE_FILE,
    SOURCE_CLUSTER,
    SOURCE_SAVED,
    SOURCE_FORMER,
};
#define SOURCE_COUNT (SOURCE_FORMER + 1)
#define SOURCE_BIT(source) (1u << (source))
#define SOURCES_LEARNED (SOURCE_BIT(SOURCE_CLUSTER) | SOURCE_BIT(SOURCE_SAVED))

/* Why apilb itself closed a connection. */
enum close_reason {
    CLOSE_DEAD,
    CLOSE_DRAINED,
    CLOSE_REBALANCED,
    CLOSE_LOST,
};
#define CLOSE_REASON_COUNT (CLOSE_LOST + 1)

/* A connection that has been given a server. The caller embeds it in its own. */
struct pool_connection {
    TAILQ_ENTRY(pool_connection) entry;
    struct server *server;
    usec opened_at, active_at;
};

/* The spell since a server was asked something and has sent no byte. Zero: not reached. */
struct silence {
    usec asked_at;     /* by anything, client bytes that may need no answer included */
    usec awaited_at;   /* by something that it must answer */
    usec pinged_at;    /* the liveness question went out */
    usec suspected_at; /* and that went unanswered too */
    /* Another server that has answered well since the alarm, when it first did, and how long
     * that took it, distance apart. */
    struct server *witness;
    usec witnessed_at, witness_took;
};

/* The two questions that may be in flight: readiness (probe) and life (ping). */
struct probing {
    bool probe_pending, ping_pending;
    bool probe_overtaken;        /* a ping was answered meanwhile, so the path is not slow */
    bool ping_overtaken;         /* a probe was answered meanwhile, and gave the sample */
    bool accepted;               /* this probe made a new connection, so the path works */
    bool reconnect;              /* the next probe must not trust a kept connection */
    usec probe_at, ping_at;      /* when the latest started */
    usec probe_by;               /* an early probe is wanted, or NEVER */
    usec rejected_at;            /* our credentials drew a 401, so we ask without them; or 0 */
    usec probe_limit;            /* when the probe in flight is abandoned */
    unsigned jitter;             /* of the current interval, in thousandths */
    unsigned timeouts, distrust; /* probes in a row that timed out, or failed verification */
};

struct health {
    enum state state;
    bool usable;
    bool refused;                       /* unready because its port refuses */
    enum certificate_fault certificate; /* if untrusted */
    char reason[REASON_SIZE];
    usec since;
    usec heard_at;    /* its latest byte */
    usec answered_at; /* the latest probe with a verdict */
    struct silence silence;
    struct probing probing;
    usec latencies[LATENCY_SAMPLES], distances[LATENCY_SAMPLES];
    unsigned latency_count, distance_count;
    usec latency; /* what the samples sustain; one slow answer doesn't move it */
    bool far;
};

struct drain {
    usec spent;      /* as of `resumed_at` */
    unsigned jitter; /* of `drain-timeout`, in thousandths; zero before the drain starts */
    usec resumed_at; /* zero while the clock is stopped */
    usec expired_at;
};

struct server_counts {
    uint64_t connections, sent, received, dial_failures, evictions;
    struct histogram dials, probes;
};

struct server {
    TAILQ_ENTRY(server) entry;
    struct pool *pool;
    void *owner;
    struct address address;    /* AF_UNSPEC: a name that only the proxy can resolve */
    char name[HOST_NAME_SIZE]; /* the seed that led here, or empty */
    unsigned sources;          /* with none, it gets no new connection */

    usec delisted_at; /* if former */
    usec keeps_rank_until;
    unsigned slot;
    unsigned preference;                       /* its place in `prefer` */
    uint64_t affinity;                         /* this node's liking for it, which breaks ties */
    uint64_t turn;                             /* when it was last chosen */
    usec dropped_at;                           /* when a connection to it last ended young, or 0 */
    TAILQ_HEAD(, pool_connection) connections; /* oldest first */
    unsigned connection_count, attempt_count;
    unsigned accepted_count; /* of the attempts */
    struct health health;
    struct drain drain;
    struct server_counts counts;
    struct {
        enum state state;
        bool usable;
        usec since;
        unsigned sources;
    } reported;
};

struct server_set {
    uint64_t bits[POOL_CAPACITY / 64];
};

struct pool_counts {
    uint64_t health_changes, redials, failed_clients, closed[CLOSE_REASON_COUNT];
};

struct pool {
    char name[POOL_NAME_SIZE];
    const struct rules *rules;
    TAILQ_HEAD(, server) servers;
    struct server_set slots;
    unsigned server_count;
    bool keeps_former; /* the owner clears it for a Service, whose pod addresses are soon reused */
    usec deadline;
    uint64_t identity, random, turn;
    struct server *sticky;
    struct server *forgotten; /* freed by the next call of pool_next() */
    unsigned evictions;       /* recent evictions; each doubles our patience */
    usec evicted_at;
    usec surge_until; /* a server has gone, and its clients are arriving at the others */
    usec race_bucket; /* the token bucket for extra dials */
    struct {
        unsigned moves_left;
        usec gap, due_at;
    } rebalance;
    struct pool_counts counts;
};

#define POOL_FOREACH(server, pool) TAILQ_FOREACH (server, &(pool)->servers, entry)

enum action_kind {
    ACTION_PROBE,   /* ask about readiness, abandoning any probe in flight */
    ACTION_PING,    /* ask about life, abandoning any ping in flight */
    ACTION_CLOSE,   /* reset `connection`, or if that is NULL all the server's; detach each */
    ACTION_CHANGED, /* its health changed, from `was` after `lasted` */
    ACTION_LISTED,  /* its sources changed, from `was_listed_by` */
    ACTION_FORGET,  /* it has left the pool: drop every reference */
};

struct action {
    enum action_kind kind;
    struct server *server;
    bool reconnect; /* for a probe: use a new connection */
    bool anonymous; /* for a probe or a ping: send no credentials */
    struct pool_connection *connection;
    enum close_reason close_reason;
    enum state was;
    usec lasted;
    unsigned was_listed_by;
};

/* `identity` is stable for a node, and `seed` differs for each run. `rules` is borrowed. */
struct pool *pool_new(const char *name, const struct rules *rules, uint64_t identity,
                      uint64_t seed);
/* Every connection must be detached, and every dial ended. */
void pool_free(struct pool *pool);
void pool_set_rules(struct pool *pool, const struct rules *rules, usec now);

bool pool_next(struct pool *pool, usec now, struct action *action);

void pool_attach(struct pool_connection *connection, struct server *server, usec now);
void pool_detach(struct pool_connection *connection, usec now);
/* The connection's flow stopped working though its server did not. The caller closes it. */
void pool_lost(struct pool_connection *connection);

/* Usable, and listed by some source: somewhere that a connection could go. */
bool server_is_usable(const struct server *server);
unsigned pool_count_usable(const struct pool *pool);
/* Those that are open: connections, and attempts that it has accepted. */
unsigned server_connections(const struct server *server);
/* Its address, or its name if it has no address. */
struct host server_host(const struct server *server);
struct host_text server_label(const struct server *server);

const char *state_name(enum state state);
const char *source_name(enum source source);
const char *close_reason_name(enum close_reason close_reason);

#endif
