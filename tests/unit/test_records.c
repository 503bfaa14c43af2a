/* What one process leaves for the next: the saved list and the hand-over record. The samples of
 * version 1 stand for what released versions wrote, so they must never be edited. */
#include "unit.h"

#include "base/random.h"
#include "format/handover.h"
#include "format/saved_list.h"

#include <inttypes.h>

static bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && (!a->length || memcmp(a->data, b->data, a->length) == 0);
}

START_TEST(version_1_of_the_saved_list_still_loads)
{
    struct buffer text = source_file("tests/samples/servers-v1.json");
    struct saved_list state = {0};
    struct error error;
    ck_assert_msg(saved_list_parse(text.data, text.length, &state, &error), "%s", error.text);
    ck_assert_str_eq(state.learned_as.seeds.data, "192.0.2.11:6443\napi.example.com:6443\n");
    ck_assert(state.servers.count == 2 && state.former_count == 1);
    assert_address(&state.servers.items[1], "[2001:db8::13]:6443");
    assert_address(&state.former[0].address, "192.0.2.14:6443");
    ck_assert_int_eq(state.former[0].delisted, 1798176000);

    struct buffer bundle = repeated("", "a", 64, "\n");
    ck_assert(!authorities_overlap(&state.learned_as.authorities, &bundle));
    buffer_printf(&bundle, "0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1f0\n");
    ck_assert(authorities_overlap(&state.learned_as.authorities, &bundle));
    buffer_clear(&bundle);
    saved_list_clear(&state);

    for (size_t length = 0; length < text.length - 1; length++)
        ck_assert(!saved_list_parse(text.data, length, &state, &error) && !state.servers.count);
    buffer_clear(&text);
}
END_TEST

/* The sample must also print as it was read. */
static void load_whole(const char *sample, struct saved_list *list)
{
    struct buffer text = source_file(sample), again = {0};
    struct error error;
    ck_assert_msg(saved_list_parse(text.data, text.length, list, &error), "%s", error.text);
    saved_list_print(list, &again);
    ck_assert_str_eq(again.data, text.data);
    buffer_clear(&text);
    buffer_clear(&again);
}

START_TEST(the_fields_that_0_2_0_added_to_the_saved_list_load_and_print_the_same)
{
    struct saved_list list = {0};
    load_whole("tests/samples/servers-v1-other-ca.json", &list);
    ck_assert(list.former[0].other_ca && list.learned_as.client == 3735928559);
    ck_assert_int_eq(list.superseded, 1798262400);
    saved_list_clear(&list);
}
END_TEST

START_TEST(the_fields_that_0_3_0_added_to_the_saved_list_load_and_print_the_same)
{
    struct saved_list list = {0};
    load_whole("tests/samples/servers-v1-restored-copy.json", &list);
    ck_assert(list.former[0].apart && !list.former[0].other_ca);
    ck_assert(list.cluster == (UINT64_C(1) << 62) + 1);
    saved_list_clear(&list);
}
END_TEST

START_TEST(a_foreign_or_damaged_saved_list_is_refused_whole)
{
    static const struct example examples[] = {
        {"{\"version\":2}", "version 2"},
        {"[]", "not an object"},
        {"{\"version\":1,\"ca\":[\"a\\nb\"]}", "bad entry"},
        {"{\"version\":1,\"ca\":[],\"seeds\":[]}", "missing"},
        {"{\"version\":1,\"ca\":[],\"seeds\":[],\"servers\":[\"1.2.3.4:1\",\"0.0.0.0:1\"]}",
         "can't be a server"},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct saved_list state = {0};
        struct error error;
        ck_assert(!saved_list_parse(examples[i].input, strlen(examples[i].input), &state, &error));
        assert_contains(error.text, examples[i].expected);
        ck_assert(!state.servers.count && !state.learned_as.authorities.length);
    }
}
END_TEST

static void random_state(uint64_t *random, struct saved_list *state)
{
    for (uint64_t i = random_below(random, 4); i > 0; i--)
        buffer_printf(&state->learned_as.authorities, "%064" PRIx64 "\n",
                      random_below(random, UINT64_MAX));
    for (uint64_t i = random_below(random, 4); i > 0; i--) {
        struct address seed = random_address(random);
        buffer_printf(&state->learned_as.seeds, "%s\n", address_format(&seed).text);
    }
    for (uint64_t i = random_below(random, POOL_MAX_SERVERS + 50); i > 0; i--) {
        struct address server = random_address(random);
        address_set_add(&state->servers, &server);
    }
    state->former_count = random_below(random, FORMER_MAX_COUNT + 1);
    for (size_t i = 0; i < state->former_count; i++)
        state->former[i] =
            (struct former){random_address(random), (int64_t)random_below(random, 1ull << 34),
                            random_below(random, 2), random_below(random, 2)};
    state->superseded = (int64_t)random_below(random, 3);
    state->learned_as.client = (uint32_t)random_below(random, 3);
}

