/* A pool: servers, their health, and the connections placed on them.
 *
 * Nothing in policy/ does I/O, reads a clock or calls back. The caller reports events, and when
 * pool->deadline comes it calls pool_next() until that returns false, carrying out each action.
 * Any event may move the deadline earlier. Outside policy/, the structs are read-only but for
 * `owner`, `keeps_former` and an eviction's `clients`. */
#ifndef APILB_POLICY_POOL_H
#define APILB_POLICY_POOL_H

#include "base/histogram.h"
#include "policy/answer.h"

#include <sys/queue.h>

#define POOL_CAPACITY 1024 /* servers of all sources together */
#define RECHECKS_IN_FLIGHT 3
#define LATENCY_SAMPLES 4
#define REASON_SIZE 200
#define EVICTION_MAX_CLIENTS 8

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

/* Why a server is not usable. docs/failover.md has the table. */
enum fault {
    FAULT_NONE,
    FAULT_SILENT,
    FAULT_REFUSED,
    FAULT_SHUTDOWN,
    FAULT_ANSWER,
    FAULT_READYZ,
    FAULT_REQUESTS,
    FAULT_CERTIFICATE,
};
#define FAULT_COUNT (FAULT_CERTIFICATE + 1)

/* Why apilb itself closed a connection. */
enum close_reason {
    CLOSE_DEAD,
    CLOSE_DRAINED,
    CLOSE_FAILING,
    CLOSE_REBALANCED,
    CLOSE_LOST,
};
#define CLOSE_REASON_COUNT (CLOSE_LOST + 1)

/* Throughout, a moment is 0 if it has not come. */

/* A connection that has been given a server. The caller embeds it in its own. */
struct pool_connection {
    TAILQ_ENTRY(pool_connection) entry;
    struct server *server;
    usec opened_at, active_at;
    uint64_t sent, received; /* bytes, to and from the server */
    usec request_at;         /* the client sent a request, and no byte has come back */
    usec stalled_at;         /* the kernel's retries have gone unanswered since */
    uint32_t acked;          /* the low bits of the count of acknowledged bytes */
    uint8_t excused;         /* retries that were made before stalled_at */
    uint8_t handshake_left;  /* bytes that a client sends, at least, to finish its TLS handshake */
    bool ended;
};

/* The time for which a server has been asked something, and has sent no byte. */
struct silence {
    usec asked_at;     /* by anything, including client bytes that may need no answer */
    usec awaited_at;   /* by something that it must answer */
    usec pinged_at;    /* a ping was sent */
    usec suspected_at; /* the ping went unanswered too */
    bool has_request;  /* a client is waiting for an answer */
    /* Another server that has answered well since suspected_at, when it first did, and the wait
     * that its answer calls for. */
    struct server *witness;
    usec witnessed_at, witness_wait;
};

/* What is known of one check on one server. */
struct check_result {
    enum verdict verdict; /* the latest, if answered_at is set */
    int status;
    usec answered_at;
    usec failing_since;          /* when the first request that failed or hangs was sent */
    bool hangs;                  /* a request has no answer, though the server is alive */
    usec latencies[2];           /* of the last two passes, the latest first */
    usec slowest, slowest_until; /* among recent requests; NEVER for one that failed */
    char reason[REASON_SIZE];
};

/* The requests to a server. A probe makes one of the checks, a ping asks only for a sign of life,
 * and a recheck repeats a failed check on a new connection. One probe, one ping and
 * RECHECKS_IN_FLIGHT rechecks may be in flight. */
struct probing {
    bool probe_pending, ping_pending;
    enum check check; /* of the latest probe */

    bool accepted;                   /* this probe made a new connection, so the path works */
    bool reconnect;                  /* the next probe must not use a kept connection */
    bool anonymous;                  /* our credentials drew a 401, so only reads carry them */
    bool omit_sni;                   /* its certificate for the seed's name failed verification */
    usec probe_at, ping_at, read_at; /* when the latest was sent */
    usec sent_at;                    /* this probe's request went out, after any handshake */
    usec overtaken_at;               /* a ping was answered during this probe */
    usec handshake_at;               /* a probe last made a new connection */
    usec handshake_time;             /* that its TLS handshake took */
    usec aborted_at;                 /* a client's aborted handshake last made us look at it */
    usec wanted_at[CHECK_COUNT];     /* an early probe is due, or NEVER */
    usec probe_limit;                /* when the probe in flight is abandoned */
    unsigned jitter;                 /* of the current interval, in thousandths */
    unsigned timeouts[CHECK_COUNT];  /* in a row */
    unsigned failures;               /* probes in a row that found a fault */
    unsigned untrusted_handshakes;   /* in a row */
};

struct health {
    /* What state.c concludes. */
    enum state state;
    enum fault fault;
    bool usable;
    bool slow, may_be_slow; /* far slower than its peers, in its last two answers or its last */
    char reason[REASON_SIZE];
    usec since;

    /* The evidence. */
    bool dead;
    char silence_reason[REASON_SIZE]; /* why it is dead, or has no verdict */
    struct check_result checks[CHECK_COUNT];
    bool lacks_address;         /* its certificate does not hold the IP that we dial */
    int64_t certificate_expiry; /* in Unix seconds, or 0 */
    enum certificate_fault certificate;
    char certificate_reason[REASON_SIZE];
    usec heard_at;         /* its latest byte */
    usec served_at;        /* when the latest request or dial that it has answered was sent */
    usec resumed_at;       /* when its latest suspect silence, or our pause, ended */
    usec client_failed_at; /* a client gave up on it, or lost its flow */
    struct silence silence;
    struct probing probing;
    usec latencies[LATENCY_SAMPLES], distances[LATENCY_SAMPLES];
    usec sampled_at;
    unsigned latency_count, distance_count;
    usec latency; /* the second largest sample, so that one slow answer doesn't move it */
    bool far;
};

