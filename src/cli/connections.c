/* apilb connections: the daemon's /connections, with the process behind each client. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/fetch.h"
#include "cli/table.h"
#include "os/owners.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The daemon may not look at other processes, so the command does, with its caller's rights. */
static bool add_processes(json_t *connections)
{
    size_t count = json_array_size(connections), i;
    struct socket_owner *owners = calloc(count + 1, sizeof *owners);
    json_t *connection;
    struct error ignored;
    if (!owners)
        return false;
    json_array_foreach (connections, i, connection) {
        address_parse(json_text_of(connection, "client"), &owners[i].local, &ignored);
        address_parse(json_text_of(connection, "listener"), &owners[i].peer, &ignored);
    }
    owners_find(owners, count);
    json_array_foreach (connections, i, connection) {
        json_object_set_new(connection, "pid",
                            owners[i].pid ? json_integer(owners[i].pid) : json_null());
        json_object_set_new(connection, "process", json_clean_or_null(owners[i].name));
    }
    free(owners);
    return true;
}

static void put_text(char *cell, const json_t *connection, const char *key)
{
    const char *text = json_text_of(connection, key);
    text_copy(cell, TABLE_CELL_SIZE, text[0] ? text : "-");
}

static void put_number(char *cell, const json_t *connection, const char *key)
{
    int64_t number = json_number_of(connection, key, 0, INT64_MAX, -1);
    if (number < 0)
        text_copy(cell, TABLE_CELL_SIZE, "-");
    else
        snprintf(cell, TABLE_CELL_SIZE, "%" PRId64, number);
}

static void fill_row(struct row *row, const json_t *connection)
{
    size_t column = 0;
    put_text(row->cells[column++], connection, "pool");
    put_text(row->cells[column++], connection, "client");
    put_number(row->cells[column++], connection, "pid");
    put_text(row->cells[column++], connection, "process");
    put_text(row->cells[column++], connection, "server");
    text_copy(row->cells[column++], TABLE_CELL_SIZE,
              table_duration(connection, "age_seconds").text);
    text_copy(row->cells[column++], TABLE_CELL_SIZE,
              table_duration(connection, "idle_seconds").text);
    put_number(row->cells[column++], connection, "sent_bytes");
    put_number(row->cells[column], connection, "received_bytes");
}

static void add_connections(struct buffer *out, const json_t *root)
{
    static const struct table table = {
        "",
        {"POOL", "CLIENT", "PID", "PROCESS", "SERVER", "AGE", "IDLE", "SENT", "RECEIVED"},
        fill_row};
    const json_t *connections = json_object_get(root, "connections");
    int64_t omitted =
        json_number_of(root, "total", 0, INT32_MAX, 0) - (int64_t)json_array_size(connections);
    table_add(out, &table, connections);
    if (omitted > 0)
        buffer_printf(out, "and %" PRId64 " more\n", omitted);
    if (!json_array_size(connections))
        buffer_printf(out, "There are no connections.\n");
}

enum exit_status command_connections(struct flags flags)
{
    struct cli_option option = {.name = "--json", .is_switch = true};
    struct address admin;
    struct error error;
    if (!fetch_options(flags, &option, &admin))
        return EXIT_USAGE;
    json_t *root = fetch_json(&admin, "/connections", "connections", &error);
    if (!root)
        return terminal_fail(EXIT_RUNTIME, "%s", error.text);

    struct buffer out = {.failed = !add_processes(json_object_get(root, "connections"))};
    if (option.value)
        json_write(&out, json_incref(root), FETCH_JSON_STYLE);
    else
        add_connections(&out, root);
    json_decref(root);
    return terminal_print(&out, EXIT_OK);
}
