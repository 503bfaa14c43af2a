/* Where connections go, and when `rebalance` moves them. */
#include "lab.h"
#include "policy/verdict/choice.h"

#include <string.h>

#define MS MILLISECOND

static void reload(void)
{
    pool_set_rules(bare.pool, &bare.rules, bare.now);
    bare_run(0);
}

static void prefer(const char *letters)
{
    static struct preference preferences[4];
    for (size_t i = 0; letters[i]; i++) {
        preferences[i] = (struct preference){.range = {bare_member(letters[i]).address, 32}};
        preferences[i].range.base.port = 0;
    }
    bare.rules.prefer = preferences;
    bare.rules.prefer_count = strlen(letters);
    reload();
}

static unsigned count(const char *letters, char letter)
{
    unsigned found = 0;
    while (*letters)
        found += *letters++ == letter;
    return found;
}

START_TEST(least_conn_fills_the_emptiest_and_breaks_ties_towards_home)
{
    bare_list(SOURCE_CLUSTER, "CAB");
    ck_assert_str_eq(bare_hold(7), "ABCABCA");
    pool_detach(&bare.links[2], bare.now);
    ck_assert_str_eq(bare_hold(2), "CB");
}

START_TEST(least_conn_gives_the_others_a_turn_before_a_server_that_a_client_left)
{
    bare_list(SOURCE_CLUSTER, "ABC");
    ck_assert_str_eq(bare_visit(4), "ABCA");
    ck_assert_str_eq(bare_hold(3), "BCA");
}

static void leave(char letter, bool by_server)
{
    for (struct pool_connection *link = bare.links; link < bare.links + COUNT(bare.links); link++) {
        if (!link->server || bare_letter(link->server) != letter)
            continue;
        connection_ended(link, by_server, false, bare.now);
        pool_detach(link, bare.now);
    }
}

START_TEST(least_conn_refills_a_server_once_when_its_clients_leave_together)
{
    bare_list(SOURCE_CLUSTER, "ABC");
    bare_hold(12);
    leave('B', false);
    ck_assert_str_eq(bare_hold(4), "BBBB");
    leave('B', false);
    ck_assert_str_eq(bare_hold(4), "ACBB");
    bare_run(2 * MINUTE);
    leave('B', false);
    ck_assert_str_eq(bare_hold(2), "BB");
}

START_TEST(server_that_hangs_up_on_a_request_diverts_a_sticky_node_for_a_minute)
{
    bare.rules.policy = POLICY_STICKY;
    bare_list(SOURCE_CLUSTER, "ABC");
    bare_hold(1);
    leave('A', true);
    ck_assert_str_eq(bare_hold(1), "A");
    connection_sent(TAILQ_FIRST(&bare_server('A')->connections), 100, bare.now);
    leave('A', true); /* it never answered, so the client may have sent nonsense */
    ck_assert_str_eq(bare_hold(1), "A");
    connection_received(TAILQ_FIRST(&bare_server('A')->connections), 100, bare.now);
    connection_sent(TAILQ_FIRST(&bare_server('A')->connections), 100, bare.now);
    leave('A', true);
    ck_assert_str_eq(bare_visit(1), "B");
    bare_run(MINUTE);
    ck_assert_str_eq(bare_visit(1), "A");
}

START_TEST(round_robin_takes_turns_whatever_is_held)
{
    bare.rules.policy = POLICY_ROUND_ROBIN;
    bare_list(SOURCE_CLUSTER, "ABC");
    ck_assert_str_eq(bare_hold(1), "A");
    ck_assert_str_eq(bare_visit(5), "BCABC");
    bare_turn('B', OUTCOME_BAD_ANSWER);
    ck_assert_str_eq(bare_visit(4), "ACAC");
}

START_TEST(random_is_even_and_keeps_to_the_healthy)
{
    bare.rules.policy = POLICY_RANDOM;
    bare_list(SOURCE_CLUSTER, "ABCD");
    bare_turn('D', OUTCOME_BAD_ANSWER);
    const char *letters = bare_visit(900);
    for (const char *letter = "ABC"; *letter; letter++)
        ASSERT_BETWEEN(count(letters, *letter), 250, 350);
    ck_assert_uint_eq(count(letters, 'D'), 0);
    ck_assert_ptr_nonnull(strstr(letters, "BBB"));
}

