/* Addresses, hosts, ranges and NO_PROXY. */
#include "unit.h"

#include "config/no_proxy.h"

START_TEST(hosts_are_read_as_people_write_them)
{
    static const struct example examples[] = {
        {"192.0.2.1", "192.0.2.1:6443"},
        {"HTTPS://API.Example.COM:443//", "api.example.com:443"},
        {"api.example.com./", "api.example.com.:6443"},
        {"_a-1.9z:65535", "_a-1.9z:65535"},
        {"2001:DB8:0::1", "[2001:db8::1]:6443"},
        {"[2001:db8::1:6443]", "[2001:db8::1:6443]:6443"},
        {"https://[::1]:7443/", "[::1]:7443"},
        {"[::ffff:192.0.2.1]:1", "192.0.2.1:1"},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct host host;
        struct error error;
        ck_assert_msg(host_parse(examples[i].input, 6443, &host, &error), "%s", error.text);
        assert_text(host_format(&host).text, examples[i].expected);
    }
}
END_TEST

START_TEST(a_bad_host_is_not_sent_to_dns_as_a_name)
{
    static const struct example examples[] = {
        {"", "no host"},
        {":6443", "no host"},
        {"a:0", "bad port"},
        {"a:65536", "bad port"},
        {"a:", "bad port"},
        {"[::1]:https", "bad port"},
        {"192.0.2.256", "not a valid IP"},
        {"192.0.2", "not a valid IP"},
        {"010.0.0.1", "not a valid IP"},
        {"a..b", "not a valid host name"},
        {"-a", "not a valid host name"},
        {"a b", "character"},
        {"2001:db8::1:6443", "[2001:db8::1]:6443"},
        {"192.0.2.1:1:2", "too many colons"},
        {"[192.0.2.1]:1", "IPv6"},
        {"[::1", "IPv6"},
        {"[fe80::1%eth0]:1", "IPv6"},
        {"http://a", "scheme"},
        {"https://a/api", "path"},
        {"https://user:secret@a", "\"...@a\" has a user name"},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct host host;
        struct error error;
        ck_assert_msg(!host_parse(examples[i].input, 6443, &host, &error), "%s", examples[i].input);
        assert_contains(error.text, examples[i].expected);
    }
}
END_TEST

START_TEST(the_longest_name_is_kept_whole_and_a_longer_is_refused)
{
    struct buffer longest = repeated("", "a.", 127, ":65535"),
                  longer = repeated("a", "a.", 127, "");
    struct host host;
    struct error error;
    ck_assert(host_parse(longest.data, 1, &host, &error));
    assert_text(host_format(&host).text, longest.data);
    ck_assert(!host_parse(longer.data, 1, &host, &error));
    assert_contains(error.text, "too long");
    buffer_clear(&longest);
    buffer_clear(&longer);
}
END_TEST

START_TEST(a_stored_address_must_be_exact)
{
    static const char *const bad[] = {"",       "192.0.2.1", "192.0.2.1:0", "::1:6443",     "[::1]",
                                      "a:6443", "[]:1",      " 1.2.3.4:1",  "[192.0.2.1]:1"};
    for (size_t i = 0; i < COUNT(bad); i++) {
        struct address address;
        struct error error;
        ck_assert_msg(!address_parse(bad[i], &address, &error), "%s", bad[i]);
    }
}
END_TEST

static void address_round_trip(uint64_t *random)
{
    struct address address = random_address(random), other = random_address(random), again;
    struct sockaddr_storage storage;
    struct error error;
    require(address_parse(address_format(&address).text, &again, &error));
    require(address_equal(&again, &address));
    address_to_socket(&address, &storage);
    require(address_from_socket((struct sockaddr *)&storage, &again));
    require(address_compare(&again, &address) == 0);
    require((address_compare(&address, &other) < 0) == (address_compare(&other, &address) > 0));
}

START_TEST(any_address_survives_text_and_sockets)
{
    for_each_seed(2000, address_round_trip);
}
END_TEST

START_TEST(junk_addresses_cannot_serve)
{
    static const char *const junk[] = {"0.0.0.0:1", "224.0.0.1:1", "255.255.255.255:1", "192.0.2.1",
                                       "[::]:1",    "[ff02::1]:1", "[febf::1]:1"};
    static const char *const good[] = {"127.0.0.1:1", "240.0.0.1:1", "[::1]:1", "[fd00::1]:1"};
    for (size_t i = 0; i < COUNT(junk); i++) {
        struct address address = address_of(junk[i]);
        ck_assert_msg(!address_can_serve(&address), "%s", junk[i]);
    }
    for (size_t i = 0; i < COUNT(good); i++) {
        struct address address = address_of(good[i]);
        ck_assert_msg(address_can_serve(&address), "%s", good[i]);
    }
}
END_TEST

