/* A server that half works: how soon one node leaves it, and when it must not. */
#include "lab.h"

#define MS MILLISECOND

static const struct habits quiet = {0};

static void assert_fault(const struct apiserver *api, enum fault fault)
{
    ck_assert_int_eq(lab_server(api)->verdict.fault, fault);
    ck_assert_int_ne(lab_server(api)->verdict.state, STATE_READY);
}

START_TEST(request_to_a_server_without_etcd_is_served_elsewhere_in_3_s)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .no_etcd = true);
    client_send(client, MESSAGE_REQUEST);
    ASSERT_BETWEEN(lab_await_close(client), 2 * SECOND, 2600 * MS);
    ck_assert_ptr_ne(lab_home(client), home);
    world_run(15 * SECOND);
    assert_fault(home, FAULT_READYZ);
}

/* HAProxy, with `inter 1s fall 2`, takes 1 to 2 s. */
START_TEST(server_that_fails_both_checks_is_left_in_under_1_5_s_on_average)
{
    usec total = 0;
    for (int seed = 0; seed < 200; seed++) {
        struct client *client = lab_settle(seed, (struct habits){.period = 100 * MS});
        API_SET(lab_home(client), .fails_check = true, .requests = 500);
        usec took = lab_await_close(client);
        ASSERT_BETWEEN(took, 250 * MS, 2800 * MS);
        total += took;
    }
    ASSERT_BETWEEN(total / 200, SECOND, 1400 * MS);
}

START_TEST(check_that_fails_briefly_closes_nothing_unless_reads_get_5xx)
{
    static const unsigned reads[] = {0, HANGS};
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    for (int i = 0; i < 40; i++) {
        API_SET(home, .fails_check = true, .requests = reads[i % 2]);
        world_run(700 * MS);
        API_SET(home, .fails_check = false);
        world_run(world_draw(5 * SECOND, 20 * SECOND));
    }
    ck_assert_uint_gt(world.tally.changes, 0);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(ready_server_that_fails_requests_is_left_within_18_s)
{
    static const unsigned statuses[] = {401, 403, 500, 504, HANGS};
    for (int seed = 0; seed < 200; seed++) {
        struct client *client = lab_settle(seed, quiet);
        struct apiserver *home = lab_home(client);
        API_SET(home, .requests = statuses[seed % COUNT(statuses)]);
        ASSERT_BETWEEN(lab_await_close(client), 2 * SECOND, 18 * SECOND);
        assert_fault(home, FAULT_REQUESTS);
        API_SET(home, .requests = 0);
        world_run(50 * SECOND);
        ck_assert_int_eq(lab_server(home)->verdict.state, STATE_READY);
    }
}

START_TEST(two_failing_servers_of_three_are_left)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client), *good = lab_next(lab_next(home));
    struct condition failing = {.no_etcd = _i % 2, .requests = _i % 2 ? 0 : 403};
    api_set(home, failing);
    api_set(lab_next(home), failing);
    ASSERT_BETWEEN(lab_await_close(client), SECOND, 6500 * MS);
    ck_assert_ptr_eq(lab_home(client), good);
}

START_TEST(former_server_is_probed_when_a_witness_is_needed)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client), *former = lab_next(home);
    API_SET(former, .phase = PHASE_UNREADY, .delisted = true);
    API_SET(lab_next(former), .phase = PHASE_DOWN);
    world_run(5 * MINUTE + world_draw(0, MINUTE));
    API_SET(former, .delisted = true);
    API_SET(home, .requests = HANGS);
    ASSERT_BETWEEN(lab_await_close(client), 7 * SECOND, 18 * SECOND);
}

START_TEST(standby_that_refused_a_read_is_asked_again_while_reads_hang)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    lab_set_all((struct condition){.requests = 403});
    API_SET(home, .requests = HANGS);
    world_run(20 * SECOND + world_draw(0, 40 * SECOND));
    API_SET(lab_next(home), .requests = 0);
    ASSERT_BETWEEN(lab_await_close(client), 2 * SECOND, 24 * SECOND);
}

START_TEST(stuck_handlers_are_left_within_18_s_though_a_watch_ticks)
{
    struct client *client = lab_settle(_i, (struct habits){.ticks = true});
    API_SET(lab_home(client), .stuck = true);
    ASSERT_BETWEEN(lab_await_close(client), 6 * SECOND, 18 * SECOND);
}

START_TEST(one_dial_fails_on_a_certificate_without_the_clients_name)
{
    struct client *client = lab_settle(_i, quiet);
    world.rules.policy = POLICY_STICKY;
    struct apiserver *home = lab_home(client);
    API_SET(home, .lacks_name = true);
    for (int i = 0; i < 30; i++, world_run(10 * SECOND))
        client_new(world.nodes, quiet);
    ck_assert_uint_eq(world.tally.failed_handshakes, 1);
    assert_fault(home, FAULT_CERTIFICATE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(frozen_server_is_left_though_all_are_untrusted)
{
    struct client *client = lab_settle(_i, quiet);
    lab_set_all((struct condition){.untrusted = true});
    pool_set_checks(world.nodes->pool, true, true, world.now);
    node_settle(world.nodes);
    world_run(MINUTE);
    API_SET(lab_home(client), .untrusted = true, .frozen = true);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 6500 * MS);
    lab_set_all((struct condition){0});
    world_run(12 * SECOND);
    ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 3);
}