START_TEST(sticky_moves_on_and_stays_there)
{
    bare.rules.policy = POLICY_STICKY;
    bare_list(SOURCE_CLUSTER, "ABC");
    ck_assert_str_eq(bare_hold(3), "AAA");
    bare_turn('A', OUTCOME_BAD_ANSWER);
    ck_assert_str_eq(bare_hold(2), "BB");
    bare_turn('A', OUTCOME_PASSED);
    ck_assert_str_eq(bare_hold(2), "BB");
}

START_TEST(moment_of_suspicion_diverts_a_sticky_node_but_does_not_move_it)
{
    bare.rules.policy = POLICY_STICKY;
    bare_list(SOURCE_CLUSTER, "AB");
    bare_hold(1);
    bare.deaf['A'] = true;
    connection_sent(bare.links, 1, bare.now);
    bare_run(600 * MS);
    ck_assert_str_eq(bare_hold(1), "B");
    connection_received(bare.links, 1, bare.now);
    ck_assert_str_eq(bare_hold(1), "A");
}

START_TEST(health_ranks_ready_unknown_unready_untrusted_refused_dead)
{
    bare.deaf['A'] = true;
    bare_list(SOURCE_CLUSTER, "ABCDEF");
    bare_turn('B', OUTCOME_REFUSED);
    bare_turn('C', OUTCOME_UNTRUSTED);
    bare_turn('D', OUTCOME_BAD_ANSWER);
    bare_turn('E', OUTCOME_INCONCLUSIVE);
    bare_run(3 * SECOND);
    prefer("A");
    for (const char *letter = "FEDCBA"; *letter; letter++) {
        ck_assert_int_eq(*bare_visit(1), *letter);
        members_remove(bare_server(*letter), bare.now);
    }
}

START_TEST(prefer_falls_back_in_order_and_returns)
{
    bare_list(SOURCE_CLUSTER, "ABCD");
    prefer("DC");
    ck_assert_str_eq(bare_hold(2), "DD");
    bare_turn('D', OUTCOME_REFUSED);
    ck_assert_str_eq(bare_hold(2), "CC");
    bare_turn('C', OUTCOME_REFUSED);
    ck_assert_str_eq(bare_hold(2), "AB");
    bare_turn('D', OUTCOME_PASSED);
    ck_assert_str_eq(bare_hold(2), "DD");
}

START_TEST(prefer_takes_ranges_and_seed_names_and_outranks_the_source)
{
    bare_list(SOURCE_CLUSTER, "ABCD");
    struct member seed = bare_member('E');
    seed.name = "near.example";
    members_set(bare.pool, SOURCE_SEED, &seed, 1, bare.now);
    struct preference preferences[] = {{.name = "near.example"},
                                       {.range = {{AF_INET, 0, {192, 0, 2, 'B'}}, 31}}};
    bare.rules.prefer = preferences;
    bare.rules.prefer_count = COUNT(preferences);
    reload();
    ck_assert_str_eq(bare_hold(2), "EE");
    preferences[0].port = 443;
    reload();
    ck_assert_str_eq(bare_hold(4), "BCBC");
}

/* Round trips in microseconds. */
static void measure(usec a, usec b, usec c)
{
    bare.rules.nearest = true;
    bare.answers['A'].round_trip = a;
    bare.answers['B'].round_trip = b;
    bare.answers['C'].round_trip = c;
    bare_list(SOURCE_CLUSTER, "ABC");
    bare_run(MINUTE);
}

static bool is_near(char letter)
{
    bare.rules.policy = POLICY_ROUND_ROBIN;
    return count(bare_visit(3), letter) > 0;
}

START_TEST(nearest_shares_among_equals_and_shuns_the_far)
{
    measure(2000, 300, 400);
    ck_assert_str_eq(bare_hold(4), "BCBC");
}

