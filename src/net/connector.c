#include "net/connector.h"
#include "net/http_reply.h"
#include "os/clock.h"
#include "os/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#define EXHAUSTED_PAUSE (100 * MILLISECOND)
#define RECENT_LIFETIME (5 * SECOND)
#define ORIGINAL_DESTINATION 80 /* netfilter's SO_ORIGINAL_DST, for both IP families */

struct tunnel {
    struct buffer request; /* what is left to send */
    struct http_reply reply;
    struct dial_history *history; /* NULL unless it is in that one's list */
    LIST_ENTRY(tunnel) entry;
    struct host_text target;
    struct timer timer;
    int fd;
    bool abandoned;
};

static void report_problem(struct tunnel *tunnel, struct failure *failure)
{
    const struct tunnel_watch *watch = tunnel->history ? &tunnel->history->watch : NULL;
    if (watch && watch->problem)
        watch->problem(&tunnel->target, failure, watch->owner);
}

static void on_slow(void *tunnel)
{
    report_problem(tunnel, NULL);
}

void connector_abandon_tunnels(struct dial_history *history)
{
    struct tunnel *tunnel;
    LIST_FOREACH (tunnel, &history->tunnels, entry) {
        tunnel->abandoned = true;
        shutdown(tunnel->fd, SHUT_RDWR); /* which wakes its handler */
    }
}

static void end_tunnel(struct connector *connector)
{
    if (!connector->tunnel)
        return;
    if (connector->tunnel->history)
        LIST_REMOVE(connector->tunnel, entry);
    timer_set(&connector->tunnel->timer, NEVER);
    buffer_clear(&connector->tunnel->request);
    http_reply_clear(&connector->tunnel->reply);
    free(connector->tunnel);
    connector->tunnel = NULL;
}

void connector_close(struct connector *connector)
{
    end_tunnel(connector);
    channel_free(connector->channel);
    connector->channel = NULL;
}

static bool begin_tunnel(struct connector *connector, struct loop *loop, const struct route *route)
{
    if (!(connector->tunnel = calloc(1, sizeof *connector->tunnel)))
        return false;
    struct tunnel *tunnel = connector->tunnel;
    struct buffer *request = &tunnel->request;
    *tunnel = (struct tunnel){
        .reply.tunnel = true, .history = route->history, .target = route->target, .fd = -1};
    timer_init(&tunnel->timer, loop, on_slow, tunnel);
    if (route->history)
        LIST_INSERT_HEAD(&route->history->tunnels, tunnel, entry);
    if (route->history && route->history->watch.problem)
        timer_set(&tunnel->timer, clock_now() + route->history->watch.slow_after);
    buffer_printf(request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", route->target.text,
                  route->target.text);
    if (route->authorization)
        buffer_printf(request, "Proxy-Authorization: Basic %s\r\n", route->authorization);
    return buffer_printf(request, "\r\n");
}

static enum progress wait_for(struct connector *connector, short interest, struct failure *failure)
{
    return channel_want(connector->channel, interest) ? PROGRESS_PENDING
                                                      : failure_from_errno(failure, ENOMEM);
}

/* Peeks first, since what follows the reply belongs to the stream. */
static enum progress read_reply(struct connector *connector, struct failure *failure)
{
    struct http_reply *reply = &connector->tunnel->reply;
    int fd = connector->channel->fd;
    char bytes[1024];
    size_t used;
    ssize_t got = recv(fd, bytes, sizeof bytes, MSG_PEEK);
    if (got < 0)
        return errno == EAGAIN ? wait_for(connector, EV_READ, failure)
                               : failure_from_errno(failure, errno);
    if (got == 0)
        return failure_set(failure, FAILURE_REFUSED, "it closed the connection");
    failure_set(failure, FAILURE_REFUSED, "");
    if (!http_reply_feed(reply, bytes, (size_t)got, &used, &failure->error))
        return http_reply_out_of_memory(reply) ? failure_from_errno(failure, ENOMEM)
                                               : PROGRESS_FAILED;
    if (recv(fd, bytes, used, 0) != (ssize_t)used)
        return failure_from_errno(failure, ECONNRESET);
    if (reply->part != HTTP_DONE)
        return wait_for(connector, EV_READ, failure);
    if (reply->status / 100 == 2)
        return PROGRESS_DONE;
    error_set(&failure->error, "CONNECT answered %d%s", reply->status,
              reply->status == 407 ? " (check the user and password)" : "");
    return PROGRESS_FAILED;
}

/* A send, even of nothing, tells whether the socket has connected, is still trying or has failed.
 * To a server on this node it already has, which saves a turn of the loop. */
