/* Leaving a bad server, and how soon. */
#include "lab.h"

#define MS MILLISECOND

static const struct habits quiet = {0};

/* Odd seeds freeze the server, and even ones black-hole it. */
static void silence(struct apiserver *api, int seed)
{
    API_SET(api, .frozen = seed % 2, .cut_percent = seed % 2 ? 0 : 100);
}

/* Silences the client's server under a request, and mends it after the eviction. */
static usec time_eviction(struct client *client, int seed)
{
    struct apiserver *home = lab_home(client);
    /* An answer that is on its way would pass for the answer to the request. */
    while (lab_server(home)->evidence.silent_since)
        world_run(MS);
    silence(home, seed);
    client_send(client, MESSAGE_REQUEST);
    usec took = lab_await_close(client);
    API_SET(home, .phase = PHASE_SERVING);
    return took;
}

START_TEST(waiting_request_is_served_elsewhere_in_1600_ms)
{
    for (int seed = 0; seed < 200; seed++) {
        struct client *client = lab_settle(seed, quiet);
        const struct apiserver *home = lab_home(client);
        usec start = world.now;
        time_eviction(client, seed);
        ASSERT_BETWEEN(client->served_at - start, 1499 * MS, 1600 * MS);
        ck_assert_ptr_ne(lab_home(client), home);
    }
}

START_TEST(no_new_client_fails_or_waits_half_a_second)
{
    lab_build(_i, 3);
    node_boot(world.nodes);
    world_run(world_draw(20 * SECOND, 30 * SECOND));
    silence(world.apis, _i);
    struct client *clients[40];
    for (size_t i = 0; i < COUNT(clients); i++) {
        clients[i] = client_new(world.nodes, (struct habits){.once = true});
        world_run(100 * MS);
    }
    world_run(SECOND);
    for (size_t i = 0; i < COUNT(clients); i++)
        ck_assert_ptr_ne(lab_home(clients[i]), world.apis);
    ASSERT_BETWEEN(world.tally.longest_dial, 250 * MS, 300 * MS);
}

START_TEST(black_holes_at_start_delay_the_first_client_under_a_second)
{
    lab_build(_i, MAX_APISERVERS);
    lab_set_all((struct condition){.cut_percent = 100});
    API_SET(world.apis, .cut_percent = 0);
    node_boot(world.nodes);
    struct client *client = client_new(world.nodes, quiet);
    world_run(300 * MS);
    ck_assert_ptr_eq(lab_home(client), world.apis);
}

START_TEST(two_servers_lost_together_are_left_as_fast)
{
    struct client *client = lab_settle(_i, quiet);
    const struct apiserver *survivor = lab_next(lab_next(lab_home(client)));
    silence(lab_next(lab_home(client)), _i);
    ASSERT_BETWEEN(time_eviction(client, _i), 1499 * MS, 1800 * MS);
    ck_assert_ptr_eq(lab_home(client), survivor);
}

START_TEST(plain_client_of_a_frozen_server_is_reset_too)
{
    struct client *client = lab_settle(_i, (struct habits){.plain = true});
    const struct apiserver *home = lab_home(client);
    ASSERT_BETWEEN(time_eviction(client, 1), 1499 * MS, 1800 * MS);
    ck_assert_ptr_ne(lab_home(client), home);
}

START_TEST(servers_that_freeze_one_after_another_are_each_left_in_3500_ms)
{
    struct client *client = lab_settle(_i, quiet);
    for (int i = 0; i < 6; i++) {
        /* For a while after a server is left, the others have twice the time. */
        ASSERT_BETWEEN(time_eviction(client, _i), i % 2 ? 2990 * MS : 1499 * MS,
                       i % 2 ? 3500 * MS : 1600 * MS);
        world_run(i % 2 ? 12 * SECOND : 5 * SECOND);
    }
}

START_TEST(patience_grows_with_latency)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .delay = 200 * MS);
    world_run(20 * SECOND);
    ASSERT_BETWEEN(time_eviction(client, _i), 2100 * MS, 2400 * MS);
}

START_TEST(one_pause_does_not_slow_the_next_failover)
{
    struct client *client = lab_settle(_i, quiet);
    /* The first opens a second connection, so that the next delays both a ping and a probe. */
    for (int i = 0; i < 2; i++) {
        world_run(30 * SECOND);
        API_SET(lab_home(client), .frozen = true);
        client_send(client, MESSAGE_REQUEST);
        world_run(1200 * MS);
        API_SET(lab_home(client), .frozen = false);
    }
    world_run(1100 * MS);
    ASSERT_BETWEEN(time_eviction(client, _i), 1499 * MS, 1800 * MS);
}

START_TEST(crash_of_another_server_doubles_patience_for_a_while)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *other = lab_next(lab_home(client));
    API_SET(other, .phase = PHASE_DOWN);
    while (lab_server(other)->verdict.usable)
        world_run(100 * MS);
    if (_i % 2) {
        ASSERT_BETWEEN(time_eviction(client, 1), 2990 * MS, 3100 * MS);
    } else {
        world_run(10 * SECOND);
        ASSERT_BETWEEN(time_eviction(client, 1), 1499 * MS, 1800 * MS);
    }
}

