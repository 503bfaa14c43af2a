/* When pods are kept from a server, and when their connections to it are reset. */
#include "lab.h"

#define MS MILLISECOND

static const struct condition faults[] = {
    {.frozen = true},
    {.cut_percent = 100},
    {.no_etcd = true},
    {.no_etcd = true, .caches_readyz = true},
    {.no_etcd = true, .caches_readyz = true, .few_ask = true},
};

/* Pods on every server, and no client of apilb's own. Returns one on the first server. */
static struct client *settle(int seed, unsigned servers)
{
    struct client *pod;
    lab_build(seed, servers);
    node_boot(world.nodes);
    world_run(SECOND);
    EACH_API (api)
        while (!pods_on(world.nodes, api)) {
            pods_start(world.nodes, 1);
            world_run(10 * MS);
        }
    world_run(world_draw(30 * SECOND, 40 * SECOND));
    world_mark();
    LIST_FOREACH (pod, &world.nodes->pods, entry)
        if (lab_home(pod) == world.apis)
            break;
    return pod;
}

/* How many of 60 new pods reach the server. */
static unsigned share_of(const struct apiserver *api)
{
    unsigned before = pods_on(world.nodes, api);
    pods_start(world.nodes, 60);
    world_run(5 * SECOND);
    return pods_on(world.nodes, api) - before;
}

START_TEST(pods_leave_a_failed_server_and_return_when_it_is_back)
{
    for (size_t i = 0; i < 10 * COUNT(faults); i++) {
        struct client *pod = settle(100 * _i + (int)i, 2 + _i % 2);
        api_set(world.apis, faults[i % COUNT(faults)]);
        ASSERT_BETWEEN(lab_await_close(pod), 3 * SECOND, 6500 * MS);
        ck_assert_uint_eq(share_of(world.apis), 0);
        API_SET(world.apis, .phase = PHASE_SERVING);
        world_run(20 * SECOND);
        ck_assert_uint_gt(share_of(world.apis), 0);
    }
}

START_TEST(pods_outlast_any_trouble_of_3_seconds)
{
    for (size_t i = 0; i < COUNT(faults); i++) {
        settle(_i, 3);
        api_set(world.apis, faults[i]);
        world_run(3 * SECOND);
        API_SET(world.apis, .phase = PHASE_SERVING);
        world_run(MINUTE);
        ck_assert_uint_eq(world.tally.pods_reset, 0);
    }
}

START_TEST(trouble_of_every_server_fences_none)
{
    for (size_t i = 0; i < COUNT(faults); i++) {
        settle(_i, 3);
        lab_set_all(faults[i]);
        world_run(MINUTE);
        EACH_API (api)
            ck_assert_int_eq(lab_server(api)->fence, FENCE_NONE);
        lab_set_all((struct condition){0});
        world_run(MINUTE);
        ck_assert_uint_eq(world.tally.pods_reset, 0);
    }
}

START_TEST(well_server_that_the_service_does_not_lead_to_is_no_place_for_pods)
{
    settle(_i, 2);
    API_SET(&world.apis[1], .delisted = true);
    world_run(MINUTE);
    API_SET(world.apis, .frozen = true);
    world_run(MINUTE);
    ck_assert_uint_eq(world.tally.pods_reset, 0);
}

START_TEST(fence_lifts_when_the_last_other_server_fails)
{
    struct client *pod = settle(_i, 2);
    API_SET(world.apis, .no_etcd = true);
    lab_await_close(pod);
    API_SET(&world.apis[1], .frozen = true);
    world_run(20 * SECOND);
    ck_assert_uint_gt(share_of(world.apis), 0);
}

START_TEST(drained_server_gets_no_new_pod_and_keeps_its_own_for_drain_timeout)
{
    struct client *pod = settle(_i, 3);
    api_drain(world.apis, true);
    world_run(SECOND);
    ck_assert_uint_eq(share_of(world.apis), 0);
    ASSERT_BETWEEN(lab_await_close(pod) + 6 * SECOND, 30 * SECOND, 38 * SECOND);
}

START_TEST(draining_every_server_fences_none)
{
    settle(_i, 3);
    EACH_API (api)
        api_drain(api, true);
    world_run(2 * MINUTE);
    ck_assert_uint_eq(world.tally.pods_reset, 0);
    ck_assert_uint_gt(share_of(world.apis), 0);
}

START_TEST(pods_leave_a_server_that_sheds_the_node)
{
    struct client *pod = settle(_i, 3);
    API_SET(world.apis, .requests = 429);
    ASSERT_BETWEEN(lab_await_close(pod), 30 * SECOND, 95 * SECOND);
}

START_TEST(pods_on_all_three_servers_cost_at_most_2_requests_a_second)
{
    settle(_i, 3);
    world_run(5 * MINUTE);
    ASSERT_BETWEEN(world.tally.requests, 300, 600);
}

TCase *fence_tests(void)
{
    const TTest *const seeded[] = {
        pods_leave_a_failed_server_and_return_when_it_is_back,
        pods_outlast_any_trouble_of_3_seconds,
        trouble_of_every_server_fences_none,
        well_server_that_the_service_does_not_lead_to_is_no_place_for_pods,
        fence_lifts_when_the_last_other_server_fails,
        drained_server_gets_no_new_pod_and_keeps_its_own_for_drain_timeout,
        draining_every_server_fences_none,
        pods_leave_a_server_that_sheds_the_node,
        pods_on_all_three_servers_cost_at_most_2_requests_a_second,
    };
    return lab_case("fence", seeded, COUNT(seeded));
}
