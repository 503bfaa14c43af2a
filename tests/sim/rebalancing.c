/* A rolling restart leaves the last server empty. `rebalance` must even the fleet out in one
 * period, at an even rate, closing few more connections than it has to. */
#include "scenarios.h"

#include <stdio.h>

#define PERIOD MINUTE
#define SLICES 10

static double even_share(void)
{
    return (double)fleet_links() / world.setup.apiservers;
}

static double least_moves(void)
{
    double moves = 0;
    EACH_API (api)
        moves += MAX(api->links - even_share(), 0);
    return moves;
}

static double unevenness(void)
{
    double worst = 0;
    EACH_API (api)
        worst = MAX(worst, MAX(api->links - even_share(), even_share() - api->links));
    return worst / even_share();
}

void play_rebalance(unsigned connections)
{
    fleet_prepare(connections);
    fleet_restart_in_turn(10 * SECOND, 30 * SECOND);
    double least = least_moves(), before = unevenness(), busiest = 0;

    /* Turned on only now, so that all the moves are counted against one imbalance. */
    fleet_set_rebalance(PERIOD);
    const uint64_t *closed = &world.tally.closed[CLOSE_REBALANCED];
    for (int i = 0; i < SLICES; i++) {
        uint64_t so_far = *closed;
        world_run(PERIOD / SLICES);
        busiest = MAX(busiest, (double)(*closed - so_far));
    }
    uint64_t moves = *closed;
    double after = unevenness(), cost = (double)moves / least;
    double peak = busiest * SLICES / (double)moves;
    printf("  from %.0f%% to %.1f%% off even; %.2f times the least moves; peak rate %.2f times "
           "the mean\n",
           before * 100, after * 100, cost, peak);
    world_run(PERIOD / 6);
    REQUIRE(*closed == moves, "connections still move after the period");
    fleet_require_served();

    /* Homes are hashed, so a small fleet is uneven by chance. */
    if (world.setup.nodes < 1000 * world.setup.apiservers)
        return;
    REQUIRE(after <= 0.1, "the fleet is still uneven");
    REQUIRE(peak <= 1.5, "the moves come in a rush");
    if (world.setup.apiservers == 3)
        REQUIRE(cost <= (connections == 1 ? 1.6 : 1.15), "too many connections were moved");
}
