/* A bad server is left in bounded time, while a peer is well. */
#include "lab.h"

#include <stdio.h>
#include <stdlib.h>

#define MS MILLISECOND
#define SEEDS 200

static const struct habits quiet = {0}, kubelet = {.period = 10 * SECOND};

static int compare(const void *a, const void *b)
{
    usec first = *(const usec *)a, second = *(const usec *)b;
    return (first > second) - (first < second);
}

/* How long a kubelet stays on a server in this condition, for each seed, in rising order. */
static const usec *time_stays(struct condition condition)
{
    static usec stays[SEEDS];
    for (int seed = 0; seed < SEEDS; seed++) {
        struct client *client = lab_settle(seed, kubelet);
        api_set(lab_home(client), condition);
        stays[seed] = lab_await_close(client);
    }
    qsort(stays, SEEDS, sizeof *stays, compare);
    printf("stayed for %s, %s and %s at the least, the median and the most\n",
           duration_brief(stays[0]).text, duration_brief(stays[SEEDS / 2]).text,
           duration_brief(stays[SEEDS - 1]).text);
    return stays;
}

START_TEST(server_that_fails_a_share_of_requests_is_left)
{
    const usec *stays = time_stays((struct condition){.flaky = _i ? 50 : 80});
    ck_assert_int_le(stays[SEEDS / 2], _i ? 45 * SECOND : 25 * SECOND);
    ck_assert_int_le(stays[SEEDS - 1], 2 * MINUTE);
}

START_TEST(servers_that_all_fail_a_share_of_requests_keep_their_connections)
{
    static const unsigned shares[] = {50, 80};
    for (int seed = 0; seed < 50; seed++) {
        lab_settle(seed, kubelet);
        lab_set_all((struct condition){.flaky = shares[_i]});
        world_run(10 * MINUTE);
        ck_assert_uint_eq(world.tally.closed[CLOSE_FAILING], 0);
    }
}

START_TEST(one_of_many_flaky_servers_is_no_better_place_for_a_lucky_read)
{
    lab_build(_i, 30);
    lab_join(kubelet);
    lab_set_all((struct condition){.flaky = 50});
    world_run(10 * MINUTE);
    ck_assert_uint_eq(world.tally.closed[CLOSE_FAILING], 0);
}

START_TEST(one_well_server_among_many_flaky_ones_is_found)
{
    lab_build(_i, 12);
    struct client *client = lab_join(kubelet);
    struct apiserver *well = lab_next(lab_home(client));
    lab_set_all((struct condition){.flaky = 50});
    API_SET(well, .flaky = 0);
    world_run(2 * MINUTE);
    ck_assert_ptr_eq(lab_home(client), well);
}

static void fail_one_read(struct apiserver *api)
{
    API_SET(api, .requests = 500);
    while (!(lab_server(api)->evidence.poor_reads & 1))
        world_run(10 * MS);
    API_SET(api, .requests = 0);
    world_run(20 * SECOND);
}

START_TEST(forbidding_server_is_left_for_a_far_one_in_use)
{
    lab_build(_i, 5);
    struct client *client = lab_join(quiet), *other = client_new(world.nodes, quiet);
    world_run(5 * SECOND);
    struct apiserver *home = lab_home(client), *well = lab_home(other);
    EACH_API (api)
        if (api != home)
            API_SET(api, .requests = api == well ? 0 : 403, .delay = api == well ? 400 * MS : 0);
    world_run(5 * MINUTE);
    fail_one_read(home);
    API_SET(home, .requests = 403);
    ck_assert_int_le(lab_await_close(client), 9 * SECOND);
}

START_TEST(standbys_that_are_only_far_do_not_hold_up_a_close)
{
    lab_build(_i, 5);
    struct client *client = lab_join(quiet);
    struct apiserver *home = lab_home(client);
    EACH_API (api)
        if (api != home && api != lab_next(home))
            API_SET(api, .delay = 250 * MS);
    world_run(5 * MINUTE);
    fail_one_read(home);
    API_SET(home, .requests = 403);
    ck_assert_int_le(lab_await_close(client), 6500 * MS);
}

