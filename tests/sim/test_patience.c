/* A cut must buy something for the connection that is cut. */
#include "lab.h"
#include "policy/verdict/choice.h"

#include <string.h>

#define MS MILLISECOND

static const struct habits quiet = {0};

/* Each fails every request while it lasts. */
static const struct condition outages[] = {
    {.frozen = true},
    {.cut_percent = 100},
    {.no_etcd = true},
    {.no_etcd = true, .caches_readyz = true},
    {.no_etcd = true, .caches_readyz = true, .few_ask = true},
    {.frozen = true, .phase = PHASE_CLOSED},
    {.requests = 403},
    {.unavailable = true},
    {.fails_check = true, .requests = 500},
};

static void assert_uncut(void)
{
    const struct client *client;
    LIST_FOREACH (client, &world.nodes->clients, entry)
        ck_assert_msg(client->flow && !client->closes, "a connection was closed");
}

START_TEST(quiet_connection_outlasts_any_trouble_of_3_s)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    for (size_t i = 0; i < 4 * COUNT(outages); i++) {
        api_set(home, outages[i % COUNT(outages)]);
        /* What HTTP/2 sends of its own accord is no request. */
        client_send(client, MESSAGE_NOTE);
        world_run(3 * SECOND);
        API_SET(home, .phase = PHASE_SERVING);
        world_run(world_draw(9 * SECOND, 20 * SECOND));
    }
    assert_uncut();
}

START_TEST(quiet_connection_is_freed_by_6500_ms)
{
    for (int seed = 0; seed < 200; seed++) {
        struct client *client = lab_settle(seed, quiet);
        api_set(lab_home(client), outages[_i]);
        ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 6450 * MS);
    }
}

START_TEST(waiting_request_is_freed_and_its_quiet_neighbour_stays)
{
    struct client *waiting = lab_settle(_i, quiet), *watch = lab_neighbour(waiting, quiet);
    struct apiserver *home = lab_home(waiting);
    api_set(home, outages[_i % 3]);
    client_send(waiting, MESSAGE_REQUEST);
    world_run(2950 * MS);
    ck_assert_uint_eq(waiting->closes, 1);
    API_SET(home, .phase = PHASE_SERVING);
    world_run(MINUTE);
    ck_assert_uint_eq(watch->closes, 0);
}

START_TEST(two_steps_of_one_trouble_are_one_eviction)
{
    struct client *waiting = lab_settle(_i, quiet), *watch = lab_neighbour(waiting, quiet);
    struct apiserver *home = lab_home(waiting);
    API_SET(home, .frozen = true);
    client_send(waiting, MESSAGE_REQUEST);
    lab_await_close(watch);
    ck_assert_int_gt(watch->closed_at, waiting->closed_at + SECOND);
    ck_assert_uint_eq(lab_server(home)->counts.evictions, 1);
    ck_assert_uint_eq(lab_server(home)->eviction.count, 2);
}

/* A window update comes at once, and another stream's event whenever it likes. */
START_TEST(request_waits_whatever_else_comes_back)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .no_etcd = true);
    client_send(client, MESSAGE_REQUEST);
    usec before = _i % 2 ? MS : 600 * MS;
    world_run(before);
    connection_received(&client->link, _i % 2 ? 35 : 134, world.now);
    node_settle(world.nodes);
    ASSERT_BETWEEN(before + lab_await_close(client), 2 * SECOND, 2600 * MS);
}

START_TEST(shortest_request_is_freed_as_fast)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .frozen = true);
    client->asked_at = world.now;
    connection_sent(&client->link, 37, world.now);
    node_settle(world.nodes);
    ASSERT_BETWEEN(lab_await_close(client), SECOND, 1550 * MS);
}

START_TEST(server_that_takes_seconds_for_a_while_keeps_its_connections)
{
    static const struct condition slow[] = {{.slow = 2 * SECOND},
                                            {.slow = 4 * SECOND},
                                            {.lag = 2 * SECOND},
                                            {.lag = 6 * SECOND},
                                            {.lag = 4 * SECOND, .fails_check = true}};
    struct client *client = lab_settle(_i, (struct habits){.period = SECOND});
    struct apiserver *home = lab_home(client);
    api_set(home, slow[_i % COUNT(slow)]);
    world_run(20 * SECOND);
    API_SET(home, .phase = PHASE_SERVING);
    world_run(2 * MINUTE);
    assert_uncut();
}

