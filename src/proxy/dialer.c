#include "proxy/dialer.h"
#include "format/hello.h"
#include "os/clock.h"
#include "os/log.h"
#include "proxy/connection.h"
#include "upstream/request.h"
#include "upstream/routes.h"

#include <errno.h>
#include <stdlib.h>

#define TLS_ALERT 21

/* The socket of one attempt. */
struct leg {
    struct connector connector;
    size_t sent; /* of the kept bytes */
};

struct dialer {
    LIST_ENTRY(dialer) entry;
    struct balancer *balancer;
    struct relay_side client; /* `unsent` holds the kept bytes */
    struct dial dial;
    struct leg legs[DIAL_WIDTH];
    struct timer timer;
    bool waiting; /* counted in balancer->waiting */
};

/* The functions here that return bool return false once the dialer has been freed. */

static void set_waiting(struct dialer *dialer, bool waiting)
{
    struct balancer *balancer = dialer->balancer;
    if (waiting == dialer->waiting)
        return;
    dialer->waiting = waiting;
    balancer->waiting = waiting ? balancer->waiting + 1 : balancer->waiting - 1;
    if (!waiting && balancer->context->turned_away)
        context_changed(balancer->context);
}

void dialer_export(struct dialer *dialer, struct relay_side *client)
{
    struct balancer *balancer = dialer->balancer;
    *client = dialer->client;
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        connector_close(&dialer->legs[i].connector);
    dial_end(&dialer->dial, clock_now());
    timer_set(&dialer->timer, NEVER);
    set_waiting(dialer, false);
    LIST_REMOVE(dialer, entry);
    balancer_client_left(balancer);
    balancer_schedule(balancer);
    free(dialer);
}

static void reset_client(struct relay_side *client)
{
    channel_reset(client->channel);
    buffer_clear(&client->unsent);
}

void dialer_reset(struct dialer *dialer)
{
    struct relay_side client;
    dialer_export(dialer, &client);
    reset_client(&client);
}

static void win(struct dialer *dialer, size_t index)
{
    struct balancer *balancer = dialer->balancer;
    struct server *server = dialer->dial.attempts[index].server;
    struct leg *leg = &dialer->legs[index];
    struct relay_side sides[2] = {[SIDE_SERVER].channel = leg->connector.channel};
    size_t kept = dialer->client.unsent.length;
    if (leg->sent)
        buffer_drop(&dialer->client.unsent, leg->sent);
    leg->connector.channel = NULL;
    dialer_export(dialer, &sides[SIDE_CLIENT]);
    connection_open(balancer, server, sides, kept);
}

static void fail_leg(struct dialer *dialer, size_t index, const struct failure *failure)
{
    struct balancer *balancer = dialer->balancer;
    if (failure->kind == FAILURE_LOCAL)
        balancer_note_own_trouble(balancer, failure->error.text);
    log_debug("%s: a dial to %s failed: %s", balancer->config->name,
              server_label(dialer->dial.attempts[index].server).text, failure->error.text);
    routes_note_failure(balancer->context->routes, failure);
    connector_close(&dialer->legs[index].connector);
    dial_failed(&dialer->dial, index, request_verdict(failure), failure->error.text, clock_now());
}

static void fail_leg_with(struct dialer *dialer, size_t index, int cause)
{
    struct failure failure;
    failure_from_errno(&failure, cause);
    fail_leg(dialer, index, &failure);
}

static void note_progress(struct dialer *dialer, size_t index, enum progress progress,
                          const struct failure *failure)
{
    if (progress == PROGRESS_DONE)
        dial_connected(&dialer->dial, index, clock_now());
    else if (progress == PROGRESS_FAILED)
        fail_leg(dialer, index, failure);
}

static void on_leg(struct channel *channel, short what, void *owner);

static void start_leg(struct dialer *dialer, size_t index)
{
    const struct context *context = dialer->balancer->context;
    const struct server *server = dialer->dial.attempts[index].server;
    struct route route = routes_find(context->routes, server->name, &server->address);
    struct leg *leg = &dialer->legs[index];
    struct failure failure;
    leg->sent = 0;
    note_progress(dialer, index,
                  connector_start(&leg->connector, context->loop, &route, on_leg, dialer, &failure),
                  &failure);
}

static bool take_steps(struct dialer *dialer)
{
    const struct pool_config *config = dialer->balancer->config;
    for (;;) {
        size_t index;
        switch (dial_next(&dialer->dial, clock_now(), &index)) {
        case DIAL_WAIT:
            return true;
        case DIAL_START:
            start_leg(dialer, index);
            break;
        case DIAL_DROP:
            connector_close(&dialer->legs[index].connector);
            break;
        case DIAL_WIN:
            win(dialer, index);
            return false;
        case DIAL_GIVE_UP:
            log_warning("%s: turning a client away: no server took it within %s", config->name,
                        duration_format(config->rules.connect_timeout).text);
            dialer_reset(dialer);
            return false;
        }
    }
}

