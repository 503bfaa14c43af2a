/* Every schedule of a small kind: each server has one of eight conditions for 0.7, 3 or 20 s, and
 * then another for good. The seed is the schedule's number, and the referee watches. */
#include "scenarios.h"

static const struct condition conditions[] = {
    {.phase = PHASE_SERVING}, {.frozen = true},    {.cut_percent = 100},     {.no_etcd = true},
    {.requests = 403},        {.requests = HANGS}, {.phase = PHASE_UNREADY}, {.phase = PHASE_DOWN},
};
static const usec durations[] = {700 * MILLISECOND, 3 * SECOND, 20 * SECOND};

unsigned schedule_count(unsigned servers)
{
    unsigned count = COUNT(durations);
    while (servers--)
        count *= COUNT(conditions) * COUNT(conditions);
    return count;
}

static void set_conditions(uint64_t *number)
{
    EACH_API (api) {
        api_set(api, conditions[*number % COUNT(conditions)]);
        *number /= COUNT(conditions);
    }
}

void play_schedule(void)
{
    uint64_t number = world.setup.seed;
    fleet_boot(2, 0);
    world_run(world_draw(3 * SECOND, 6 * SECOND));
    set_conditions(&number);
    uint64_t second = number;
    EACH_API (api)
        number /= COUNT(conditions);
    world_run(durations[number % COUNT(durations)]);
    set_conditions(&second);
    world_run(35 * SECOND);
}