START_TEST(failed_check_beside_passing_requests_steers_and_drains)
{
    lab_build(_i, 3);
    world.setup.no_credentials = _i % 2;
    struct client *client = lab_join((struct habits){.period = SECOND});
    struct apiserver *home = lab_home(client);
    world.rules.policy = POLICY_STICKY;
    API_SET(home, .fails_check = true);
    world_run(2100 * MS);
    ck_assert_ptr_ne(lab_visit(), home);
    ASSERT_BETWEEN(lab_await_close(client), 27 * SECOND, 37 * SECOND);
    ck_assert_uint_eq(world.tally.closed[CLOSE_DRAINED], 1);
}

START_TEST(links_that_return_in_turn_close_nothing)
{
    for (int seed = 0; seed < 20; seed++) {
        lab_spread(_i * 20 + seed, 3, (struct habits){.period = seed % 2 ? SECOND : 0});
        lab_set_all((struct condition){.cut_percent = 100});
        world_run(world_draw(SECOND, 14 * SECOND));
        EACH_API (api) {
            API_SET(api, .cut_percent = 0);
            world_run(seed % 4 < 2 ? 1500 * MS : 3 * SECOND);
        }
        world_run(MINUTE);
        ck_assert_uint_eq(world.tally.closed[CLOSE_DEAD] + world.tally.closed[CLOSE_FAILING], 0);
    }
}

START_TEST(request_outlasts_a_stall_that_its_peers_shared)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    lab_set_all(outages[_i % 2 ? 0 : 2]);
    client_send(client, MESSAGE_REQUEST);
    world_run(1400 * MS);
    API_SET(lab_next(home), .phase = PHASE_SERVING);
    API_SET(lab_next(lab_next(home)), .phase = PHASE_SERVING);
    world_run(3 * SECOND);
    API_SET(home, .phase = PHASE_SERVING);
    world_run(MINUTE);
    assert_uncut();
}

START_TEST(trouble_that_spreads_to_the_peers_closes_nothing)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .no_etcd = true);
    client_send(client, MESSAGE_REQUEST);
    world_run(world_draw(1600 * MS, 1900 * MS));
    lab_set_all((struct condition){.no_etcd = true});
    world_run(20 * SECOND);
    assert_uncut();
}

START_TEST(lost_probe_flows_on_a_long_path_close_nothing)
{
    lab_build(_i, 3);
    lab_set_all((struct condition){.delay = 300 * MS});
    struct apiserver *home = lab_home(lab_join((struct habits){.period = _i % 2 ? SECOND : 0}));
    for (int i = 0; i < 5; i++) {
        lab_lose_own_flows(home);
        world_run(40 * SECOND);
        ck_assert_int_eq(lab_server(home)->verdict.state, STATE_READY);
    }
    assert_uncut();
}

START_TEST(node_that_can_open_no_new_flow_keeps_what_it_has)
{
    lab_spread(_i, 3, (struct habits){.period = SECOND});
    node_block_new_flows(world.nodes, true);
    lab_set_all((struct condition){.slow = 400 * MS});
    world_run(MINUTE);
    ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 3);
    /* Not even a dead server's connection has anywhere to go. */
    API_SET(world.apis, .frozen = true);
    world_run(MINUTE);
    assert_uncut();
    node_block_new_flows(world.nodes, false);
    world_run(15 * SECOND);
    ck_assert_uint_eq(world.apis->links, 0);
}

START_TEST(bad_replica_behind_a_listed_address_cuts_no_other)
{
    for (int seed = 0; seed < 40; seed++) {
        struct client *client =
            lab_settle(100 * _i + seed, (struct habits){.period = seed % 2 ? SECOND : 0});
        struct apiserver *home = lab_home(client);
        struct flow *flow;
        LIST_FOREACH (flow, &home->flows, entry)
            flow->bad_replica = !flow->client;
        API_SET(home, .one_replica = (enum replica_fault)_i);
        world_run(2 * MINUTE);
        assert_uncut();
    }
}

START_TEST(only_address_is_usable_again_soon_after_a_replica_fails)
{
    lab_build(_i, 1);
    lab_join(quiet);
    struct flow *flow;
    LIST_FOREACH (flow, &world.apis->flows, entry)
        flow->bad_replica = true;
    API_SET(world.apis, .one_replica = REPLICA_STOPPING);
    for (int i = 0; i < 10; i++) {
        world_run(10 * SECOND);
        ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 1);
    }
}

