/* The small files that configuration management writes: a list of servers, and a count. */
#ifndef APILB_CONFIG_SERVER_FILE_H
#define APILB_CONFIG_SERVER_FILE_H

#include "config/config.h"

/* One seed a line, with # comments. The caller frees *hosts. A file with no seed gives a count of
 * zero. On error: false, with "PATH:LINE: CAUSE". */
bool server_file_parse(const char *path, const char *text, size_t length, struct host **hosts,
                       size_t *count, struct error *error);
/* The same form, but an entry with no port gets port 0, which stands for any. */
bool drain_file_parse(const char *path, const char *text, size_t length, struct host **hosts,
                      size_t *count, struct error *error);
bool drain_entry_parse(const char *text, struct host *host, struct error *error);
struct host_text drain_entry_format(const struct host *host);
/* Names the first line that is a listener of `config`. The daemon only skips such a line. */
bool server_file_check(const char *path, const char *text, size_t length, struct config *config,
                       struct error *error);
/* One whole number, with # comments. */
bool count_file_parse(const char *path, const char *text, size_t length, unsigned *count,
                      struct error *error);

#endif