/* The progress of one fault towards the closing of a server's connections. */
struct closing {
    enum close_reason reason;
    enum check check;
    usec began_at;
    usec spent, resumed_at; /* a clock that runs while there is a witness */
    unsigned jitter;        /* of `drain-timeout`, in thousandths */
    usec asked_peers_at, expired_at;
    bool passes_other; /* on a new connection, the server has passed the other check */
    bool fails_other;  /* or has answered it with 5xx */
    unsigned rechecks; /* that have been sent */
    usec recheck_at;   /* when the latest was sent, until one is answered */
};

/* The progress of a drain that the operator asked for. */
struct maintenance {
    usec began_at, expired_at;
    unsigned jitter; /* of `drain-timeout`, in thousandths */
};

/* The latest time that all a server's connections were closed. */
struct eviction {
    usec at;
    enum close_reason reason;
    char cause[REASON_SIZE];
    unsigned count;
    struct address clients[EVICTION_MAX_CLIENTS]; /* of the oldest; AF_UNSPEC after the last */
};

/* A state, as it was last passed on in an action. */
struct reported_state {
    enum state state;
    bool usable;
    usec since;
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
    unsigned preference;       /* its place in `prefer` */
    uint64_t affinity;         /* a stable hash of node and server, which breaks ties */
    uint64_t turn;             /* when it was last chosen */
    usec dropped_at;           /* when a short-lived connection to it last ended */
    uint64_t left_turn;        /* the pool's turn when a connection to it last ended */
    usec left_at;              /* and the time */
    bool left_again;           /* that was soon after a departure in an earlier turn */
    uint64_t avoid_until_turn; /* see choice_note_departure() */
    TAILQ_HEAD(, pool_connection) connections; /* oldest first */
    unsigned connection_count, attempt_count;
    unsigned accepted_count; /* of the attempts */
    struct health health;
    struct closing closing;
    bool drained; /* see maintenance_set() */
    struct maintenance maintenance;
    struct eviction eviction;
    struct server_counts counts;
    struct reported_state reported, logged;
    unsigned reported_sources;
    unsigned silences; /* times that it has been dead in this episode */
    usec episode_ends_at;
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
    unsigned listed_count;        /* of those, by the cluster */
    bool probes_readyz, can_read; /* see pool_set_checks() */
    bool keeps_former; /* the owner clears it for a Service, whose pod addresses are soon reused */
    const struct host *drained;
    size_t drained_count;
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
    ACTION_PROBE,   /* make `check`, abandoning any probe in flight */
    ACTION_PING,    /* ask for a sign of life, abandoning any ping in flight */
    ACTION_RECHECK, /* make `check` on a new connection, abandoning the oldest recheck if need be */
    ACTION_CLOSE,   /* reset `connection`, or if that is NULL all the server's; detach each */
    ACTION_CHANGED, /* its state changed, so run waiting dials again */
    ACTION_LOG,     /* log its state; the last one logged was `was`, which lasted `lasted` */
    ACTION_LISTED,  /* its sources changed, from `was_listed_by` */
    ACTION_FORGET,  /* it has left the pool: drop every reference */
};

struct action {
    enum action_kind kind;
    struct server *server;
    bool reconnect; /* for a probe: use a new connection */
    enum check check;
    bool anonymous;  /* for a request: send no credentials */
    bool unverified; /* and go on if the certificate fails verification */
    struct pool_connection *connection;
    enum close_reason close_reason;
    bool maintenance; /* for ACTION_CLOSE: the operator has drained the server */
    enum state was;
    usec lasted;       /* for ACTION_CLOSE, how long its cause has */
    unsigned silences; /* for ACTION_LOG: how often it was dead with no line */
    unsigned was_listed_by;
};

/* `identity` is stable for a node, and `seed` differs for each run. `rules` is borrowed. */
struct pool *pool_new(const char *name, const struct rules *rules, uint64_t identity,
                      uint64_t seed);
/* Every connection must be detached, and every dial ended. */
void pool_free(struct pool *pool);
void pool_set_rules(struct pool *pool, const struct rules *rules, usec now);

/* Whether its probe is an apiserver's /readyz, and whether there are credentials for a read. Call
 * it whenever either may have changed: every server is probed again, on a new connection. */
void pool_set_checks(struct pool *pool, bool probes_readyz, bool has_credentials, usec now);

bool pool_next(struct pool *pool, usec now, struct action *action);

/* Usable, and listed by some source: somewhere that a connection could go. */
bool server_is_usable(const struct server *server);
unsigned pool_count_usable(const struct pool *pool);
/* Those that are open: connections, and attempts that it has accepted. */
unsigned server_connections(const struct server *server);
/* Its address, or its name if it has no address. */
struct host server_host(const struct server *server);
struct host_text server_label(const struct server *server);

const char *state_name(enum state state);
const char *fault_name(enum fault fault);
const char *source_name(enum source source);
const char *close_reason_name(enum close_reason close_reason);

#endif
