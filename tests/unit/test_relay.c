/* The relay, between two pairs of real sockets. The tests hold the outer ends. */
#include "unit.h"

#include "base/random.h"
#include "net/loop.h"
#include "net/relay.h"
#include "os/clock.h"
#include "os/socket.h"

#include <errno.h>
#include <unistd.h>

#define PATIENCE (120 * SECOND)

/* One outer end, and the stream that it sends. */
struct peer {
    int fd;
    struct buffer stream;
    size_t sent, delivered, counted; /* by it, to the other peer, and by the relay's handler */
    bool shut, end_delivered;
};

struct rig {
    struct loop *loop;
    struct relay_hub *hub;
    struct relay relay;
    struct peer peers[2];
    bool ended;
    int cause;
    usec deadline;
};

/* What the runs of the property reached, so that it can't pass by missing the hard cases. */
static struct {
    unsigned pipe_exports, remainder_exports, half_closed_exports;
} reached;

static void on_traffic(struct relay *relay, enum side from, size_t bytes)
{
    CONTAINER_OF(relay, struct rig, relay)->peers[from].counted += bytes;
}

static void on_ended(struct relay *relay, enum side side, int cause)
{
    (void)side;
    struct rig *rig = CONTAINER_OF(relay, struct rig, relay);
    require(!rig->ended);
    rig->ended = true;
    rig->cause = cause;
}

static const struct relay_handlers handlers = {.traffic = on_traffic, .ended = on_ended};

static void rig_start(struct rig *rig, int buffer_size)
{
    struct relay_side sides[2] = {0};
    *rig = (struct rig){.loop = loop_new()};
    rig->hub = relay_hub_new(rig->loop, &handlers);
    rig->deadline = clock_now() + PATIENCE;
    for (size_t i = 0; i < 2; i++) {
        int fds[2];
        tcp_pair(fds, buffer_size);
        rig->peers[i].fd = fds[0];
        sides[i].channel = channel_new(rig->loop, fds[1], NULL, NULL);
    }
    relay_start(&rig->relay, rig->hub, sides);
}

static void rig_clear(struct rig *rig)
{
    if (!rig->ended)
        relay_reset(&rig->relay);
    for (size_t i = 0; i < 2; i++) {
        if (rig->peers[i].fd >= 0)
            close(rig->peers[i].fd);
        buffer_clear(&rig->peers[i].stream);
    }
    relay_hub_free(rig->hub);
    loop_free(rig->loop);
}

static void do_nothing(void *owner UNUSED)
{
}

/* A timer that is due keeps the loop from waiting. */
static void turn(struct rig *rig)
{
    struct timer timer;
    timer_init(&timer, rig->loop, do_nothing, NULL);
    timer_set(&timer, 0);
    require(clock_now() < rig->deadline);
    loop_run_once(rig->loop);
    timer_set(&timer, NEVER);
}

static void send_some(struct peer *peer, size_t most)
{
    size_t length = MIN(most, peer->stream.length - peer->sent);
    ssize_t sent = length ? send(peer->fd, peer->stream.data + peer->sent, length, 0) : 0;
    require(sent >= 0 || errno == EAGAIN);
    peer->sent += sent > 0 ? (size_t)sent : 0;
    if (!length && !peer->shut) {
        require(shutdown(peer->fd, SHUT_WR) == 0);
        peer->shut = true;
    }
}

/* Takes some of the stream that `from` sends, and checks each byte. */
static void receive_some(struct rig *rig, size_t from, size_t most)
{
    static char bytes[1 << 19];
    struct peer *writer = &rig->peers[from];
    ssize_t got = recv(rig->peers[!from].fd, bytes, MIN(most, sizeof bytes), 0);
    require(got >= 0 || errno == EAGAIN);
    if (got > 0) {
        require((size_t)got <= writer->sent - writer->delivered);
        require(memcmp(bytes, writer->stream.data + writer->delivered, (size_t)got) == 0);
        writer->delivered += (size_t)got;
    } else if (got == 0) {
        require(writer->shut && writer->delivered == writer->stream.length);
        writer->end_delivered = true;
    }
}

/* As across a restart: nothing lasts but the sockets and what is exported. */
static void hand_over(struct rig *rig)
{
    struct relay_side sides[2];
    for (const struct flow *flow = rig->relay.flows; flow < rig->relay.flows + 2; flow++) {
        reached.pipe_exports += flow->pipe != NULL;
        reached.remainder_exports += flow->length > 0;
    }
    reached.half_closed_exports += relay_is_half_closed(&rig->relay);
    relay_export(&rig->relay, sides);
    relay_hub_free(rig->hub);
    rig->hub = relay_hub_new(rig->loop, &handlers);
    for (size_t i = 0; i < 2; i++) {
        require(!sides[i].unsent.failed);
        sides[i].channel = channel_new(rig->loop, channel_release(sides[i].channel), NULL, NULL);
    }
    relay_start(&rig->relay, rig->hub, sides);
}

static size_t random_size(uint64_t *random, unsigned bits)
{
    return random_below(random, (uint64_t)1 << random_below(random, bits + 1));
}

enum hardship {
    NO_HARDSHIP,
    HAND_OVERS,
    LOST_ALLOCATIONS,
};

