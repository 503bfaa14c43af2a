/* Opens a byte stream to a server, directly or through an HTTP CONNECT proxy. */
#ifndef APILB_NET_CONNECTOR_H
#define APILB_NET_CONNECTOR_H

#include "base/failure.h"
#include "base/host.h"
#include "net/channel.h"

#define DIAL_HISTORY_EXHAUSTED 16

/* What all dials share. A zeroed one is empty. */
struct dial_history {
    struct exhausted {
        struct address address;
        usec until;
    } exhausted[DIAL_HISTORY_EXHAUSTED]; /* destinations for which no source port was free */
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

#endif
