/* Finding a server for one client. */
#include "lab.h"

#include <string.h>

#define MS MILLISECOND

static struct dial dial;
static bool accepting; /* whether servers complete the TCP handshake */

static void begin(const char *letters, enum first_bytes first_bytes)
{
    bare_list(SOURCE_CLUSTER, letters);
    accepting = true;
    dial_begin(&dial, bare.pool, bare.now);
    dial_client_sent(&dial, first_bytes, bare.now);
}

/* Spells the steps taken within `duration`: "A" starts an attempt, "a" drops it, "!A" wins, and
 * "?" gives up. */
static const char *steps(usec duration)
{
    static char text[256];
    char *end = text;
    for (usec until = bare.now + duration;;) {
        struct dial before = dial;
        size_t index;
        enum dial_step step = dial_next(&dial, bare.now, &index);
        if (step == DIAL_WIN || step == DIAL_GIVE_UP)
            *end++ = step == DIAL_WIN ? '!' : '?';
        if (step == DIAL_WIN || step == DIAL_START)
            *end++ = bare_letter(dial.attempts[index].server);
        if (step == DIAL_DROP)
            *end++ = (char)(bare_letter(before.attempts[index].server) - 'A' + 'a');
        if (step == DIAL_START && accepting)
            dial_connected(&dial, index, bare.now);
        if (step == DIAL_WIN || step == DIAL_GIVE_UP || (step == DIAL_WAIT && bare.now == until))
            break;
        if (step == DIAL_WAIT)
            bare_run(MIN(dial.deadline, until) - bare.now);
    }
    *end = '\0';
    return text;
}

#define EXPECT(duration, spelling) ck_assert_str_eq(steps(duration), spelling)

static void end(void)
{
    dial_end(&dial, bare.now);
}

START_TEST(error_goes_to_the_next_server_at_once)
{
    begin("ABC", FIRST_BYTES_HELLO);
    EXPECT(0, "A");
    dial_failed(&dial, 0, OUTCOME_REFUSED, "refused", bare.now);
    EXPECT(0, "B");
    dial_answered(&dial, 0, false, bare.now);
    EXPECT(0, "!B");
    bare.answers['A'].outcome = OUTCOME_REFUSED;
    bare_run(0);
    ck_assert_int_eq(bare_server('A')->verdict.state, STATE_UNREADY);
}

START_TEST(attempts_are_staggered_and_the_first_answer_wins)
{
    begin("ABC", FIRST_BYTES_HELLO);
    EXPECT(249 * MS, "A");
    EXPECT(250 * MS, "B");
    EXPECT(MS, "C");
    dial_answered(&dial, 1, false, bare.now);
    EXPECT(0, "!B");
}

START_TEST(slow_handshakes_are_not_given_up_for_a_fourth_server)
{
    begin("ABCDE", FIRST_BYTES_HELLO);
    EXPECT(500 * MS, "ABC");
    /* A, B and C answer pings, so they are merely slow. */
    for (int i = 0; i < 50; i++) {
        for (const char *letter = "ABC"; *letter; letter++)
            evidence_heard(bare_server(*letter), bare.now);
        EXPECT(100 * MS, "");
    }
}

START_TEST(silent_attempt_makes_room_for_a_sound_server)
{
    begin("ABCD", FIRST_BYTES_HELLO);
    bare.deaf['A'] = bare.deaf['B'] = bare.deaf['C'] = true;
    EXPECT(750 * MS, "ABCcD");
}

START_TEST(server_that_accepted_owes_nothing_until_the_hello_is_whole)
{
    begin("AB", _i ? FIRST_BYTES_PARTIAL : FIRST_BYTES_NONE);
    EXPECT(5 * SECOND, "A");
    dial_client_sent(&dial, FIRST_BYTES_HELLO, bare.now);
    EXPECT(249 * MS, "");
    EXPECT(MS, "B");
}

START_TEST(client_that_never_speaks_keeps_its_server)
{
    begin("AB", FIRST_BYTES_NONE);
    EXPECT(MINUTE, "A!A");
}

START_TEST(client_that_speaks_late_is_not_given_to_a_dead_server)
{
    begin("AB", FIRST_BYTES_NONE);
    EXPECT(0, "A");
    bare.deaf['A'] = true;
    bare_turn('A', OUTCOME_PASSED);
    bare_run(2 * SECOND);
    dial_client_sent(&dial, FIRST_BYTES_OTHER, bare.now);
    EXPECT(0, "aB!B");
}

START_TEST(silent_client_gets_another_server_though_its_time_is_up)
{
    bare.rules.connect_timeout = 20 * SECOND;
    begin("AB", FIRST_BYTES_NONE);
    bare.deaf['A'] = true;
    EXPECT(20 * SECOND, "AaB");
}

START_TEST(other_speech_races_only_for_the_connection)
{
    begin("ABC", FIRST_BYTES_OTHER);
    accepting = false;
    EXPECT(250 * MS, "AB");
    dial_connected(&dial, 1, bare.now);
    EXPECT(0, "a!B");
}

START_TEST(alert_wins_only_when_nothing_else_is_pending)
{
    begin("AB", FIRST_BYTES_HELLO);
    EXPECT(250 * MS, "AB");
    dial_answered(&dial, 1, true, bare.now);
    EXPECT(SECOND, "");
    dial_failed(&dial, 0, OUTCOME_BAD_ANSWER, "hung up", bare.now);
    EXPECT(0, "!B");
}