static void state_round_trip(uint64_t *random)
{
    struct saved_list state = {0}, again = {0};
    struct buffer text = {0}, reordered = {0};
    struct error error;
    random_state(random, &state);
    saved_list_print(&state, &text);
    require(saved_list_parse(text.data, text.length, &again, &error));
    require(same_bytes(&again.learned_as.authorities, &state.learned_as.authorities));
    require(same_bytes(&again.learned_as.seeds, &state.learned_as.seeds) &&
            again.former_count == state.former_count);
    require(memcmp(&again.servers, &state.servers, sizeof state.servers) == 0);
    for (size_t i = 0; i < state.former_count; i++)
        require(address_equal(&again.former[i].address, &state.former[i].address) &&
                again.former[i].delisted == state.former[i].delisted &&
                again.former[i].other_ca == state.former[i].other_ca &&
                again.former[i].apart == state.former[i].apart);
    require(again.superseded == state.superseded &&
            again.learned_as.client == state.learned_as.client);

    /* Or else the file would be written again whenever the cluster shuffled its list. */
    for (size_t i = 0; i < state.servers.count; i++)
        again.servers.items[i] = state.servers.items[state.servers.count - 1 - i];
    saved_list_print(&again, &reordered);
    require(same_bytes(&text, &reordered));
    saved_list_clear(&state);
    saved_list_clear(&again);
    buffer_clear(&text);
    buffer_clear(&reordered);
}

START_TEST(any_saved_list_loads_back_equal)
{
    for_each_seed(200, state_round_trip);
}
END_TEST

START_TEST(version_1_of_the_hand_over_record_still_loads)
{
    struct buffer bytes = source_file("tests/samples/handover-v1");
    struct handover record = {0};
    struct error error;
    ck_assert_msg(handover_parse(bytes.data, bytes.length, &record, &error), "%s", error.text);
    ck_assert(record.server_count == 2 && record.connection_count == 2);
    const struct handover_server *ready = &record.servers[0], *named = &record.servers[1];
    assert_address(&ready->address, "[2001:db8::13]:6443");
    ck_assert(ready->state == STATE_READY && ready->usable && ready->age == 90 * SECOND);
    ck_assert(ready->listed && !ready->filed && ready->origin == 7 && named->filed);
    ck_assert_str_eq(ready->reason, "/readyz answered 200");
    ck_assert(named->state == STATE_DEAD && !named->usable && named->address.port == 443);
    ck_assert_str_eq(named->name, "api.example.com");

    const struct handover_connection *waiting = &record.connections[0], *open = waiting + 1;
    ck_assert(waiting->server == HANDOVER_NO_SERVER && waiting->sides[0].socket == 4711);
    ck_assert_str_eq(waiting->sides[0].unsent.data, "\x16\x03\x01");
    ck_assert(open->server == 0 && open->sides[0].ended && !open->sides[1].ended);
    ck_assert_str_eq(open->pool, "apiserver");
    ck_assert_str_eq(open->sides[0].unsent.data, "request");
    ck_assert_str_eq(open->sides[1].unsent.data, "reply");
    assert_contains(record.saved_list.data, "192.0.2.12:6443");
    handover_clear(&record);
    buffer_clear(&bytes);
}
END_TEST

START_TEST(a_record_with_a_byte_too_few_or_too_many_resumes_no_stream)
{
    struct buffer bytes = source_file("tests/samples/handover-v1");
    struct handover record = {0};
    struct error error;
    for (size_t length = 0; length <= bytes.length + 1; length++)
        if (length != bytes.length)
            ck_assert(!handover_parse(bytes.data, length, &record, &error) && !record.connections);
    ck_assert(!handover_parse(BYTES("{\"version\":2}\n"), &record, &error));
    assert_contains(error.text, "version 2");
    ck_assert(!handover_parse(BYTES("{\"version\":1,\"connections\":[{\"server\":0}]}\n"), &record,
                              &error));
    assert_contains(error.text, "no known server");
    buffer_clear(&bytes);
}
END_TEST

static void fill(char *text, size_t size, size_t length, uint64_t *random)
{
    length = MIN(length, size - 1);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)('a' + random_below(random, 26));
    text[length] = '\0';
}

