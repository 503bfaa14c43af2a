/* What must be shown, and how lately, before a connection is closed. */
#include "lab.h"

#define MS MILLISECOND

static const struct habits quiet = {0};

static void set_others(const struct apiserver *except, struct condition condition)
{
    EACH_API (api)
        if (api != except)
            api_set(api, condition);
}

static struct client *client_on(const struct apiserver *api)
{
    for (;;) {
        struct client *client = client_new(world.nodes, quiet);
        world_run(5 * SECOND);
        if (lab_home(client) == api)
            return client;
    }
}

static unsigned count_flows(const struct apiserver *api)
{
    unsigned count = 0;
    const struct flow *flow;
    LIST_FOREACH (flow, &api->flows, entry)
        count++;
    return count;
}

/* Besides the rechecks, there is one handshake with the witness and one by the client. */
START_TEST(own_address_gets_eight_rechecks_once_and_a_shared_one_always)
{
    lab_build(_i, 3);
    world.setup.seeded = _i % 2;
    struct client *client = lab_join(quiet);
    struct apiserver *home = lab_home(client);
    for (int round = 0; round < 2; round++) {
        world_mark();
        API_SET(home, .requests = 403);
        lab_await_close(client);
        int rechecks = round && !world.setup.seeded ? 2 : 8;
        ASSERT_BETWEEN(world.tally.handshakes, rechecks + 2, rechecks + 4);
        API_SET(home, .requests = 0);
        world_run(MINUTE);
        client = client_on(home);
    }
}

START_TEST(rechecks_that_hang_are_not_left_open)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .frozen = true);
    lab_await_close(client);
    world_run(20 * SECOND);
    ASSERT_BETWEEN(count_flows(home), 1, 4);
}

START_TEST(server_that_recovers_from_errors_slowly_keeps_its_connections)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .requests = 500);
    while (!lab_server(home)->evidence.poor_since)
        world_run(10 * MS);
    world_run(2800 * MS);
    API_SET(home, .lag = 1400 * MS);
    world_run(20 * SECOND);
    ck_assert_uint_eq(client->closes, 0);
}

/* The first run finds when the wait ends. */
START_TEST(degraded_server_that_recovers_slowly_at_the_last_moment_keeps_its_connections)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .requests = 429);
    usec lasts = lab_await_close(client);
    for (usec early = 500 * MS; early < 4 * SECOND; early += 500 * MS) {
        client = lab_settle(_i, quiet);
        API_SET(lab_home(client), .requests = 429);
        world_run(lasts - early);
        API_SET(lab_home(client), .lag = 900 * MS);
        world_run(MINUTE);
        ck_assert_uint_eq(client->closes, 0);
    }
}

START_TEST(recheck_that_failed_before_a_recovery_counts_for_nothing_after_it)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    const struct evidence *evidence = &lab_server(home)->evidence;
    API_SET(home, .requests = 500);
    while (!evidence->round.written)
        world_run(MS / 10);
    /* One read passes while the first recheck is on its way. */
    evidence_answered(world.nodes->peers[home->index].server,
                      &(struct question){.check = CHECK_READ, .sent_at = world.now},
                      &(struct answer){.status = 200, .latency = MS}, world.now);
    node_settle(world.nodes);
    while (!evidence->tracks[CHECK_READ].bad_since)
        world_run(10 * MS);
    world_run(2800 * MS);
    API_SET(home, .lag = 1400 * MS);
    world_run(20 * SECOND);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(full_queue_that_gives_way_to_slow_answers_is_not_taken_for_lost_etcd)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .queued = true);
    client_send(client, MESSAGE_RELIST);
    world_run(2200 * MS + 100 * MS * _i);
    API_SET(home, .slow = SECOND);
    world_run(20 * SECOND);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(late_reply_from_before_any_read_does_not_make_a_connection_wait)
{
    lab_build(_i, 3);
    world.setup.no_credentials = true;
    struct client *client = lab_join(quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .lag = 600 * MS);
    client_send(client, MESSAGE_REQUEST);
    world_run(MINUTE);
    API_SET(home, .no_etcd = true);
    world.setup.no_credentials = false;
    pool_set_checks(world.nodes->pool, true, true, world.now);
    node_settle(world.nodes);
    while (!lab_server(home)->evidence.tracks[CHECK_READ].owed_since)
        world_run(10 * MS);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 4 * SECOND);
}

START_TEST(rechecks_on_a_path_that_has_become_slow_get_their_time)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    lab_lose_own_flows(home);
    lab_set_all((struct condition){.delay = (300 + 100 * _i) * MS});
    world_run(MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(request_is_freed_soon_after_a_cached_readyz_turns)
{
    struct client *client = lab_settle(_i, quiet);
    API_SET(lab_home(client), .no_etcd = true, .caches_readyz = true);
    client_send(client, MESSAGE_REQUEST);
    ASSERT_BETWEEN(lab_await_close(client), 3 * SECOND, 3900 * MS);
}

START_TEST(request_to_a_server_that_hangs_long_after_closing_its_port_is_freed_at_dead_after)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .phase = PHASE_CLOSED);
    lab_reset_own_flows(home);
    world_run(15 * SECOND);
    /* The client's last reply is more recent than any attempt to probe. */
    client_send(client, MESSAGE_REQUEST);
    world_run(100 * MS);
    API_SET(home, .phase = PHASE_CLOSED, .frozen = true);
    client_send(client, MESSAGE_REQUEST);
    ASSERT_BETWEEN(lab_await_close(client), 1500 * MS, 1600 * MS);
}

