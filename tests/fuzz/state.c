/* The saved list: whatever loads is usable, and is saved in a form that loads back the same. */
#include "fuzz.h"

#include "format/saved_list.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct saved_list state = {0}, again = {0};
    struct buffer first = {0}, second = {0};
    struct error error = {""};
    if (!saved_list_parse((const char *)data, size, &state, &error)) {
        REQUIRE(error.text[0] && !state.servers.count && !state.former_count);
        return 0;
    }
    for (size_t i = 0; i < state.servers.count; i++)
        REQUIRE(address_can_serve(&state.servers.items[i]));
    saved_list_print(&state, &first);
    REQUIRE(!first.failed && saved_list_parse(first.data, first.length, &again, &error));
    REQUIRE(again.servers.count == state.servers.count && again.former_count == state.former_count);
    REQUIRE(authorities_overlap(&state.learned_as.authorities, &again.learned_as.authorities) ==
            (state.learned_as.authorities.length > 0));
    saved_list_print(&again, &second);
    REQUIRE(strcmp(first.data, second.data) == 0);
    saved_list_clear(&state);
    saved_list_clear(&again);
    buffer_clear(&first);
    buffer_clear(&second);
    return 0;
}