static enum progress step(struct connector *connector, struct failure *failure)
{
    struct tunnel *tunnel = connector->tunnel;
    if (tunnel && tunnel->abandoned)
        return failure_set(failure, FAILURE_LOCAL, "the proxy's address in use has changed");
    if (tunnel && !tunnel->request.length)
        return read_reply(connector, failure);
    ssize_t sent = send(connector->channel->fd, tunnel ? tunnel->request.data : "",
                        tunnel ? tunnel->request.length : 0, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? wait_for(connector, EV_WRITE, failure)
                               : failure_from_errno(failure, errno);
    if (!tunnel)
        return PROGRESS_DONE;
    buffer_drop(&tunnel->request, (size_t)sent);
    return wait_for(connector, tunnel->request.length ? EV_WRITE : EV_READ, failure);
}

static enum progress conclude(struct connector *connector, enum progress progress,
                              struct failure *failure)
{
    if (progress == PROGRESS_FAILED && connector->tunnel && failure->kind != FAILURE_LOCAL) {
        failure->at_proxy = connector->tunnel->request.length > 0;
        error_wrap(&failure->error, "proxy");
        report_problem(connector->tunnel, failure);
    }
    if (progress == PROGRESS_FAILED)
        connector_close(connector);
    else if (progress == PROGRESS_DONE)
        end_tunnel(connector);
    return progress;
}

enum progress connector_advance(struct connector *connector, struct failure *failure)
{
    return conclude(connector, step(connector, failure), failure);
}

/* connect() gives EADDRNOTAVAIL both when no source port is free and when the node has no address
 * of that family. A UDP socket has ports of its own, so it fails only in the second case. */
static bool has_source_address(const struct address *address)
{
    struct sockaddr_storage storage;
    socklen_t size = address_to_socket(address, &storage);
    int fd = socket(address->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool has = fd < 0 || connect(fd, (struct sockaddr *)&storage, size) == 0 || errno == EAGAIN;
    if (fd >= 0)
        close(fd);
    return has;
}

static size_t slot_of(uint16_t source_port)
{
    return source_port / 2 % DIAL_HISTORY_RECENT; /* the kernel gives connect() the even ports */
}

/* A source port and a destination identify a connection even if NAT has redirected it, since
 * netfilter remembers the original destination. */
const struct address *connector_find_own_dial(const struct dial_history *history, int fd,
                                              const struct address *peer)
{
    const struct recent_dial *recent = &history->recent[slot_of(peer->port)];
    struct sockaddr_storage storage = {0};
    socklen_t size = sizeof storage;
    struct address dialled;
    if (recent->source_port != peer->port || clock_now() - recent->at > RECENT_LIFETIME)
        return NULL;
    int level = peer->family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
    bool known = getsockopt(fd, level, ORIGINAL_DESTINATION, &storage, &size) == 0
                     ? address_from_socket((struct sockaddr *)&storage, &dialled)
                     : (dialled = socket_local_address(fd)).family != AF_UNSPEC;
    return known && address_equal(&dialled, &recent->destination) ? &recent->destination : NULL;
}

/* A connect() that finds no free source port has searched the whole range, which takes
 * milliseconds. So after one, dials to that address fail without a system call for a moment. */
static int dial(const struct route *route)
{
    struct dial_history *history = route->history;
    struct exhausted *oldest = history ? history->exhausted : NULL;
    usec now = clock_now();
    for (size_t i = 0; history && i < DIAL_HISTORY_EXHAUSTED; i++) {
        struct exhausted *each = &history->exhausted[i];
        if (now < each->until && address_equal(&each->address, &route->address)) {
            errno = EADDRNOTAVAIL;
            return -1;
        }
        oldest = each->until < oldest->until ? each : oldest;
    }
    int fd = socket_connect(&route->address);
    struct address source;
    if (fd >= 0 && history && (source = socket_local_address(fd)).port)
        history->recent[slot_of(source.port)] =
            (struct recent_dial){route->address, source.port, now};
    if (fd >= 0 || errno != EADDRNOTAVAIL)
        return fd;
    errno = has_source_address(&route->address) ? EADDRNOTAVAIL : ENETUNREACH;
    if (oldest && errno == EADDRNOTAVAIL)
        *oldest = (struct exhausted){route->address, now + EXHAUSTED_PAUSE};
    return -1;
}

enum progress connector_start(struct connector *connector, struct loop *loop,
                              const struct route *route, channel_handler *handler, void *owner,
                              struct failure *failure)
{
    if (route->address.family == AF_UNSPEC)
        return failure_set(failure, FAILURE_LOCAL,
                           route->proxied ? "the proxy's name has no address yet"
                                          : "its name has no address");
    if (route->proxied && !begin_tunnel(connector, loop, route))
        return conclude(connector, failure_from_errno(failure, ENOMEM), failure);
    int fd = dial(route);
    if (fd < 0)
        return conclude(connector, failure_from_errno(failure, errno), failure);
    if (connector->tunnel)
        connector->tunnel->fd = fd;
    if (!(connector->channel = channel_new(loop, fd, handler, owner)))
        return conclude(connector, failure_from_errno(failure, ENOMEM), failure);
    return connector_advance(connector, failure);
}
