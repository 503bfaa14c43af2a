/* Addresses, hosts, ranges and NO_PROXY lists: what is accepted prints, and reads back the same. */
#include "fuzz.h"

#include "base/host.h"
#include "base/text.h"
#include "config/no_proxy.h"

static void check_address(const struct address *address)
{
    struct error error;
    struct address again;
    struct sockaddr_storage storage;
    REQUIRE(address_parse(address_format(address).text, &again, &error));
    REQUIRE(address_equal(address, &again) && address_compare(address, &again) == 0);
    address_to_socket(address, &storage);
    REQUIRE(address_from_socket((struct sockaddr *)&storage, &again));
    REQUIRE(address_equal(address, &again));
}

static void check_host(const struct host *host)
{
    struct error error;
    struct host again;
    REQUIRE(host->address.port);
    REQUIRE((host->address.family == AF_UNSPEC) == (host->name[0] != '\0'));
    REQUIRE(!host->name[strspn(host->name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")]);
    REQUIRE(host_parse(host_format(host).text, 1, &again, &error) && host_equal(host, &again));
    REQUIRE(no_proxy_matches(host_format(host).text, host->name, &host->address));
    if (!host->name[0])
        check_address(&host->address);
}

static void check_range(const struct cidr *range)
{
    struct error error;
    struct cidr again;
    REQUIRE(cidr_contains(range, &range->base));
    REQUIRE(cidr_parse(cidr_format(range).text, &again, &error));
    REQUIRE(again.bits == range->bits && address_equal(&again.base, &range->base));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    struct error error = {""};
    struct address address = {.port = 6443};
    struct host host;
    struct cidr range;

    bool is_address = address_parse(text, &address, &error);
    if (host_parse(text, 6443, &host, &error)) {
        check_host(&host);
        REQUIRE(!is_address || address_equal(&address, &host.address));
    } else {
        /* The message quotes the input, and must be safe to show all the same. */
        struct error shown = error;
        REQUIRE(error.text[0] && strcmp(text_clean(shown.text), error.text) == 0);
    }
    if (is_address)
        check_address(&address);
    if (cidr_parse(text, &range, &error))
        check_range(&range);
    no_proxy_matches(text, "api.example.com", &address);
    free(text);
    return 0;
}
