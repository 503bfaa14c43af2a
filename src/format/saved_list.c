#include "format/saved_list.h"
#include "format/json.h"

#include <stdlib.h>
#include <string.h>

#define LATEST_TIME ((int64_t)1 << 40)

static bool parse_lines(const json_t *root, const char *key, struct buffer *out,
                        struct error *error)
{
    const json_t *array = json_object_get(root, key), *item;
    size_t i;
    if (!json_is_array(array))
        return error_set(error, "\"%s\" is not a list", key);
    json_array_foreach (array, i, item) {
        const char *line = json_string_value(item);
        if (!line || !line[0] || strchr(line, '\n'))
            return error_set(error, "\"%s\" has a bad entry", key);
        buffer_printf(out, "%s\n", line);
    }
    return !out->failed || error_set(error, "out of memory");
}

static bool parse_server(const char *text, struct address *address, struct error *error)
{
    return address_parse(text ? text : "", address, error) &&
           (address_can_serve(address) || error_set(error, "%s can't be a server", text));
}

static bool parse_root(const json_t *root, struct saved_list *list, struct error *error)
{
    int64_t version = json_number_of(root, "version", 1, INT32_MAX, 0);
    if (version != SAVED_LIST_VERSION)
        return error_set(error, "its format is version %d, and this apilb reads version %d",
                         (int)version, SAVED_LIST_VERSION);
    if (!parse_lines(root, "ca", &list->learned_as.authorities, error) ||
        !parse_lines(root, "seeds", &list->learned_as.seeds, error))
        return false;
    list->learned_as.client = (uint32_t)json_number_of(root, "client", 0, UINT32_MAX, 0);
    list->cluster = (uint64_t)json_number_of(root, "cluster", 0, INT64_MAX, 0);
    list->superseded = json_number_of(root, "superseded", 0, LATEST_TIME, 0);

    const json_t *servers = json_object_get(root, "servers"), *item;
    const json_t *formers = json_object_get(root, "former");
    size_t i;
    if (!json_is_array(servers) || json_array_size(servers) > POOL_MAX_SERVERS ||
        json_array_size(formers) > FORMER_MAX_COUNT)
        return error_set(error, "its servers are missing, or over the limit");
    json_array_foreach (servers, i, item) {
        struct address address;
        if (!parse_server(json_string_value(item), &address, error))
            return false;
        address_set_add(&list->servers, &address);
    }
    json_array_foreach (formers, i, item) {
        struct former *former = &list->former[list->former_count++];
        former->delisted = json_number_of(item, "delisted", 0, LATEST_TIME, 0);
        former->other_ca = json_is_true(json_object_get(item, "other_ca"));
        former->apart = json_is_true(json_object_get(item, "apart"));
        if (!parse_server(json_text_of(item, "address"), &former->address, error))
            return false;
    }
    return true;
}

bool saved_list_parse(const char *text, size_t length, struct saved_list *list, struct error *error)
{
    json_t *root = json_parse_object(text, length, error);
    bool good = root && parse_root(root, list, error);
    json_decref(root);
    if (!good)
        saved_list_clear(list);
    return good;
}

static json_t *print_lines(const struct buffer *lines)
{
    json_t *array = lines->failed ? NULL : json_array();
    for (size_t at = 0, length; at < lines->length; at += length + 1) {
        length = strcspn(lines->data + at, "\n");
        array = json_push(array, json_stringn(lines->data + at, length));
    }
    return array;
}

/* A `struct former` starts with its address, so this serves for those too. */
static int compare_addresses(const void *a, const void *b)
{
    return address_compare(a, b);
}

/* Adds an optional field, which earlier releases ignore. On failure it releases the object. */
static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

void saved_list_print(struct saved_list *list, struct buffer *out)
{
    json_t *servers = json_array(), *formers = json_array();
    qsort(list->servers.items, list->servers.count, sizeof(struct address), compare_addresses);
    qsort(list->former, list->former_count, sizeof(struct former), compare_addresses);
    for (size_t i = 0; i < list->servers.count; i++)
        servers = json_push(servers, json_string(address_format(&list->servers.items[i]).text));
    for (const struct former *each = list->former; each < list->former + list->former_count;
         each++) {
        json_t *former = json_pack("{ss sI}", "address", address_format(&each->address).text,
                                   "delisted", (json_int_t)each->delisted);
        if (each->other_ca)
            former = with(former, "other_ca", json_true());
        if (each->apart)
            former = with(former, "apart", json_true());
        formers = json_push(formers, former);
    }
    json_t *root =
        json_pack("{si so so so so}", "version", SAVED_LIST_VERSION, "ca",
                  print_lines(&list->learned_as.authorities), "seeds",
                  print_lines(&list->learned_as.seeds), "servers", servers, "former", formers);
    if (list->learned_as.client)
        root = with(root, "client", json_integer(list->learned_as.client));
    if (list->cluster)
        root = with(root, "cluster", json_integer((json_int_t)list->cluster));
    if (list->superseded)
        root = with(root, "superseded", json_integer(list->superseded));
    json_write(out, root, JSON_INDENT(2));
}