START_TEST(client_that_no_probe_explains_is_not_sent_back)
{
    lab_build(_i, 3);
    world.setup.no_credentials = true;
    world.rules.policy = _i % 2 ? POLICY_STICKY : POLICY_LEAST_CONN;
    node_boot(world.nodes);
    world_run(SECOND);
    struct client *client =
        client_new(world.nodes, (struct habits){.period = SECOND, .impatient = true});
    world_run(SECOND);
    struct apiserver *home = lab_home(client);
    /* An error looks like kubectl's short visit, so only a hang moves a sticky node. */
    API_SET(home, .requests = _i % 2 ? HANGS : 504);
    world_run(30 * SECOND);
    ck_assert_ptr_ne(lab_home(client), home);
    ck_assert_uint_eq(client->closes, 1);
}

START_TEST(flow_that_is_not_acknowledged_is_lost_though_its_server_sends_on_it)
{
    struct client *client = lab_settle(_i, (struct habits){.ticks = true});
    client->flow->unheard = true;
    client_send(client, MESSAGE_REQUEST);
    ASSERT_BETWEEN(lab_await_close(client), 16 * SECOND, 25 * SECOND);
    ck_assert_uint_eq(world.tally.closed[CLOSE_LOST], 1);
}

START_TEST(only_a_far_slower_server_is_avoided)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .slow = _i % 2 ? 800 * MS : 80 * MS);
    world_run(10 * SECOND);
    for (int i = 0; i < 29; i++, world_run(200 * MS))
        client_new(world.nodes, quiet);
    ck_assert_uint_eq(home->links, _i % 2 ? 1 : 10);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(peer_that_has_just_recovered_is_no_witness_for_12_s)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *other = lab_next(lab_home(client));
    lab_set_all((struct condition){.no_etcd = true});
    world_run(30 * SECOND);
    API_SET(other, .no_etcd = false);
    ASSERT_BETWEEN(lab_await_close(client), 12 * SECOND, 20 * SECOND);
}

/* As when the disk of etcd's leader fails. */
START_TEST(server_that_does_not_return_from_an_election_is_left_within_9_s_of_its_peers)
{
    struct client *client = lab_settle(_i, (struct habits){.period = 2 * SECOND});
    struct apiserver *home = lab_home(client);
    lab_set_all((struct condition){.no_etcd = true});
    world_run(world_draw(SECOND, 4 * SECOND));
    API_SET(lab_next(home), .no_etcd = false);
    API_SET(lab_next(lab_next(home)), .no_etcd = false);
    ASSERT_BETWEEN(lab_await_close(client), SECOND, 9 * SECOND);
}

START_TEST(server_that_restarts_and_forbids_all_is_never_usable)
{
    struct apiserver *other = lab_next(lab_home(lab_settle(_i, quiet)));
    api_stall_etcd(true);
    world_run(20 * SECOND);
    API_SET(other, .phase = PHASE_DOWN);
    world_run(5 * SECOND);
    API_SET(other, .forbids_all = true);
    for (int i = 0; i < 1000; i++, world_run(10 * MS))
        ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 0);
}

START_TEST(link_drop_closes_nothing)
{
    struct client *busy = lab_settle(_i, (struct habits){.period = SECOND});
    world.rules.probe_interval = _i % 2 ? MINUTE : 2 * SECOND;
    node_set_offline(world.nodes, true);
    world_run(world_draw(8 * SECOND, 30 * SECOND));
    node_set_offline(world.nodes, false);
    world_run(2 * MINUTE);
    ck_assert_uint_eq(busy->closes, 0);
}

START_TEST(rough_link_is_one_episode_in_the_log)
{
    lab_settle(_i, (struct habits){.period = SECOND});
    for (int i = 0; i < 40; i++) {
        node_set_offline(world.nodes, true);
        world_run(world_draw(2 * SECOND, 4 * SECOND));
        node_set_offline(world.nodes, false);
        world_run(world_draw(2 * SECOND, 8 * SECOND));
    }
    world_run(2 * MINUTE);
    ck_assert_uint_gt(world.tally.deaths, 20);
    /* A first death and its recovery, at worst on two servers, and one summary for each server. */
    ASSERT_BETWEEN(world.tally.log_lines, 2, 9);
}

TCase *half_failure_tests(void)
{
    const TTest *seeded[] = {
        request_to_a_server_without_etcd_is_served_elsewhere_in_3_s,
        two_failing_servers_of_three_are_left,
        check_that_fails_briefly_closes_nothing_unless_reads_get_5xx,
        former_server_is_probed_when_a_witness_is_needed,
        standby_that_refused_a_read_is_asked_again_while_reads_hang,
        stuck_handlers_are_left_within_18_s_though_a_watch_ticks,
        one_dial_fails_on_a_certificate_without_the_clients_name,
        frozen_server_is_left_though_all_are_untrusted,
        client_that_no_probe_explains_is_not_sent_back,
        flow_that_is_not_acknowledged_is_lost_though_its_server_sends_on_it,
        only_a_far_slower_server_is_avoided,
        peer_that_has_just_recovered_is_no_witness_for_12_s,
        server_that_does_not_return_from_an_election_is_left_within_9_s_of_its_peers,
        server_that_restarts_and_forbids_all_is_never_usable,
        link_drop_closes_nothing,
        rough_link_is_one_episode_in_the_log,
    };
    TCase *tests = lab_case("half failures", seeded, COUNT(seeded));
    tcase_add_test(tests, server_that_fails_both_checks_is_left_in_under_1_5_s_on_average);
    tcase_add_test(tests, ready_server_that_fails_requests_is_left_within_18_s);
    return tests;
}
