/* Server files and count files: a mistake names its line, and a list written out reads back. */
#include "fuzz.h"

#include "config/config.h"
#include "config/server_file.h"

#define PATH "servers"

static void check_round_trip(const struct host *hosts, size_t count)
{
    struct buffer text = {0};
    struct error error;
    struct host *again;
    size_t again_count;
    for (size_t i = 0; i < count; i++)
        buffer_printf(&text, "%s\r\n", host_format(&hosts[i]).text);
    REQUIRE(server_file_parse(PATH, text.data, text.length, &again, &again_count, &error));
    REQUIRE(again_count == count && count <= POOL_MAX_SERVERS);
    for (size_t i = 0; i < count; i++)
        REQUIRE(host_equal(&hosts[i], &again[i]));
    free(again);
    buffer_clear(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {""};
    struct host *hosts;
    size_t count;
    if (server_file_parse(PATH, (const char *)data, size, &hosts, &count, &error)) {
        check_round_trip(hosts, count);
        free(hosts);
    } else {
        REQUIRE(fuzz_names_a_line(&error, PATH));
    }

    unsigned number;
    if (count_file_parse(PATH, (const char *)data, size, &number, &error))
        REQUIRE(number <= EXPECT_MAX);
    else
        REQUIRE(fuzz_names_a_line(&error, PATH));
    return 0;
}
