#include "cli/doctor/checks.h"
#include "cli/terminal.h"

#include <stdarg.h>
#include <stdio.h>

#define LABEL_WIDTH 9

PRINTF_LIKE(3, 0)
static void add_line(enum colour colour, const char *label, const char *format, va_list arguments)
{
    struct buffer out = {0};
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    terminal_add(&out, colour, LABEL_WIDTH, label);
    terminal_add(&out, COLOUR_NONE, 0, text);
    buffer_add(&out, "\n", 1);
    terminal_print(&out, EXIT_OK);
}

void finding_add(struct findings *findings, enum finding finding, const char *format, ...)
{
    static const struct {
        const char *label;
        enum colour colour;
    } styles[] = {
        [FINDING_GOOD] = {"ok", COLOUR_GREEN},
        [FINDING_WARNING] = {"warning", COLOUR_YELLOW},
        [FINDING_FAULT] = {"fault", COLOUR_RED},
    };
    findings->warnings += finding == FINDING_WARNING;
    findings->faults += finding == FINDING_FAULT;
    va_list arguments;
    va_start(arguments, format);
    add_line(styles[finding].colour, styles[finding].label, format, arguments);
    va_end(arguments);
}

void finding_remedy(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_line(COLOUR_BOLD, "  remedy", format, arguments);
    va_end(arguments);
}
