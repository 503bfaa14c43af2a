/* One line for each event, on stderr. Logging never blocks and never allocates: a line that can't
 * be written at once, or that is over the rate limit, is counted and dropped. */
#ifndef APILB_OS_LOG_H
#define APILB_OS_LOG_H

#include "base/duration.h"

#include <stdint.h>
#include <syslog.h>

void log_configure(int level, bool json);
/* `level` is a priority of <syslog.h>. Outside text among the arguments is made safe. */
void log_line(int level, const char *format, ...) PRINTF_LIKE(2, 3);
uint64_t log_dropped(void);

#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)

/* True at most once a minute, for a warning that could recur. *quiet_until starts as zero. */
bool log_may_repeat(usec *quiet_until);
/* Keeps a persistent error in *last, for status to show, and logs it only when its text
 * changes. A NULL `text` clears it. Returns whether anything changed. */
bool log_error_change(struct error *last, int level, const char *subject, const char *text);

#endif
