#include "net/http_reply.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define MAX_RETRY_AFTER 86400
#define MAX_CHUNK_DIGITS 12

static bool parse_status_line(struct http_reply *reply, char *line, struct error *error)
{
    uint64_t status = 0;
    bool well_formed = strlen(line) >= 12 && strncmp(line, "HTTP/1.", 7) == 0 && line[8] == ' ' &&
                       (line[12] == ' ' || line[12] == '\0');
    if (well_formed)
        line[12] = '\0';
    if (!well_formed || !text_to_number(line + 9, 599, &status) || status < 100)
        return error_set(error, "the reply is not HTTP");
    reply->status = (int)status;
    reply->keep_alive = line[7] != '0';
    reply->chunked = reply->has_length = false;
    reply->part = HTTP_HEADERS;
    return true;
}

static bool parse_header(struct http_reply *reply, char *name, struct error *error)
{
    char *value = strchr(name, ':');
    if (!value)
        return error_set(error, "the reply has a malformed header");
    *value++ = '\0';
    value += strspn(value, " \t");

    uint64_t number;
    struct tm date = {0};
    if (strcasecmp(name, "Content-Length") == 0) {
        if (!text_to_number(value, INT64_MAX, &number) ||
            (reply->has_length && number != reply->left))
            return error_set(error, "the reply has a bad Content-Length");
        reply->has_length = true;
        reply->left = number;
    } else if (strcasecmp(name, "Transfer-Encoding") == 0) {
        if (strcasecmp(value, "chunked") != 0)
            return error_set(error, "the reply has an unknown Transfer-Encoding");
        reply->chunked = true;
    } else if (strcasecmp(name, "Connection") == 0 && strcasestr(value, "close")) {
        reply->keep_alive = false;
    } else if (strcasecmp(name, "Retry-After") == 0 && text_to_number(value, UINT64_MAX, &number)) {
        reply->retry_after = (unsigned)MIN(number, MAX_RETRY_AFTER);
    } else if (strcasecmp(name, "Date") == 0 && strptime(value, "%a, %d %b %Y %T GMT", &date)) {
        reply->date = timegm(&date);
    }
    return true;
}

static bool over_limit(const struct http_reply *reply, struct error *error)
{
    return error_set(error, "the reply is larger than the limit of %zu KiB",
                     reply->body_limit / 1024);
}

static bool end_head(struct http_reply *reply, struct error *error)
{
    if (reply->status < 200) {
        reply->part = HTTP_STATUS_LINE;
    } else if (reply->tunnel || reply->status == 204 || reply->status == 304) {
        reply->part = HTTP_DONE;
    } else if (reply->chunked) {
        reply->part = HTTP_CHUNK_SIZE;
        reply->overhead = 0;
    } else if (!reply->has_length) {
        reply->part = HTTP_BODY_UNTIL_CLOSE;
        reply->keep_alive = false;
    } else if (reply->left > reply->body_limit) {
        return over_limit(reply, error);
    } else {
        reply->part = reply->left ? HTTP_BODY : HTTP_DONE;
    }
    return true;
}

static bool parse_chunk_size(struct http_reply *reply, const char *line, struct error *error)
{
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    if (!digits || digits > MAX_CHUNK_DIGITS || (line[digits] && !strchr("; \t", line[digits])))
        return error_set(error, "the reply has a malformed chunk");
    reply->left = strtoull(line, NULL, 16);
    reply->part = reply->left ? HTTP_CHUNK : HTTP_TRAILERS;
    return true;
}

static bool parse_line(struct http_reply *reply, struct error *error)
{
    char *line = reply->line.data;
    size_t length = reply->line.length;
    if (memchr(line, '\0', length))
        return error_set(error, "the reply is not HTTP");
    while (length && isspace((unsigned char)line[length - 1]))
        line[--length] = '\0';

    if (reply->part == HTTP_STATUS_LINE)
        return parse_status_line(reply, line, error);
    if (reply->part == HTTP_HEADERS)
        return length ? parse_header(reply, line, error) : end_head(reply, error);
    if (reply->part == HTTP_CHUNK_SIZE)
        return parse_chunk_size(reply, line, error);
    if (reply->part == HTTP_CHUNK_END && length)
        return error_set(error, "the reply has a malformed chunk");
    if (!length)
        reply->part = reply->part == HTTP_CHUNK_END ? HTTP_CHUNK_SIZE : HTTP_DONE;
    return true;
}

static bool feed_line(struct http_reply *reply, const char *bytes, size_t *length,
                      struct error *error)
{
    const char *newline = memchr(bytes, '\n', *length);
    if (newline)
        *length = (size_t)(newline - bytes) + 1;
    reply->overhead += *length;
    if (reply->overhead > HTTP_MAX_HEAD)
        return error_set(error, "the reply's headers are larger than the limit of %zu KiB",
                         HTTP_MAX_HEAD / 1024);
    if (!buffer_add(&reply->line, bytes, *length))
        return error_set(error, "out of memory");
    if (!newline)
        return true;
    bool good = parse_line(reply, error);
    buffer_drop(&reply->line, reply->line.length);
    return good;
}

static bool feed_body(struct http_reply *reply, const char *bytes, size_t *length,
                      struct error *error)
{
    bool counted = reply->part != HTTP_BODY_UNTIL_CLOSE;
    if (counted)
        *length = (size_t)MIN(*length, reply->left);
    if (reply->body.length + *length > reply->body_limit)
        return over_limit(reply, error);
    if (!buffer_add(&reply->body, bytes, *length))
        return error_set(error, "out of memory");
    reply->overhead = 0;
    if (counted && (reply->left -= *length) == 0)
        reply->part = reply->part == HTTP_CHUNK ? HTTP_CHUNK_END : HTTP_DONE;
    return true;
}

bool http_reply_feed(struct http_reply *reply, const char *bytes, size_t length, size_t *used,
                     struct error *error)
{
    for (*used = 0; *used < length && reply->part != HTTP_DONE;) {
        size_t step = length - *used;
        bool in_body = reply->part == HTTP_BODY || reply->part == HTTP_BODY_UNTIL_CLOSE ||
                       reply->part == HTTP_CHUNK;
        if (!(in_body ? feed_body : feed_line)(reply, bytes + *used, &step, error))
            return false;
        *used += step;
    }
    return true;
}

bool http_reply_has_head(const struct http_reply *reply)
{
    return reply->part != HTTP_STATUS_LINE && reply->part != HTTP_HEADERS;
}

bool http_reply_out_of_memory(const struct http_reply *reply)
{
    return reply->line.failed || reply->body.failed;
}

void http_reply_clear(struct http_reply *reply)
{
    buffer_clear(&reply->body);
    buffer_clear(&reply->line);
    *reply = (struct http_reply){0};
}
