/* Decoding, error locations and relative paths, for the files that people write. */
#ifndef APILB_CONFIG_FILE_TEXT_H
#define APILB_CONFIG_FILE_TEXT_H

#include "base/buffer.h"
#include "base/error.h"

#include <stdint.h>

/* U+FFFD. It replaces bytes that are not UTF-8, so that they are an error only outside comments. */
#define FILE_TEXT_UNREADABLE "\xef\xbf\xbd"

/* From UTF-8, or UTF-16 with a BOM, to UTF-8 with LF line ends and no other control characters but
 * tabs. The caller frees it. NULL on error, with "PATH:LINE: CAUSE". */
char *file_text_decode(const char *path, const char *bytes, size_t length, struct error *error);
/* False for a character that decoding drops or replaces. */
bool file_text_keeps(uint32_t c);
/* Whether `text` is `before`, ending in the middle of a word: a half-written file that may parse,
 * as 192.0.2.1 does when it is the first half of 192.0.2.12. */
bool file_text_is_cut_short(const struct buffer *text, const struct buffer *before);
/* Puts "PATH:LINE" in front of the cause, and returns false. */
bool file_text_locate(const char *path, unsigned line, struct error *error);
/* Resolves `name` against the directory of the file at `path`. NULL if out of memory. */
char *file_text_resolve(const char *path, const char *name);

#endif
