#ifndef APILB_BASE_DURATION_H
#define APILB_BASE_DURATION_H

#include "base/error.h"

#include <stdint.h>

/* Microseconds: a duration, or a moment on a monotonic clock, which is always above zero. */
typedef int64_t usec;

#define MILLISECOND ((usec)1000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define NEVER INT64_MAX
#define DURATION_MAX (HOUR * 24 * 365)

struct duration_text {
    char text[32];
};

/* Go's syntax ("1.5s", "250ms", "1m30s"), from 0 to DURATION_MAX. */
bool duration_parse(const char *text, usec *duration, struct error *error);
/* Go's form without its zero parts ("1m", not "1m0s"); parses back to the same value. */
struct duration_text duration_format(usec duration);
/* Rounded for people: "420us", "12ms", "1.5s", "3m20s", "2h5m". */
struct duration_text duration_brief(usec duration);

#endif
