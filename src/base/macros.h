#ifndef APILB_BASE_MACROS_H
#define APILB_BASE_MACROS_H

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define CONTAINER_OF(pointer, type, member) ((type *)(((char *)(pointer)) - offsetof(type, member)))
#define UNUSED __attribute__((unused))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#endif