START_TEST(nearest_does_not_flap_at_its_border)
{
    /* With the best at 4 ms, a server joins within 5.2 ms and leaves beyond 6.4 ms. */
    static const struct {
        usec distance;
        bool near;
    } steps[] = {{4000, true},  {6300, true},  {6500, false},
                 {5300, false}, {6300, false}, {5100, true}};
    for (size_t i = 0; i < COUNT(steps); i++) {
        measure(steps[i].distance, 4000, 20000);
        ck_assert_msg(is_near('A') == steps[i].near, "wrong at step %zu", i);
    }
}

START_TEST(nearest_ignores_a_slow_answer_or_two)
{
    measure(300, 300, 20000);
    bare.answers['A'].latency = 100 * MS;
    bare_run(20 * SECOND);
    ck_assert(is_near('A'));
    bare_run(30 * SECOND);
    ck_assert(!is_near('A'));
}

START_TEST(nearest_falls_back_to_the_next_nearest_at_once_and_returns)
{
    measure(50000, 2000, 300);
    bare.rules.standby_interval = HOUR;
    bare_turn('C', OUTCOME_REFUSED);
    ck_assert_str_eq(bare_hold(2), "BB");
    bare_turn('C', OUTCOME_PASSED);
    ck_assert_str_eq(bare_hold(2), "CC");
}

START_TEST(nearest_decides_only_what_the_list_before_it_leaves_open)
{
    struct preference b_and_c = {.range = {{AF_INET, 0, {192, 0, 2, 'B'}}, 31}};
    bare.rules.prefer = &b_and_c;
    bare.rules.prefer_count = 1;
    measure(300, 20000, 5000);
    ck_assert_str_eq(bare_hold(2), "CC");
    bare_turn('C', OUTCOME_REFUSED);
    ck_assert_str_eq(bare_hold(2), "BB");
    bare_turn('B', OUTCOME_REFUSED);
    ck_assert_str_eq(bare_hold(2), "AA");
}

START_TEST(agent_reaches_n_servers_in_n_dials_and_a_new_one_in_the_next)
{
    bare_list(SOURCE_CLUSTER, "ABCD");
    ck_assert_str_eq(bare_hold(4), "ABCD");
    /* An agent that syncs for ever dials on, and drops the duplicates. */
    bare_visit(5);
    bare_list(SOURCE_CLUSTER, "ABCDE");
    ck_assert_str_eq(bare_hold(1), "E");
    bare.deaf['B'] = true;
    bare_run(6 * SECOND);
    ck_assert_str_eq(bare_held(), "ACDE");
    bare.deaf['B'] = false;
    bare_run(11 * SECOND);
    ck_assert_str_eq(bare_hold(1), "B");
}

START_TEST(agent_that_drops_a_tunnel_is_given_another_server_next)
{
    bare.rules.clients_seek_all_servers = true;
    bare_list(SOURCE_CLUSTER, "ABC");
    for (const char *letter = "ABCAB"; *letter; letter++) {
        ck_assert_int_eq(*bare_visit(1), *letter);
        bare_run(SECOND);
    }
    bare_run(5 * MINUTE);
    ck_assert_str_eq(bare_hold(3), "ABC");
}

START_TEST(homes_spread_a_fleet_evenly)
{
    struct member members[] = {bare_member('A'), bare_member('B'), bare_member('C')};
    unsigned homes[COUNT(members)] = {0};
    for (uint64_t identity = 0; identity < 6000; identity++) {
        struct pool *pool = pool_new("apiserver", &bare.rules, identity, 1);
        members_set(pool, SOURCE_SEED, members, COUNT(members), bare.now);
        homes[bare_letter(choice_best(pool, &(struct server_set){0}, bare.now)) - 'A']++;
        pool_free(pool);
    }
    for (size_t i = 0; i < COUNT(homes); i++)
        ASSERT_BETWEEN(homes[i], 1880, 2120);
}

