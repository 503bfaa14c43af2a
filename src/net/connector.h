/* Opens a byte stream to a server, directly or through an HTTP CONNECT proxy. */
#ifndef APILB_NET_CONNECTOR_H
#define APILB_NET_CONNECTOR_H

#include "base/failure.h"
#include "base/host.h"
#include "net/channel.h"

#define DIAL_HISTORY_EXHAUSTED 16
#define DIAL_HISTORY_RECENT 256

struct tunnel_watch {
    /* Optional. A tunnel has failed, and the handler may amend the failure; or, with none, it has
     * not opened within `slow_after`. */
    void (*problem)(const struct host_text *target, struct failure *failure, void *owner);
    void *owner;
    usec slow_after;
};

/* What all dials share. A zeroed one is empty. */
struct dial_history {
    struct exhausted {
        struct address address;
        usec until;
    } exhausted[DIAL_HISTORY_EXHAUSTED]; /* destinations for which no source port was free */
    struct recent_dial {
        struct address destination;
        uint16_t source_port;
        usec at;
    } recent[DIAL_HISTORY_RECENT]; /* indexed by a hash of the source port */
    LIST_HEAD(, tunnel) tunnels;   /* that are being opened */
    struct tunnel_watch watch;
};

struct route {
    struct dial_history *history; /* may be NULL */
    struct address address; /* the server's, or the proxy's; AF_UNSPEC if that isn't known yet */
    bool proxied;
    struct host_text target;   /* what to ask the proxy for */
    const char *authorization; /* for the proxy: base64 of USER:PASSWORD, or NULL */
};

/* The owner embeds it. A zeroed one is closed. */
struct connector {
    struct channel *channel; /* the owner may take it once it is connected */
    struct tunnel *tunnel;
};

/* Both may be done, or fail, at once. While they are pending, the handler must call
 * connector_advance(). On failure the connector is closed. Once it is done, the channel's interest
 * is the owner's to set. */
enum progress connector_start(struct connector *connector, struct loop *loop,
                              const struct route *route, channel_handler *handler, void *owner,
                              struct failure *failure);
enum progress connector_advance(struct connector *connector, struct failure *failure);
void connector_close(struct connector *connector);

/* Makes every tunnel that is being opened fail soon, with FAILURE_LOCAL. */
void connector_abandon_tunnels(struct dial_history *history);
/* If the accepted socket `fd` is the far end of one of our own dials, gives the address that was
 * dialled. Otherwise NULL, and nearly always without a system call. */
const struct address *connector_find_own_dial(const struct dial_history *history, int fd,
                                              const struct address *peer);

#endif
