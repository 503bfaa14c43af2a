#include "config/yaml_text.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEX_DIGITS "0123456789abcdefABCDEF"

/* The value of a \uXXXX escape, or 0. */
static unsigned long escaped_unit(const char *text)
{
    char digits[5] = "";
    if (text[0] == '\\' && text[1] == 'u')
        text_copy(digits, sizeof digits, text + 2);
    return strspn(digits, HEX_DIGITS) == 4 ? strtoul(digits, NULL, 16) : 0;
}

static void join_surrogates(char *text)
{
    char *to = text;
    while (*text) {
        unsigned long high = escaped_unit(text);
        unsigned long low = (high & 0xfc00) == 0xd800 ? escaped_unit(text + 6) : 0;
        if ((low & 0xfc00) == 0xdc00) {
            to += snprintf(to, 11, "\\U%08lx", 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)));
            text += 12;
            continue;
        }
        if (text[0] == '\\' && text[1])
            *to++ = *text++;
        *to++ = *text++;
    }
    *to = '\0';
}

/* Tabs that indent YAML are left to be refused, since their width is ambiguous. */
static void tidy_line(char *line, bool is_json)
{
    char *start = line + strspn(line, " \t");
    if (is_json && text_after(start, "//"))
        *start = '#';
    if (is_json || !*start || *start == '\n' || *start == '#') {
        memset(line, ' ', (size_t)(start - line));
    } else if (*start == '-') {
        memset(start + 1, ' ', strspn(start + 1, " \t"));
    }
}

bool yaml_text_prepare(char *text, unsigned *line, struct error *error)
{
    bool is_json = text[strspn(text, TEXT_SPACES)] == '{';
    if (is_json)
        join_surrogates(text);
    for (unsigned number = 1; *text; number++) {
        /* libyaml takes quadratic time over these, and no file of ours has a use for one. */
        if (text_after(text, "%TAG")) {
            *line = number;
            return error_set(error, "%%TAG directives are not supported");
        }
        tidy_line(text, is_json);
        text += strcspn(text, "\n");
        text += *text == '\n';
    }
    return true;
}

static bool has_unquoted_ipv6(const char *line)
{
    for (const char *at = line; *at && *at != '\n' && *at != '#'; at++) {
        if (*at != '[' || (at > line && strchr("\"'/", at[-1])))
            continue;
        size_t length = strspn(at + 1, HEX_DIGITS ":.");
        if (at[length + 1] == ']' && memchr(at + 1, ':', length))
            return true;
    }
    return false;
}

const char *yaml_text_hint(const char *text, unsigned line)
{
    for (; *text && line > 1; text++)
        line -= *text == '\n';
    if (has_unquoted_ipv6(text))
        return ": an IPv6 address must be in quotes, as in \"[2001:db8::1]:6443\"";
    if (text[strspn(text, " ")] == '\t')
        return ": indent with spaces, not tabs";
    if (text_after(text, "```"))
        return ": remove the Markdown fence";
    size_t length = strcspn(text, "\n");
    if (memmem(text, length, "{{", 2))
        return ": is this a template that was not filled in?";
    return memchr(text, '*', length) ? ": a value that starts with * must be in quotes" : "";
}
