/* Servers of another cluster that the node's CA verifies. */
#include "lab.h"
#include "policy/discovery.h"
#include "policy/evidence/home.h"
#include "policy/verdict/choice.h"

#define OURS 1
#define THEIRS 3

static struct address_set lists[128];

static void belong(const char *letters, uint64_t cluster, int lease)
{
    for (; *letters; letters++) {
        bare.answers[(size_t)*letters].cluster = cluster;
        bare.lease_status[(size_t)*letters] = lease;
    }
}

static struct address_set *list_of(char letter, const char *listed)
{
    struct address_set *list = &lists[(size_t)letter];
    for (list->count = 0; *listed; listed++)
        list->items[list->count++] = bare_member(*listed).address;
    bare.answers[(size_t)letter].list = list;
    return list;
}

static void poll(char letter, const char *listed)
{
    bare_run(SECOND);
    home_listed(bare_server(letter), list_of(letter, listed), bare.now, bare.now);
    bare_list(SOURCE_CLUSTER, listed);
    bare_run(SECOND);
}

/* The seed A has been rebuilt, and the node has saved B and C. */
static void boot(uint64_t saved, int lease_on_seed)
{
    belong("A", THEIRS, lease_on_seed);
    belong("BC", OURS, 200);
    pool_set_checks(bare.pool, true, true, bare.now);
    home_set(bare.pool, saved, false, bare.now);
    bare_list(SOURCE_SEED, "A");
    bare_list(SOURCE_SAVED, "BC");
    bare_run(SECOND);
}

static bool is_foreign(char letter)
{
    return bare_server(letter)->verdict.fault == FAULT_CLUSTER;
}

START_TEST(node_stays_with_the_cluster_that_it_saved_or_that_has_its_lease)
{
    boot(_i ? OURS : 0, _i == 2 ? 200 : 404);
    ck_assert(is_foreign('A'));
    ck_assert_str_eq(bare_hold(4), "BCBC");
}

START_TEST(node_that_has_lost_its_servers_holds_out_for_a_while)
{
    usec holds = _i ? 30 * SECOND : 5 * MINUTE;
    boot(OURS, _i ? 200 : 404);
    bare_turn('B', OUTCOME_REFUSED);
    bare_turn('C', OUTCOME_REFUSED);
    bare_run(holds - SECOND);
    ck_assert(is_foreign('A'));
    bare_run(2 * SECOND);
    ck_assert_str_eq(bare_visit(1), "A");
}

START_TEST(node_that_has_joined_anew_does_not_hold_out)
{
    boot(OURS, 404);
    home_set(bare.pool, OURS, true, bare.now);
    bare_run(SECOND);
    ck_assert(is_foreign('A'));
    bare_turn('B', OUTCOME_REFUSED);
    bare_turn('C', OUTCOME_REFUSED);
    ck_assert_str_eq(bare_visit(1), "A");
}

START_TEST(node_follows_its_lease_to_another_cluster)
{
    boot(OURS, 404);
    belong("A", THEIRS, 200);
    belong("BC", OURS, 404);
    bare_run(70 * SECOND);
    ck_assert(!is_foreign('A') && is_foreign('B') && is_foreign('C'));
}

START_TEST(node_with_no_identity_goes_by_its_seed_if_both_know_it)
{
    bare.deaf['A'] = true;
    belong("BC", OURS, 200);
    pool_set_checks(bare.pool, true, true, bare.now);
    bare_list(SOURCE_SEED, "A");
    bare_list(SOURCE_SAVED, "BC");
    bare.deaf['A'] = false;
    belong("A", THEIRS, 200);
    bare_turn('A', OUTCOME_PASSED);
    bare_run(5 * SECOND);
    ck_assert(!is_foreign('A') && is_foreign('B'));
}

START_TEST(cluster_that_changes_as_a_whole_is_still_the_node_s)
{
    boot(OURS, 404);
    bare_list(SOURCE_SEED, "B");
    bare_hold(1);
    belong("BC", THEIRS, 404);
    bare_run(5 * SECOND);
    ck_assert_uint_eq(pool_count_usable(bare.pool), 2);
    ck_assert_str_eq(bare_held(), "B");
}

START_TEST(connection_that_reached_a_stranger_is_moved)
{
    boot(OURS, 404);
    ck_assert_str_eq(bare_hold(1), "B");
    belong("B", THEIRS, 404);
    bare_run(15 * SECOND);
    ck_assert_str_eq(bare_held(), "");
}

START_TEST(copy_that_lists_the_original_s_servers_does_not_lead_to_them)
{
    belong("AB", OURS, 200);
    list_of('B', "B");
    pool_set_checks(bare.pool, true, true, bare.now);
    bare_list(SOURCE_SEED, "A");
    poll('A', "AB");
    ck_assert(!is_foreign('B'));
    ck_assert_str_eq(bare_hold(3), "AAA");
    poll('A', "AB");
    ck_assert(is_foreign('B'));
    poll('A', "A");
    bare_run(10 * MINUTE);
    ck_assert(is_foreign('B'));
}