START_TEST(unready_and_untrusted_servers_do_not_race_but_are_a_last_resort)
{
    begin("ABC", FIRST_BYTES_HELLO);
    bare_turn('B', OUTCOME_UNTRUSTED);
    bare_turn('C', OUTCOME_BAD_ANSWER);
    EXPECT(1499 * MS, "A");
    bare.answers['A'].outcome = OUTCOME_REFUSED;
    dial_failed(&dial, 0, OUTCOME_REFUSED, "refused", bare.now);
    EXPECT(700 * MS, "CB");
}

START_TEST(dead_server_is_not_dialled_while_another_is_usable)
{
    bare.deaf['B'] = true;
    begin("AB", FIRST_BYTES_HELLO);
    bare_run(2 * SECOND);
    EXPECT(0, "A");
    dial_failed(&dial, 0, OUTCOME_BAD_ANSWER, "hung up", bare.now);
    EXPECT(70 * MS, "A");
}

START_TEST(hello_is_not_queued_at_every_silent_server)
{
    begin("ABC", FIRST_BYTES_HELLO);
    for (const char *letter = "ABC"; *letter; letter++) {
        bare.deaf[(size_t)*letter] = true;
        bare_turn(*letter, OUTCOME_PASSED);
    }
    bare_run(SECOND / 4);
    EXPECT(5 * SECOND, "A");
    evidence_heard(bare_server('C'), bare.now);
    bare.deaf['C'] = false;
    EXPECT(500 * MS, "C");
}

START_TEST(client_is_held_with_back_off_until_connect_timeout)
{
    begin("A", FIRST_BYTES_HELLO);
    accepting = false;
    usec start = bare.now;
    unsigned attempts = 0;
    for (const char *step; *(step = steps(MS)) != '?';) {
        if (*step == 'A') {
            attempts++;
            dial_failed(&dial, 0, OUTCOME_REFUSED, "refused", bare.now);
        }
    }
    ck_assert_int_eq(bare.now - start, 10 * SECOND);
    ASSERT_BETWEEN(attempts, 24, 32);
}

START_TEST(our_own_pause_does_not_use_up_a_clients_time)
{
    begin("AB", FIRST_BYTES_HELLO);
    EXPECT(0, "A");
    bare.now += 20 * SECOND;
    EXPECT(SECOND, "B");
    ck_assert_ptr_null(strchr(steps(8 * SECOND), '?'));
}

/* How many of that many clients at once get a second attempt, when every server is slow. */
static unsigned count_races(unsigned clients)
{
    static struct dial dials[200];
    unsigned races = 0;
    size_t index;
    for (unsigned i = 0; i < clients; i++) {
        dial_begin(&dials[i], bare.pool, bare.now);
        ck_assert_int_eq(dial_next(&dials[i], bare.now, &index), DIAL_START);
        dial_next(&dials[i], bare.now, &index);
    }
    bare_run(250 * MS);
    for (unsigned i = 0; i < clients; i++) {
        races += dial_next(&dials[i], bare.now, &index) == DIAL_START;
        dial_end(&dials[i], bare.now);
    }
    return races;
}

START_TEST(token_bucket_bounds_racing_and_refills)
{
    bare_list(SOURCE_CLUSTER, "ABC");
    ck_assert_uint_eq(count_races(200), 50);
    ck_assert_uint_eq(count_races(200), 0);
    bare_run(9500 * MS);
    ck_assert_uint_eq(count_races(200), 20);
}

START_TEST(empty_bucket_does_not_strand_a_client_on_a_frozen_server)
{
    begin("AB", FIRST_BYTES_HELLO);
    bare.pool->race_bucket = bare.now + HOUR; /* as if others took every token */
    bare.deaf['A'] = true;
    EXPECT(1499 * MS, "A");
    EXPECT(110 * MS, "B");
}

TCase *dial_tests(void)
{
    TCase *tests = bare_case("dial");
    tcase_add_checked_fixture(tests, NULL, end);
    tcase_add_test(tests, error_goes_to_the_next_server_at_once);
    tcase_add_test(tests, attempts_are_staggered_and_the_first_answer_wins);
    tcase_add_test(tests, slow_handshakes_are_not_given_up_for_a_fourth_server);
    tcase_add_test(tests, silent_attempt_makes_room_for_a_sound_server);
    tcase_add_loop_test(tests, server_that_accepted_owes_nothing_until_the_hello_is_whole, 0, 2);
    tcase_add_test(tests, client_that_never_speaks_keeps_its_server);
    tcase_add_test(tests, client_that_speaks_late_is_not_given_to_a_dead_server);
    tcase_add_test(tests, silent_client_gets_another_server_though_its_time_is_up);
    tcase_add_test(tests, other_speech_races_only_for_the_connection);
    tcase_add_test(tests, alert_wins_only_when_nothing_else_is_pending);
    tcase_add_test(tests, unready_and_untrusted_servers_do_not_race_but_are_a_last_resort);
    tcase_add_test(tests, dead_server_is_not_dialled_while_another_is_usable);
    tcase_add_test(tests, hello_is_not_queued_at_every_silent_server);
    tcase_add_test(tests, client_is_held_with_back_off_until_connect_timeout);
    tcase_add_test(tests, our_own_pause_does_not_use_up_a_clients_time);
    tcase_add_test(tests, token_bucket_bounds_racing_and_refills);
    tcase_add_test(tests, empty_bucket_does_not_strand_a_client_on_a_frozen_server);
    return tests;
}
