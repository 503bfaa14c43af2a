/* /status and /metrics. */
#include "unit.h"

#include "format/json.h"
#include "format/report.h"
#include "policy/connection.h"
#include "policy/members.h"
#include "policy/pool.h"

#define NOW (100 * SECOND)
#define FORGERY "x\"} 1\napilb_forged{a=\"\x1b[2J\xff"

static const struct rules rules = {.policy = POLICY_STICKY,
                                   .probe_interval = SECOND,
                                   .standby_interval = SECOND,
                                   .dead_after = SECOND};
static struct pool *pool;
static struct pool_connection connection;
static struct report report;

/* One ready server with a connection, and one that has only a hostile name. */
static void set_up(void)
{
    const struct member members[] = {{.address = address_of("192.0.2.1:6443")},
                                     {.address = {.port = 443}, .name = FORGERY}};
    pool = pool_new("apiserver", &rules, 1, 1);
    ck_assert(members_set(pool, SOURCE_SEED, members, 2, NOW));
    struct server *server = members_get(pool, &members[0], NOW);
    pool_restore(server, STATE_READY, true, "fine", 3 * SECOND, NOW);
    pool_attach(&connection, server, NOW);
    server->counts.sent = 123456789012345;
    histogram_add(&server->counts.dials, MILLISECOND);
    histogram_add(&server->counts.dials, 9 * SECOND);
    report = (struct report){.now = NOW, .started_at = SECOND, .start_time = 1000, .pool_count = 1};
    report.config_error = FORGERY;
    report.pools[0] = (struct pool_report){.name = "apiserver",
                                           .pool = pool,
                                           .listen = {{.address = address_of("[::1]:6443")}},
                                           .listen_count = 1,
                                           .mode = DISCOVERY_POLL,
                                           .discovered_at = NOW - 2500 * MILLISECOND};
}

static void tear_down(void)
{
    pool_detach(&connection, NOW);
    pool_free(pool);
}

START_TEST(status_is_json_with_the_promised_fields_whatever_the_text_in_it)
{
    struct buffer out = {0};
    set_up();
    report_status(&report, &out);
    json_t *root = json_loads(out.data, 0, NULL);
    const char *error, *name, *listen, *mode, *address, *source, *state, *reason;
    double age;
    int ok, connections;
    ck_assert_msg(json_unpack(root, "{s{sb ss} s[{ss s[s] s{ss sf sn} s[{ss s[s] ss ss si}]}]}",
                              "config", "ok", &ok, "error", &error, "pools", "name", &name,
                              "listen", &listen, "discovery", "mode", &mode, "age_seconds", &age,
                              "error", "servers", "address", &address, "sources", &source, "state",
                              &state, "reason", &reason, "connections", &connections) == 0,
                  "%s", out.data);
    ck_assert(!ok && age == 2.5 && connections == 1);
    ck_assert_str_eq(error, "x\"} 1?apilb_forged{a=\"?[2J?");
    ck_assert_str_eq(name, "apiserver");
    ck_assert_str_eq(listen, "[::1]:6443");
    ck_assert_str_eq(mode, "poll");
    ck_assert_str_eq(address, "192.0.2.1:6443");
    ck_assert_str_eq(source, "seed");
    ck_assert_str_eq(state, "ready");
    ck_assert_str_eq(reason, "fine");
    json_decref(root);
    buffer_clear(&out);
    tear_down();
}
END_TEST

START_TEST(metrics_are_exact_and_no_label_forges_a_sample)
{
#define SERVER "{pool=\"apiserver\",server=\"192.0.2.1:6443\""
    static const char *const lines[] = {
        "\napilb_start_time_seconds 1000\n",
        "\napilb_config_last_reload_successful 0\n",
        "\napilb_servers_usable{pool=\"apiserver\"} 1\n",
        "\napilb_discovery_age_seconds{pool=\"apiserver\"} 2.5\n",
        "\napilb_server_state" SERVER ",state=\"ready\"} 1\n",
        "\napilb_server_state" SERVER ",state=\"dead\"} 0\n",
        "\napilb_server_sent_bytes_total" SERVER "} 123456789012345\n",
        "\napilb_server_dial_duration_seconds_bucket" SERVER ",le=\"0.001\"} 1\n",
        "\napilb_server_dial_duration_seconds_bucket" SERVER ",le=\"5\"} 1\n",
        "\napilb_server_dial_duration_seconds_bucket" SERVER ",le=\"+Inf\"} 2\n",
        "\napilb_server_dial_duration_seconds_sum" SERVER "} 9.001\n",
    };
    struct buffer out = {0};
    set_up();
    report_metrics(&report, &out);
    for (size_t i = 0; i < COUNT(lines); i++)
        ck_assert_msg(strstr(out.data, lines[i]), "no line %s", lines[i]);
    ck_assert(!strstr(out.data, "\napilb_forged") && !strstr(out.data, "x\"}"));
    ck_assert(!strchr(out.data, '\x1b') && !strstr(out.data, "\napilb_servers_expected"));
    buffer_clear(&out);
    tear_down();
}
END_TEST

static struct buffer both_reports(void)
{
    struct buffer out = {0};
    report_status(&report, &out);
    report_metrics(&report, &out);
    return out;
}

START_TEST(no_memory_never_gives_a_report_with_holes)
{
    set_up();
    struct buffer whole = both_reports();
    size_t successes = 0;
    for (bool failed = true; failed; successes++) {
        fail_allocations(successes, 1);
        struct buffer out = both_reports();
        failed = allow_allocations();
        ck_assert(out.failed || strcmp(out.data, whole.data) == 0);
        buffer_clear(&out);
    }
    ck_assert_uint_gt(successes, 1);
    buffer_clear(&whole);
    tear_down();
}
END_TEST

void report_tests(TCase *tests)
{
    tcase_add_test(tests, status_is_json_with_the_promised_fields_whatever_the_text_in_it);
    tcase_add_test(tests, metrics_are_exact_and_no_label_forges_a_sample);
    tcase_add_test(tests, no_memory_never_gives_a_report_with_holes);
}
