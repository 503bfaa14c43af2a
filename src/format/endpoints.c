#include "format/endpoints.h"
#include "base/text.h"
#include "format/json.h"

#include <stdlib.h>
#include <string.h>

#define VERSION_SIZE 129
#define VERSION_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._"

struct slice {
    char name[HOST_NAME_SIZE];
    size_t count;
    struct address addresses[];
};

struct slices {
    char version[VERSION_SIZE];
    size_t count;
    struct slice *items[ENDPOINTS_MAX_SLICES];
};

static bool too_many(struct error *error)
{
    return error_set(error, "the list is over the limit of %d servers", POOL_MAX_SERVERS);
}

/* 0 if there is no such port. */
static uint16_t choose_port(const json_t *holder, const char *wanted)
{
    uint64_t wanted_number = 0;
    uint16_t first = 0;
    size_t i;
    const json_t *port;
    if (wanted)
        text_to_number(wanted, UINT16_MAX, &wanted_number);
    json_array_foreach (json_object_get(holder, "ports"), i, port) {
        const char *protocol = json_text_of(port, "protocol");
        uint16_t number = (uint16_t)json_number_of(port, "port", 1, UINT16_MAX, 0);
        if (!number || (protocol[0] && strcmp(protocol, "TCP") != 0))
            continue;
        if (number == wanted_number ||
            strcmp(json_text_of(port, "name"), wanted ? wanted : "https") == 0)
            return number;
        first = first ? first : number;
    }
    return wanted ? 0 : first;
}

static bool read_server(const char *ip, uint16_t port, struct address *address)
{
    return ip && address_from_ip(ip, port, address) && address_can_serve(address);
}

static bool add_ip(struct address_set *set, const char *ip, uint16_t port, struct error *error)
{
    struct address address;
    return !read_server(ip, port, &address) || address_set_add(set, &address) || too_many(error);
}

/* An endpoint's addresses all lead to one server, which must not count as several. */
static const char *first_ip(const json_t *endpoint, uint16_t port)
{
    struct address address;
    size_t i;
    const json_t *ip;
    json_array_foreach (json_object_get(endpoint, "addresses"), i, ip)
        if (read_server(json_string_value(ip), port, &address))
            return json_string_value(ip);
    return NULL;
}

static json_t *parse_kind(const char *text, size_t length, const char *kind, struct error *error)
{
    json_t *root = json_parse_object(text, length, error);
    if (!root || strcmp(json_text_of(root, "kind"), kind) == 0)
        return root;
    json_decref(root);
    error_set(error, "the reply's kind is not %s", kind);
    return NULL;
}

bool endpoints_parse(const char *text, size_t length, const char *port, struct address_set *set,
                     struct error *error)
{
    struct address_set found = {0};
    json_t *root = parse_kind(text, length, "Endpoints", error);
    bool good = root;
    size_t i, j;
    const json_t *subset, *entry;
    json_array_foreach (json_object_get(root, "subsets"), i, subset) {
        uint16_t number = choose_port(subset, port);
        json_array_foreach (json_object_get(subset, "addresses"), j, entry)
            good = good && add_ip(&found, json_text_of(entry, "ip"), number, error);
    }
    json_decref(root);
    if (good)
        *set = found;
    return good;
}

struct slices *slices_new(void)
{
    return calloc(1, sizeof(struct slices));
}

static void clear(struct slices *slices)
{
    while (slices->count)
        free(slices->items[--slices->count]);
}

void slices_free(struct slices *slices)
{
    if (slices)
        clear(slices);
    free(slices);
}

static const char *metadata(const json_t *object, const char *key)
{
    return json_text_of(json_object_get(object, "metadata"), key);
}

static void remove_slice(struct slices *slices, const char *name)
{
    for (size_t i = 0; i < slices->count; i++) {
        if (strncmp(slices->items[i]->name, name, HOST_NAME_SIZE - 1) != 0)
            continue;
        free(slices->items[i]);
        slices->items[i] = slices->items[--slices->count];
        return;
    }
}

