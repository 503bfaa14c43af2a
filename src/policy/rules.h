/* The settings that a pool's decisions follow. */
#ifndef APILB_POLICY_RULES_H
#define APILB_POLICY_RULES_H

#include "base/duration.h"
#include "base/host.h"

#define POOL_MAX_SERVERS 256 /* from each source */
#define POOL_NAME_SIZE 64
#define RULES_MAX_PREFERENCES 64

enum policy {
    POLICY_LEAST_CONN,
    POLICY_ROUND_ROBIN,
    POLICY_RANDOM,
    POLICY_STICKY,
};

enum probe_kind {
    PROBE_READYZ,
    PROBE_TCP,
    PROBE_HTTP,
    PROBE_HTTPS,
};

struct probe_config {
    enum probe_kind kind;
    uint16_t port; /* of a URL; 0 for the server's own */
    char *path;    /* of a URL, with its query; printable ASCII, no spaces */
};

/* One entry of `prefer`: a seed's name, or else a range. */
struct preference {
    char name[HOST_NAME_SIZE];
    struct cidr range;
    uint16_t port; /* 0 for any */
};

struct rules {
    enum policy policy;
    struct preference *prefer; /* owned by the configuration */
    size_t prefer_count;
    bool nearest;
    bool clients_seek_all_servers; /* they redial until they have reached each */
    usec rebalance;                /* 0 for off */
    usec probe_interval, standby_interval, dead_after, drain_timeout, connect_timeout;
};

#endif
