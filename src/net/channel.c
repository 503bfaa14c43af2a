#include "net/channel.h"
#include "os/socket.h"

#include <stdlib.h>
#include <unistd.h>

static void on_event(evutil_socket_t fd UNUSED, short what, void *argument)
{
    struct channel *channel = argument;
    channel->handler(channel, what, channel->owner);
}

struct channel *channel_new(struct loop *loop, int fd, channel_handler *handler, void *owner)
{
    struct channel *channel = malloc(sizeof *channel);
    if (!channel) {
        socket_reset_on_close(fd, true);
        close(fd);
        return NULL;
    }
    channel->handler = handler;
    channel->owner = owner;
    channel->fd = fd;
    channel->interest = 0;
    event_assign(&channel->readable, loop_events(loop), fd, EV_READ | EV_PERSIST, on_event,
                 channel);
    event_assign(&channel->writable, loop_events(loop), fd, EV_WRITE | EV_PERSIST, on_event,
                 channel);
    return channel;
}

int channel_release(struct channel *channel)
{
    int fd = channel->fd;
    channel_want(channel, 0);
    free(channel);
    return fd;
}

void channel_free(struct channel *channel)
{
    if (channel)
        close(channel_release(channel));
}

void channel_reset(struct channel *channel)
{
    if (channel)
        socket_reset_on_close(channel->fd, true);
    channel_free(channel);
}

static void toggle(struct channel *channel, struct event *event, short bit, short interest)
{
    if (!((channel->interest ^ interest) & bit))
        return;
    if (!(interest & bit))
        event_del(event);
    else if (event_add(event, NULL) != 0)
        return;
    channel->interest = (short)(channel->interest ^ bit);
}

bool channel_want(struct channel *channel, short interest)
{
    toggle(channel, &channel->readable, EV_READ, interest);
    toggle(channel, &channel->writable, EV_WRITE, interest);
    return channel->interest == interest;
}
