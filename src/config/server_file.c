#include "config/server_file.h"

#include "base/text.h"
#include "config/file_text.h"
#include "config/seed.h"

#include <stdlib.h>
#include <string.h>

typedef bool entry_reader(void *context, const char *entry, struct error *error);

struct seeds {
    struct host *hosts;
    size_t count, written;
    bool (*parse)(const char *text, struct host *host, struct error *error);
};

struct count {
    unsigned value;
    bool found;
};

/* Strips what a writer of YAML or JSON puts round an entry: "---", "- ", brackets, quotes. */
static char *strip_syntax(char *entry)
{
    entry = text_trim(entry);
    if (strcmp(entry, "---") == 0 || strcmp(entry, "[]") == 0 || strcmp(entry, "]") == 0)
        return entry + strlen(entry);
    bool opens_list = entry[0] == '[' && (!entry[1] || strchr(" \t\"'", entry[1]));
    if (opens_list || text_after(entry, "- "))
        entry = text_trim(entry + 1);
    char *end = *entry == '"' || *entry == '\'' ? strchr(entry + 1, *entry) : NULL;
    if (!end || end[1 + strspn(end + 1, " \t]")])
        return entry;
    *end = '\0';
    return text_trim(entry + 1);
}

/* Passes on each entry outside comments. Lines and commas separate them. */
static bool read_entries(const char *path, const char *bytes, size_t length, entry_reader *read,
                         void *context, struct error *error)
{
    char *text = file_text_decode(path, bytes, length, error);
    bool ok = text != NULL;
    char *rest = text;
    for (unsigned number = 1; ok && rest; number++) {
        char *line = strsep(&rest, "\n");
        line[strcspn(line, "#")] = '\0';
        while (ok && line) {
            const char *entry = strip_syntax(strsep(&line, ","));
            ok = !*entry || read(context, entry, error) || file_text_locate(path, number, error);
        }
    }
    free(text);
    return ok;
}

static bool read_seed(void *context, const char *entry, struct error *error)
{
    struct seeds *seeds = context;
    struct host host;
    if (++seeds->written > POOL_MAX_SERVERS)
        return error_set(error, "more than the limit of %d servers", POOL_MAX_SERVERS);
    /* A line copied from /etc/hosts must not make a seed of each word. */
    if (strpbrk(entry, " \t"))
        return error_set(error,
                         "\"%s\" has a space: write one server a line, and # before a comment",
                         text_excerpt(entry).text);
    return seeds->parse(entry, &host, error) &&
           seed_add(&seeds->hosts, &seeds->count, &host, error);
}

static bool read_hosts(const char *path, const char *text, size_t length, struct seeds seeds,
                       struct host **hosts, size_t *count, struct error *error)
{
    bool ok = read_entries(path, text, length, read_seed, &seeds, error);
    if (!ok) {
        free(seeds.hosts);
        seeds = (struct seeds){0};
    }
    *hosts = seeds.hosts;
    *count = seeds.count;
    return ok;
}

bool server_file_parse(const char *path, const char *text, size_t length, struct host **hosts,
                       size_t *count, struct error *error)
{
    return read_hosts(path, text, length, (struct seeds){.parse = seed_parse}, hosts, count, error);
}

bool drain_entry_parse(const char *text, struct host *host, struct error *error)
{
    return seed_parse(text, host, error) && host_parse(text, 0, host, error);
}

struct host_text drain_entry_format(const struct host *host)
{
    struct host_text text = host_format(host);
    if (!host->address.port)
        *strrchr(text.text, ':') = '\0';
    return text;
}

bool drain_file_parse(const char *path, const char *text, size_t length, struct host **hosts,
                      size_t *count, struct error *error)
{
    return read_hosts(path, text, length, (struct seeds){.parse = drain_entry_parse}, hosts, count,
                      error);
}

static bool check_seed(void *config, const char *entry, struct error *error)
{
    struct host host;
    return seed_parse(entry, &host, error) && config_may_dial(config, &host, error);
}

bool server_file_check(const char *path, const char *text, size_t length, struct config *config,
                       struct error *error)
{
    return read_entries(path, text, length, check_seed, config, error);
}

static bool read_count(void *context, const char *entry, struct error *error)
{
    struct count *count = context;
    uint64_t value;
    if (count->found)
        return error_set(error, "\"%s\" follows the count, which must stand alone",
                         text_excerpt(entry).text);
    if (!text_to_number(entry, EXPECT_MAX, &value))
        return error_set(error, "\"%s\" is not a whole number from 0 to %d",
                         text_excerpt(entry).text, EXPECT_MAX);
    *count = (struct count){(unsigned)value, true};
    return true;
}

bool count_file_parse(const char *path, const char *text, size_t length, unsigned *count,
                      struct error *error)
{
    struct count result = {0};
    if (!read_entries(path, text, length, read_count, &result, error))
        return false;
    if (!result.found) {
        error_set(error, "holds no number");
        return file_text_locate(path, 1, error);
    }
    *count = result.value;
    return true;
}