START_TEST(stuck_server_is_left_for_a_drained_one_after_our_own_pause)
{
    struct client *client = lab_settle(_i, quiet);
    api_drain(lab_next(lab_home(client)), true);
    /* The third server takes the pool's turns for a new connection. */
    API_SET(lab_next(lab_next(lab_home(client))), .frozen = true);
    world_run(MINUTE);
    API_SET(lab_home(client), .stuck = true);
    world_run(6500 * MS);
    node_pause(world.nodes, 10 * SECOND);
    ASSERT_BETWEEN(lab_await_close(client), 10 * SECOND, 14 * SECOND);
}

START_TEST(witness_that_was_reached_long_ago_is_not_enough)
{
    struct client *client = lab_settle(_i, quiet);
    api_drain(lab_home(client), true);
    world_run(10 * SECOND);
    /* New connections reach both peers. */
    client_new(world.nodes, quiet);
    client_new(world.nodes, quiet);
    world_run(SECOND);
    node_block_new_flows(world.nodes, true);
    world_run(3 * MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(witness_that_was_reached_before_our_own_pause_is_not_enough)
{
    lab_build(_i, 2);
    struct client *client = lab_join(quiet);
    const struct track *ping = &lab_server(lab_next(lab_home(client)))->evidence.tracks[CHECK_LIFE];
    api_drain(lab_home(client), true);
    while (!ping->pending || !ping->connected)
        world_run(MS / 10);
    node_pause(world.nodes, 20 * SECOND);
    node_block_new_flows(world.nodes, true);
    world_run(3 * MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

/* The first run finds when the drain ends. */
START_TEST(drain_does_not_end_on_a_witness_that_repeats_its_last_readyz)
{
    struct client *client = lab_settle(_i, quiet);
    api_drain(lab_home(client), true);
    usec lasts = lab_await_close(client);

    client = lab_settle(_i, quiet);
    api_drain(lab_home(client), true);
    world_run(lasts - SECOND);
    set_others(lab_home(client), (struct condition){.no_etcd = true, .caches_readyz = true});
    world_run(MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

static struct client *drain_beside_one_that_was_slow(int seed)
{
    lab_build(seed, 2);
    struct client *client = lab_join(quiet);
    struct apiserver *other = lab_next(lab_home(client));
    API_SET(other, .lag = 4 * SECOND);
    while (lab_server(other)->evidence.tracks[CHECK_READ].latencies[3] < 4 * SECOND)
        world_run(10 * MS);
    API_SET(other, .lag = 0);
    world_run(40 * SECOND);
    api_drain(lab_home(client), true);
    return client;
}

START_TEST(witness_that_was_once_slow_must_still_pass_freshly)
{
    usec lasts = lab_await_close(drain_beside_one_that_was_slow(_i));
    struct client *client = drain_beside_one_that_was_slow(_i);
    world_run(lasts - 2 * SECOND);
    API_SET(lab_next(lab_home(client)), .no_etcd = true, .caches_readyz = true);
    world_run(MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(drain_that_has_long_been_due_still_needs_a_recent_pass)
{
    lab_build(_i, 2);
    struct client *client = lab_join(quiet);
    struct apiserver *home = lab_home(client), *other = lab_next(home);
    api_drain(other, true);
    api_drain(home, true);
    world_run(3 * MINUTE);
    API_SET(other, .requests = HANGS);
    api_drain(other, false);
    world_run(MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(our_own_pause_is_no_part_of_a_wait)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    const struct evidence *evidence = &lab_server(home)->evidence;
    const usec *first_signs[] = {&evidence->poor_since, &evidence->tracks[CHECK_READY].owed_since,
                                 &evidence->tracks[CHECK_READY].bad_since};
    if (_i % 3 == 0)
        API_SET(home, .requests = 429);
    else
        API_SET(home, .phase = PHASE_UNREADY, .slow = 100 * MS);
    while (!*first_signs[_i % 3])
        world_run(10 * MS);
    node_pause(world.nodes, 80 * SECOND);
    world_run(105 * SECOND);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(drained_peer_does_not_delay_a_failover)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    api_drain(_i % 2 ? lab_next(home) : lab_next(lab_next(home)), true);
    world_run(10 * SECOND);
    API_SET(home, .frozen = true);
    client_send(client, MESSAGE_REQUEST);
    ASSERT_BETWEEN(lab_await_close(client), SECOND, 1550 * MS);
}

START_TEST(few_rechecks_outlast_a_slow_path_as_all_would)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *home = lab_home(client);
    API_SET(home, .requests = 403);
    lab_await_close(client);
    API_SET(home, .requests = 0);
    world_run(MINUTE);
    client = client_on(home);
    world_run(20 * SECOND);
    API_SET(home, .cut_percent = 100);
    while (!lab_server(home)->evidence.silent_since)
        world_run(10 * MS);
    world_run(2200 * MS);
    API_SET(home, .delay = 400 * MS);
    world_run(MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(flaky_server_is_not_drained_for_one_that_refuses_everything)
{
    lab_build(_i, 2);
    struct client *client = lab_join(quiet);
    struct apiserver *home = lab_home(client);
    lab_set_all((struct condition){.requests = 500});
    world_run(90 * SECOND);
    API_SET(home, .flaky = 50);
    api_drain(home, true);
    world_run(3 * MINUTE);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(client_is_never_closed_only_to_be_sent_back)
{
    for (int seed = 0; seed < 10; seed++) {
        lab_build(10 * _i + seed, 2);
        struct client *client = lab_join(quiet);
        struct apiserver *home = lab_home(client);
        API_SET(home, .lag = 1600 * MS);
        world_run(25 * SECOND);
        API_SET(lab_next(home), .check_lag = 4 * SECOND);
        world_run(3 * MINUTE);
        ck_assert_uint_le(client->closes, lab_home(client) != home);
    }
}

START_TEST(server_that_sheds_is_left_for_a_drained_one)
{
    lab_build(_i, 2);
    struct client *client = lab_join(quiet);
    struct apiserver *home = lab_home(client);
    api_drain(lab_next(home), true);
    API_SET(home, .requests = 429);
    ASSERT_BETWEEN(lab_await_close(client), 30 * SECOND, 90 * SECOND);
    ck_assert_ptr_ne(lab_home(client), home);
}

START_TEST(witness_that_is_often_slow_must_not_be_quick_by_chance)
{
    struct client *client = lab_spread(_i, 3, quiet);
    struct apiserver *home = lab_home(client);
    lab_set_all((struct condition){.lag = SECOND});
    world_run(30 * SECOND);
    API_SET(home, .no_etcd = true);
    set_others(home, (struct condition){0});
    client_send(client, MESSAGE_REQUEST);
    world_run(5500 * MS);
    API_SET(home, .no_etcd = false);
    world_run(20 * SECOND);
    ck_assert_uint_eq(client->closes, 0);
}

START_TEST(server_whose_reads_hang_stays_unusable_across_our_own_pause)
{
    struct client *client = lab_settle(_i, quiet);
    struct apiserver *standby = lab_next(lab_home(client));
    API_SET(standby, .requests = HANGS);
    while (lab_server(standby)->verdict.usable)
        world_run(100 * MS);
    world_mark();
    node_pause(world.nodes, 20 * SECOND);
    world_run(25 * SECOND);
    ck_assert_uint_eq(world.tally.changes, 0);
}

START_TEST(server_that_is_slow_to_shake_hands_is_not_pinged_as_well)
{
    lab_build(_i, 3);
    lab_set_all((struct condition){.frozen = true});
    node_boot(world.nodes);
    world_run(SECOND);
    ck_assert_uint_eq(count_flows(world.apis), 1);
}

TCase *confirmation_tests(void)
{
    const TTest *seeded[] = {
        own_address_gets_eight_rechecks_once_and_a_shared_one_always,
        rechecks_that_hang_are_not_left_open,
        server_that_recovers_from_errors_slowly_keeps_its_connections,
        degraded_server_that_recovers_slowly_at_the_last_moment_keeps_its_connections,
        recheck_that_failed_before_a_recovery_counts_for_nothing_after_it,
        full_queue_that_gives_way_to_slow_answers_is_not_taken_for_lost_etcd,
        late_reply_from_before_any_read_does_not_make_a_connection_wait,
        rechecks_on_a_path_that_has_become_slow_get_their_time,
        request_is_freed_soon_after_a_cached_readyz_turns,
        request_to_a_server_that_hangs_long_after_closing_its_port_is_freed_at_dead_after,
        stuck_server_is_left_for_a_drained_one_after_our_own_pause,
        witness_that_was_reached_long_ago_is_not_enough,
        witness_that_was_reached_before_our_own_pause_is_not_enough,
        drain_does_not_end_on_a_witness_that_repeats_its_last_readyz,
        witness_that_was_once_slow_must_still_pass_freshly,
        drain_that_has_long_been_due_still_needs_a_recent_pass,
        our_own_pause_is_no_part_of_a_wait,
        drained_peer_does_not_delay_a_failover,
        few_rechecks_outlast_a_slow_path_as_all_would,
        flaky_server_is_not_drained_for_one_that_refuses_everything,
        client_is_never_closed_only_to_be_sent_back,
        server_that_sheds_is_left_for_a_drained_one,
        witness_that_is_often_slow_must_not_be_quick_by_chance,
        server_whose_reads_hang_stays_unusable_across_our_own_pause,
        server_that_is_slow_to_shake_hands_is_not_pinged_as_well,
    };
    return lab_case("confirmation", seeded, COUNT(seeded));
}