START_TEST(degraded_server_is_left_with_a_long_dead_after)
{
    lab_build(_i, 3);
    world.rules.dead_after = 12 * SECOND;
    struct client *client = lab_join(quiet);
    API_SET(lab_home(client), .queued = true);
    ck_assert_int_le(lab_await_close(client), 90 * SECOND);
}

static const struct condition degraded[] = {
    {.requests = 429}, {.lag = 4 * SECOND}, {.slow = 4 * SECOND}, {.queued = true}};

START_TEST(degraded_server_is_left_between_30_and_90_s_and_gradually)
{
    const usec *stays = time_stays(degraded[_i]);
    ASSERT_BETWEEN(stays[0], 30 * SECOND, 45 * SECOND);
    ASSERT_BETWEEN(stays[SEEDS - 1], 60 * SECOND, 90 * SECOND);
    /* No 5 s see more than a fifth of them go. */
    for (size_t i = 0; i + SEEDS / 5 < SEEDS; i++)
        ck_assert_int_gt(stays[i + SEEDS / 5] - stays[i], 5 * SECOND);
}

START_TEST(degraded_server_gets_no_new_client_after_15_s_in_use_or_not)
{
    for (int seed = 0; seed < 20; seed++) {
        struct client *client = lab_settle(seed, kubelet);
        struct apiserver *bad = seed % 2 ? lab_home(client) : lab_next(lab_home(client));
        world.rules.policy = POLICY_ROUND_ROBIN;
        api_set(bad, degraded[_i]);
        world_run(15 * SECOND);
        for (int i = 0; i < 6; i++)
            ck_assert_ptr_ne(lab_visit(), bad);
    }
}

START_TEST(degraded_server_is_not_left_for_one_that_is_as_bad_or_drained)
{
    struct client *client = lab_settle(_i, kubelet);
    struct apiserver *home = lab_home(client);
    lab_set_all(degraded[_i % COUNT(degraded)]);
    if (_i % COUNT(degraded) == 1) {
        API_SET(lab_next(home), .lag = SECOND);
        API_SET(lab_next(lab_next(home)), .lag = 0);
        api_drain(lab_next(lab_next(home)), true);
    }
    world_run(10 * MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(slow_heartbeats_beside_a_full_queue_are_not_cut_in_haste)
{
    struct client *client = lab_settle(_i, kubelet);
    API_SET(lab_home(client), .queued = true, .lag = SECOND);
    ASSERT_BETWEEN(lab_await_close(client), 30 * SECOND, 90 * SECOND);
}

START_TEST(server_with_a_full_queue_is_left_soon_once_heartbeats_hang_too)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .queued = true);
    world_run(15 * SECOND);
    API_SET(lab_home(client), .queued = true, .no_etcd = true);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 8 * SECOND);
}

START_TEST(server_that_answers_503_everywhere_is_left_in_9_s_without_credentials)
{
    lab_build(_i, 3);
    world.setup.no_credentials = true;
    struct client *client = lab_join(quiet);
    API_SET(lab_home(client), .unavailable = true);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 6500 * MS);
}

START_TEST(lost_etcd_or_stuck_handlers_are_left_without_credentials)
{
    lab_build(_i, 3);
    world.setup.no_credentials = true;
    struct client *client = lab_join(quiet);
    API_SET(lab_home(client), .no_etcd = _i % 2, .stuck = _i % 2 == 0);
    ASSERT_BETWEEN(lab_await_close(client), _i % 2 ? 3 * SECOND : 7 * SECOND,
                   _i % 2 ? 6500 * MS : 11 * SECOND);
}

