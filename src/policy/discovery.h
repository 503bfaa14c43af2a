/* When to read the cluster's list of servers, by which request, and from which apiserver.
 *
 * At due_at, call discovery_begin() and make the request for `step`. Report how that ended with
 * one of the calls that follow it. Each call may move due_at. */
#ifndef APILB_POLICY_DISCOVERY_H
#define APILB_POLICY_DISCOVERY_H

#include "policy/members.h"

#define REQUEST_TIMEOUT (10 * SECOND)

/* The apiserver that one series of API requests goes to. A zeroed one has chosen none. */
struct api_server {
    struct host host; /* not a pointer, because the server may leave the pool */
    bool failed, connected;
    unsigned moves; /* to another server, since the last good reply */
    usec moved_at;
};

/* NULL if none is chosen, or if it has left the pool. */
struct server *api_server_find(const struct api_server *api, struct pool *apiservers);
/* The server for the next request, or NULL. `interval` is the time between polls. */
struct server *api_server_choose(struct api_server *api, struct pool *apiservers, usec interval,
                                 usec now);
/* `status` is 0 if no whole reply came. `valid` says whether a 200's body could be used. */
void api_server_replied(struct api_server *api, int status, bool valid);
/* Whether a request in flight should be abandoned, and made again elsewhere. */
bool api_server_should_leave(const struct api_server *api, struct pool *apiservers);

enum discovery_mode {
    DISCOVERY_OFF,
    DISCOVERY_WAITING,
    DISCOVERY_POLL,
    DISCOVERY_WATCH,
};

enum discovery_step {
    STEP_LIST, /* EndpointSlices */
    STEP_WATCH,
    STEP_ENDPOINTS,
};

/* Start from a zeroed one with `random` seeded, and call discovery_restart(). */
struct discovery {
    uint64_t random;
    enum discovery_mode mode;
    enum discovery_step step;
    usec due_at; /* NEVER during a request, and while there are no credentials */
    usec interval;
    bool of_service;                    /* only the apiservers' own Endpoints are readable */
    usec list_again_at, watch_again_at; /* after each was refused */
    usec endpoints_again_at;            /* likewise */
    bool list_refused;
    usec began_at, not_before;
    unsigned failures, failed_lists, failed_watches;
    uint64_t health_changes; /* of the apiservers, as last seen */
};

struct discovery_result {
    int status;       /* 0 if no whole reply came */
    usec retry_after; /* from the reply's header */
    bool valid;       /* a list could be used, or a watch ended without an error */
    bool empty;       /* the EndpointSlices hold no address */
    bool has_version; /* a watch can start from this list */
};

/* Call when the configuration or the credentials change, with no request in flight. */
void discovery_restart(struct discovery *discovery, bool on, bool of_service, usec interval);
/* Returns how long a watch is to last, or 0 for another request. */
usec discovery_begin(struct discovery *discovery, usec now);

/* For want of a server, or of credentials. */
void discovery_not_sent(struct discovery *discovery, bool has_credentials, usec now);
void discovery_watch_opened(struct discovery *discovery);
/* The request was abandoned, as api_server_should_leave() advised. */
void discovery_abandoned(struct discovery *discovery, usec now);
/* Returns whether this result shows if discovery works. A watch's end does not, and nor does a
 * list that Endpoints are about to replace. */
bool discovery_finish(struct discovery *discovery, const struct discovery_result *result, usec now);
/* Polls early if an apiserver's health has changed, since the list may have too. */
void discovery_follow_health(struct discovery *discovery, const struct pool *apiservers, usec now);

/* Whether to read with resourceVersion=0. A cache can be stale, so only while no server is usable
 * or reads stall on all: etcd may then be down, and any other read would hang. */
bool discovery_uses_cache(const struct pool *apiservers);
/* The wait after a reply before a plain poll, such as that of Leases, is made again. */
usec discovery_poll_delay(uint64_t *random, usec interval, int status, usec retry_after);
/* A dual-stack Service lists each pod twice. Keeps the family that the apiservers have. */
void discovery_keep_one_family(struct address_set *set, const struct pool *apiservers);

#endif
