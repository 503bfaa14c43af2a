/* The clock and its queue of events. */
#include "base/random.h"
#include "referee.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DAWN HOUR

struct world world;

const struct rules default_rules = {.probe_interval = 2 * SECOND,
                                    .standby_interval = 10 * SECOND,
                                    .dead_after = 1500 * MILLISECOND,
                                    .drain_timeout = 30 * SECOND,
                                    .connect_timeout = 10 * SECOND};

struct entry {
    usec at;
    uint64_t order; /* of scheduling, which breaks ties */
    struct sim_event event;
};

static struct {
    struct entry *entries; /* a binary heap */
    size_t count, room;
    uint64_t order;
} queue;

static struct {
    void **items;
    size_t count, room;
} garbage;

static bool is_before(const struct entry *a, const struct entry *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

static void sift_up(size_t hole, struct entry entry)
{
    for (; hole && is_before(&entry, &queue.entries[(hole - 1) / 2]); hole = (hole - 1) / 2)
        queue.entries[hole] = queue.entries[(hole - 1) / 2];
    queue.entries[hole] = entry;
}

void world_schedule(usec delay, struct sim_event event)
{
    if (queue.count == queue.room) {
        queue.room = MAX(queue.room * 2, 64);
        queue.entries = world_allocate(queue.entries, queue.room * sizeof *queue.entries);
    }
    sift_up(queue.count++, (struct entry){world.now + MAX(delay, 0), queue.order++, event});
}

static struct entry take_first(void)
{
    struct entry first = queue.entries[0];
    size_t hole = 0, child;
    queue.count--;
    for (; (child = 2 * hole + 1) < queue.count; hole = child) {
        child += is_before(&queue.entries[child + 1], &queue.entries[child]);
        queue.entries[hole] = queue.entries[child];
    }
    if (hole < queue.count)
        sift_up(hole, queue.entries[queue.count]);
    return first;
}

void world_run(usec duration)
{
    usec end = world.now + duration;
    while (queue.count && queue.entries[0].at <= end) {
        struct entry entry = take_first();
        struct node *node = entry.event.node;
        world.now = entry.at;
        if (node && node->paused_until > world.now) {
            world_schedule(node->paused_until - world.now, entry.event);
            continue;
        }
        entry.event.run(&entry.event);
        if (node)
            node_settle(node);
    }
    world.now = end;
}

void world_begin(const struct setup *setup)
{
    world = (struct world){.setup = *setup, .now = DAWN, .random = setup->seed};
    world.rules = default_rules;
    EACH_API (api)
        api->index = (unsigned)(api - world.apis);
    world.nodes = world_allocate(NULL, setup->nodes * sizeof *world.nodes);
    for (unsigned i = 0; i < setup->nodes; i++)
        world.nodes[i] = (struct node){.index = i, .timer_at = NEVER};
    EACH_NODE (node) {
        node->peers = world_allocate(NULL, setup->apiservers * sizeof *node->peers);
        memset(node->peers, 0, setup->apiservers * sizeof *node->peers);
    }
    referee_notice_all();
}

void world_end(void)
{
    EACH_NODE (node) {
        node_halt(node);
        free(node->peers);
    }
    while (garbage.count)
        free(garbage.items[--garbage.count]);
    free(garbage.items);
    garbage.items = NULL;
    garbage.room = 0;
    EACH_API (api)
        free(api->jobs);
    free(world.nodes);
    free(queue.entries);
    queue.entries = NULL;
    queue.count = queue.room = 0;
    world = (struct world){0};
}

void world_mark(void)
{
    world.tally = (struct tally){0};
    EACH_API (api)
        for (size_t i = 0; i < CLOSE_REASON_COUNT; i++)
            api->closed[i] = 0;
}

usec world_draw(usec low, usec high)
{
    return low + (usec)random_below(&world.random, (uint64_t)(high - low) + 1);
}

void *world_allocate(void *old, size_t size)
{
    void *memory = realloc(old, size);
    REQUIRE(memory, "out of memory");
    return memory;
}

void world_free_at_end(void *memory)
{
    if (garbage.count == garbage.room) {
        garbage.room = MAX(garbage.room * 2, 64);
        garbage.items = world_allocate(garbage.items, garbage.room * sizeof *garbage.items);
    }
    garbage.items[garbage.count++] = memory;
}

static double elapsed(void)
{
    return (double)(world.now - DAWN) / SECOND;
}

void world_trace(const struct node *node, const char *format, ...)
{
    if (!world.setup.trace)
        return;
    printf("%11.6f ", elapsed());
    if (node)
        printf("node %u: ", node->index);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void world_fail(const char *format, ...)
{
    const struct setup *setup = &world.setup;
    fflush(stdout);
    fprintf(stderr, "FAILED at %.6f s: ", elapsed());
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\n  in --scenario %s --seed %" PRIu64 " --nodes %u --servers %u --cores %g\n",
            setup->name, setup->seed, setup->nodes, setup->apiservers, setup->cores);
    exit(EXIT_FAILURE);
}
