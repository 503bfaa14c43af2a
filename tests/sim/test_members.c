/* The list is a hint. */
#include "lab.h"

#include <string.h>

#define FORMER SOURCE_BIT(SOURCE_FORMER)

START_TEST(each_source_replaces_only_its_own_set)
{
    bare_list(SOURCE_SEED, "AB");
    bare_list(SOURCE_FILE, "BC");
    bare_list(SOURCE_FILE, "D");
    ck_assert_uint_eq(bare_server('B')->sources, SOURCE_BIT(SOURCE_SEED));
    ck_assert_ptr_null(bare_server('C'));
    ck_assert_uint_eq(bare.pool->server_count, 3);
}

START_TEST(listed_outranks_seed_outranks_saved_outranks_former)
{
    bare_list(SOURCE_CLUSTER, "AD");
    bare_list(SOURCE_CLUSTER, "D");
    bare_list(SOURCE_SAVED, "B");
    bare_list(SOURCE_SEED, "C");
    bare_run(MINUTE);
    for (const char *letter = "DCBA"; *letter; letter++) {
        ck_assert_int_eq(*bare_visit(1), *letter);
        bare_turn(*letter, OUTCOME_BAD_ANSWER);
    }
}

START_TEST(polls_do_not_reset_the_health_of_a_dead_server)
{
    bare.deaf['A'] = true;
    for (int i = 0; i < 10; i++) {
        bare_list(SOURCE_CLUSTER, "AB");
        bare_run(10 * SECOND);
    }
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_DEAD);
    ck_assert_int_gt(bare.now - bare_server('A')->verdict.since, 98 * SECOND);
}

START_TEST(delisted_server_keeps_its_rank_for_a_minute_while_ready)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_list(SOURCE_CLUSTER, "B");
    bare_run(59 * SECOND);
    bare_list(SOURCE_CLUSTER, "B");
    ck_assert_str_eq(bare_visit(1), "A");
    bare_run(SECOND);
    ck_assert_str_eq(bare_visit(1), "B");
}

START_TEST(former_server_is_probed_rarely_unless_it_is_all_that_is_left)
{
    bare_list(SOURCE_CLUSTER, "AB");
    bare_list(SOURCE_CLUSTER, "B");
    bare_turn('A', OUTCOME_REFUSED);
    bare_run(2 * MINUTE);
    bare.probes['A'] = 0;
    bare_run(HOUR);
    ASSERT_BETWEEN(bare.probes['A'], 57, 63);
    bare_turn('B', OUTCOME_REFUSED);
    bare.answers['A'].outcome = OUTCOME_PASSED;
    bare_run(2200 * MILLISECOND);
    ck_assert(server_is_usable(bare_server('A')));
}

START_TEST(former_servers_are_bounded_in_number_and_age)
{
    bare.rules.standby_interval = HOUR;
    for (char letters[] = "A"; *letters <= 'Z'; letters[0]++) {
        bare_list(SOURCE_CLUSTER, letters);
        bare_run(SECOND);
    }
    ck_assert_uint_eq(bare.pool->server_count, 1 + 16);
    ck_assert_ptr_null(bare_server('I'));
    ck_assert_uint_eq(bare_server('J')->sources, FORMER);
    bare_run(7 * 24 * HOUR - MINUTE);
    ck_assert_uint_eq(bare.pool->server_count, 1 + 16);
    bare_run(MINUTE);
    ck_assert_uint_eq(bare.pool->server_count, 1);
}

START_TEST(saved_server_that_the_cluster_omits_is_former_at_once)
{
    bare_list(SOURCE_SAVED, "AB");
    bare_list(SOURCE_CLUSTER, "B");
    ck_assert_uint_eq(bare_server('A')->sources, FORMER);
    ck_assert_uint_eq(bare_server('B')->sources, SOURCE_BIT(SOURCE_CLUSTER));
    ck_assert_str_eq(bare_visit(1), "B");
}