static void relay_random_streams(uint64_t *random, enum hardship hardship)
{
    static const int buffer_sizes[] = {4096, 40000, 100000, 0};
    struct rig rig;
    uint64_t eagerness[2]; /* of each stream's reader, out of 8 */
    rig_start(&rig, buffer_sizes[random_below(random, COUNT(buffer_sizes))]);
    for (size_t i = 0; i < 2; i++) {
        size_t length =
            random_below(random, 2) ? random_size(random, 17) : random_below(random, 2 << 20);
        random_bytes(random, &rig.peers[i].stream, length);
        eagerness[i] = 1 + random_below(random, 8);
    }

    while (!rig.ended || !rig.peers[0].end_delivered || !rig.peers[1].end_delivered) {
        size_t from = random_below(random, 2);
        send_some(&rig.peers[from], 1 + random_size(random, 19));
        if (random_below(random, 8) < eagerness[from])
            receive_some(&rig, from, 1 + random_size(random, 19));
        if (hardship == LOST_ALLOCATIONS)
            fail_allocations(random_below(random, 2), random_below(random, 4));
        if (!random_below(random, 4))
            turn(&rig);
        allow_allocations();
        if (hardship == HAND_OVERS && !rig.ended && !random_below(random, 30))
            hand_over(&rig);
    }
    require(rig.cause == 0);
    for (size_t i = 0; i < 2; i++)
        require(rig.peers[i].counted == rig.peers[i].stream.length);
    rig_clear(&rig);
}

static void plain_streams(uint64_t *random)
{
    relay_random_streams(random, NO_HARDSHIP);
}

static void streams_handed_over(uint64_t *random)
{
    relay_random_streams(random, HAND_OVERS);
}

static void streams_short_of_memory(uint64_t *random)
{
    relay_random_streams(random, LOST_ALLOCATIONS);
}

START_TEST(any_stream_in_any_fragments_arrives_exactly)
{
    for_each_seed(40, plain_streams);
}
END_TEST

START_TEST(any_stream_arrives_exactly_across_hand_overs)
{
    for_each_seed(40, streams_handed_over);
    ck_assert(getenv("APILB_TEST_SEED") ||
              (reached.pipe_exports && reached.remainder_exports && reached.half_closed_exports));
}
END_TEST

START_TEST(any_stream_arrives_exactly_while_memory_runs_out)
{
    for_each_seed(40, streams_short_of_memory);
}
END_TEST

START_TEST(a_half_close_still_gets_its_late_reply)
{
    struct rig rig;
    rig_start(&rig, 0);
    rig.peers[SIDE_CLIENT].stream = repeated("request", "", 0, "");
    rig.peers[SIDE_SERVER].stream = repeated("reply", "", 0, "");
    for (size_t from = SIDE_CLIENT; from <= SIDE_SERVER; from++) {
        ck_assert(!rig.ended && relay_is_half_closed(&rig.relay) == (from == SIDE_SERVER));
        while (!rig.peers[from].end_delivered) {
            send_some(&rig.peers[from], 1);
            turn(&rig);
            receive_some(&rig, from, SIZE_MAX);
        }
    }
    ck_assert(rig.ended && !rig.cause);
    rig_clear(&rig);
}
END_TEST

START_TEST(a_reset_is_not_passed_on_as_a_clean_end)
{
    for (size_t side = 0; side < 2; side++) {
        struct rig rig;
        char byte;
        rig_start(&rig, 0);
        socket_reset_on_close(rig.peers[side].fd, true);
        close(rig.peers[side].fd);
        rig.peers[side].fd = -1;
        while (!rig.ended)
            turn(&rig);
        ck_assert_int_eq(rig.cause, ECONNRESET);
        await_readable(rig.peers[!side].fd);
        ssize_t got = recv(rig.peers[!side].fd, &byte, 1, 0);
        int cause = errno;
        ck_assert(got < 0 && cause == ECONNRESET);
        rig_clear(&rig);
    }
}
END_TEST

START_TEST(a_reader_that_stops_holds_back_its_writer_and_not_the_other_way)
{
    struct rig rig;
    uint64_t random = 1;
    rig_start(&rig, 65536);
    struct peer *client = &rig.peers[SIDE_CLIENT], *server = &rig.peers[SIDE_SERVER];
    random_bytes(&random, &server->stream, 16 << 20);
    random_bytes(&random, &client->stream, 2000);
    while (!client->end_delivered) {
        send_some(server, SIZE_MAX);
        send_some(client, 1);
        turn(&rig);
        receive_some(&rig, SIDE_CLIENT, SIZE_MAX);
    }
    ck_assert_uint_lt(server->counted, server->stream.length / 2);
    rig_clear(&rig);
}
END_TEST

void relay_tests(TCase *tests)
{
    tcase_add_test(tests, any_stream_in_any_fragments_arrives_exactly);
    tcase_add_test(tests, any_stream_arrives_exactly_across_hand_overs);
    tcase_add_test(tests, any_stream_arrives_exactly_while_memory_runs_out);
    tcase_add_test(tests, a_half_close_still_gets_its_late_reply);
    tcase_add_test(tests, a_reset_is_not_passed_on_as_a_clean_end);
    tcase_add_test(tests, a_reader_that_stops_holds_back_its_writer_and_not_the_other_way);
}
