/* What every reader of a file that people write needs. */
#ifndef APILB_CONFIG_FILE_TEXT_H
#define APILB_CONFIG_FILE_TEXT_H

#include "base/buffer.h"
#include "base/error.h"

#include <stdint.h>

/* Stands for bytes that are not UTF-8, which do no harm in a comment. */
#define FILE_TEXT_UNREADABLE "\xef\xbf\xbd"

/* From UTF-8 or UTF-16, with any BOM and line ends, to UTF-8 with LF and no control characters but
 * tabs. The caller frees it. NULL on a mistake, with "PATH:LINE: CAUSE". */
char *file_text_decode(const char *path, const char *bytes, size_t length, struct error *error);
/* False for a character that decoding drops or replaces. */
bool file_text_keeps(uint32_t character);
/* Puts "PATH:LINE" in front of the cause, and returns false. */
bool file_text_blame(const char *path, unsigned line, struct error *error);
/* Where `name` leads when it is written in the file at `path`. NULL for want of memory. */
char *file_text_resolve(const char *path, const char *name);

#endif
