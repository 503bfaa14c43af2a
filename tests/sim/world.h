/* A simulated cluster: apiservers of finite capacity, a network, and nodes that each run the
 * shipped policy. Everything follows from the seed. docs/simulation.md describes the model. */
#ifndef APILB_SIM_WORLD_H
#define APILB_SIM_WORLD_H

#include "base/macros.h"
#include "policy/discovery.h"
#include "policy/evidence/evidence.h"
#include "policy/plan/dial.h"
#include "policy/pool.h"
#include "proxy/prober.h"

#define MAX_APISERVERS 100

enum sim_message {
    /* To an apiserver. */
    MESSAGE_SYN,
    MESSAGE_HELLO,
    MESSAGE_READYZ,
    MESSAGE_LIVEZ,
    MESSAGE_READ,  /* a probe that reads as the node */
    MESSAGE_LEASE, /* the same, queued with its heartbeat */
    MESSAGE_LIST,  /* of EndpointSlices, which a node may not read */
    MESSAGE_POLL,
    MESSAGE_CACHED_POLL,
    MESSAGE_RELIST, /* what a client reads on each new connection */
    MESSAGE_REQUEST,
    MESSAGE_NOTE, /* client bytes that need no answer */
    /* To a node. */
    MESSAGE_ACCEPTED,
    MESSAGE_REFUSED,
    MESSAGE_RESET,
    MESSAGE_TIMED_OUT,
    MESSAGE_GREETED, /* the server's half of the TLS handshake */
    MESSAGE_REPLY,
    MESSAGE_TICK, /* an event on a busy watch */
};

struct sim_event {
    void (*run)(const struct sim_event *event);
    void *subject;
    struct node *node; /* if it happens in a node's process, which may be paused */
    unsigned epoch;    /* the subject's when scheduled; the event is void if that has moved on */
    uint16_t status;
    uint8_t message, tries;
};

/* Each stands for a 500 from /readyz that names one check. */
#define STATUS_NO_KMS 597
#define STATUS_NO_ETCD 598
#define STATUS_SHUTDOWN 599

/* A TCP connection, as the node holds it. */
struct flow {
    LIST_ENTRY(flow) entry;
    struct node *node;
    struct apiserver *api; /* NULL while closed */
    void (*receive)(struct flow *flow, enum sim_message message, unsigned status);
    void *owner;
    struct client *client; /* if it is a client's connection */
    unsigned epoch;
    unsigned life;    /* of the apiserver process that accepted it */
    bool lost;        /* a firewall has forgotten it */
    bool identified;  /* it carries the node's credentials */
    bool unheard;     /* what the node sends on it is dropped, though the server's bytes arrive */
    bool bad_replica; /* it would reach the bad one, if its address fronts several */
    unsigned retries; /* of what the node sent last */
    usec stalled_at;  /* when that was first dropped */
};

enum phase {
    PHASE_SERVING,
    PHASE_DOWN,
    PHASE_STARTING, /* accepts TCP, and says nothing */
    PHASE_UNREADY,
    PHASE_CLOSED, /* refuses, but serves its open connections */
};

enum replica_fault {
    REPLICA_GOOD,
    REPLICA_FROZEN,
    REPLICA_STOPPING,
    REPLICA_NO_ETCD,
    REPLICA_FORBIDS,
    REPLICA_SHEDS,
};

#define HANGS 1 /* in place of a status */

/* What a script may do to an apiserver. */
struct condition {
    enum phase phase;
    bool frozen;
    bool unauthorized;    /* answers 401 */
    unsigned poll_status; /* what discovery's requests get, if not 0 */
    bool no_etcd;
    bool
        caches_readyz; /* as in a large fleet: without etcd it passes for 3 s, then fails at once */
    bool few_ask;      /* with that: one /readyz in three makes the check itself, and waits */
    bool fails_check;  /* of /readyz, at once, though requests may pass */
    bool unavailable;  /* 503 on every path */
    bool queued;       /* the node's requests wait, but for its heartbeats */
    unsigned flaky;    /* the percentage of its requests that get 500 */
    usec check_lag;    /* added to /readyz */
    usec lag;          /* added to each of its requests */
    bool forbids_all;  /* as after a restart without etcd */
    bool stuck;        /* no handler answers, though watches go on */
    unsigned requests; /* what the node's requests get, if not 0; /readyz passes */
    enum replica_fault one_replica; /* of three behind its address */
    usec slow;                      /* added to every answer */
    bool lacks_name;                /* its certificate lacks the one that clients verify */
    bool untrusted;
    bool delisted;
    unsigned cut_percent; /* of the nodes, whose packets are dropped both ways */
    usec flood;           /* the longest stall that other people's LISTs cause */
    usec delay, jitter;   /* added to the round trip */
};