START_TEST(list_that_changed_between_two_reads_makes_no_stranger)
{
    belong("AB", OURS, 200);
    list_of('B', "B");
    pool_set_checks(bare.pool, true, true, bare.now);
    bare_list(SOURCE_SEED, "A");
    poll('A', "AB");
    list_of('B', _i ? "AB" : "BC");
    poll('A', "AB");
    ck_assert(!is_foreign('B'));
}

/* The node has saved A, of a copy, and has seen that B and C are the original's. */
static void boot_in_a_copy(void)
{
    belong("ABC", OURS, 200);
    list_of('B', "BC");
    list_of('C', "BC");
    pool_set_checks(bare.pool, true, true, bare.now);
    home_set(bare.pool, OURS, false, bare.now);
    bare_list(SOURCE_SAVED, "A");
    bare_list(SOURCE_FORMER, "BC");
    home_recall_apart(bare_server('B'), bare.now);
    home_recall_apart(bare_server('C'), bare.now);
    bare_run(0);
}

START_TEST(original_s_servers_are_strangers_from_the_start_after_a_reboot)
{
    boot_in_a_copy();
    ck_assert(is_foreign('B') && is_foreign('C'));
    list_of('C', "AC");
    poll('A', "ABC");
    ck_assert(is_foreign('B') && !is_foreign('C'));
}

START_TEST(node_whose_copy_is_gone_goes_to_the_original_and_stays)
{
    bare.answers['A'].outcome = _i ? OUTCOME_PASSED : OUTCOME_REFUSED;
    boot_in_a_copy();
    if (_i) {
        poll('A', "ABC");
        bare_turn('A', OUTCOME_REFUSED);
    }
    bare_run(29 * SECOND);
    ck_assert(is_foreign('B') && is_foreign('C'));
    bare_run(2 * SECOND);
    ck_assert_uint_eq(pool_count_usable(bare.pool), 2);
    poll('B', "BC");
    ck_assert_uint_eq(pool_count_usable(bare.pool), 2);
    poll('B', "BCD");
    ck_assert(!is_foreign('B'));
    ck_assert_pstr_eq(choice_why_avoided(bare_server('B'), bare.now), NULL);
}

START_TEST(discovery_waits_for_a_saved_server_whose_answer_is_not_judged_yet)
{
    struct api_server api = {0};
    belong("AB", OURS, 200);
    bare.deaf['B'] = true;
    pool_set_checks(bare.pool, true, true, bare.now);
    home_set(bare.pool, OURS, false, bare.now);
    bare_list(SOURCE_SEED, "A");
    bare_list(SOURCE_SAVED, "B");
    for (enum check check = CHECK_READY; check <= CHECK_READ; check++) {
        ck_assert_ptr_null(api_server_choose(&api, bare.pool, SECOND, bare.now));
        evidence_answered(bare_server('B'), &(struct question){.check = check, .sent_at = bare.now},
                          &bare.answers['B'], bare.now);
    }
    ck_assert_ptr_null(api_server_choose(&api, bare.pool, SECOND, bare.now));
    bare_run(0);
    ck_assert_ptr_eq(api_server_choose(&api, bare.pool, SECOND, bare.now), bare_server('B'));
}

TCase *stranger_tests(void)
{
    TCase *tests = bare_case("strangers");
    tcase_add_loop_test(tests, node_stays_with_the_cluster_that_it_saved_or_that_has_its_lease, 0,
                        3);
    tcase_add_loop_test(tests, node_that_has_lost_its_servers_holds_out_for_a_while, 0, 2);
    tcase_add_test(tests, node_that_has_joined_anew_does_not_hold_out);
    tcase_add_test(tests, node_follows_its_lease_to_another_cluster);
    tcase_add_test(tests, node_with_no_identity_goes_by_its_seed_if_both_know_it);
    tcase_add_test(tests, cluster_that_changes_as_a_whole_is_still_the_node_s);
    tcase_add_test(tests, connection_that_reached_a_stranger_is_moved);
    tcase_add_test(tests, copy_that_lists_the_original_s_servers_does_not_lead_to_them);
    tcase_add_loop_test(tests, list_that_changed_between_two_reads_makes_no_stranger, 0, 2);
    tcase_add_test(tests, original_s_servers_are_strangers_from_the_start_after_a_reboot);
    tcase_add_loop_test(tests, node_whose_copy_is_gone_goes_to_the_original_and_stays, 0, 2);
    tcase_add_test(tests, discovery_waits_for_a_saved_server_whose_answer_is_not_judged_yet);
    return tests;
}
