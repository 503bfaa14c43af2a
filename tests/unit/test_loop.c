/* Deadlines, and the heap that orders them. */
#include "unit.h"

#include "base/random.h"
#include "net/channel.h"
#include "os/clock.h"

#include <unistd.h>

static void heap_property(uint64_t *random)
{
    struct heap_node nodes[64] = {0};
    bool held[COUNT(nodes)] = {0};
    struct heap heap = {0};
    for (int step = 0; step < 2000; step++) {
        bool pop = heap.least && random_below(random, 4) == 0;
        size_t index = pop ? (size_t)(heap.least - nodes) : random_below(random, COUNT(nodes));
        heap_remove(&heap, &nodes[index]);
        if ((held[index] = !pop && random_below(random, 4)))
            heap_add(&heap, &nodes[index], (int64_t)random_below(random, 100));

        int64_t least = INT64_MAX;
        for (size_t i = 0; i < COUNT(nodes); i++)
            least = held[i] ? MIN(least, nodes[i].key) : least;
        require(heap.least ? held[heap.least - nodes] && heap.least->key == least
                           : least == INT64_MAX);
    }
}

START_TEST(the_heap_always_yields_its_least_key)
{
    for_each_seed(200, heap_property);
}
END_TEST

struct note {
    struct timer timer;
    char letter;
    usec fired_at;
};

static char order[16];

static void write_letter(char letter)
{
    ck_assert_uint_lt(strlen(order), sizeof order - 1);
    order[strlen(order)] = letter;
}

static void on_note(void *owner)
{
    struct note *note = owner;
    note->fired_at = clock_now();
    write_letter(note->letter);
}

static void run_until(struct loop *loop, size_t letters)
{
    while (strlen(order) < letters)
        ck_assert(loop_run_once(loop));
}

static struct loop *start(void)
{
    memset(order, 0, sizeof order);
    return loop_new();
}

START_TEST(timers_fire_in_order_and_never_early_however_they_were_moved)
{
    struct loop *loop = start();
    struct note notes[4];
    usec now = clock_now();
    for (size_t i = 0; i < COUNT(notes); i++) {
        notes[i].letter = (char)('a' + i);
        timer_init(&notes[i].timer, loop, on_note, &notes[i]);
        timer_set(&notes[i].timer, i < 3 ? now + (usec)(i + 1) * MILLISECOND : now + HOUR);
    }
    timer_set(&notes[0].timer, now + 30 * MILLISECOND);
    timer_set(&notes[1].timer, NEVER);
    timer_expedite(&notes[2].timer, now + HOUR);
    timer_expedite(&notes[3].timer, now + 20 * MILLISECOND);
    run_until(loop, 3);
    ck_assert_str_eq(order, "cda");
    ck_assert_int_ge(notes[0].fired_at, now + 30 * MILLISECOND);
    ck_assert_int_ge(notes[3].fired_at, now + 20 * MILLISECOND);
    loop_free(loop);
}
END_TEST

static void fire_again(void *owner)
{
    write_letter('t');
    timer_set(owner, 0);
}

static void on_readable(struct channel *channel, short what, void *owner)
{
    (void)channel;
    (void)what;
    (void)owner;
    write_letter('s');
}

START_TEST(a_ready_socket_goes_before_each_timer_that_is_due)
{
    struct loop *loop = start();
    struct timer timer;
    int fds[2];
    timer_init(&timer, loop, fire_again, &timer);
    timer_set(&timer, 0);
    tcp_pair(fds, 0);
    close(fds[0]);
    await_readable(fds[1]);
    struct channel *channel = channel_new(loop, fds[1], on_readable, NULL);
    ck_assert(channel_want(channel, EV_READ));
    for (int turn = 0; turn < 3; turn++) {
        ck_assert(loop_run_once(loop));
        usleep(10 * MILLISECOND);
    }
    ck_assert_msg(order[0] == 's' && strchr(order, 't') && !strstr(order, "tt"), "%s", order);
    channel_free(channel);
    loop_free(loop);
}
END_TEST

/* As when a probe is answered: its deadline goes, and the next pass is due at once. */
START_TEST(a_deadline_that_was_met_wakes_nothing)
{
    struct loop *loop = start();
    struct note deadline = {.letter = 'd'}, pass = {.letter = 'p'}, next = {.letter = 'n'};
    timer_init(&deadline.timer, loop, on_note, &deadline);
    timer_init(&pass.timer, loop, on_note, &pass);
    timer_init(&next.timer, loop, on_note, &next);
    timer_set(&deadline.timer, clock_now() + 50 * MILLISECOND);
    event_base_loopexit(loop_events(loop), NULL);
    ck_assert(loop_run_once(loop));
    timer_set(&deadline.timer, NEVER);
    timer_set(&pass.timer, 0);
    ck_assert(loop_run_once(loop));
    timer_set(&next.timer, clock_now() + 100 * MILLISECOND);
    ck_assert(loop_run_once(loop));
    ck_assert_pstr_eq(strchr(order, 'p'), "pn");
    loop_free(loop);
}
END_TEST

void loop_tests(TCase *tests)
{
    tcase_add_test(tests, the_heap_always_yields_its_least_key);
    tcase_add_test(tests, timers_fire_in_order_and_never_early_however_they_were_moved);
    tcase_add_test(tests, a_ready_socket_goes_before_each_timer_that_is_due);
    tcase_add_test(tests, a_deadline_that_was_met_wakes_nothing);
}
