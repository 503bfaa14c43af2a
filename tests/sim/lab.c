#include "lab.h"

#include <stdlib.h>

#define LAB_SEEDS 10

void lab_build(int seed, unsigned apiservers)
{
    world_end();
    world_begin(&(struct setup){.name = "(this test)",
                                .seed = (uint64_t)seed,
                                .nodes = 1,
                                .apiservers = apiservers,
                                .cores = 2,
                                .trace = getenv("SIM_TRACE")});
}

struct client *lab_settle(int seed, struct habits habits)
{
    lab_build(seed, 3);
    node_boot(world.nodes);
    world_run(SECOND);
    struct client *client = client_new(world.nodes, habits);
    world_run(world_draw(30 * SECOND, 40 * SECOND));
    world_mark();
    return client;
}

struct apiserver *lab_home(const struct client *client)
{
    ck_assert_ptr_nonnull(client->flow);
    return client->flow->api;
}

struct apiserver *lab_next(const struct apiserver *api)
{
    return &world.apis[(api->index + 1) % world.setup.apiservers];
}

const struct server *lab_server(const struct apiserver *api)
{
    return world.nodes->peers[api->index].server;
}

void lab_set_all(struct condition condition)
{
    EACH_API (api)
        api_set(api, condition);
}

usec lab_await_close(const struct client *client)
{
    usec start = world.now;
    for (unsigned closes = client->closes; client->closes == closes;) {
        REQUIRE(world.now - start < 5 * MINUTE, "the connection is never closed");
        world_run(100 * MILLISECOND);
    }
    world_run(100 * MILLISECOND);
    return client->closed_at - start;
}

TCase *lab_case(const char *name, const TTest *const *seeded, size_t count)
{
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, NULL, world_end);
    tcase_set_timeout(tests, 120);
    for (size_t i = 0; i < count; i++)
        tcase_add_loop_test(tests, seeded[i], 0, LAB_SEEDS);
    return tests;
}

int main(void)
{
    Suite *suite = suite_create("policy");
    suite_add_tcase(suite, failover_tests());
    suite_add_tcase(suite, half_failure_tests());
    suite_add_tcase(suite, restraint_tests());
    suite_add_tcase(suite, probing_tests());
    suite_add_tcase(suite, dial_tests());
    suite_add_tcase(suite, choice_tests());
    suite_add_tcase(suite, member_tests());
    suite_add_tcase(suite, maintenance_tests());
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
