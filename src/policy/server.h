/* What a pool knows of its servers, and of the connections placed on them.
 *
 * Each part is written by the one module that its comment names, and anyone may read it.
 * Throughout, a moment is 0 if it has not come. */
#ifndef APILB_POLICY_SERVER_H
#define APILB_POLICY_SERVER_H

#include "base/failure.h"
#include "base/histogram.h"
#include "base/macros.h"
#include "policy/rules.h"

#include <sys/queue.h>

#define POOL_CAPACITY 1024 /* servers of all sources together */
#define LATENCY_SAMPLES 4
#define PASS_SAMPLES 8
#define REASON_SIZE 200
#define EVICTION_MAX_CLIENTS 8
#define MAX_CLUSTER_DRAINS 16
#define LONG_LIVED (10 * SECOND) /* for a connection */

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

/* Why a server is not usable. docs/operating.md has the table. */
enum fault {
    FAULT_NONE,
    FAULT_SILENT,
    FAULT_REFUSED,
    FAULT_SHUTDOWN,
    FAULT_ANSWER,
    FAULT_READYZ,
    FAULT_REQUESTS,
    FAULT_CERTIFICATE,
    FAULT_CLUSTER,
};
#define FAULT_COUNT (FAULT_CLUSTER + 1)

/* Why apilb itself closed a connection. */
enum close_reason {
    CLOSE_DEAD,
    CLOSE_DRAINED,
    CLOSE_FAILING,
    CLOSE_REBALANCED,
    CLOSE_LOST,
};
#define CLOSE_REASON_COUNT (CLOSE_LOST + 1)

/* What apilb can ask a server. */
enum check {
    CHECK_LIFE,      /* a ping, which needs only that the process runs */
    CHECK_READY,     /* /readyz, or the pool's own probe */
    CHECK_READ,      /* a read as the node, which needs authentication, authorization and etcd */
    CHECK_HEARTBEAT, /* a read that priority and fairness queues with kubelet's heartbeat */
    CHECK_LIST,      /* its own list of the apiservers */
    CHECK_VERSION,
    CHECK_NODE, /* this node's Node, which has kubelet's version */
};
#define CHECK_COUNT (CHECK_NODE + 1)

/* How a request or a dial ended. */
enum outcome {
    OUTCOME_PASSED,
    OUTCOME_INCONCLUSIVE, /* it says nothing of what was asked: 401, 403 or 429 to /readyz */
    OUTCOME_SHED,         /* a read got 429 */
    OUTCOME_FAILED,       /* a read failed, or /readyz names a check other than the next two */
    OUTCOME_NO_ETCD,      /* /readyz names etcd */
    OUTCOME_SHUTDOWN,     /* /readyz names that check alone */
    OUTCOME_BAD_ANSWER,   /* any other answer */
    OUTCOME_REFUSED,      /* its port refuses */
    OUTCOME_UNTRUSTED,    /* its certificate fails verification, so nothing was asked */
    OUTCOME_UNREACHABLE,  /* a network error, which counts as silence */
    OUTCOME_LOCAL_ERROR,  /* we could not ask, which counts against no server */
};

/* A connection that has been given a server. The caller embeds it in its own. By connection.c. */
struct pool_connection {
    TAILQ_ENTRY(pool_connection) entry;
    struct server *server;
    usec opened_at, active_at;
    uint64_t sent, received; /* bytes, to and from the server */
    usec requested_at;       /* the client's latest request */
    usec waiting_since;      /* its oldest request since the last reply */
    usec stalled_at;         /* the kernel's retries have gone unanswered since */
    uint32_t acked;          /* the low bits of the count of acknowledged bytes */
    uint8_t excused;         /* retries that were made before stalled_at */
    uint8_t handshake_left;  /* bytes that a client sends, at least, to finish its TLS handshake */
    bool long_request : 1;   /* no short message can be the reply that it waits for */
    bool replied_late : 1;   /* what came after a request was so late that it may be unrelated */
    bool ended : 1;
    bool chosen : 1; /* for ACTION_CLOSE, and so set by plan/ */
};

/* The requests and answers of one check on one server. One request may be in flight. */
struct track {
    bool pending, connected, fresh; /* of the latest request; fresh: on a new connection */
    bool local_error;               /* that is how it ended */
    usec sent_at, ended_at;
    usec hinted_at;  /* a client's wait last brought a request forward */
    usec owed_since; /* the oldest request since the last answer was written */
    unsigned jitter; /* of the current interval, in percent */

