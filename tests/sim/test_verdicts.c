/* What an answer means, which state follows, and how soon a recovery is seen. */
#include "lab.h"
#include "policy/evidence/answer.h"

#define MS MILLISECOND

static const struct habits quiet = {0};

static const struct {
    enum check check;
    int status;
    const char *body;
    enum outcome outcome;
} answers[] = {
    {CHECK_READY, 200, "ok", OUTCOME_PASSED},
    {CHECK_READY, 500, "[+]ping ok\n[-]etcd failed: reason withheld\n", OUTCOME_NO_ETCD},
    {CHECK_READY, 500, "[-]shutdown failed\n[-]etcd-readiness failed\n", OUTCOME_NO_ETCD},
    {CHECK_READY, 500, "[-]etcd-override-0 failed\n", OUTCOME_FAILED},
    {CHECK_READY, 500, "[-]kms-providers failed\n[-]shutdown failed\n", OUTCOME_FAILED},
    {CHECK_READY, 500, "[-]shutdown failed\n", OUTCOME_SHUTDOWN},
    {CHECK_READY, 503, "no healthy upstream", OUTCOME_BAD_ANSWER},
    {CHECK_READY, 429, "", OUTCOME_INCONCLUSIVE},
    {CHECK_READ, 429, "", OUTCOME_SHED},
    {CHECK_READ, 403, "", OUTCOME_FAILED},
    {CHECK_HEARTBEAT, 404, "", OUTCOME_INCONCLUSIVE},
};

START_TEST(answer_has_its_meaning)
{
    struct answer answer = {.status = answers[_i].status};
    struct error reason;
    answer_judge(&answer, answers[_i].check, &(struct probe_config){.kind = PROBE_READYZ},
                 &(struct failure){0}, answers[_i].body, &reason);
    ck_assert_int_eq(answer.outcome, answers[_i].outcome);
}

static unsigned usable(void)
{
    return pool_count_usable(world.nodes->pool);
}

static void await_poor_read(const struct apiserver *api)
{
    while (!lab_server(api)->evidence.poor_since)
        world_run(10 * MS);
}

START_TEST(standby_that_fails_a_read_is_soon_judged_beside_a_peer)
{
    lab_build(_i, 3);
    world.setup.seeded = true;
    node_boot(world.nodes);
    world_run(2 * MINUTE);
    API_SET(world.apis, .requests = 403);
    await_poor_read(world.apis);
    world_run(100 * MS);
    ck_assert_int_eq(lab_server(world.apis)->verdict.fault, FAULT_REQUESTS);
}

START_TEST(one_429_changes_no_state)
{
    struct apiserver *home = lab_home(lab_settle(_i, quiet));
    API_SET(home, .requests = 429);
    await_poor_read(home);
    API_SET(home, .requests = 0);
    world_run(MINUTE);
    ck_assert_uint_eq(world.tally.changes, 0);
}

START_TEST(one_slow_answer_does_not_make_a_server_slow)
{
    struct apiserver *home = lab_home(lab_settle(_i, quiet));
    API_SET(home, .lag = 400 * MS);
    while (!lab_server(home)->verdict.lagging)
        world_run(10 * MS);
    ck_assert(!lab_server(home)->verdict.slow);
}

START_TEST(servers_that_all_forbid_everything_are_not_usable)
{
    lab_settle(_i, quiet);
    lab_set_all((struct condition){.forbids_all = true});
    world_run(30 * SECOND);
    ck_assert_uint_eq(usable(), 0);
}

START_TEST(server_that_will_not_tell_is_not_usable_while_its_peers_lack_etcd)
{
    lab_build(_i, 3);
    world.setup.no_credentials = true;
    lab_join(quiet);
    API_SET(world.apis, .unauthorized = true);
    world_run(30 * SECOND);
    ck_assert_uint_eq(usable(), 3);
    api_stall_etcd(true);
    world_run(30 * SECOND);
    ck_assert_uint_eq(usable(), 0);
}

START_TEST(name_that_no_certificate_has_counts_against_none)
{
    lab_build(_i, 3);
    lab_set_all((struct condition){.lacks_name = true});
    node_boot(world.nodes);
    world_run(30 * SECOND);
    ck_assert_uint_eq(usable(), 3);
}

START_TEST(servers_in_use_are_ready_again_as_soon_as_a_read_passes)
{
    lab_spread(_i, 3, quiet);
    lab_set_all((struct condition){.unavailable = true});
    world_run(world_draw(20 * SECOND, 30 * SECOND));
    lab_set_all((struct condition){0});
    world_run(3200 * MS);
    ck_assert_uint_eq(usable(), 3);
}