START_TEST(server_that_alone_does_not_return_is_left_9_s_after_its_peers)
{
    static const struct condition outages[] = {
        {.no_etcd = true},    {.no_etcd = true, .caches_readyz = true},
        {.frozen = true},     {.cut_percent = 100},
        {.requests = 403},    {.requests = HANGS},
        {.unavailable = true}};
    for (int seed = 0; seed < 10 * (int)COUNT(outages); seed++) {
        struct client *client =
            _i % 2 ? lab_spread(100 * _i + seed, 3, kubelet) : lab_settle(100 * _i + seed, kubelet);
        struct apiserver *home = lab_home(client);
        lab_set_all(outages[seed % COUNT(outages)]);
        world_run(world_draw(4 * SECOND, 70 * SECOND));
        API_SET(lab_next(home), .phase = PHASE_SERVING);
        API_SET(lab_next(lab_next(home)), .phase = PHASE_SERVING);
        usec took = lab_await_close(client);
        ck_assert_msg(took <= 9 * SECOND, "seed %d took %s", seed, duration_brief(took).text);
    }
}

START_TEST(server_that_hangs_after_closing_its_port_is_left_as_fast)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    /* A real apiserver also closes its idle connections, and so leaves apilb none to ask on. */
    if (_i % 2) {
        API_SET(home, .phase = PHASE_CLOSED);
        lab_reset_own_flows(home);
        world_run(12 * SECOND);
    }
    API_SET(home, .phase = PHASE_CLOSED, .frozen = true);
    client_send(client, MESSAGE_REQUEST);
    ASSERT_BETWEEN(lab_await_close(client), 1200 * MS, 1600 * MS);
}

START_TEST(restarted_server_gets_no_client_until_a_read_passes)
{
    static const unsigned answers[] = {403, 429, HANGS};
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *cold = lab_home(client), *drained = lab_next(cold);
    world.rules.policy = POLICY_ROUND_ROBIN;
    API_SET(cold, .phase = PHASE_DOWN);
    API_SET(lab_next(drained), .phase = PHASE_DOWN);
    api_drain(drained, true);
    world_run(12 * SECOND);
    API_SET(cold, .requests = answers[_i % COUNT(answers)]);
    for (int i = 0; i < 200; i++) {
        ck_assert(!lab_server(cold)->verdict.usable);
        ck_assert_ptr_eq(lab_visit(), drained);
    }
    API_SET(cold, .requests = 0);
    world_run(20 * SECOND);
    ck_assert_ptr_eq(lab_visit(), cold);
}

START_TEST(server_that_hangs_just_after_an_upset_of_all_is_left_in_18_s)
{
    static const struct condition upsets[] = {{.frozen = true},
                                              {.no_etcd = true},
                                              {.phase = PHASE_UNREADY},
                                              {.requests = 401},
                                              {.untrusted = true}};
    for (int seed = 0; seed < 4 * (int)COUNT(upsets); seed++) {
        lab_build(100 * _i + seed, 2 + _i % 2);
        struct client *client = lab_join(quiet);
        lab_set_all(upsets[seed % COUNT(upsets)]);
        world_run(world_draw(SECOND, 20 * SECOND));
        lab_set_all((struct condition){0});
        API_SET(lab_home(client), .requests = HANGS);
        ck_assert_int_le(lab_await_close(client), 18 * SECOND);
    }
}

START_TEST(drained_server_serves_while_the_others_are_frozen)
{
    lab_build(_i, 4);
    lab_join(quiet);
    api_drain(world.apis, true);
    world_run(40 * SECOND);
    lab_set_all((struct condition){.frozen = true});
    API_SET(world.apis, .frozen = false);
    usec began_at = world.now;
    ck_assert_ptr_eq(lab_visit(), world.apis);
    ASSERT_BETWEEN(world.now - began_at, 250 * MS, 1400 * MS);
}

/* As when a KMS plug-in is down for all. */
START_TEST(frozen_server_is_left_for_one_that_serves_though_unready)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client), *serving = lab_next(home);
    lab_set_all((struct condition){.fails_check = true});
    API_SET(lab_next(serving), .no_etcd = true);
    world_run(MINUTE);
    API_SET(home, .frozen = true);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 6500 * MS);
    ck_assert_ptr_eq(lab_home(client), serving);
}

/* Its client stays, and apilb can make no read on it. */
static struct client *settle_on_untrusted(int seed)
{
    struct client *client = lab_settle(seed, quiet);
    API_SET(lab_home(client), .untrusted = true);
    lab_reset_own_flows(lab_home(client));
    world_run(30 * SECOND);
    return client;
}

