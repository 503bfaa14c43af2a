#include "net/listener.h"
#include "net/channel.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define RETRY (100 * MILLISECOND)

struct listener {
    struct channel *channel;
    struct timer retry;
    usec quiet_until;
    const struct listener_handlers *handlers;
    void *owner;
};

static void back_off(struct listener *listener, int cause)
{
    if (log_may_repeat(&listener->quiet_until))
        log_warning("new clients must wait: accept: %s", strerror(cause));
    channel_want(listener->channel, 0);
    timer_set(&listener->retry, clock_now() + RETRY);
}

/* Accepts one client for each loop iteration: that is fair, and saves a final failing accept(). */
static void on_readable(struct channel *channel, short what UNUSED, void *owner)
{
    struct listener *listener = owner;
    if (!listener->handlers->has_room(listener->owner)) {
        channel_want(channel, 0);
        return;
    }
    struct sockaddr_storage storage = {0};
    socklen_t size = sizeof storage;
    struct address peer = {0};
    int fd = accept4(channel->fd, (struct sockaddr *)&storage, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    address_from_socket((struct sockaddr *)&storage, &peer);
    if (fd >= 0)
        listener->handlers->accepted(fd, &peer, listener->owner);
    else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
        back_off(listener, errno);
}

static void on_retry(void *owner)
{
    listener_resume(owner);
}

/* Loopback is never congested, yet on a node that uses BBR it would be paced, at a third of the
 * relay's CPU in bulk. Connections inherit Reno, which every kernel has and anyone may choose. */
static void disable_loopback_pacing(int fd)
{
    struct address address;
    if (socket_listening_address(fd, &address) && address_is_loopback(&address))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
}

struct listener *listener_new(struct loop *loop, int fd, const struct listener_handlers *handlers,
                              void *owner)
{
    struct listener *listener = calloc(1, sizeof *listener);
    if (!listener) {
        close(fd);
        return NULL;
    }
    if (!(listener->channel = channel_new(loop, fd, on_readable, listener))) {
        free(listener);
        return NULL;
    }
    disable_loopback_pacing(fd);
    listener->handlers = handlers;
    listener->owner = owner;
    timer_init(&listener->retry, loop, on_retry, listener);
    listener_resume(listener);
    return listener;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    timer_set(&listener->retry, NEVER);
    channel_free(listener->channel);
    free(listener);
}

void listener_resume(struct listener *listener)
{
    if (listener->retry.at == NEVER && !channel_want(listener->channel, EV_READ))
        back_off(listener, ENOMEM);
}

int listener_fd(const struct listener *listener)
{
    return listener->channel->fd;
}