START_TEST(discovery_asks_a_good_server_and_another_after_a_failure)
{
    bare_list(SOURCE_CLUSTER, "ABC");
    ck_assert_ptr_eq(choice_api_server(bare.pool, NULL, bare.now), bare_server('A'));
    ck_assert_ptr_eq(choice_api_server(bare.pool, bare_server('A'), bare.now), bare_server('B'));
    ck_assert_ptr_eq(choice_api_server(bare.pool, bare_server('B'), bare.now), bare_server('C'));
    ck_assert_ptr_eq(choice_api_server(bare.pool, bare_server('C'), bare.now), bare_server('A'));
    bare_turn('B', OUTCOME_BAD_ANSWER);
    bare_turn('C', OUTCOME_UNTRUSTED);
    ck_assert_ptr_eq(choice_api_server(bare.pool, bare_server('A'), bare.now), bare_server('A'));
    bare_turn('A', OUTCOME_UNTRUSTED);
    bare_turn('B', OUTCOME_UNTRUSTED);
    ck_assert_ptr_null(choice_api_server(bare.pool, NULL, bare.now));
}

/* Runs while each closed connection comes back. Returns how many were closed. */
static uint64_t run_with_redials(usec duration)
{
    size_t held = strlen(bare_held());
    uint64_t before = bare.pool->counts.closed[CLOSE_REBALANCED];
    for (usec end = bare.now + duration; bare.now < end;) {
        bare_run(100 * MS);
        if (strlen(bare_held()) < held)
            bare_hold(1);
    }
    return bare.pool->counts.closed[CLOSE_REBALANCED] - before;
}

START_TEST(connection_that_comes_late_to_a_stopping_server_gets_the_whole_drain)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_turn('A', OUTCOME_SHUTDOWN);
    bare_run(MINUTE);
    pool_attach(bare.links, bare_server('A'), bare.now);
    bare_run(29 * SECOND);
    ck_assert_str_eq(bare_held(), "A");
    bare_run(10 * SECOND);
    ck_assert_str_eq(bare_held(), "");
}

START_TEST(reloaded_drain_timeout_applies_to_a_drain_under_way)
{
    bare_list(SOURCE_CLUSTER, "AB");
    ck_assert_str_eq(bare_hold(1), "A");
    bare_turn('A', OUTCOME_BAD_ANSWER);
    bare.rules.drain_timeout = HOUR;
    reload();
    bare_run(10 * MINUTE);
    ck_assert_str_eq(bare_held(), "A");
    bare.rules.drain_timeout = MINUTE;
    reload();
    bare_run(SECOND);
    ck_assert_str_eq(bare_held(), "");
}

START_TEST(rebalance_is_off_by_default_and_moves_no_more_than_it_must)
{
    bare_list(SOURCE_CLUSTER, "C");
    bare_hold(7);
    bare_list(SOURCE_CLUSTER, "ABC");
    ck_assert_uint_eq(run_with_redials(10 * MINUTE), 0);
    bare.rules.rebalance = 100 * SECOND;
    reload();
    ASSERT_BETWEEN(run_with_redials(50 * SECOND), 2, 3);
    run_with_redials(50 * SECOND);
    ck_assert_str_eq(bare_held(), "AAABBCC");
    ck_assert_uint_eq(bare.pool->counts.closed[CLOSE_REBALANCED], 5);
    ck_assert_uint_eq(run_with_redials(10 * MINUTE), 0);
}

START_TEST(rebalance_returns_to_the_preferred_under_every_policy)
{
    bare.rules.policy = (enum policy)_i;
    bare.rules.rebalance = MINUTE;
    bare_list(SOURCE_CLUSTER, "ABC");
    prefer("C");
    bare_turn('C', OUTCOME_REFUSED);
    bare_hold(2);
    bare_turn('C', OUTCOME_PASSED);
    ck_assert_uint_eq(run_with_redials(MINUTE), 2);
    ck_assert_str_eq(bare_held(), "CC");
}

START_TEST(rebalance_picks_the_quiet_connection)
{
    bare.rules.rebalance = MINUTE;
    bare_list(SOURCE_CLUSTER, "A");
    bare_hold(2);
    bare_list(SOURCE_CLUSTER, "AB");
    for (int i = 0; i < 600; i++) {
        connection_received(&bare.links[0], 1, bare.now);
        bare_run(100 * MS);
    }
    ck_assert(bare.links[0].server && !bare.links[1].server);
}

