/* Growable bytes. A zeroed buffer is empty. */
#ifndef APILB_BASE_BUFFER_H
#define APILB_BASE_BUFFER_H

#include "base/macros.h"

#include <stdbool.h>

struct buffer {
    char *data; /* NULL until something is added; from then on a NUL follows the bytes */
    size_t length, capacity;
    bool failed; /* out of memory: later additions do nothing, so check once at the end */
};

/* These return !failed. The first addition allocates exactly; later ones double. */
bool buffer_add(struct buffer *buffer, const void *bytes, size_t length);
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Replaces the bytes with a copy of `from`. For want of memory, they stay as they were. */
void buffer_assign(struct buffer *buffer, const struct buffer *from);
bool buffer_equal(const struct buffer *a, const struct buffer *b);
/* Removes the first `length` bytes. */
void buffer_drop(struct buffer *buffer, size_t length);
/* Frees the bytes and leaves the buffer zeroed. */
void buffer_clear(struct buffer *buffer);

#endif