static bool put_slice(struct slices *slices, const json_t *object, const char *port,
                      struct error *error)
{
    struct address_set set = {0};
    uint16_t number = choose_port(object, port);
    size_t i;
    const json_t *endpoint;
    json_array_foreach (json_object_get(object, "endpoints"), i, endpoint) {
        /* The API defines an absent `ready` as true. */
        if (json_is_false(json_object_get(json_object_get(endpoint, "conditions"), "ready")))
            continue;
        if (!add_ip(&set, first_ip(endpoint, number), number, error))
            return false;
    }
    struct slice *slice = malloc(sizeof *slice + set.count * sizeof *set.items);
    if (!slice)
        return error_set(error, "out of memory");
    text_copy(slice->name, sizeof slice->name, metadata(object, "name"));
    slice->count = set.count;
    memcpy(slice->addresses, set.items, set.count * sizeof *set.items);

    remove_slice(slices, slice->name);
    if (slices->count == ENDPOINTS_MAX_SLICES) {
        free(slice);
        return error_set(error, "the Service is over the limit of %d slices", ENDPOINTS_MAX_SLICES);
    }
    slices->items[slices->count++] = slice;
    return true;
}

static void take_version(struct slices *slices, const json_t *object)
{
    const char *version = metadata(object, "resourceVersion");
    size_t length = strspn(version, VERSION_CHARACTERS);
    if (length && length < VERSION_SIZE && !version[length])
        text_copy(slices->version, sizeof slices->version, version);
}

bool slices_load(struct slices *slices, const char *text, size_t length, const char *port,
                 struct error *error)
{
    struct slices loaded = {0};
    json_t *root = parse_kind(text, length, "EndpointSliceList", error);
    bool good = root;
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(root, "items"), i, item)
        good = good && put_slice(&loaded, item, port, error);
    take_version(&loaded, root);
    json_decref(root);
    clear(good ? slices : &loaded);
    if (good)
        *slices = loaded;
    return good;
}

static enum watch_event apply(struct slices *slices, const char *type, const json_t *object,
                              const char *port, struct error *error)
{
    if (strcmp(type, "ERROR") == 0) {
        int code = (int)json_number_of(object, "code", 0, 999, 0);
        error_set(error, "the watch ended with error %d", code);
        return code == 410 ? WATCH_EXPIRED : WATCH_FAILED;
    }
    bool bookmark = strcmp(type, "BOOKMARK") == 0, deleted = strcmp(type, "DELETED") == 0;
    bool put = strcmp(type, "ADDED") == 0 || strcmp(type, "MODIFIED") == 0;
    if (!bookmark && !((put || deleted) && metadata(object, "name")[0])) {
        error_set(error, "the watch sent something that is not an event");
        return WATCH_FAILED;
    }
    if (put && !put_slice(slices, object, port, error))
        return WATCH_FAILED;
    if (deleted)
        remove_slice(slices, metadata(object, "name"));
    take_version(slices, object);
    return bookmark ? WATCH_BOOKMARK : WATCH_CHANGE;
}

enum watch_event slices_apply(struct slices *slices, const char *line, size_t length,
                              const char *port, struct error *error)
{
    json_t *root = json_parse_object(line, length, error);
    enum watch_event event = root ? apply(slices, json_text_of(root, "type"),
                                          json_object_get(root, "object"), port, error)
                                  : WATCH_FAILED;
    json_decref(root);
    return event;
}

bool slices_addresses(const struct slices *slices, struct address_set *set, struct error *error)
{
    set->count = 0;
    for (size_t i = 0; i < slices->count; i++)
        for (size_t j = 0; j < slices->items[i]->count; j++)
            if (!address_set_add(set, &slices->items[i]->addresses[j]))
                return too_many(error);
    return true;
}

const char *slices_version(const struct slices *slices)
{
    return slices->version;
}
