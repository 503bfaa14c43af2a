#include "os/log.h"
#include "base/text.h"
#include "os/clock.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MESSAGE_SIZE 1024 /* so that an escaped line fits PIPE_BUF, and its write is atomic */
#define BURST 300
#define LINE_INTERVAL (100 * MILLISECOND)

static struct {
    int level;
    bool json, journal;
    usec bucket_full_at;
    uint64_t dropped, reported;
} logger = {.level = LOG_INFO};

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char identity[48];
    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    return strcmp(stream, identity) == 0;
}

void log_configure(int level, bool json)
{
    logger.level = level;
    logger.json = json;
    logger.journal = stderr_is_journal();
}

static const char *level_name(int level)
{
    if (level <= LOG_ERR)
        return "error";
    if (level == LOG_WARNING)
        return "warning";
    return level == LOG_DEBUG ? "debug" : "info";
}

static void format_time(char *text, size_t size)
{
    struct timespec now;
    struct tm parts = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &parts);
    size_t length = strftime(text, size, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(text + length, size - length, ".%03ldZ", now.tv_nsec / 1000000);
}

/* Clean text holds no control characters, so only these two need escaping. */
static void escape_json(char *to, const char *clean)
{
    for (; *clean; clean++) {
        if (*clean == '"' || *clean == '\\')
            *to++ = '\\';
        *to++ = *clean;
    }
    *to = '\0';
}

static bool emit(int level, const char *clean)
{
    char line[2 * MESSAGE_SIZE + 128], escaped[2 * MESSAGE_SIZE], stamp[40], priority[16] = "";
    int length;
    format_time(stamp, sizeof stamp);
    if (logger.journal)
        snprintf(priority, sizeof priority, "<%d>", level);
    if (logger.json) {
        escape_json(escaped, clean);
        length =
            snprintf(line, sizeof line, "%s{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"%s\"}\n",
                     priority, stamp, level_name(level), escaped);
    } else if (logger.journal) {
        length = snprintf(line, sizeof line, "%s%s\n", priority, clean);
    } else {
        length = snprintf(line, sizeof line, "%s %-7s %s\n", stamp, level_name(level), clean);
    }
    /* Poll first: setting O_NONBLOCK would affect every process that shares stderr. */
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&out, 1, 0) == 1 && out.revents == POLLOUT &&
           write(STDERR_FILENO, line, (size_t)length) == length;
}

/* A token bucket that holds BURST lines, and gains one every LINE_INTERVAL. */
static bool within_rate(void)
{
    usec now = clock_now(), bucket_full_at = MAX(logger.bucket_full_at, now) + LINE_INTERVAL;
    if (bucket_full_at - now > BURST * LINE_INTERVAL)
        return false;
    logger.bucket_full_at = bucket_full_at;
    return true;
}

void log_line(int level, const char *format, ...)
{
    if (level > logger.level)
        return;
    if (level != LOG_DEBUG && !within_rate()) {
        logger.dropped++;
        return;
    }
    char message[MESSAGE_SIZE];
    if (logger.dropped != logger.reported) {
        snprintf(message, sizeof message, "%" PRIu64 " log lines were dropped",
                 logger.dropped - logger.reported);
        if (emit(LOG_WARNING, message))
            logger.reported = logger.dropped;
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    logger.dropped += !emit(level, text_clean(message));
}

uint64_t log_dropped(void)
{
    return logger.dropped;
}

bool log_may_repeat(usec *quiet_until)
{
    usec now = clock_now();
    if (now < *quiet_until)
        return false;
    *quiet_until = now + MINUTE;
    return true;
}

bool log_error_change(struct error *last, int level, const char *subject, const char *text)
{
    if (strncmp(last->text, text ? text : "", sizeof last->text - 1) == 0)
        return false;
    text_copy(last->text, sizeof last->text, text ? text : "");
    if (text)
        log_line(level, "%s: %s", subject, text);
    return true;
}