START_TEST(witness_whose_reads_are_slow_does_not_hold_up_a_close)
{
    struct client *client = settle_on_untrusted(_i);
    struct apiserver *home = lab_home(client);
    API_SET(lab_next(home), .lag = 4 * SECOND);
    API_SET(lab_next(lab_next(home)), .lag = _i % 2 ? 4 * SECOND : 0);
    API_SET(home, .untrusted = true, .stuck = true);
    ASSERT_BETWEEN(lab_await_close(client), 7 * SECOND, 25 * SECOND);
}

START_TEST(witness_that_turns_out_untrusted_gives_way_to_a_trusted_one)
{
    struct client *client = settle_on_untrusted(_i / 2);
    struct apiserver *home = lab_home(client);
    API_SET(_i % 2 ? lab_next(home) : lab_next(lab_next(home)), .untrusted = true);
    API_SET(home, .untrusted = true, .frozen = true);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 6500 * MS);
}

START_TEST(peer_is_found_soon_after_an_outage_that_began_without_etcd)
{
    lab_build(_i, 2);
    struct client *client = lab_join(quiet);
    api_stall_etcd(true);
    world_run(15 * SECOND);
    node_set_offline(world.nodes, true);
    api_stall_etcd(false);
    world_run(35 * SECOND);
    API_SET(lab_home(client), .frozen = true);
    node_set_offline(world.nodes, false);
    ck_assert_int_le(lab_await_close(client), 18 * SECOND);
}

START_TEST(one_well_server_among_many_that_forbid_is_found)
{
    lab_build(_i, 12);
    struct client *client = lab_join(quiet);
    struct apiserver *well = lab_next(lab_home(client));
    lab_set_all((struct condition){.requests = 403});
    API_SET(well, .requests = 0);
    ck_assert_int_le(lab_await_close(client), 30 * SECOND);
    world_run(30 * SECOND);
    ck_assert_ptr_eq(lab_home(client), well);
}

TCase *bounds_tests(void)
{
    const TTest *seeded[] = {
        one_of_many_flaky_servers_is_no_better_place_for_a_lucky_read,
        one_well_server_among_many_flaky_ones_is_found,
        forbidding_server_is_left_for_a_far_one_in_use,
        standbys_that_are_only_far_do_not_hold_up_a_close,
        degraded_server_is_left_with_a_long_dead_after,
        degraded_server_is_not_left_for_one_that_is_as_bad_or_drained,
        slow_heartbeats_beside_a_full_queue_are_not_cut_in_haste,
        server_with_a_full_queue_is_left_soon_once_heartbeats_hang_too,
        server_that_answers_503_everywhere_is_left_in_9_s_without_credentials,
        lost_etcd_or_stuck_handlers_are_left_without_credentials,
        server_that_alone_does_not_return_is_left_9_s_after_its_peers,
        server_that_hangs_after_closing_its_port_is_left_as_fast,
        restarted_server_gets_no_client_until_a_read_passes,
        server_that_hangs_just_after_an_upset_of_all_is_left_in_18_s,
        drained_server_serves_while_the_others_are_frozen,
        frozen_server_is_left_for_one_that_serves_though_unready,
        witness_whose_reads_are_slow_does_not_hold_up_a_close,
        witness_that_turns_out_untrusted_gives_way_to_a_trusted_one,
        peer_is_found_soon_after_an_outage_that_began_without_etcd,
        one_well_server_among_many_that_forbid_is_found,
    };
    TCase *tests = lab_case("bounds", seeded, COUNT(seeded));
    tcase_add_loop_test(tests, server_that_fails_a_share_of_requests_is_left, 0, 2);
    tcase_add_loop_test(tests, servers_that_all_fail_a_share_of_requests_keep_their_connections, 0,
                        2);
    tcase_add_loop_test(tests, degraded_server_is_left_between_30_and_90_s_and_gradually, 0,
                        COUNT(degraded));
    tcase_add_loop_test(tests, degraded_server_gets_no_new_client_after_15_s_in_use_or_not, 0,
                        COUNT(degraded));
    return tests;
}