START_TEST(unready_server_drains_and_the_others_are_untouched)
{
    struct client *client = lab_settle(_i, (struct habits){.period = SECOND});
    struct client *bystander = client_new(world.nodes, quiet);
    world_run(SECOND);
    const struct apiserver *home = lab_home(client);
    API_SET(lab_home(client), .phase = _i % 2 ? PHASE_UNREADY : PHASE_CLOSED, .delisted = true);
    ASSERT_BETWEEN(lab_await_close(client), 30 * SECOND, 44500 * MS);
    ck_assert_uint_eq(world.tally.closed[CLOSE_DRAINED], 1);
    ck_assert_ptr_ne(lab_home(client), home);
    ck_assert_uint_eq(bystander->closes, 0);
}

START_TEST(drain_clock_stands_while_no_other_server_is_usable)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *other = lab_next(lab_home(client));
    API_SET(other, .phase = PHASE_UNREADY);
    API_SET(lab_next(other), .phase = PHASE_UNREADY);
    world_run(15 * SECOND);
    API_SET(lab_home(client), .phase = PHASE_UNREADY);
    world_run(10 * MINUTE);
    ck_assert_uint_eq(client->closes, 0);
    API_SET(other, .phase = PHASE_SERVING);
    ASSERT_BETWEEN(lab_await_close(client), 30 * SECOND, 38500 * MS);
    ck_assert_ptr_eq(lab_home(client), other);
}

START_TEST(restart_of_the_only_server_is_a_pause_for_clients)
{
    lab_build(_i, 1);
    node_boot(world.nodes);
    struct client *client = client_new(world.nodes, quiet);
    world_run(5 * SECOND);
    API_SET(world.apis, .phase = PHASE_DOWN);
    world_run(6 * SECOND);
    api_start(world.apis);
    world_run(2100 * MS);
    ck_assert_ptr_eq(lab_home(client), world.apis);
    ck_assert_uint_eq(world.tally.failed_clients, 0);
}

START_TEST(server_that_restarts_20_times_returns_every_time)
{
    lab_settle(_i, quiet);
    for (int i = 0; i < 20; i++) {
        API_SET(world.apis, .phase = PHASE_DOWN);
        world_run(world_draw(11 * SECOND, 20 * SECOND));
        ck_assert(!lab_server(world.apis)->verdict.usable);
        api_start(world.apis);
        world_run(15 * SECOND);
        ck_assert_int_eq(lab_server(world.apis)->verdict.state, STATE_READY);
    }
}

START_TEST(clients_work_within_2_s_of_the_links_return)
{
    struct client *busy = lab_settle(_i, (struct habits){.period = SECOND});
    struct client *watch = client_new(world.nodes, quiet);
    world_run(SECOND);
    node_set_offline(world.nodes, true);
    world_run(world_draw(MINUTE, 70 * SECOND));
    ck_assert_uint_eq(world.tally.closed[CLOSE_LOST], 0);
    struct client *waiting = client_new(world.nodes, quiet);
    world_run(world_draw(0, 7 * SECOND));
    node_set_offline(world.nodes, false);
    struct client *fresh = client_new(world.nodes, quiet);
    world_run(2 * SECOND);
    ck_assert(fresh->flow && waiting->flow);
    world_run(MINUTE);
    ck_assert_uint_eq(watch->closes + busy->closes, 0);
    ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 3);
}

START_TEST(server_that_died_during_an_outage_is_left_after_it)
{
    struct client *client = lab_settle(_i, quiet);
    node_set_offline(world.nodes, true);
    world_run(world_draw(MINUTE, 70 * SECOND));
    silence(lab_home(client), _i);
    node_set_offline(world.nodes, false);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 9 * SECOND);
}

TCase *failover_tests(void)
{
    const TTest *seeded[] = {
        no_new_client_fails_or_waits_half_a_second,
        black_holes_at_start_delay_the_first_client_under_a_second,
        two_servers_lost_together_are_left_as_fast,
        plain_client_of_a_frozen_server_is_reset_too,
        servers_that_freeze_one_after_another_are_each_left_in_3500_ms,
        patience_grows_with_latency,
        one_pause_does_not_slow_the_next_failover,
        crash_of_another_server_doubles_patience_for_a_while,
        unready_server_drains_and_the_others_are_untouched,
        drain_clock_stands_while_no_other_server_is_usable,
        restart_of_the_only_server_is_a_pause_for_clients,
        server_that_restarts_20_times_returns_every_time,
        clients_work_within_2_s_of_the_links_return,
        server_that_died_during_an_outage_is_left_after_it,
    };
    TCase *tests = lab_case("failover", seeded, COUNT(seeded));
    tcase_add_test(tests, waiting_request_is_served_elsewhere_in_1600_ms);
    return tests;
}