    usec answered_at; /* 0 also once the answer is void, as the server may have restarted */
    usec as_of;       /* when the request that it answered was sent */
    enum outcome outcome;
    int status;
    usec took;                    /* the latest answer's latency */
    usec latencies[PASS_SAMPLES]; /* of its last passes, the latest first */
    usec cleared_at;              /* when the latest request that did not fail was sent */
    usec bad_since;               /* when the first of the latest failures in a row was sent */
    usec good_since;              /* the end of its latest failure or stall */
    unsigned failures;            /* in a row */
    char reason[REASON_SIZE];
};

/* The latest series of rechecks: repeats of a failed check, each on a new connection. */
struct round {
    enum check check;
    usec began_at, sent_at; /* of the first, and the latest */
    usec progress_at;       /* one was sent, connected, or finished its handshake */
    usec round_trip;        /* the longest that one took to connect */
    unsigned sent, written, failed;
    usec passed_at;
    bool spoiled; /* we were unable to send one */
};

/* How a client's connection ended badly. */
enum mishap {
    MISHAP_HANDSHAKE, /* the client aborted its handshake */
    MISHAP_UNSERVED,  /* it gave up on a request, or the server cut that off */
    MISHAP_STALLED,   /* its packets went unacknowledged */
};
#define MISHAP_COUNT (MISHAP_STALLED + 1)

/* What has been seen of one server. By the module of evidence/evidence.h. */
struct evidence {
    struct track tracks[CHECK_COUNT];
    struct round round;
    usec full_round_at; /* the end of the latest in which every recheck was needed */

    usec heard_at;     /* its latest byte */
    usec silent_since; /* it has owed an answer, and sent no byte; may lie ahead */
    usec unheard_at;   /* a client's first request since heard_at */
    usec resumed_at;   /* the end of its latest silence or refusal */
    usec served_at;    /* when the latest request or dial that it has answered was sent */
    usec prompt_at;    /* it last answered, or shook hands, within its grace */
    usec reached_at;   /* it last answered on a new connection */
    usec accepted_at;  /* a dial last connected */
    usec connected_at; /* a request last made a new connection */
    usec handshake;    /* the time that the latest TLS handshake took */
    usec retry_before; /* requests from before then may have gone by a bad flow or replica */
    bool refused;      /* its port has refused, and no new connection has been answered since */
    bool unproven;     /* it is new or may have restarted, and no read has passed since */
    char network_error[REASON_SIZE]; /* the latest refusal or error, until its next byte */

    /* Reads that failed, were shed or were late are poor. */
    uint32_t poor_reads; /* a bit for each of the last 32, the latest lowest */
    usec poor_since;     /* the first of them, until several in a row have been good */
    bool poor_by_error;  /* the latest of them failed */
    unsigned good_run;   /* of reads in a row, each soon after the one before */

    usec latencies[LATENCY_SAMPLES], distances[LATENCY_SAMPLES];
    usec sampled_at;
    unsigned latency_count, distance_count;
    usec latency; /* the second largest sample, so that one slow answer doesn't move it */

    usec dialled_at;    /* for a client, while nothing spoke against it */
    usec requested_at;  /* a client's first request since the last read was sent */
    usec waiting_since; /* of one client's request that has no reply */
    usec mishaps[MISHAP_COUNT];
};

/* What is known of a server's certificate, and how to ask it. By evidence/trust.c. */
struct server_trust {
    enum certificate_fault fault;
    char reason[REASON_SIZE];
    bool lacks_address; /* the certificate does not hold the IP that we dial */
    int64_t expiry;     /* in Unix seconds, or 0 */
    usec look_at;       /* the next probe is due then, on a new connection; else NEVER */
    usec looked_at;     /* the latest such probe was sent */
    usec seen_at;       /* when the request that last showed the certificate was sent */
    usec seen_anew_at;  /* the same, for such a probe */
    usec aborted_at;    /* a client's aborted handshake last called for a look */
    unsigned bad_looks; /* in a row */
    bool anonymous;     /* our credentials drew a 401, so only reads carry them */
    bool omit_sni;      /* its certificate for the seed's name failed verification */
};

