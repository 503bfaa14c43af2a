/* Troubles that must close nothing, and cost little. */
#include "lab.h"

#define MS MILLISECOND

/* A busy client and a quiet one, on two servers. Returns the busy one. */
static struct client *settle(int seed)
{
    struct client *busy = lab_settle(seed, (struct habits){.period = 200 * MS});
    client_new(world.nodes, (struct habits){0});
    world_run(SECOND);
    world_mark();
    return busy;
}

static void assert_nothing_closed(void)
{
    world_run(MINUTE);
    const struct client *client;
    LIST_FOREACH (client, &world.nodes->clients, entry)
        ck_assert_msg(client->flow && !client->closes, "a connection was closed");
}

static void assert_new_client_is_served(usec within)
{
    const struct client *client = client_new(world.nodes, (struct habits){0});
    world_run(within);
    ck_assert_ptr_nonnull(client->flow);
}

START_TEST(answered_traffic_draws_no_ping)
{
    lab_settle(_i, (struct habits){.period = 10 * MS});
    world_run(MINUTE);
    ck_assert_uint_eq(world.tally.pings, 0);
}

START_TEST(pauses_of_a_second_close_nothing)
{
    struct apiserver *home = lab_home(settle(_i));
    for (int i = 0; i < 50; i++) {
        API_SET(home, .frozen = true);
        world_run(SECOND);
        API_SET(home, .frozen = false);
        world_run(world_draw(100 * MS, 20 * SECOND));
    }
    assert_nothing_closed();
    ck_assert_uint_eq(world.tally.changes, 0);
}

START_TEST(etcd_stall_closes_nothing_and_kills_no_server)
{
    settle(_i);
    api_stall_etcd(true);
    world_run(world_draw(20 * SECOND, 5 * MINUTE));
    ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 0);
    assert_new_client_is_served(10 * MS);
    api_stall_etcd(false);
    assert_nothing_closed();
    ck_assert_uint_eq(world.tally.deaths, 0);
}

START_TEST(stale_ready_does_not_end_a_short_drain)
{
    settle(_i);
    world.rules.drain_timeout = SECOND;
    lab_set_all((struct condition){.phase = PHASE_UNREADY});
    assert_nothing_closed();
}

START_TEST(unauthorized_answers_leave_servers_usable)
{
    struct apiserver *home = lab_home(settle(_i));
    /* One server that alone rejects the node is left, but that takes credentials to find out. */
    world.setup.no_credentials = _i % 2 == 0;
    pool_set_checks(world.nodes->pool, true, _i % 2, world.now);
    if (_i % 2)
        lab_set_all((struct condition){.unauthorized = true});
    else
        API_SET(home, .unauthorized = true);
    node_settle(world.nodes);
    assert_nothing_closed();
    ck_assert_int_eq(lab_server(home)->verdict.state, STATE_UNKNOWN);
    ck_assert_uint_eq(pool_count_usable(world.nodes->pool), 3);
}

START_TEST(untrusted_server_keeps_its_connections_and_is_spared_handshakes)
{
    struct apiserver *home = lab_home(settle(_i));
    API_SET(home, .untrusted = true);
    evidence_ask_again(world.nodes->peers[home->index].server, world.now);
    node_settle(world.nodes);
    world_run(10 * MINUTE);
    assert_nothing_closed();
    ck_assert_int_eq(lab_server(home)->verdict.state, STATE_UNTRUSTED);
    ASSERT_BETWEEN(world.tally.handshakes, 5, 10);
}

START_TEST(all_freezing_together_closes_nothing)
{
    settle(_i);
    lab_set_all((struct condition){.frozen = true});
    world_run(world_draw(5 * SECOND, 2 * MINUTE));
    ck_assert_uint_eq(world.tally.deaths, 3);
    EACH_API (api) {
        API_SET(api, .frozen = false);
        world_run(300 * MS);
    }
    assert_nothing_closed();
}

START_TEST(first_server_back_after_a_short_outage_does_not_evict_the_rest)
{
    for (int i = 0; i < 20; i++) {
        settle(_i * 20 + i);
        node_set_offline(world.nodes, true);
        world_run(world_draw(100 * MS, 19 * SECOND) / (i % 4 + 1));
        node_set_offline(world.nodes, false);
        world_run(MINUTE);
        ck_assert_uint_eq(world.tally.closed[CLOSE_DEAD], 0);
    }
}

