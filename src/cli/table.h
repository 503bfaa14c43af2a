/* Rows of the daemon's JSON, in aligned columns. */
#ifndef APILB_CLI_TABLE_H
#define APILB_CLI_TABLE_H

#include "cli/terminal.h"
#include "format/json.h"

#define TABLE_MAX_COLUMNS 9
#define TABLE_CELL_SIZE (HOST_NAME_SIZE + 64)

struct row {
    char cells[TABLE_MAX_COLUMNS][TABLE_CELL_SIZE];
    enum colour colours[TABLE_MAX_COLUMNS];
};

struct table {
    const char *indent;
    const char *headings[TABLE_MAX_COLUMNS + 1]; /* NULL after the last */
    void (*fill)(struct row *row, const json_t *item);
};

/* Adds a row for each item of the array, and a heading if there is any. */
void table_add(struct buffer *out, const struct table *table, const json_t *items);
/* A member that counts seconds, or "-". */
struct duration_text table_duration(const json_t *object, const char *key);

#endif