static bool reaches(const char *target, const char *listener)
{
    struct address a = address_of(target), b = address_of(listener);
    return address_reaches(&a, &b);
}

START_TEST(a_dial_to_ourselves_is_recognised)
{
    ck_assert(reaches("192.0.2.1:1", "192.0.2.1:1"));
    ck_assert(reaches("127.9.9.9:1", "0.0.0.0:1"));
    ck_assert(reaches("[::1]:1", "[::]:1"));
    ck_assert(!reaches("127.0.0.1:1", "[::]:1"));
    ck_assert(!reaches("127.0.0.1:2", "0.0.0.0:1"));
    ck_assert(!reaches("127.0.0.2:1", "127.0.0.1:1"));
    ck_assert(!reaches("192.0.2.1:1", "0.0.0.0:1"));
}
END_TEST

START_TEST(a_range_ends_where_its_prefix_says)
{
    static const struct {
        const char *text, *canonical, *inside, *outside;
    } examples[] = {
        {"192.0.2.77/26", "192.0.2.64/26", "192.0.2.127:1", "192.0.2.128:1"},
        {"192.0.2.1", "192.0.2.1/32", "192.0.2.1:1", "192.0.2.0:1"},
        {"0.0.0.0/0", "0.0.0.0/0", "255.0.0.1:1", "[::1]:1"},
        {"2001:db8::/127", "2001:db8::/127", "[2001:db8::1]:1", "[2001:db8::2]:1"},
        {"::ffff:10.0.0.0/104", "10.0.0.0/8", "10.9.9.9:1", "11.0.0.0:1"},
    };
    static const char *const bad[] = {"10.0.0.0/33", "::/129", "10.0.0.0/", "a/8", "::ffff:0:0/8"};
    struct cidr range;
    struct error error;
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct address inside = address_of(examples[i].inside);
        struct address outside = address_of(examples[i].outside);
        ck_assert_msg(cidr_parse(examples[i].text, &range, &error), "%s", error.text);
        assert_text(cidr_format(&range).text, examples[i].canonical);
        ck_assert(cidr_contains(&range, &inside) && !cidr_contains(&range, &outside));
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        ck_assert_msg(!cidr_parse(bad[i], &range, &error), "%s", bad[i]);
}
END_TEST

START_TEST(no_proxy_matches_whole_labels_and_ports)
{
    static const char *const matching[] = {
        "*",          "api.example.com", "EXAMPLE.com.",     ".example.com",    "*.example.com",
        "192.0.2.11", "192.0.2.0/24",    "example.com:6443", "192.0.2.11:6443", "<junk>,, \tcom",
    };
    static const char *const others[] = {
        NULL,
        "",
        "ample.com",
        ".api.example.com",
        "example.com:443",
        "192.0.2.1",
        "::/0",
        "192.0.2.11:443",
        ".",
        "localhost,127.0.0.1",
    };
    struct address address = address_of("192.0.2.11:6443"), unresolved = {.port = 6443};
    for (size_t i = 0; i < COUNT(matching); i++)
        ck_assert_msg(no_proxy_matches(matching[i], "api.example.com", &address), "%zu", i);
    for (size_t i = 0; i < COUNT(others); i++)
        ck_assert_msg(!no_proxy_matches(others[i], "api.example.com", &address), "%zu", i);
    ck_assert(!no_proxy_matches("example.com", "", &address));
    ck_assert(no_proxy_matches("example.com:6443", "example.com.", &unresolved));
    ck_assert(!no_proxy_matches("0.0.0.0/0,::/0", "example.com", &unresolved));
    address = address_of("[2001:db8::1]:6443");
    ck_assert(no_proxy_matches("2001:db8::1", "", &address));
    ck_assert(no_proxy_matches("[2001:db8::1]:6443", "", &address));
}
END_TEST

void address_tests(TCase *tests)
{
    tcase_add_test(tests, hosts_are_read_as_people_write_them);
    tcase_add_test(tests, a_bad_host_is_not_sent_to_dns_as_a_name);
    tcase_add_test(tests, the_longest_name_is_kept_whole_and_a_longer_is_refused);
    tcase_add_test(tests, a_stored_address_must_be_exact);
    tcase_add_test(tests, any_address_survives_text_and_sockets);
    tcase_add_test(tests, junk_addresses_cannot_serve);
    tcase_add_test(tests, a_dial_to_ourselves_is_recognised);
    tcase_add_test(tests, a_range_ends_where_its_prefix_says);
    tcase_add_test(tests, no_proxy_matches_whole_labels_and_ports);
}
