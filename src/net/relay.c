#include "net/relay.h"
#include "net/batch.h"
#include "os/socket.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define BUFFER_BYTES ((size_t)64 * 1024)
#define PAGE_BYTES 4096
#define SMALL_SPLICE 4096 /* below this, copying is cheaper */
#define FINAL_READS 4

struct relay_hub {
    const struct relay_handlers *handlers;
    char *buffer;
    char *reserve; /* holds unsent bytes when malloc() fails, since they are already read */
    struct pipes pipes;
    struct batch batch;
};

/* The first error in the handling of one event. */
struct io_error {
    int cause;
    enum side side;
    bool writing;
};

struct relay_hub *relay_hub_new(struct loop *loop, const struct relay_handlers *handlers)
{
    struct relay_hub *hub = calloc(1, sizeof *hub);
    if (!hub || !(hub->buffer = aligned_alloc(PAGE_BYTES, BUFFER_BYTES))) {
        free(hub);
        return NULL;
    }
    hub->handlers = handlers;
    batch_init(&hub->batch, loop);
    return hub;
}

void relay_hub_free(struct relay_hub *hub)
{
    if (!hub)
        return;
    pipes_close(&hub->pipes);
    free(hub->buffer);
    free(hub->reserve);
    free(hub);
}

static enum side other(enum side side)
{
    return side == SIDE_CLIENT ? SIDE_SERVER : SIDE_CLIENT;
}

static bool is_transient(int cause)
{
    return cause == EAGAIN || cause == EINTR || cause == ENOBUFS || cause == ENOMEM;
}

static void discard(struct flow *flow)
{
    free(flow->unsent);
    pipes_return(flow->pipe);
    flow->unsent = NULL;
    flow->pipe = NULL;
    flow->offset = flow->length = 0;
    flow->blocked = false;
}

/* Turns the result of a write for the flow `from` into the number of bytes written. */
static size_t written(ssize_t result, enum side from, struct io_error *error)
{
    if (result < 0 && !is_transient(errno))
        *error = (struct io_error){.cause = errno, .side = other(from), .writing = true};
    return result > 0 ? (size_t)result : 0;
}

static size_t send_bytes(struct relay *relay, enum side from, const char *bytes, size_t length,
                         struct io_error *error)
{
    return written(send(relay->channels[other(from)]->fd, bytes, length, MSG_NOSIGNAL), from,
                   error);
}

