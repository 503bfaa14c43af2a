#include "scenarios.h"

#include <inttypes.h>
#include <stdio.h>

static struct apiserver *const victim = &world.apis[0];

static uint64_t forced_closes(const struct apiserver *api)
{
    return api->closed[CLOSE_DEAD] + api->closed[CLOSE_DRAINED];
}

static void require_at_most(uint64_t count, double bound, const char *what)
{
    REQUIRE((double)count <= bound, "%" PRIu64 " %s, and the bound is %.0f", count, what, bound);
}

/* The servers from `first` on did nothing wrong. */
static void require_no_cascade(unsigned first, double handshakes)
{
    for (unsigned i = first; i < world.setup.apiservers; i++)
        require_at_most(forced_closes(&world.apis[i]), 0, "connections closed on a healthy server");
    require_at_most(world.tally.failed_clients, 0, "failed clients");
    require_at_most(world.tally.handshakes, handshakes, "handshakes");
    fleet_require_served();
}

/* For apilb's own connections. A node has up to two to each server, and one for discovery. */
static double per_node_and_server(double handshakes)
{
    return handshakes * world.setup.nodes * world.setup.apiservers;
}

static void idle(void)
{
    fleet_prepare(1);
    world_run(MINUTE);
    /* Now and then a node's ping falls during a probe, and opens its second connection. */
    require_no_cascade(0, world.setup.nodes / 100.0 + 2);
    if (world.setup.apiservers <= 3)
        require_at_most(world.tally.probes + world.tally.pings + world.tally.polls,
                        60.0 * world.setup.nodes, "requests in a minute");
}

static void lose(struct condition condition)
{
    fleet_prepare(MIXED);
    unsigned before = victim->links;
    usec lost_at = world.now;
    api_set(victim, condition);
    world_run(40 * SECOND);
    unsigned moved = before - victim->links;
    require_no_cascade(1, 2.0 * moved + per_node_and_server(1.5));
    if (world.tally.last_eviction_at)
        printf("  the last node left after %s\n",
               duration_brief(world.tally.last_eviction_at - lost_at).text);
}

static void crash(void)
{
    lose((struct condition){.phase = PHASE_DOWN});
}

static void freeze(void)
{
    lose((struct condition){.frozen = true});
}

static void partition(void)
{
    lose((struct condition){.cut_percent = 100});
}

static void half_partition(void)
{
    lose((struct condition){.cut_percent = 50});
}

static void all_freeze(void)
{
    fleet_prepare(MIXED);
    EACH_API (api)
        API_SET(api, .frozen = true);
    world_run(20 * SECOND);
    EACH_API (api)
        API_SET(api, .frozen = false);
    world_run(MINUTE);
    require_no_cascade(0, per_node_and_server(3));
}

static void outage(void)
{
    fleet_prepare(MIXED);
    EACH_API (api)
        API_SET(api, .cut_percent = 100);
    world_run(MINUTE);
    EACH_API (api)
        API_SET(api, .cut_percent = 0);
    world_run(MINUTE);
    require_at_most(world.tally.closed[CLOSE_DEAD], 0, "evictions");
    require_at_most(world.tally.handshakes, fleet_links() + per_node_and_server(3), "handshakes");
    fleet_require_served();
}

static void flap(void)
{
    fleet_prepare(MIXED);
    unsigned before = victim->links;
    API_SET(&world.apis[1], .flood = 860 * MILLISECOND);
    for (int i = 0; i < 10; i++) {
        API_SET(victim, .frozen = true);
        world_run(world_draw(2 * SECOND, 6 * SECOND));
        API_SET(victim, .frozen = false);
        world_run(world_draw(2 * SECOND, 12 * SECOND));
    }
    world_run(10 * SECOND);
    require_at_most(forced_closes(victim), 1.5 * before,
                    "connections closed on the flapping server");
    require_at_most(world.tally.races, 2.0 * before, "extra dials");
    require_no_cascade(1, 2.0 * before + per_node_and_server(2));
}

static void etcd_stall(void)
{
    fleet_prepare(MIXED);
    api_stall_etcd(true);
    world_run(MINUTE);
    api_stall_etcd(false);
    world_run(30 * SECOND);
    require_no_cascade(0, per_node_and_server(2));
}

/* Each node may try every other server once, and after that one a minute. */
static void failing_polls(void)
{
    fleet_prepare(MIXED);
    for (unsigned status = 401; status; status = status == 401 ? 500 : 0) {
        EACH_API (api)
            API_SET(api, .poll_status = status);
        world_run(MINUTE);
    }
    require_no_cascade(0, (world.setup.apiservers - 1 + 2.0) * world.setup.nodes);
}

static void overload(void)
{
    fleet_prepare(MIXED);
    API_SET(victim, .flood = 860 * MILLISECOND);
    world_run(MINUTE);
    require_no_cascade(0, per_node_and_server(1));
}

static void heavy_overload(void)
{
    fleet_prepare(MIXED);
    unsigned before = victim->links;
    API_SET(victim, .flood = 5 * SECOND);
    world_run(90 * SECOND);
    API_SET(victim, .flood = 0);
    world_run(15 * SECOND);
    require_at_most(forced_closes(victim), 1.5 * before, "connections closed on the slow server");
    require_no_cascade(1, 2.0 * before + per_node_and_server(1.5));
}

static void rolling_restart(void)
{
    fleet_prepare(MIXED);
    fleet_restart_in_turn(10 * SECOND, 50 * SECOND);
    require_at_most(world.tally.closed[CLOSE_DEAD], 0, "evictions");
    require_at_most(world.tally.closed[CLOSE_DRAINED], 2.0 * fleet_links(), "drains");
    require_no_cascade(world.setup.apiservers, 2.0 * fleet_links() + per_node_and_server(3));
}

static void boot(void)
{
    fleet_boot(MIXED, SECOND);
    world_run(MINUTE);
    require_no_cascade(0, 1.5 * fleet_links() + per_node_and_server(3));
}

static void rebalance_1(void)
{
    play_rebalance(1);
}

static void rebalance_2(void)
{
    play_rebalance(2);
}

static void rebalance_3(void)
{
    play_rebalance(3);
}

static void rebalance(void)
{
    play_rebalance(MIXED);
}

const struct scenario scenarios[] = {
    {"idle", idle, "nothing happens"},
    {"crash", crash, "one server is killed"},
    {"freeze", freeze, "one server freezes"},
    {"partition", partition, "one server is black-holed"},
    {"half-partition", half_partition, "one server is cut off from half of the nodes"},
    {"all-freeze", all_freeze, "every server freezes for 20 s"},
    {"outage", outage, "the network is down for a minute"},
    {"flap", flap, "one server freezes ten times, and another is slow"},
    {"etcd-stall", etcd_stall, "etcd stalls for a minute"},
    {"failing-polls", failing_polls, "every poll fails fast: 401 for a minute, then 500"},
    {"overload", overload, "one server stalls for up to 0.86 s at a time"},
    {"heavy-overload", heavy_overload, "one server stalls for up to 5 s at a time"},
    {"rolling-restart", rolling_restart, "each server restarts gracefully in turn"},
    {"boot", boot, "every node boots within a second"},
    {"rebalance", rebalance, "a rolling restart with `rebalance`; 1 to 3 connections a node"},
    {"rebalance-1", rebalance_1, "the same with one connection a node"},
    {"rebalance-2", rebalance_2, "the same with two"},
    {"rebalance-3", rebalance_3, "the same with three"},
    {"chaos", play_chaos, "random faults under random settings"},
    {0},
};