/* Sends a connected leg what it lacks, and sets what it waits for. Returns 0 or an errno. */
static int feed_leg(struct dialer *dialer, size_t index)
{
    struct leg *leg = &dialer->legs[index];
    const struct buffer *kept = &dialer->client.unsent;
    if (leg->sent < kept->length) {
        ssize_t sent = send(leg->connector.channel->fd, kept->data + leg->sent,
                            kept->length - leg->sent, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return errno;
        leg->sent += sent > 0 ? (size_t)sent : 0;
    }
    short interest = leg->sent < kept->length ? EV_READ | EV_WRITE : EV_READ;
    return channel_want(leg->connector.channel, interest) ? 0 : ENOMEM;
}

/* The one place that derives what to wait for. A connected leg only ever gets bytes that may be
 * replayed, since with any others it would have won. */
static void run(struct dialer *dialer)
{
    bool connected, failed;
    do {
        if (!take_steps(dialer))
            return;
        connected = failed = false;
        for (size_t i = 0; i < DIAL_WIDTH; i++) {
            if (dialer->dial.attempts[i].phase != ATTEMPT_CONNECTED)
                continue;
            int cause = feed_leg(dialer, i);
            if (cause)
                fail_leg_with(dialer, i, cause);
            failed |= cause != 0;
            connected = true;
        }
    } while (failed);

    /* A held client that has hung up, with nothing that a server could act on, has given up. */
    const struct relay_side *client = &dialer->client;
    bool gone = client->ended && dialer->dial.rounds && !connected &&
                (!client->unsent.length || dialer->dial.first_bytes == FIRST_BYTES_HELLO);
    bool listen = !client->ended && client->unsent.length < HELLO_MAX_BYTES;
    if (gone || !channel_want(client->channel, listen ? EV_READ : 0)) {
        dialer_reset(dialer);
        return;
    }
    set_waiting(dialer, !connected || client->unsent.length);
    timer_set(&dialer->timer, dialer->dial.deadline);
    balancer_schedule(dialer->balancer);
}

static void classify(struct dialer *dialer)
{
    const struct relay_side *client = &dialer->client;
    enum first_bytes first_bytes = hello_classify(client->unsent.data, client->unsent.length);
    if (dialer->dial.first_bytes == FIRST_BYTES_OTHER ||
        (client->ended && first_bytes != FIRST_BYTES_HELLO))
        first_bytes = FIRST_BYTES_OTHER;
    dial_client_sent(&dialer->dial, first_bytes, clock_now());
}

static bool read_client(struct dialer *dialer)
{
    struct relay_side *client = &dialer->client;
    char bytes[HELLO_MAX_BYTES];
    ssize_t got = recv(client->channel->fd, bytes, sizeof bytes - client->unsent.length, 0);
    if (got < 0 && errno == EAGAIN)
        return true;
    if (got < 0 || (got > 0 && !buffer_add(&client->unsent, bytes, (size_t)got))) {
        dialer_reset(dialer);
        return false;
    }
    client->ended = got == 0;
    classify(dialer);
    return true;
}

static void on_client(struct channel *channel, short what, void *owner)
{
    (void)channel;
    (void)what;
    if (read_client(owner))
        run(owner);
}

/* The server's first byte stays in the socket, for the relay. */
static void peek_at_leg(struct dialer *dialer, size_t index)
{
    struct channel *channel = dialer->legs[index].connector.channel;
    uint8_t first;
    ssize_t got = recv(channel->fd, &first, 1, MSG_PEEK);
    if (got > 0) {
        bool alert = first == TLS_ALERT && dialer->dial.first_bytes != FIRST_BYTES_NONE;
        if (alert)
            channel_want(channel, 0);
        dial_answered(&dialer->dial, index, alert, clock_now());
    } else if (got == 0 || errno != EAGAIN) {
        fail_leg_with(dialer, index, got == 0 ? ECONNRESET : errno);
    }
}

static void on_leg(struct channel *channel, short what, void *owner)
{
    struct dialer *dialer = owner;
    struct failure failure;
    size_t index = 0;
    while (index < DIAL_WIDTH - 1 && dialer->legs[index].connector.channel != channel)
        index++;
    if (dialer->dial.attempts[index].phase == ATTEMPT_CONNECTING)
        note_progress(dialer, index, connector_advance(&dialer->legs[index].connector, &failure),
                      &failure);
    else if (what & EV_READ)
        peek_at_leg(dialer, index);
    run(dialer);
}

static void on_deadline(void *owner)
{
    run(owner);
}

static struct dialer *dialer_new(struct balancer *balancer, struct relay_side *client)
{
    struct dialer *dialer = malloc(sizeof *dialer);
    if (!dialer) {
        reset_client(client);
        return NULL;
    }
    *dialer = (struct dialer){.balancer = balancer, .client = *client};
    client->channel->handler = on_client;
    client->channel->owner = dialer;
    dial_begin(&dialer->dial, balancer->pool, clock_now());
    timer_init(&dialer->timer, balancer->context->loop, on_deadline, dialer);
    LIST_INSERT_HEAD(&balancer->dialers, dialer, entry);
    balancer_client_came(balancer);
    return dialer;
}

void dialer_accept(struct balancer *balancer, int fd)
{
    struct relay_side client = {.channel =
                                    channel_new(balancer->context->loop, fd, on_client, NULL)};
    struct dialer *dialer = client.channel ? dialer_new(balancer, &client) : NULL;
    /* By the time the dial has started, the client has usually spoken. */
    if (dialer && take_steps(dialer) && read_client(dialer))
        run(dialer);
}

void dialer_resume(struct balancer *balancer, struct relay_side *client)
{
    struct dialer *dialer = dialer_new(balancer, client);
    if (!dialer)
        return;
    classify(dialer);
    timer_set(&dialer->timer, 0); /* by then the pool has its servers */
}

void dialer_wake_all(struct balancer *balancer)
{
    struct dialer *dialer;
    LIST_FOREACH (dialer, &balancer->dialers, entry)
        timer_set(&dialer->timer, 0);
}