START_TEST(rebalance_waits_while_a_server_is_under_suspicion)
{
    bare.rules.rebalance = 10 * SECOND;
    bare.rules.dead_after = HOUR;
    bare_list(SOURCE_CLUSTER, "A");
    bare_hold(2);
    bare_list(SOURCE_CLUSTER, "AB");
    bare.deaf['B'] = true;
    bare_turn('B', OUTCOME_PASSED);
    ck_assert_uint_eq(run_with_redials(MINUTE), 0);
    bare.deaf['B'] = false;
    evidence_ask_again(bare_server('B'), bare.now);
    ck_assert_uint_eq(run_with_redials(10 * SECOND), 1);
}

START_TEST(alert_in_a_handshake_steers_the_next_dial_before_its_close_is_seen)
{
    static const struct {
        size_t bytes;
        const char *next;
    } flights[] = {{6, "A"}, {7, "B"}, {30, "B"}, {64, "A"}};
    bare_list(SOURCE_SEED, "AB");
    prefer("A");
    bare_run(SECOND);
    bare_hold(1);
    connection_in_handshake(bare.links);
    connection_sent(bare.links, flights[_i].bytes, bare.now);
    ck_assert_str_eq(bare_hold(1), flights[_i].next);
}

TCase *choice_tests(void)
{
    TCase *tests = bare_case("choice");
    tcase_add_test(tests, least_conn_fills_the_emptiest_and_breaks_ties_towards_home);
    tcase_add_test(tests, least_conn_gives_the_others_a_turn_before_a_server_that_a_client_left);
    tcase_add_test(tests, round_robin_takes_turns_whatever_is_held);
    tcase_add_test(tests, least_conn_refills_a_server_once_when_its_clients_leave_together);
    tcase_add_test(tests, server_that_hangs_up_on_a_request_diverts_a_sticky_node_for_a_minute);
    tcase_add_test(tests, random_is_even_and_keeps_to_the_healthy);
    tcase_add_test(tests, sticky_moves_on_and_stays_there);
    tcase_add_test(tests, moment_of_suspicion_diverts_a_sticky_node_but_does_not_move_it);
    tcase_add_test(tests, health_ranks_ready_unknown_unready_untrusted_refused_dead);
    tcase_add_test(tests, prefer_falls_back_in_order_and_returns);
    tcase_add_test(tests, prefer_takes_ranges_and_seed_names_and_outranks_the_source);
    tcase_add_test(tests, nearest_shares_among_equals_and_shuns_the_far);
    tcase_add_test(tests, nearest_does_not_flap_at_its_border);
    tcase_add_test(tests, nearest_ignores_a_slow_answer_or_two);
    tcase_add_test(tests, nearest_falls_back_to_the_next_nearest_at_once_and_returns);
    tcase_add_test(tests, nearest_decides_only_what_the_list_before_it_leaves_open);
    tcase_add_test(tests, agent_reaches_n_servers_in_n_dials_and_a_new_one_in_the_next);
    tcase_add_test(tests, agent_that_drops_a_tunnel_is_given_another_server_next);
    tcase_add_test(tests, homes_spread_a_fleet_evenly);
    tcase_add_test(tests, discovery_asks_a_good_server_and_another_after_a_failure);
    tcase_add_test(tests, connection_that_comes_late_to_a_stopping_server_gets_the_whole_drain);
    tcase_add_test(tests, reloaded_drain_timeout_applies_to_a_drain_under_way);
    tcase_add_test(tests, rebalance_is_off_by_default_and_moves_no_more_than_it_must);
    tcase_add_loop_test(tests, rebalance_returns_to_the_preferred_under_every_policy, 0,
                        POLICY_STICKY + 1);
    tcase_add_test(tests, rebalance_picks_the_quiet_connection);
    tcase_add_test(tests, rebalance_waits_while_a_server_is_under_suspicion);
    tcase_add_loop_test(tests, alert_in_a_handshake_steers_the_next_dial_before_its_close_is_seen,
                        0, 4);
    return tests;
}