struct apiserver {
    unsigned index;
    struct condition is;
    usec changed_at;
    usec drained_at;    /* by the operator, or 0 */
    usec congested_at;  /* when its queue was last long */
    usec longest_delay; /* that any condition has added to an answer */
    unsigned life;
    LIST_HEAD(, flow) flows;
    struct sim_event *jobs; /* a ring */
    size_t first_job, job_count, job_room;
    usec backlog; /* the time that its queue will take, floods apart */
    bool working, flooding;
    unsigned links;
    uint64_t closed[CLOSE_REASON_COUNT];
};

/* One of apilb's own connections. */
struct http_client {
    struct flow flow;
    struct node *node;
    const struct http_handlers *handlers;
    void *owner;
    bool busy, secured, reused, lenient;
    enum certificate_fault certificate;
    enum sim_message message;
    usec asked_at, used_at, round_trip;
};

/* A token bucket, kept by the referee. */
struct allowance {
    usec paid_until;
};

/* What a client gets from a server, the worst first. */
enum service {
    SERVICE_NONE,
    SERVICE_FLAKY,
    SERVICE_POOR, /* it is served, but should move in time */
    SERVICE_GOOD,
};

/* The latest stretch of time in which something was so. */
struct spell {
    bool holds;
    usec began_at, ended_at;
};

/* The referee's: what an apiserver has really been for one node. */
struct record {
    enum service service;
    usec changed_at;
    struct spell up; /* it answers, if only on the flows that are open */
    struct spell failing, flaky, ill, serving, working, refuge, drained, distrusted;
    struct allowance requests;
};

struct peer {
    struct server *server; /* NULL unless in the node's pool */
    unsigned links;
    struct record record;
};

/* Redials whenever its connection ends, unless `once`. */
struct habits {
    usec period; /* between its requests; 0 for a quiet watch */
    bool plain;  /* does not speak TLS */
    bool once;
    bool ticks;     /* the server sends on it twice a second */
    bool impatient; /* redials after an error, or when a request has waited for 10 s */
};

struct client {
    LIST_ENTRY(client) entry;
    struct node *node;
    struct habits habits;
    bool dialling;
    struct dial dial;
    struct flow attempts[DIAL_WIDTH], *flow;
    usec attempted_at[DIAL_WIDTH];
    struct pool_connection link;
    unsigned epoch;
    bool audited;
    usec asked_at, worked_at; /* of the oldest request with no answer, and the latest 200 */
    usec requested_at;        /* its latest request */
    usec dialled_at, served_at, closed_at;
    unsigned closes, failures;
};

struct node {
    unsigned index;
    struct pool *pool;  /* NULL until it boots */
    struct peer *peers; /* one for each apiserver */
    struct upstream upstream;
    struct probers probers;
    LIST_HEAD(clients, client) clients, pods;
    struct http_client polling;
    struct api_server api_server;
    struct discovery discovery;
    usec poll_at; /* of the timer: when a poll is due, or times out */
    unsigned poll_epoch;
    bool offline;
    bool no_new_flows; /* as when a NAT table is full */
    usec paused_until, paused_for;
    unsigned epoch;
    usec timer_at;
    /* The referee's. */
    struct allowance races, wakes;
};

struct tally {
    uint64_t handshakes, requests /* apilb's own */, pings, polls, dials, races, failed_clients;
    uint64_t pods_reset, failed_handshakes, failed_requests, cut_on_good_replica, log_lines, deaths,
        changes, closed[CLOSE_REASON_COUNT];
    usec longest_dial, longest_backlog;
    usec last_eviction_at;
};

