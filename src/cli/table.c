#include "cli/table.h"
#include "base/text.h"

#include <string.h>

#define GUTTER 2

struct duration_text table_duration(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double seconds = CLAMP(json_number_value(value), 0, 1e10);
    return json_is_number(value) ? duration_brief((usec)(seconds * SECOND))
                                 : (struct duration_text){"-"};
}

/* Row 0 is the heading. */
static void fill(struct row *row, const struct table *table, const json_t *items, size_t index)
{
    *row = (struct row){0};
    if (index)
        table->fill(row, json_array_get(items, index - 1));
    for (size_t column = 0; !index && table->headings[column]; column++)
        text_copy(row->cells[column], TABLE_CELL_SIZE, table->headings[column]);
}

void table_add(struct buffer *out, const struct table *table, const json_t *items)
{
    size_t rows = json_array_size(items) ? json_array_size(items) + 1 : 0;
    int widths[TABLE_MAX_COLUMNS] = {0};
    struct row row;
    for (size_t i = 0; i < rows; i++) {
        fill(&row, table, items, i);
        for (size_t column = 0; table->headings[column + 1]; column++)
            widths[column] = MAX(widths[column], (int)strlen(row.cells[column]) + GUTTER);
    }
    for (size_t i = 0; i < rows; i++) {
        fill(&row, table, items, i);
        buffer_printf(out, "%s", table->indent);
        for (size_t column = 0; table->headings[column]; column++)
            terminal_add(out, row.colours[column], widths[column], row.cells[column]);
        buffer_printf(out, "\n");
    }
}
