/* Holds the table in docs/limits.md to the constants that it names. */
#include "unit.h"

#include "base/duration.h"
#include "base/text.h"

#include <fnmatch.h>
#include <fts.h>

/* An amount of a dimension: 'B' for bytes, 's' for microseconds, or 0 for a count. */
struct quantity {
    uint64_t amount;
    char dimension;
};

static const struct {
    const char *name;
    struct quantity size;
} units[] = {
    {"KiB", {1 << 10, 'B'}},    {"MiB", {1 << 20, 'B'}},
    {"ms", {MILLISECOND, 's'}}, {"s", {SECOND, 's'}},
    {"min", {MINUTE, 's'}},     {"h", {HOUR, 's'}},
    {"days", {24 * HOUR, 's'}}, {"MILLISECOND", {MILLISECOND, 's'}},
    {"SECOND", {SECOND, 's'}},  {"MINUTE", {MINUTE, 's'}},
    {"HOUR", {HOUR, 's'}},      {"size_t", {1, 0}},
    {"usec", {1, 0}},
};

static struct buffer all_source(void)
{
    struct buffer all = {0};
    struct error error;
    struct path root = source_path("src");
    FTS *tree = fts_open((char *[]){root.text, NULL}, FTS_LOGICAL, NULL);
    ck_assert_ptr_nonnull(tree);
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (fnmatch("*.[ch]", entry->fts_name, 0) == 0)
            ck_assert_int_eq(file_read(entry->fts_path, SIZE_MAX, &all, &error), FILE_READ);
    fts_close(tree);
    return all;
}

/* Reads a product of numbers and units, as in "16 KiB", "1,024" or "((size_t)16 * 1024)". Any
 * other word or operator fails the test, so that nothing is silently left out. */
static struct quantity product_of(const char *text, size_t length)
{
    struct quantity product = {1, 0};
    char *copy = strndup(text, length);
    for (char *rest = copy, *word; (word = strsep(&rest, " ()*"));) {
        struct quantity factor = {!*word, 0};
        if (!word[strspn(word, "0123456789,")])
            for (const char *c = word; *c; c++)
                factor.amount = *c == ',' ? factor.amount : factor.amount * 10 + (uint64_t)*c - '0';
        for (size_t i = 0; i < COUNT(units); i++)
            if (strcmp(word, units[i].name) == 0)
                factor = units[i].size;
        ck_assert_msg(factor.amount, "\"%s\" is not a number or a unit", word);
        product.amount *= factor.amount;
        if (factor.dimension)
            product.dimension = factor.dimension;
    }
    free(copy);
    return product;
}

/* Whether `name` is defined, and every definition of it has the stated value. */
static bool is_defined_as(const char *source, const char *name, const char *stated)
{
    struct buffer start = repeated("\n#define ", name, 1, " ");
    struct quantity expected = product_of(stated, strlen(stated));
    const char *at = strstr(source, start.data);
    bool same = at != NULL;
    for (; same && at; at = strstr(at, start.data)) {
        at += start.length;
        size_t length = strcspn(at, "\n/");
        struct quantity found = product_of(at, length);
        same = (at[length] != '/' || at[length + 1] == '*') && found.amount == expected.amount &&
               (found.dimension == 's') == (expected.dimension == 's');
    }
    buffer_clear(&start);
    return same;
}

START_TEST(a_changed_unit_is_noticed)
{
    const char *source = "\n#define TIME (10 * SECOND) /* why */\n#define SIZE ((size_t)4 * 1024)"
                         "\n#define HALF 8 / 2\n#define TWICE 1\n#define TWICE 2\n";
    ck_assert(is_defined_as(source, "TIME", "10 s") && is_defined_as(source, "SIZE", "4 KiB"));
    ck_assert(!is_defined_as(source, "TIME", "10 min") && !is_defined_as(source, "TIME", "10"));
    ck_assert(!is_defined_as(source, "TIME", "10,000,000"));
    ck_assert(!is_defined_as(source, "SIZE", "4 MiB") && !is_defined_as(source, "HALF", "8"));
    ck_assert(!is_defined_as(source, "TWICE", "1") && !is_defined_as(source, "NONE", "1"));
}
END_TEST

START_TEST(every_documented_limit_is_the_one_in_the_source)
{
    struct buffer page = source_file("docs/limits.md"), source = all_source();
    char *rest = strstr(page.data, "| Constant |\n");
    unsigned rows = 0;
    strsep(&rest, "\n");
    strsep(&rest, "\n");
    for (; rest && *rest == '|'; rows++) {
        char *line = strsep(&rest, "\n"), *cells[5];
        for (size_t i = 0; i < COUNT(cells); i++)
            cells[i] = strsep(&line, i < 4 ? "|" : "`");
        const char *name = strsep(&line, "`");
        ck_assert_msg(name, "row %u names no constant", rows + 1);
        const char *stated = text_trim(cells[2]);
        ck_assert_msg(is_defined_as(source.data, name, stated), "%s is not defined as %s", name,
                      stated);
    }
    ck_assert_uint_gt(rows, 20);
    buffer_clear(&page);
    buffer_clear(&source);
}
END_TEST

void limits_tests(TCase *tests)
{
    tcase_add_test(tests, a_changed_unit_is_noticed);
    tcase_add_test(tests, every_documented_limit_is_the_one_in_the_source);
}