static void flush(struct relay *relay, enum side from, struct io_error *error)
{
    struct flow *flow = &relay->flows[from];
    if (flow->pipe) {
        ssize_t result = splice(flow->pipe->out, NULL, relay->channels[other(from)]->fd, NULL,
                                flow->pipe->held, SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
        flow->pipe->held -= written(result, from, error);
    } else if (flow->length) {
        flow->offset += (uint32_t)send_bytes(relay, from, flow->unsent + flow->offset,
                                             flow->length - flow->offset, error);
    }
    if (flow->pipe ? flow->pipe->held > 0 : flow->offset < flow->length)
        flow->blocked = true;
    else
        discard(flow);
}

static void note_read(struct relay *relay, enum side from, size_t bytes)
{
    batch_note_read(&relay->hub->batch, relay->channels[from], bytes);
    relay->hub->handlers->traffic(relay, from, bytes);
}

/* Returns false to leave this read to copy_in(), which alone detects the end of a stream. */
static bool splice_in(struct relay *relay, enum side from, struct io_error *error)
{
    struct flow *flow = &relay->flows[from];
    if (!(flow->pipe = pipes_borrow(&relay->hub->pipes)))
        return false;
    ssize_t got = splice(relay->channels[from]->fd, NULL, flow->pipe->in, NULL, PIPE_BYTES,
                         SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
    flow->bulk = got >= SMALL_SPLICE;
    if (got <= 0) {
        bool unsupported = errno == EINVAL || errno == ENOSYS || errno == EPERM;
        if (got < 0 && !is_transient(errno) && !unsupported)
            *error = (struct io_error){.cause = errno, .side = from};
        discard(flow);
        return error->cause != 0;
    }
    flow->pipe->held = (size_t)got;
    flush(relay, from, error);
    note_read(relay, from, (size_t)got);
    return true;
}

static void keep_remainder(struct relay_hub *hub, struct flow *flow, size_t sent, size_t got)
{
    if (!(flow->unsent = malloc(got - sent))) {
        flow->unsent = hub->reserve;
        hub->reserve = NULL;
    }
    memcpy(flow->unsent, hub->buffer + sent, got - sent);
    flow->length = (uint32_t)(got - sent);
}

static void copy_in(struct relay *relay, enum side from, struct io_error *error)
{
    struct relay_hub *hub = relay->hub;
    struct flow *flow = &relay->flows[from];
    int fd = relay->channels[from]->fd;
    /* With no memory for unsent bytes, peek, and then consume only what was forwarded. */
    bool peek = !hub->reserve && !(hub->reserve = malloc(BUFFER_BYTES));
    ssize_t result = recv(fd, hub->buffer, BUFFER_BYTES, peek ? MSG_PEEK : 0);
    if (result < 0) {
        if (!is_transient(errno))
            *error = (struct io_error){.cause = errno, .side = from};
        return;
    }
    size_t got = (size_t)result, sent = got ? send_bytes(relay, from, hub->buffer, got, error) : 0;
    flow->ended = got == 0;
    flow->bulk = got == BUFFER_BYTES;
    flow->blocked = sent < got;
    if (peek && sent && recv(fd, hub->buffer, sent, 0) != (ssize_t)sent)
        *error = (struct io_error){.cause = EIO, .side = from};
    if (!peek && flow->blocked)
        keep_remainder(hub, flow, sent, got);
    if (!peek || sent || flow->ended)
        note_read(relay, from, peek ? sent : got);
}

static void fail(struct relay *relay, struct io_error error)
{
    /* A peer may send data, such as a TLS alert, before its reset. Forward that first. */
    struct io_error later = {0};
    struct flow *flow = &relay->flows[error.side];
    for (int i = 0; error.writing && i < FINAL_READS; i++)
        if (!flow->blocked && !flow->ended && !later.cause)
            copy_in(relay, error.side, &later);
    relay_reset(relay);
    relay->hub->handlers->ended(relay, error.side, error.cause);
}

static bool is_finished(const struct flow *flow)
{
    return flow->ended && !flow->blocked;
}

/* The one place that derives what to wait for from the state of the flows. */
static void update_interest(struct relay *relay, struct io_error error)
{
    if (!error.cause && is_finished(&relay->flows[0]) && is_finished(&relay->flows[1])) {
        channel_free(relay->channels[SIDE_CLIENT]);
        channel_free(relay->channels[SIDE_SERVER]);
        relay->hub->handlers->ended(relay, SIDE_CLIENT, 0);
        return;
    }
    for (enum side side = SIDE_CLIENT; side <= SIDE_SERVER && !error.cause; side++) {
        struct flow *flow = &relay->flows[side];
        if (is_finished(flow) && !flow->shut) {
            shutdown(relay->channels[other(side)]->fd, SHUT_WR);
            flow->shut = true;
        }
        bool read = !flow->ended && !flow->blocked, write = relay->flows[other(side)].blocked;
        if (!channel_want(relay->channels[side],
                          (short)((read ? EV_READ : 0) | (write ? EV_WRITE : 0))))
            error = (struct io_error){.cause = ENOMEM, .side = side};
    }
    if (error.cause)
        fail(relay, error);
    else
        assert(relay->channels[SIDE_CLIENT]->interest || relay->channels[SIDE_SERVER]->interest);
}

static void on_ready(struct channel *channel, short what, void *owner)
{
    struct relay *relay = owner;
    enum side side = channel == relay->channels[SIDE_CLIENT] ? SIDE_CLIENT : SIDE_SERVER;
    struct io_error error = {0};
    if (what & EV_WRITE)
        flush(relay, other(side), &error);
    else if (!relay->flows[side].bulk || !splice_in(relay, side, &error))
        copy_in(relay, side, &error);
    update_interest(relay, error);
}

void relay_start(struct relay *relay, struct relay_hub *hub, struct relay_side sides[2])
{
    struct io_error error = {0};
    relay->hub = hub;
    for (size_t i = 0; i < 2; i++) {
        relay->channels[i] = sides[i].channel;
        relay->channels[i]->handler = on_ready;
        relay->channels[i]->owner = relay;
        relay->flows[i] = (struct flow){.unsent = sides[i].unsent.data,
                                        .length = (uint32_t)sides[i].unsent.length,
                                        .ended = sides[i].ended};
        sides[i] = (struct relay_side){0};
    }
    flush(relay, SIDE_CLIENT, &error);
    flush(relay, SIDE_SERVER, &error);
    update_interest(relay, error);
}

void relay_export(struct relay *relay, struct relay_side sides[2])
{
    for (size_t i = 0; i < 2; i++) {
        struct flow *flow = &relay->flows[i];
        struct buffer *unsent = &sides[i].unsent;
        sides[i] = (struct relay_side){.channel = relay->channels[i], .ended = flow->ended};
        channel_want(relay->channels[i], 0);
        batch_forget(&relay->hub->batch, relay->channels[i]);
        if (flow->length)
            buffer_add(unsent, flow->unsent + flow->offset, flow->length - flow->offset);
        while (flow->pipe && flow->pipe->held && !unsent->failed) {
            ssize_t got = read(flow->pipe->out, relay->hub->buffer, BUFFER_BYTES);
            if (got > 0 && buffer_add(unsent, relay->hub->buffer, (size_t)got))
                flow->pipe->held -= (size_t)got;
            else
                unsent->failed = true;
        }
        discard(flow);
    }
}

void relay_reset(struct relay *relay)
{
    for (size_t i = 0; i < 2; i++) {
        discard(&relay->flows[i]);
        batch_forget(&relay->hub->batch, relay->channels[i]);
        channel_reset(relay->channels[i]);
    }
}

void relay_side_reset(struct relay_side *side)
{
    channel_reset(side->channel);
    buffer_clear(&side->unsent);
}

bool relay_is_half_closed(const struct relay *relay)
{
    return relay->flows[SIDE_CLIENT].ended || relay->flows[SIDE_SERVER].ended;
}

bool relay_ended_side_failed(const struct relay *relay)
{
    for (size_t i = 0; i < 2; i++)
        if (is_finished(&relay->flows[i]) && socket_take_error(relay->channels[i]->fd))
            return true;
    return false;
}
