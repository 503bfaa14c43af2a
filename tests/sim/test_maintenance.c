/* Servers that the operator has drained. */
#include "lab.h"
#include "policy/maintenance.h"

#include <string.h>

#define DRAIN_TIMEOUT (30 * SECOND)
#define LONGEST_DRAIN (DRAIN_TIMEOUT * 12 / 10 + SECOND)

static struct host drained[4];

static void drain(const char *letters)
{
    for (size_t i = 0; letters[i]; i++)
        drained[i] = (struct host){.address = bare_member(letters[i]).address};
    maintenance_set(bare.pool, drained, strlen(letters), bare.now);
    bare_run(0);
}

static void start(const char *letters)
{
    bare_list(SOURCE_SEED, letters);
    bare_run(MINUTE);
}

START_TEST(drained_server_gets_no_client_under_any_policy_and_returns)
{
    bare.rules.policy = (enum policy)_i;
    start("ABC");
    bare_visit(1);
    drain("A");
    ck_assert_ptr_null(strchr(bare_visit(50), 'A'));
    drain("BC");
    ck_assert_str_eq(bare_visit(5), "AAAAA");
}

START_TEST(connections_stay_for_drain_timeout_and_no_longer)
{
    start("ABC");
    bare_hold(6);
    drain("B");
    bare_run(DRAIN_TIMEOUT - 1);
    ck_assert_str_eq(bare_held(), "AABBCC");
    bare_run(LONGEST_DRAIN - DRAIN_TIMEOUT);
    ck_assert_str_eq(bare_held(), "AACC");
    const struct server *server = bare_server('B');
    ck_assert_int_eq(server->verdict.state, STATE_READY);
    ck_assert_int_eq(server->eviction.reason, CLOSE_DRAINED);
    ck_assert_uint_eq(server->eviction.count, 2);
}

START_TEST(undrain_in_time_closes_nothing)
{
    start("AB");
    bare_hold(2);
    drain("A");
    bare_run(DRAIN_TIMEOUT - SECOND);
    drain("");
    bare_run(10 * MINUTE);
    ck_assert_str_eq(bare_held(), "AB");
}

START_TEST(draining_every_server_changes_nothing)
{
    start("ABC");
    drain("ABC");
    bare_hold(3);
    bare_run(10 * MINUTE);
    ck_assert_str_eq(bare_held(), "ABC");
}

START_TEST(last_usable_server_serves_and_gets_a_whole_wait_when_a_peer_returns)
{
    static const enum outcome faults[] = {OUTCOME_REFUSED, OUTCOME_FAILED, OUTCOME_SHUTDOWN,
                                          OUTCOME_UNTRUSTED};
    start("AB");
    drain("B");
    bare_turn('A', faults[_i]);
    ck_assert_str_eq(bare_hold(2), "BB");
    bare_run(10 * MINUTE);
    bare_turn('A', OUTCOME_PASSED);
    bare_run(DRAIN_TIMEOUT - SECOND);
    ck_assert_str_eq(bare_held(), "BB");
    bare_run(LONGEST_DRAIN - DRAIN_TIMEOUT + SECOND);
    ck_assert_str_eq(bare_held(), "");
}

START_TEST(drained_server_gets_a_whole_wait_when_the_first_peer_is_undrained)
{
    start("AB");
    drain("AB");
    bare_hold(2);
    bare_run(10 * MINUTE);
    drain("B");
    bare_run(DRAIN_TIMEOUT - SECOND);
    ck_assert_str_eq(bare_held(), "AB");
    bare_run(LONGEST_DRAIN - DRAIN_TIMEOUT + SECOND);
    ck_assert_str_eq(bare_held(), "A");
}

START_TEST(peer_that_has_just_frozen_is_no_replacement)
{
    bare.rules.standby_interval = HOUR;
    start("AB");
    ck_assert_str_eq(bare_hold(1), "A");
    drain("A");
    bare_run(DRAIN_TIMEOUT - SECOND);
    bare.deaf['B'] = true;
    bare_run(10 * MINUTE);
    ck_assert_str_eq(bare_held(), "A");
}

START_TEST(drained_server_is_a_witness_against_a_dead_one)
{
    start("AB");
    drain("B");
    ck_assert_str_eq(bare_hold(1), "A");
    bare.deaf['A'] = true;
    bare_run(10 * SECOND);
    ck_assert_str_eq(bare_held(), "");
    ck_assert_str_eq(bare_visit(2), "BB");
}

START_TEST(server_that_is_listed_later_is_drained_from_the_start)
{
    start("B");
    drain("A");
    bare_list(SOURCE_SEED, "AB");
    ck_assert_str_eq(bare_visit(4), "BBBB");
}

START_TEST(entry_names_one_port_or_all)
{
    static const uint16_t ports[] = {6443, 0, 8132};
    start("AB");
    drained[0] = (struct host){.address = bare_member('A').address};
    drained[0].address.port = ports[_i];
    maintenance_set(bare.pool, drained, 1, bare.now);
    ck_assert_int_eq(bare_server('A')->drained_at != 0, ports[_i] != 8132);
    ck_assert(!bare_server('B')->drained_at);
}

TCase *maintenance_tests(void)
{
    TCase *tests = bare_case("maintenance");
    tcase_add_loop_test(tests, drained_server_gets_no_client_under_any_policy_and_returns, 0,
                        POLICY_STICKY + 1);
    tcase_add_test(tests, connections_stay_for_drain_timeout_and_no_longer);
    tcase_add_test(tests, undrain_in_time_closes_nothing);
    tcase_add_test(tests, draining_every_server_changes_nothing);
    tcase_add_loop_test(tests, last_usable_server_serves_and_gets_a_whole_wait_when_a_peer_returns,
                        0, 4);
    tcase_add_test(tests, drained_server_gets_a_whole_wait_when_the_first_peer_is_undrained);
    tcase_add_test(tests, peer_that_has_just_frozen_is_no_replacement);
    tcase_add_test(tests, drained_server_is_a_witness_against_a_dead_one);
    tcase_add_test(tests, server_that_is_listed_later_is_drained_from_the_start);
    tcase_add_loop_test(tests, entry_names_one_port_or_all, 0, 3);
    return tests;
}