struct setup {
    const char *name;
    uint64_t seed;
    unsigned nodes, apiservers;
    double cores; /* that each apiserver has to spare */
    usec backoff; /* a client redials within this long, doubled for each failed dial */
    bool trace;
    bool hurried; /* the pools' deadlines are not audited */
    bool seeded;  /* the servers are seeds, and there is no discovery */
    bool no_credentials;
};

struct world {
    struct setup setup;
    struct rules rules;
    usec now;
    uint64_t random;
    struct apiserver apis[MAX_APISERVERS];
    struct node *nodes;
    bool etcd_stalled;
    usec etcd_delay; /* the most that a request to etcd takes */
    struct tally tally;
};

extern struct world world;
extern const struct rules default_rules;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared here. */
#define EACH_API(api)                                                                              \
    for (struct apiserver *api = world.apis; api < world.apis + world.setup.apiservers; api++)
#define EACH_NODE(node)                                                                            \
    for (struct node *node = world.nodes; node < world.nodes + world.setup.nodes; node++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* world.c. The rules start as the defaults, and no node has booted. */
void world_begin(const struct setup *setup);
void world_end(void);
void world_run(usec duration);
void world_schedule(usec delay, struct sim_event event);
usec world_draw(usec low, usec high);
void *world_allocate(void *old, size_t size);
void world_free_at_end(void *memory);
/* Starts the figures afresh. */
void world_mark(void);
void world_trace(const struct node *node, const char *format, ...) PRINTF_LIKE(2, 3);
/* Says what went wrong and how to replay it, and ends the process. */
_Noreturn void world_fail(const char *format, ...) PRINTF_LIKE(1, 2);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : world_fail(__VA_ARGS__))

/* network.c */
void flow_open(struct flow *flow, struct node *node, struct apiserver *api);
void flow_close(struct flow *flow);
void flow_send(struct flow *flow, enum sim_message message);
void flow_reply(struct flow *flow, enum sim_message message, unsigned status);
/* For a message that ends a flow. */
enum failure_kind network_failure(enum sim_message message);
usec network_round_trip(const struct apiserver *api);
bool network_is_cut(const struct node *node, const struct apiserver *api);

/* apiserver.c */
void api_receive(struct flow *flow, enum sim_message message);
void api_set(struct apiserver *api, struct condition condition);
/* Accepts at once, speaks after 2 s, and is ready after 3.5 s. */
void api_start(struct apiserver *api);
void api_stall_etcd(bool stalled);
void api_slow_etcd(usec most);
void api_drain(struct apiserver *api, bool drained);
bool api_is_flawless(const struct apiserver *api);
/* Whether its clients get no work done on it, though it answers. */
bool api_fails_clients(const struct apiserver *api);
struct address api_address(const struct apiserver *api);
#define API_SET(api, ...) api_set(api, (struct condition){__VA_ARGS__})

/* node.c */
void node_boot(struct node *node);
void node_halt(struct node *node);
void node_pause(struct node *node, usec duration);
void node_set_offline(struct node *node, bool offline);
void node_block_new_flows(struct node *node, bool blocked);
/* Follows each event in the node's process. */
void node_settle(struct node *node);
struct apiserver *node_api(const struct server *server);
struct peer *node_peer(const struct flow *flow);

/* channel.c */
struct http_request channel_request(const struct server *server, enum sim_message message);

/* poller.c */
void poller_start(struct node *node);
/* Follows each event in the node's process. */
void poller_update(struct node *node);

/* pods.c. The first pods of a node start its fence. */
void pods_start(struct node *node, unsigned count);
unsigned pods_on(const struct node *node, const struct apiserver *api);
void pods_reset(struct node *node, struct apiserver *api);

/* client.c */
struct client *client_new(struct node *node, struct habits habits);
/* The client must be connected. */
void client_send(struct client *client, enum sim_message message);
/* Runs its dial again, if it has one. */
void client_wake(struct client *client);
/* The kernel is retrying on its flow. */
void client_audit(struct client *client);
void client_close(struct client *client);
void client_free(struct client *client);

#endif