static struct apiserver *prefer_home(const struct client *client)
{
    static struct preference preference;
    preference = (struct preference){.range = {api_address(lab_home(client)), 32}};
    preference.range.base.port = 0;
    world.rules.prefer = &preference;
    world.rules.prefer_count = 1;
    pool_set_rules(world.nodes->pool, &world.rules, world.now);
    node_settle(world.nodes);
    return lab_home(client);
}

static void assert_avoided(const struct apiserver *api, const char *why)
{
    const char *text = choice_why_avoided(lab_server(api), world.now);
    ck_assert_msg(text && strstr(text, why), "it is avoided as: %s", text ? text : "(it is not)");
}

START_TEST(aborted_handshake_overrides_prefer_only_until_a_look_passes)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = prefer_home(client);
    for (int i = 0; i < 30; i++) {
        connection_in_handshake(&client->link);
        connection_sent(&client->link, 7, world.now);
        if (i == 0)
            assert_avoided(home, "handshake");
        node_settle(world.nodes);
        world_run(SECOND);
        ck_assert_ptr_null(choice_why_avoided(lab_server(home), world.now));
    }
    ASSERT_BETWEEN(world.tally.handshakes, 3, 5);
    ck_assert_ptr_eq(lab_visit(), home);
}

START_TEST(further_aborted_handshakes_bring_no_pass_forward)
{
    struct client *client = lab_settle(_i, quiet);
    struct pool *pool = world.nodes->pool;
    for (int i = 0; i < 10; i++) {
        usec deadline = pool->deadline;
        evidence_mishap(client->link.server, MISHAP_HANDSHAKE, world.now);
        ck_assert_int_eq(pool->deadline, i ? deadline : world.now);
        node_settle(world.nodes);
        world_run(100 * MS);
    }
}

START_TEST(slow_reads_override_prefer_only_until_a_look_passes)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = prefer_home(client);
    API_SET(home, .lag = 400 * MS);
    while (!lab_server(home)->verdict.slow)
        world_run(10 * MS);
    assert_avoided(home, "slower");
    /* As a standby, it would otherwise not be read for a minute. */
    client->habits.once = true;
    client_close(client);
    API_SET(home, .lag = 0);
    world_run(2200 * MS);
    ck_assert_ptr_eq(lab_visit(), home);
}

START_TEST(client_that_gives_up_overrides_prefer_only_until_a_read_passes)
{
    struct client *client = lab_settle(_i, (struct habits){.once = true});
    struct apiserver *home = prefer_home(client);
    connection_sent(&client->link, 200, world.now);
    node_settle(world.nodes);
    world_run(5 * SECOND);
    connection_ended(&client->link, false, false, world.now);
    client_close(client);
    node_settle(world.nodes);
    assert_avoided(home, "request");
    world_run(1100 * MS);
    ck_assert_ptr_eq(lab_visit(), home);
}

TCase *patience_tests(void)
{
    const TTest *seeded[] = {
        quiet_connection_outlasts_any_trouble_of_3_s,
        waiting_request_is_freed_and_its_quiet_neighbour_stays,
        two_steps_of_one_trouble_are_one_eviction,
        request_waits_whatever_else_comes_back,
        shortest_request_is_freed_as_fast,
        server_that_takes_seconds_for_a_while_keeps_its_connections,
        failed_check_beside_passing_requests_steers_and_drains,
        links_that_return_in_turn_close_nothing,
        request_outlasts_a_stall_that_its_peers_shared,
        trouble_that_spreads_to_the_peers_closes_nothing,
        lost_probe_flows_on_a_long_path_close_nothing,
        node_that_can_open_no_new_flow_keeps_what_it_has,
        only_address_is_usable_again_soon_after_a_replica_fails,
        aborted_handshake_overrides_prefer_only_until_a_look_passes,
        further_aborted_handshakes_bring_no_pass_forward,
        slow_reads_override_prefer_only_until_a_look_passes,
        client_that_gives_up_overrides_prefer_only_until_a_read_passes,
    };
    TCase *tests = lab_case("patience", seeded, COUNT(seeded));
    tcase_add_loop_test(tests, quiet_connection_is_freed_by_6500_ms, 0, COUNT(outages));
    tcase_add_loop_test(tests, bad_replica_behind_a_listed_address_cuts_no_other, REPLICA_FROZEN,
                        REPLICA_SHEDS + 1);
    return tests;
}
