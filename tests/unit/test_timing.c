/* The timing of the choice among a proxy's addresses, and of discovery's return to a list. */
#include "unit.h"

#include "policy/discovery.h"
#include "policy/http_proxy.h"

#define START HOUR
#define AT(milliseconds) (START + (milliseconds)*MILLISECOND)

static struct http_proxy proxy;
static size_t chosen;

static void expect(int milliseconds, enum proxy_step step)
{
    ck_assert_int_eq(http_proxy_next(&proxy, AT(milliseconds), &chosen), step);
    if (step == PROXY_COMPARE)
        proxy.count = 3;
}

static void reset(void)
{
    proxy = (struct http_proxy){.dead_after = 1500 * MILLISECOND, .deadline = NEVER};
}

static void compare_with(enum trial other, int milliseconds)
{
    reset();
    http_proxy_doubt(&proxy, START);
    expect(0, PROXY_COMPARE);
    http_proxy_trial_ended(&proxy, 2, other, AT(milliseconds));
}

START_TEST(a_silent_address_is_left_soon_and_its_tunnels_later)
{
    compare_with(TRIAL_CONNECTED, 1);
    expect(1, PROXY_WAIT);
    ck_assert_int_eq(proxy.deadline, AT(151));
    expect(151, PROXY_MOVE);
    ck_assert_uint_eq(chosen, 2);
    expect(2999, PROXY_WAIT);
    expect(3000, PROXY_LOST);
}
END_TEST

START_TEST(an_address_that_answers_late_loses_no_tunnel)
{
    compare_with(TRIAL_CONNECTED, 1);
    expect(1, PROXY_WAIT);
    expect(151, PROXY_MOVE);
    http_proxy_trial_ended(&proxy, 0, TRIAL_CONNECTED, AT(1100));
    expect(1100, PROXY_FINISH);
}
END_TEST

START_TEST(on_a_slow_path_a_small_lead_moves_nothing)
{
    compare_with(TRIAL_CONNECTED, 800);
    expect(800, PROXY_WAIT);
    expect(1300, PROXY_WAIT);
    http_proxy_trial_ended(&proxy, 0, TRIAL_CONNECTED, AT(1300));
    expect(1300, PROXY_FINISH);
}
END_TEST

START_TEST(a_quick_denial_does_not_beat_a_wait_for_a_dead_server)
{
    compare_with(TRIAL_DENIED, 1);
    expect(2999, PROXY_WAIT);
    expect(3000, PROXY_FINISH);
}
END_TEST

START_TEST(an_answered_ping_costs_no_comparison)
{
    reset();
    http_proxy_silence(&proxy, START);
    expect(149, PROXY_WAIT);
    http_proxy_heard(&proxy);
    expect(5000, PROXY_WAIT);
    ck_assert_int_eq(proxy.deadline, NEVER);
}
END_TEST

START_TEST(a_watch_that_ran_its_full_time_is_followed_by_a_list)
{
    struct discovery_result good = {.status = 200, .valid = true, .has_version = true};
    struct discovery discovery = {0};
    discovery_restart(&discovery, true, false, 10 * SECOND);
    discovery_begin(&discovery, START);
    discovery_finish(&discovery, &good, START);
    discovery_begin(&discovery, START);
    discovery_finish(&discovery, &good, START + MINUTE);
    usec watch_time = discovery_begin(&discovery, START + MINUTE);
    ck_assert_int_eq(discovery.step, STEP_WATCH);
    discovery_finish(&discovery, &good, START + MINUTE + watch_time);
    ck_assert_int_eq(discovery.step, STEP_LIST);
}
END_TEST

void timing_tests(TCase *tests)
{
    tcase_add_test(tests, a_silent_address_is_left_soon_and_its_tunnels_later);
    tcase_add_test(tests, an_address_that_answers_late_loses_no_tunnel);
    tcase_add_test(tests, on_a_slow_path_a_small_lead_moves_nothing);
    tcase_add_test(tests, a_quick_denial_does_not_beat_a_wait_for_a_dead_server);
    tcase_add_test(tests, an_answered_ping_costs_no_comparison);
    tcase_add_test(tests, a_watch_that_ran_its_full_time_is_followed_by_a_list);
}
