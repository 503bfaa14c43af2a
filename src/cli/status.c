/* apilb status: the daemon's /status, as a table. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/fetch.h"

#include "format/json.h"

#include <stdio.h>
#include <string.h>

#define GUTTER 2

enum column {
    SERVER,
    STATE,
    AGE,
    SOURCES,
    LATENCY,
    CONNECTIONS,
    REASON,
    COLUMNS
};

struct row {
    char cells[COLUMNS][HOST_NAME_SIZE + 64];
};

static const struct row heading = {
    {"SERVER", "STATE", "FOR", "SOURCES", "LATENCY", "CONNS", "REASON"}};

static struct duration_text duration_of(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double seconds = CLAMP(json_number_value(value), 0, 1e10);
    return json_is_number(value) ? duration_brief((usec)(seconds * SECOND))
                                 : (struct duration_text){"-"};
}

static int count_of(const json_t *object, const char *key)
{
    return (int)json_number_of(object, key, 0, INT32_MAX, 0);
}

static void join(char *to, size_t size, const json_t *array)
{
    size_t i;
    const json_t *item;
    text_copy(to, size, json_array_size(array) ? "" : "-");
    json_array_foreach (array, i, item)
        snprintf(to + strlen(to), size - strlen(to), "%s%s", i ? "," : "",
                 json_is_string(item) ? json_string_value(item) : "?");
}

static void fill_row(struct row *row, const json_t *server)
{
    const size_t size = sizeof row->cells[0];
    const char *address = json_text_of(server, "address"), *name = json_text_of(server, "name");
    if (name[0] && !strstr(address, name))
        snprintf(row->cells[SERVER], size, "%s (%s)", address, name);
    else
        text_copy(row->cells[SERVER], size, address);
    text_copy(row->cells[STATE], size, json_text_of(server, "state"));
    text_copy(row->cells[AGE], size, duration_of(server, "state_seconds").text);
    join(row->cells[SOURCES], size, json_object_get(server, "sources"));
    text_copy(row->cells[LATENCY], size, duration_of(server, "latency_seconds").text);
    snprintf(row->cells[CONNECTIONS], size, "%d", count_of(server, "connections"));
    snprintf(row->cells[REASON], size, "%s%s", json_text_of(server, "reason"),
             json_is_true(json_object_get(server, "slow")) ? "; far slower than its peers" : "");
}

static enum colour colour_of(const char *state)
{
    if (strcmp(state, "ready") == 0)
        return COLOUR_GREEN;
    return strcmp(state, "unknown") == 0 || strcmp(state, "unready") == 0 ? COLOUR_YELLOW
                                                                          : COLOUR_RED;
}

static void add_row(struct buffer *out, const struct row *row, const int widths[COLUMNS])
{
    buffer_printf(out, "  ");
    for (enum column column = 0; column < COLUMNS; column++)
        terminal_add(
            out, column == STATE && row != &heading ? colour_of(row->cells[STATE]) : COLOUR_NONE,
            column == REASON ? 0 : widths[column] + GUTTER, row->cells[column]);
    buffer_printf(out, "\n");
}

static void add_table(struct buffer *out, const json_t *servers)
{
    int widths[COLUMNS];
    struct row row;
    size_t i;
    const json_t *server;
    for (enum column column = 0; column < COLUMNS; column++)
        widths[column] = (int)strlen(heading.cells[column]);
    json_array_foreach (servers, i, server) {
        fill_row(&row, server);
        for (enum column column = 0; column < COLUMNS; column++)
            widths[column] = MAX(widths[column], (int)strlen(row.cells[column]));
    }
    if (json_array_size(servers))
        add_row(out, &heading, widths);
    json_array_foreach (servers, i, server) {
        fill_row(&row, server);
        add_row(out, &row, widths);
    }
}

static void add_error(struct buffer *out, const char *label, const json_t *object, const char *key)
{
    if (!json_text_of(object, key)[0])
        return;
    terminal_add(out, COLOUR_YELLOW, 0, label);
    terminal_add(out, COLOUR_NONE, 0, json_text_of(object, key));
    buffer_printf(out, "\n");
}

static void add_pool(struct buffer *out, const json_t *pool, const char *already_shown)
{
    const json_t *discovery = json_object_get(pool, "discovery"),
                 *servers = json_object_get(pool, "servers");
    char listen[512];
    join(listen, sizeof listen, json_object_get(pool, "listen"));
    buffer_printf(out, "\n");
    terminal_add(out, COLOUR_BOLD, 0, json_text_of(pool, "name"));
    buffer_printf(out, " on ");
    terminal_add(out, COLOUR_NONE, 0, listen);
    buffer_printf(out, ": %d of %zu servers usable, %d connected", count_of(pool, "usable"),
                  json_array_size(servers), count_of(pool, "connected"));
    if (json_is_integer(json_object_get(pool, "expected")))
        buffer_printf(out, ", %d expected", count_of(pool, "expected"));
    if (count_of(pool, "waiting"))
        buffer_printf(out, "; clients waiting: %d", count_of(pool, "waiting"));
    buffer_printf(out, "; discovery: ");
    terminal_add(out, COLOUR_NONE, 0, json_text_of(discovery, "mode"));
    if (json_is_number(json_object_get(discovery, "age_seconds")))
        buffer_printf(out, ", %s ago", duration_of(discovery, "age_seconds").text);
    buffer_printf(out, "\n");
    add_table(out, servers);
    add_error(out, "  listen: ", pool, "listen_error");
    add_error(out, "  seeds: ", pool, "seed_error");
    if (strcmp(json_text_of(discovery, "error"), already_shown) != 0)
        add_error(out, "  discovery: ", discovery, "error");
    add_error(out, "  expect: ", pool, "expect_error");
}

static void add_files(struct buffer *out, const json_t *files)
{
    const json_t *file;
    size_t i;
    add_error(out, "files: ", files, "error");
    add_error(out, "files: can't save ", files, "write_error");
    json_array_foreach (json_object_get(files, "stuck"), i, file) {
        struct error label;
        error_set(&label, "files: a %s has been stuck for %s: ",
                  strcmp(json_text_of(file, "operation"), "write") == 0 ? "write" : "read",
                  duration_of(file, "seconds").text);
        add_error(out, label.text, file, "path");
    }
}

static void add_status(struct buffer *out, const json_t *root)
{
    size_t i;
    const json_t *pool;
    buffer_printf(out, "apilb ");
    terminal_add(out, COLOUR_NONE, 0, json_text_of(root, "version"));
    buffer_printf(out, ", up %s\n", duration_of(root, "uptime_seconds").text);
    add_error(out, "The configuration is refused, and the last good one is in force: ",
              json_object_get(root, "config"), "error");
    add_error(out, "credentials: ", json_object_get(root, "credentials"), "error");
    add_files(out, json_object_get(root, "files"));
    json_array_foreach (json_object_get(root, "pools"), i, pool)
        add_pool(out, pool, json_text_of(json_object_get(root, "credentials"), "error"));
}

enum exit_status command_status(struct flags flags)
{
    struct cli_option option = {.name = "--json", .is_switch = true};
    struct address admin;
    struct error error;
    if (!fetch_options(flags, &option, &admin))
        return EXIT_USAGE;

    json_t *root = fetch_status(&admin, &error);
    struct buffer out = {0};
    if (!root)
        return terminal_fail(EXIT_RUNTIME, "%s", error.text);
    if (option.value)
        json_write(&out, json_incref(root),
                   JSON_INDENT(2) | JSON_REAL_PRECISION(10) | JSON_ENSURE_ASCII);
    else
        add_status(&out, root);
    json_decref(root);
    return terminal_print(&out, EXIT_OK);
}