START_TEST(slow_witness_is_nothing_better)
{
    struct client *client = lab_settle(_i, (struct habits){0});
    struct apiserver *home = lab_home(client);
    lab_set_all((struct condition){.frozen = true});
    client_send(client, MESSAGE_REQUEST);
    world_run(1400 * MS);
    API_SET(lab_next(home), .frozen = false);
    world_run(4 * SECOND);
    lab_set_all((struct condition){.frozen = false});
    assert_nothing_closed();
}

START_TEST(our_own_pause_marks_no_server_down)
{
    for (int i = 0; i < 20; i++) {
        settle(_i * 20 + i);
        /* Half of the pauses begin while a new connection is being made for a question. */
        if (i % 2) {
            lab_set_all((struct condition){.delay = 400 * MS});
            evidence_ask_again(world.nodes->peers->server, world.now);
            node_settle(world.nodes);
            client_new(world.nodes, (struct habits){0});
        }
        world_run(world_draw(0, SECOND));
        node_pause(world.nodes, 20 * SECOND);
        assert_nothing_closed();
        ck_assert_uint_eq(world.tally.changes, 0);
    }
}

START_TEST(delay_of_300_ms_more_marks_no_server_down)
{
    settle(_i);
    /* On the round trip, or each way. */
    usec delay = _i % 2 ? 300 * MS : 600 * MS;
    lab_set_all((struct condition){.delay = delay});
    /* The first may wait for a check that needs a new connection. */
    assert_new_client_is_served(4 * delay);
    assert_nothing_closed();
    ck_assert_uint_eq(world.tally.changes, 0);

    /* Once the delay is learned, it sets off no pings and no races. */
    world_mark();
    assert_new_client_is_served(2 * delay + 10 * MS);
    world_run(MINUTE);
    ck_assert_uint_eq(world.tally.pings + world.tally.races, 0);
}

START_TEST(lost_probe_connection_does_not_condemn_its_server)
{
    struct client *client = lab_settle(_i, (struct habits){0});
    lab_lose_own_flows(lab_home(client));
    assert_nothing_closed();
    ck_assert_uint_eq(world.tally.changes, 0);
}

START_TEST(lost_ping_connection_does_not_condemn_its_server_and_is_replaced)
{
    struct client *client = lab_settle(_i, (struct habits){0});
    world.rules.probe_interval = world.rules.standby_interval = HOUR;
    lab_lose_own_flows(lab_home(client));
    for (int i = 0; i < 5; i++) {
        connection_sent(&client->link, 1, world.now);
        node_settle(world.nodes);
        world_run(2 * SECOND);
    }
    assert_nothing_closed();
    ck_assert_uint_le(world.tally.handshakes, 3);
}

START_TEST(delisted_server_keeps_its_connections)
{
    API_SET(lab_home(settle(_i)), .delisted = true);
    world_run(10 * MINUTE);
    assert_nothing_closed();
}

START_TEST(frozen_servers_queue_is_not_filled_with_handshakes)
{
    lab_settle(_i, (struct habits){0});
    lab_set_all((struct condition){.frozen = true});
    world_run(MINUTE);
    /* One for each server's ping, two for discovery, and a renewal every 20 s. */
    ASSERT_BETWEEN(world.tally.handshakes, 3, 3 + 2 + 3);
}

TCase *restraint_tests(void)
{
    const TTest *seeded[] = {
        answered_traffic_draws_no_ping,
        pauses_of_a_second_close_nothing,
        etcd_stall_closes_nothing_and_kills_no_server,
        stale_ready_does_not_end_a_short_drain,
        unauthorized_answers_leave_servers_usable,
        untrusted_server_keeps_its_connections_and_is_spared_handshakes,
        all_freezing_together_closes_nothing,
        first_server_back_after_a_short_outage_does_not_evict_the_rest,
        slow_witness_is_nothing_better,
        our_own_pause_marks_no_server_down,
        delay_of_300_ms_more_marks_no_server_down,
        lost_probe_connection_does_not_condemn_its_server,
        lost_ping_connection_does_not_condemn_its_server_and_is_replaced,
        delisted_server_keeps_its_connections,
        frozen_servers_queue_is_not_filled_with_handshakes,
    };
    return lab_case("restraint", seeded, COUNT(seeded));
}
