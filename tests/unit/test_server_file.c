#include "unit.h"

#include "config/config.h"
#include "config/server_file.h"

static void assert_refused(const char *text, const char *expected)
{
    struct host *hosts;
    size_t count;
    struct error error;
    ck_assert(!server_file_parse("servers", text, strlen(text), &hosts, &count, &error));
    assert_contains(error.text, expected);
}

static void assert_lists(const char *text, size_t length, const char *expected)
{
    struct buffer got = repeated("", "", 0, "");
    struct host *hosts;
    size_t count;
    struct error error;
    ck_assert_msg(server_file_parse("servers", text, length, &hosts, &count, &error), "%s",
                  error.text);
    for (size_t i = 0; i < count; i++)
        buffer_printf(&got, "%s;", host_format(&hosts[i]).text);
    ck_assert_str_eq(got.data, expected);
    free(hosts);
    buffer_clear(&got);
}

START_TEST(a_server_file_means_the_same_however_it_is_saved)
{
    const char *expected = "a:6443;[::1]:1;";
    assert_lists(BYTES("a\n[::1]:1"), expected);
    assert_lists(
        BYTES("\xef\xbb\xbf---\r\n# caf\xe9\r\n\r\n\t HTTPS://A/, # x\r\n- [::1]:1\r\na\r\n"),
        expected);
    assert_lists(BYTES("\xff\xfe"
                       "a\0\r\0\n\0[\0:\0:\0\x31\0]\0:\0\x31\0"),
                 expected);
    assert_lists(BYTES("[\n\t\"a\",\n\t\"[::1]:1\"\n]\n"), expected);
    assert_lists(BYTES("[\"a\", \"[::1]:1\"]"), expected);
    assert_lists(BYTES("- 'a'\n- \"[::1]:1\""), expected);
    assert_lists(BYTES("# none yet\n"), "");
    assert_lists(BYTES("[]"), "");
}
END_TEST

START_TEST(a_bad_line_is_named)
{
    assert_refused("a\r\n\r\n192.0.2.\r\n", "servers:3: \"192.0.2.\" is not a valid IP address");
    assert_refused("a:", "servers:1: \"a:\": bad port");
    assert_refused("224.0.0.1", "can't be a server");
    assert_refused("192.0.2.1 node1", "servers:1: \"192.0.2.1 node1\" has a space");
    struct buffer many = repeated("", "a\n", POOL_MAX_SERVERS, "b");
    assert_lists(many.data, many.length - 1, "a:6443;");
    assert_refused(many.data, "servers:257: more than the limit of 256 servers");
    buffer_clear(&many);
}
END_TEST

START_TEST(a_count_file_holds_exactly_one_number)
{
    static const char *const bad[] = {"", "# 3", "-1", "3.0", "1,000", "3\n4", "65536"};
    unsigned count;
    struct error error;
    ck_assert(
        count_file_parse("count", BYTES("\xef\xbb\xbf# servers\r\n 12 \r\n"), &count, &error));
    for (size_t i = 0; i < COUNT(bad); i++) {
        ck_assert_msg(!count_file_parse("count", bad[i], strlen(bad[i]), &count, &error), "%s",
                      bad[i]);
        assert_contains(error.text, "count:");
    }
    ck_assert_uint_eq(count, 12);
}
END_TEST

static bool parse_two_seeds(struct error *error)
{
    struct host *hosts = NULL;
    size_t count;
    bool parsed = server_file_parse("servers", BYTES("a\nb\n"), &hosts, &count, error);
    free(hosts);
    return parsed;
}

START_TEST(no_memory_never_gives_a_shorter_list)
{
    assert_survives_no_memory(parse_two_seeds);
}
END_TEST

void server_file_tests(TCase *tests)
{
    tcase_add_test(tests, a_server_file_means_the_same_however_it_is_saved);
    tcase_add_test(tests, a_bad_line_is_named);
    tcase_add_test(tests, a_count_file_holds_exactly_one_number);
    tcase_add_test(tests, no_memory_never_gives_a_shorter_list);
}
