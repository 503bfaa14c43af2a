/* jansson, with the limits and the cleaning that outside text needs. */
#ifndef APILB_FORMAT_JSON_H
#define APILB_FORMAT_JSON_H

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

#define JSON_MAX_BYTES ((size_t)1024 * 1024)
#define JSON_MAX_VALUES 40000 /* a tree can be 75 times the size of its text */

/* A JSON object, or NULL. The caller releases it with json_decref(). */
json_t *json_parse_object(const char *text, size_t length, struct error *error);
/* A member's string, or "" if it is anything else. */
const char *json_text_of(const json_t *object, const char *key);
/* A member's whole number if it is from `low` to `high`, else `otherwise`. */
int64_t json_number_of(const json_t *object, const char *key, int64_t low, int64_t high,
                       int64_t otherwise);

/* A string made safe to show, or null for NULL or "". */
json_t *json_clean_or_null(const char *text);
/* Appends the item, which may be NULL. On failure it releases the array and returns NULL, so that
 * a failed allocation never yields a shorter list. */
json_t *json_push(json_t *array, json_t *item);
/* Appends the value and a newline, and releases it. A NULL value fails the buffer. */
void json_write(struct buffer *out, json_t *value, size_t flags);

#endif