START_TEST(port_that_takes_a_client_again_is_probed_at_once)
{
    lab_build(_i, 1);
    API_SET(world.apis, .phase = PHASE_DOWN);
    node_boot(world.nodes);
    world_run(world_draw(20 * SECOND, 30 * SECOND));
    API_SET(world.apis, .phase = PHASE_SERVING);
    client_new(world.nodes, (struct habits){.plain = true});
    world_run(300 * MS);
    ck_assert_uint_eq(usable(), 1);
}

START_TEST(link_that_returns_for_one_server_is_soon_tried_for_the_rest)
{
    for (int seed = 0; seed < 10; seed++) {
        lab_settle(10 * _i + seed, quiet);
        node_set_offline(world.nodes, true);
        world_run(world_draw(MINUTE, 2 * MINUTE));
        node_set_offline(world.nodes, false);
        while (!usable())
            world_run(10 * MS);
        world_run(1600 * MS);
        ck_assert_uint_eq(usable(), 3);
    }
}

static unsigned count_dead(void)
{
    unsigned count = 0;
    EACH_API (api)
        count += lab_server(api)->verdict.state == STATE_DEAD;
    return count;
}

/* Those that return can't serve, so the client still needs the rest to be asked. */
START_TEST(many_servers_do_not_wait_their_turn_after_an_outage)
{
    lab_build(_i, 5);
    struct apiserver *home = lab_home(lab_join(quiet));
    lab_set_all((struct condition){.frozen = true});
    world_run(30 * SECOND);
    EACH_API (api) {
        lab_lose_own_flows(api);
        API_SET(api, .frozen = api == home, .unavailable = true);
    }
    while (count_dead() == 5)
        world_run(10 * MS);
    world_run(31 * SECOND);
    ck_assert_uint_eq(count_dead(), 1);
}

START_TEST(standby_is_not_blamed_for_a_read_that_a_link_drop_took)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *standby = lab_next(lab_home(client));
    lab_lose_own_flows(standby);
    node_set_offline(world.nodes, true);
    client_send(client, MESSAGE_REQUEST);
    world_run(1200 * MS);
    node_set_offline(world.nodes, false);
    for (int i = 0; i < 300; i++, world_run(100 * MS))
        ck_assert_int_ne(lab_server(standby)->verdict.state, STATE_UNREADY);
}

START_TEST(read_keeps_its_place_in_a_long_queue)
{
    lab_build(_i, 1);
    lab_join(quiet);
    usec queued_at = world.now;
    API_SET(world.apis, .lag = 25 * SECOND);
    world_run(2 * MINUTE);
    ck_assert_int_gt(lab_server(world.apis)->evidence.tracks[CHECK_READ].cleared_at, queued_at);
}

START_TEST(client_is_served_where_connecting_and_the_handshake_each_take_most_of_its_time)
{
    lab_settle(_i, quiet);
    lab_set_all((struct condition){.delay = 6 * SECOND});
    struct client *client = client_new(world.nodes, (struct habits){.once = true});
    world_run(20 * SECOND);
    ck_assert_ptr_nonnull(client->flow);
}

START_TEST(discovery_goes_on_from_the_cache_while_reads_hang_everywhere)
{
    lab_settle(_i, quiet);
    lab_set_all((struct condition){.requests = HANGS});
    world_run(3 * MINUTE);
    ck_assert_uint_eq(world.nodes->discovery.failures, 0);
}

TCase *verdict_tests(void)
{
    const TTest *seeded[] = {
        standby_that_fails_a_read_is_soon_judged_beside_a_peer,
        one_429_changes_no_state,
        one_slow_answer_does_not_make_a_server_slow,
        servers_that_all_forbid_everything_are_not_usable,
        server_that_will_not_tell_is_not_usable_while_its_peers_lack_etcd,
        name_that_no_certificate_has_counts_against_none,
        servers_in_use_are_ready_again_as_soon_as_a_read_passes,
        port_that_takes_a_client_again_is_probed_at_once,
        link_that_returns_for_one_server_is_soon_tried_for_the_rest,
        many_servers_do_not_wait_their_turn_after_an_outage,
        standby_is_not_blamed_for_a_read_that_a_link_drop_took,
        read_keeps_its_place_in_a_long_queue,
        client_is_served_where_connecting_and_the_handshake_each_take_most_of_its_time,
        discovery_goes_on_from_the_cache_while_reads_hang_everywhere,
    };
    TCase *tests = lab_case("verdicts", seeded, COUNT(seeded));
    tcase_add_loop_test(tests, answer_has_its_meaning, 0, COUNT(answers));
    return tests;
}