START_TEST(server_that_leaves_keeps_its_connections_and_gets_no_more)
{
    bare.pool->keeps_former = false;
    bare_list(SOURCE_CLUSTER, "AB");
    bare_hold(1);
    bare_list(SOURCE_CLUSTER, "B");
    bare_run(HOUR);
    ck_assert_str_eq(bare_hold(2), "BB");
    ck_assert_str_eq(bare_held(), "ABB");
    pool_detach(bare.links, bare.now);
    bare_run(0);
    ck_assert_ptr_null(bare_server('A'));
}

START_TEST(server_that_leaves_during_a_dial_outlives_it)
{
    bare_list(SOURCE_FILE, "A");
    struct dial dial;
    size_t index;
    dial_begin(&dial, bare.pool, bare.now);
    ck_assert_int_eq(dial_next(&dial, bare.now, &index), DIAL_START);
    bare_list(SOURCE_FILE, "B");
    ck_assert_ptr_nonnull(bare_server('A'));
    dial_end(&dial, bare.now);
    bare_run(0);
    ck_assert_ptr_null(bare_server('A'));
}

START_TEST(another_cluster_drops_what_was_learned_but_no_seed)
{
    bare_list(SOURCE_SEED, "A");
    bare_list(SOURCE_CLUSTER, "ABC");
    bare_list(SOURCE_CLUSTER, "AB");
    members_forget_learned(bare.pool, bare.now);
    bare_run(0);
    ck_assert_uint_eq(bare.pool->server_count, 1);
    ck_assert_uint_eq(bare_server('A')->sources, SOURCE_BIT(SOURCE_SEED));
}

START_TEST(overlong_list_is_cut_and_reported)
{
    static struct member members[POOL_MAX_SERVERS + 1];
    for (size_t i = 0; i < COUNT(members); i++) {
        members[i] = bare_member('A');
        members[i].address.port = (uint16_t)(i + 1);
    }
    ck_assert(!members_set(bare.pool, SOURCE_CLUSTER, members, COUNT(members), bare.now));
    ck_assert_uint_eq(bare.pool->server_count, POOL_MAX_SERVERS);
}

START_TEST(certificate_is_fetched_again_each_hour_in_its_last_month)
{
    const int64_t day = 24 * HOUR / SECOND;
    bare_list(SOURCE_SEED, "AB");
    bare.answers['A'].expiry = bare.answers['B'].expiry = 1;
    bare.answers['A'].expires_in = 29 * day;
    bare.answers['B'].expires_in = 31 * day;
    memset(bare.reconnects, 0, sizeof bare.reconnects);
    bare_run(10 * HOUR);
    ASSERT_BETWEEN(bare.reconnects['A'], 9, 11);
    ck_assert_uint_eq(bare.reconnects['B'], 0);
}

TCase *member_tests(void)
{
    TCase *tests = bare_case("members");
    tcase_add_test(tests, each_source_replaces_only_its_own_set);
    tcase_add_test(tests, listed_outranks_seed_outranks_saved_outranks_former);
    tcase_add_test(tests, polls_do_not_reset_the_health_of_a_dead_server);
    tcase_add_test(tests, delisted_server_keeps_its_rank_for_a_minute_while_ready);
    tcase_add_test(tests, former_server_is_probed_rarely_unless_it_is_all_that_is_left);
    tcase_add_test(tests, former_servers_are_bounded_in_number_and_age);
    tcase_add_test(tests, saved_server_that_the_cluster_omits_is_former_at_once);
    tcase_add_test(tests, server_that_leaves_keeps_its_connections_and_gets_no_more);
    tcase_add_test(tests, server_that_leaves_during_a_dial_outlives_it);
    tcase_add_test(tests, another_cluster_drops_what_was_learned_but_no_seed);
    tcase_add_test(tests, overlong_list_is_cut_and_reported);
    tcase_add_test(tests, certificate_is_fetched_again_each_hour_in_its_last_month);
    return tests;
}