/* Every text in it has up to `length` characters. */
static struct handover random_record(uint64_t *random, size_t servers, size_t connections,
                                     size_t length)
{
    struct handover record = {.servers = calloc(servers + 1, sizeof *record.servers),
                              .server_count = servers,
                              .connections = calloc(connections + 1, sizeof *record.connections),
                              .connection_count = connections};
    require(record.servers && record.connections);
    for (struct handover_server *each = record.servers; each < record.servers + servers; each++) {
        fill(each->pool, sizeof each->pool, length, random);
        fill(each->name, sizeof each->name, length, random);
        fill(each->reason, sizeof each->reason, length, random);
        each->filed = random_below(random, 2);
        each->listed = random_below(random, 2);
        each->origin = (uint32_t)random_below(random, UINT32_MAX);
        each->address = random_address(random);
        if (length && !random_below(random, 4))
            each->address = (struct address){.port = each->address.port};
        each->state = (enum state)random_below(random, STATE_COUNT);
        each->usable = random_below(random, 2);
        each->age = (usec)random_below(random, DURATION_MAX);
    }
    for (size_t i = 0; i < connections; i++) {
        struct handover_connection *each = &record.connections[i];
        fill(each->pool, sizeof each->pool, length, random);
        each->server = (int)random_below(random, servers + 1) - 1;
        for (struct handover_side *side = each->sides; side < each->sides + 2; side++) {
            side->socket = random_below(random, UINT64_MAX);
            side->ended = random_below(random, 2);
            random_bytes(random, &side->unsent,
                         random_below(random, 2) * random_below(random, 600));
        }
    }
    struct saved_list state = {0};
    random_state(random, &state);
    saved_list_print(&state, &record.saved_list);
    saved_list_clear(&state);
    return record;
}

static void require_loads_back(struct handover record)
{
    struct handover again = {0};
    struct buffer bytes = {0};
    struct error error;
    handover_print(&record, &bytes);
    require(handover_parse(bytes.data, bytes.length, &again, &error));
    require(again.server_count == record.server_count);
    require(again.connection_count == record.connection_count);
    require(same_bytes(&again.saved_list, &record.saved_list));
    for (size_t i = 0; i < record.server_count; i++) {
        const struct handover_server *a = &record.servers[i], *b = &again.servers[i];
        require(strcmp(a->pool, b->pool) == 0 && strcmp(a->name, b->name) == 0);
        require(strcmp(a->reason, b->reason) == 0 && address_equal(&a->address, &b->address));
        require(a->state == b->state && a->usable == b->usable && a->age == b->age);
        require(a->filed == b->filed && a->listed == b->listed && a->origin == b->origin);
    }
    for (size_t i = 0; i < record.connection_count; i++) {
        const struct handover_connection *a = &record.connections[i], *b = &again.connections[i];
        require(strcmp(a->pool, b->pool) == 0 && a->server == b->server);
        for (size_t j = 0; j < 2; j++)
            require(a->sides[j].socket == b->sides[j].socket &&
                    a->sides[j].ended == b->sides[j].ended &&
                    same_bytes(&a->sides[j].unsent, &b->sides[j].unsent));
    }
    handover_clear(&record);
    handover_clear(&again);
    buffer_clear(&bytes);
}

static void record_round_trip(uint64_t *random)
{
    size_t servers = random_below(random, 8), connections = random_below(random, 20);
    size_t length = random_below(random, 30);
    require_loads_back(random_record(random, servers, connections, length));
}

START_TEST(any_hand_over_record_loads_back_equal)
{
    for_each_seed(200, record_round_trip);
}
END_TEST

static void largest_record_round_trip(uint64_t *random)
{
    require_loads_back(
        random_record(random, HANDOVER_MAX_SERVERS, HANDOVER_MAX_CONNECTIONS, SIZE_MAX));
}

START_TEST(the_largest_record_that_is_written_is_within_the_readers_limits)
{
    for_each_seed(1, largest_record_round_trip);
}
END_TEST

static struct buffer sample;

static bool load_and_print_record(struct error *error)
{
    struct handover record = {0};
    struct buffer out = {0};
    bool done = handover_parse(sample.data, sample.length, &record, error);
    if (done)
        handover_print(&record, &out);
    done = done && (!out.failed || error_set(error, "out of memory"));
    handover_clear(&record);
    buffer_clear(&out);
    return done;
}

START_TEST(no_memory_never_loses_unsent_bytes_silently)
{
    sample = source_file("tests/samples/handover-v1");
    assert_survives_no_memory(load_and_print_record);
    buffer_clear(&sample);
}
END_TEST

void records_tests(TCase *tests)
{
    tcase_add_test(tests, version_1_of_the_saved_list_still_loads);
    tcase_add_test(tests, the_fields_that_0_2_0_added_to_the_saved_list_load_and_print_the_same);
    tcase_add_test(tests, the_fields_that_0_3_0_added_to_the_saved_list_load_and_print_the_same);
    tcase_add_test(tests, a_foreign_or_damaged_saved_list_is_refused_whole);
    tcase_add_test(tests, any_saved_list_loads_back_equal);
    tcase_add_test(tests, version_1_of_the_hand_over_record_still_loads);
    tcase_add_test(tests, a_record_with_a_byte_too_few_or_too_many_resumes_no_stream);
    tcase_add_test(tests, any_hand_over_record_loads_back_equal);
    tcase_add_test(tests, the_largest_record_that_is_written_is_within_the_readers_limits);
    tcase_add_test(tests, no_memory_never_loses_unsent_bytes_silently);
}