/* A version of Kubernetes. */
struct release {
    unsigned rank; /* 1034 for 1.34; 0 if it is not known */
    char text[40];
};

/* What a server has said of itself and its cluster. By evidence/home.c. */
struct allegiance {
    struct release release;
    uint64_t cluster;   /* its identity, or 0 */
    uint64_t list;      /* a hash of the apiservers that it lists */
    usec differs_since; /* that list lacks the server that discovery asks */
    bool apart;         /* and did so both before and after discovery's latest */
};

/* What follows from the evidence on all the servers. By verdict/state.c. */
struct verdict {
    enum state state;
    enum fault fault;
    bool usable;
    usec since;         /* of `state` and `usable` */
    const char *reason; /* points into the server, or to a constant */
    char silence[48];   /* the reason why it is dead */
    bool slow;          /* far slower than its peers, in its last two answers to a check */
    unsigned lagging;   /* a bit for each check whose last answer was so */
    usec lagging_since;
    usec foreign_since;  /* it belongs to another cluster; by verdict/strangers.c */
    usec outdated_since; /* it is older than kubelet; by verdict/skew.c */
    bool far;            /* see `nearest` */
    bool vetted;         /* no dial waits for a check of it */
};

/* How a server stands for new connections. By verdict/choice.c. */
struct standing {
    unsigned preference;       /* its place in `prefer` */
    uint64_t turn;             /* when it was last chosen */
    usec dropped_at;           /* when a short-lived connection to it last ended */
    uint64_t left_turn;        /* the pool's turn when a connection to it last ended */
    usec left_at;              /* and the time */
    bool left_again;           /* that was soon after a departure in an earlier turn */
    uint64_t avoid_until_turn; /* see choice_note_departure() */
};

/* The latest time that connections were closed for a server's fault. By plan/closing.c, but the
 * caller of pool_next() fills in `clients`. */
struct eviction {
    usec at;
    usec fault_since;
    enum close_reason reason;
    char cause[REASON_SIZE];
    unsigned count;
    struct address clients[EVICTION_MAX_CLIENTS]; /* the first; AF_UNSPEC after the last */
};

struct reported_state {
    enum state state;
    bool usable;
    usec since;
};

/* What the fence is to keep from a server. By plan/closing.c. */
enum fence_level {
    FENCE_NONE,
    FENCE_NEW, /* pods' new connections */
    FENCE_ALL, /* and their open ones */
};

/* What has been passed on in actions. By plan/news.c. */
struct news {
    struct reported_state reported, logged;
    bool vetted;
    unsigned silences; /* times that it has been dead in this episode */
    usec episode_ends_at;
};

/* Each is counted where it happens. */
struct server_counts {
    uint64_t connections, sent, received, dial_failures, evictions;
    struct histogram dials, probes;
};

struct server {
    void *owner; /* the caller's */

    /* By members.c. */
    TAILQ_ENTRY(server) entry;
    struct pool *pool;
    struct address address;    /* AF_UNSPEC: a name that only the proxy can resolve */
    char name[HOST_NAME_SIZE]; /* the seed that led here, or empty */
    unsigned sources;          /* with none, it gets no new connection */
    unsigned reported_sources;
    usec delisted_at; /* if former */
    usec keeps_rank_until;
    unsigned slot;
    uint64_t affinity; /* a stable hash of node and server, which breaks ties */

    /* By maintenance.c. */
    usec drained_at, undrained_at;
    unsigned spread; /* in thousandths: this node's place among a fleet that leaves gradually */

    /* By connection.c. */
    TAILQ_HEAD(, pool_connection) connections; /* oldest first */
    unsigned connection_count;

    unsigned pods; /* their connections through the Service; by pods.c */
    enum fence_level fence;

    /* By plan/dial.c. */
    unsigned attempt_count;
    unsigned accepted_count; /* of the attempts */

    struct evidence evidence;
    struct server_trust trust;
    struct allegiance allegiance;
    struct verdict verdict;
    struct standing standing;
    struct eviction eviction;
    struct news news;
    struct server_counts counts;
};

struct address_set {
    size_t count;
    struct address items[POOL_MAX_SERVERS];
};

struct server_set {
    uint64_t bits[POOL_CAPACITY / 64];
};

