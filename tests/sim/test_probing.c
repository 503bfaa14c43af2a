/* When servers are asked, and what is made of odd answers. */
#include "lab.h"

#include <string.h>

#define MS MILLISECOND

static void count_questions(usec duration)
{
    memset(bare.probes, 0, sizeof bare.probes);
    memset(bare.pings, 0, sizeof bare.pings);
    bare_run(duration);
}

START_TEST(new_server_is_probed_at_once_and_is_not_usable_before)
{
    bare.deaf['B'] = true;
    bare_list(SOURCE_CLUSTER, "AB");
    ck_assert_uint_eq(bare.probes['B'], 1);
    ck_assert(bare_server('A')->verdict.usable);
    ck_assert(!bare_server('B')->verdict.usable);
}

START_TEST(only_a_server_in_use_is_probed_fast)
{
    bare_list(SOURCE_CLUSTER, "ABCD");
    bare_hold(1);
    bare_turn('C', OUTCOME_BAD_ANSWER);
    bare.deaf['D'] = true;
    count_questions(1000 * SECOND);
    ASSERT_BETWEEN(bare.probes['A'], 490, 510);
    for (size_t letter = 'B'; letter <= 'D'; letter++)
        ASSERT_BETWEEN(bare.probes[letter], 96, 104);
    ck_assert_uint_eq(bare.pings['D'], 1);
}

START_TEST(with_none_usable_all_are_probed_fast)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_turn('A', OUTCOME_REFUSED);
    bare_turn('B', OUTCOME_BAD_ANSWER);
    count_questions(100 * SECOND);
    ASSERT_BETWEEN(bare.probes['A'], 47, 53);
    ASSERT_BETWEEN(bare.probes['B'], 47, 53);
}

START_TEST(client_bytes_that_need_no_answer_draw_a_ping_a_second_at_most)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_hold(1);
    for (int i = 0; i < 6000; i++) {
        connection_sent(bare.links, 1, bare.now);
        bare_run(10 * MS);
    }
    ASSERT_BETWEEN(bare.pings['A'], 30, 60);
    ck_assert_str_eq(bare_held(), "A");
}

START_TEST(traffic_keeps_a_server_alive_whose_questions_go_unanswered)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_hold(1);
    bare.deaf['A'] = true;
    for (int i = 0; i < 20; i++) {
        connection_received(bare.links, 1, bare.now);
        bare_run(SECOND);
        ck_assert_int_ne(bare_server('A')->verdict.state, STATE_DEAD);
    }
}

START_TEST(probe_that_hangs_twice_means_unready_and_not_dead)
{
    bare.stuck['A'] = true;
    bare_list(SOURCE_CLUSTER, "AB");
    bare_run(12400 * MS);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_UNKNOWN);
    bare_run(200 * MS);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_UNREADY);
    ck_assert_uint_eq(bare.probes['A'], 2);
}

START_TEST(connection_placed_during_a_slow_probe_is_watched_over)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare.stuck['A'] = true;
    bare_turn('A', OUTCOME_PASSED);
    bare_run(1300 * MS);
    pool_attach(bare.links, bare_server('A'), bare.now);
    bare.deaf['A'] = true;
    connection_sent(bare.links, 1, bare.now);
    bare_run(1600 * MS);
    ck_assert_str_eq(bare_held(), "");
}

START_TEST(connection_placed_after_the_alarm_does_not_wait_for_a_standby_probe)
{
    bare.rules.standby_interval = HOUR;
    bare_list(SOURCE_CLUSTER, "AB");
    bare.deaf['A'] = true;
    bare_turn('A', OUTCOME_PASSED);
    bare_run(SECOND);
    pool_attach(bare.links, bare_server('A'), bare.now);
    bare_run(2400 * MS);
    ck_assert_str_eq(bare_held(), "");
}

START_TEST(witness_that_fails_in_turn_evicts_nobody)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_hold(1);
    bare.deaf['A'] = true;
    connection_sent(bare.links, 1, bare.now);
    bare_run(600 * MS);
    if (_i)
        bare_turn('B', OUTCOME_BAD_ANSWER);
    else
        members_remove(bare_server('B'), bare.now);
    bare_run(MINUTE);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_DEAD);
    ck_assert_str_eq(bare_held(), "A");
}

START_TEST(our_own_failure_to_ask_counts_against_no_server)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_hold(1);
    bare.answers['A'] = (struct answer){.outcome = OUTCOME_LOCAL_ERROR, .reason = "no descriptors"};
    connection_sent(bare.links, 1, bare.now);
    count_questions(MINUTE);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_READY);
    ck_assert_str_eq(bare_held(), "A");
    ASSERT_BETWEEN(bare.probes['A'], 55, 60);
}

START_TEST(new_credentials_get_a_new_connection_though_the_first_try_fails)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_turn('A', OUTCOME_PASSED);
    bare_run(MINUTE);
    bare.answers['A'].outcome = _i ? OUTCOME_UNREACHABLE : OUTCOME_LOCAL_ERROR;
    pool_set_checks(bare.pool, true, true, bare.now);
    bare_run(0);
    bare.answers['A'].outcome = OUTCOME_PASSED;
    bare.reconnects['A'] = 0;
    bare_run(10 * MINUTE);
    ck_assert_uint_eq(bare.reconnects['A'], 1);
}

START_TEST(unreachable_server_is_dead_only_after_dead_after)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_run(SECOND);
    bare.answers['A'] = (struct answer){.reason = "no route"};
    bare_turn('A', OUTCOME_UNREACHABLE);
    bare_run(1240 * MS);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_READY);
    bare_run(20 * MS);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_DEAD);
}

START_TEST(dead_server_that_was_handed_over_still_loses_its_connections)
{
    bare.deaf['A'] = true;
    bare_list(SOURCE_CLUSTER, "AB");
    pool_restore(bare_server('A'), STATE_DEAD, false, "no answer", MINUTE, bare.now);
    pool_attach(bare.links, bare_server('A'), bare.now);
    bare_run(SECOND);
    ck_assert_str_eq(bare_held(), "A");
    bare_run(SECOND);
    ck_assert_str_eq(bare_held(), "");
}

TCase *probing_tests(void)
{
    TCase *tests = bare_case("probing");
    tcase_add_test(tests, new_server_is_probed_at_once_and_is_not_usable_before);
    tcase_add_test(tests, only_a_server_in_use_is_probed_fast);
    tcase_add_test(tests, with_none_usable_all_are_probed_fast);
    tcase_add_test(tests, client_bytes_that_need_no_answer_draw_a_ping_a_second_at_most);
    tcase_add_test(tests, traffic_keeps_a_server_alive_whose_questions_go_unanswered);
    tcase_add_test(tests, probe_that_hangs_twice_means_unready_and_not_dead);
    tcase_add_test(tests, connection_placed_during_a_slow_probe_is_watched_over);
    tcase_add_test(tests, connection_placed_after_the_alarm_does_not_wait_for_a_standby_probe);
    tcase_add_loop_test(tests, witness_that_fails_in_turn_evicts_nobody, 0, 2);
    tcase_add_test(tests, our_own_failure_to_ask_counts_against_no_server);
    tcase_add_loop_test(tests, new_credentials_get_a_new_connection_though_the_first_try_fails, 0,
                        2);
    tcase_add_test(tests, unreachable_server_is_dead_only_after_dead_after);
    tcase_add_test(tests, dead_server_that_was_handed_over_still_loses_its_connections);
    return tests;
}