/* The best that any listed server has shown. By verdict/state.c. */
struct survey {
    unsigned listed_count, usable_count; /* listed by the cluster; usable */
    unsigned doubted_count;              /* standbys whose reads are poor or slow */
    usec read_at;                        /* the latest pass of a read that still stands */
    usec clean_read_at;                  /* the same, on a server where none has lately failed */
    usec returned_at; /* the latest end of a silence, that an answer has followed */
    usec fastest[CHECK_COUNT];
    bool passes_readyz, fails_readyz, has_client_name;
    bool troubled;    /* some server has connections, and something against it */
    bool has_skew;    /* the usable servers' versions differ; by verdict/skew.c */
    bool reads_stall; /* one server's hang, and no other's have passed since */
};

/* What is known of the node's own cluster. By evidence/home.c. */
struct home {
    uint64_t saved; /* its identity in the saved list, or 0 */
    bool rejoined;
    uint64_t list;         /* as in struct allegiance, of discovery's latest answer */
    uint64_t cluster;      /* the identity of the server that gave it */
    struct address source; /* that server, if that is in it */
    usec listed_at;
    struct release kubelet;
};

/* The servers that the cluster has drained for every node. */
struct cluster_drains {
    size_t count;
    struct cluster_drain {
        struct address server; /* port 0 stands for any */
        int64_t expiry;        /* in Unix seconds */
        usec until;            /* the same on our clock; set by maintenance.c */
    } items[MAX_CLUSTER_DRAINS];
};

/* The cluster that the node is taken to be in. By verdict/strangers.c. */
struct belonging {
    uint64_t saved, cluster;
    bool undecided;      /* a saved server has shown its cluster, and a seed is about to */
    usec disputed_since; /* a server of another is there */
    usec alone_since;    /* and none of its own */
};

struct pool_counts {
    uint64_t health_changes, redials, failed_clients, closed[CLOSE_REASON_COUNT];
};

struct pool {
    /* By pool.c. */
    char name[POOL_NAME_SIZE];
    const struct rules *rules;
    uint64_t identity;
    bool probes_readyz, can_read; /* see pool_set_checks() */
    usec checks_set_at;

    /* By members.c. */
    TAILQ_HEAD(, server) servers;
    struct server_set slots;
    unsigned server_count;
    struct server *forgotten; /* freed by the next call of pool_next() */
    bool keeps_former; /* the owner clears it for a Service, whose pod addresses are soon reused */

    bool has_fence; /* by pods.c */

    /* By maintenance.c. */
    const struct host *drained;
    size_t drained_count;
    struct cluster_drains cluster_drains;
    usec cluster_drains_at; /* when the read that gave them was sent */

    /* By the module of evidence/evidence.h. */
    usec surge_until;    /* a server has gone, and its clients are arriving at the others */
    unsigned surge_slot; /* that server's */
    usec paused_until;   /* the end of our own latest pause */
    usec renewed_at;     /* a paced request last reached a server */

    /* By verdict/choice.c. */
    uint64_t turn;
    struct server *sticky;

    usec race_bucket; /* the token bucket for extra dials; by plan/dial.c */
    struct {
        unsigned moves_left;
        usec gap, due_at;
    } rebalance; /* by plan/rebalance.c */
    struct home home;
    struct belonging belonging;
    struct survey survey;
    struct pool_counts counts;

    usec deadline;   /* through pool_wake() */
    uint64_t random; /* through base/random.h */
};

#define POOL_FOREACH(server, pool) TAILQ_FOREACH (server, &(pool)->servers, entry)

/* It has connections that may have to be closed: our own, or pods'. */
static inline bool server_is_used(const struct server *server)
{
    return server->connection_count || (server->pods && server->fence != FENCE_ALL);
}

/* Usable, and listed by some source: somewhere that a connection could go. */
bool server_is_usable(const struct server *server);
unsigned pool_count_usable(const struct pool *pool);
/* Those that are open: connections, and attempts that it has accepted. */
unsigned server_connections(const struct server *server);
/* Its address, or its name if it has no address. */
struct host server_host(const struct server *server);
struct host_text server_label(const struct server *server);
/* Its address, with the seed's name if it has one. */
struct host_text server_description(const struct server *server);

const char *state_name(enum state state);
const char *fault_name(enum fault fault);
const char *source_name(enum source source);
const char *close_reason_name(enum close_reason close_reason);

#endif
