#include "config/file_text.h"

#include "base/text.h"
#include "config/config.h"

#include <ctype.h>
#include <openssl/pkcs12.h>
#include <string.h>

#define BYTE_ORDER_MARK 0xfeff
#define NO_BREAK_SPACE 0xa0

/* libyaml would refuse these, or take them for line ends, even in a comment. */
static bool is_unreadable(uint32_t c)
{
    return (c >= 0x7f && c <= 0x9f) || c == 0x2028 || c == 0x2029 || c == 0xfffe || c == 0xffff;
}

bool file_text_keeps(uint32_t c)
{
    return c != BYTE_ORDER_MARK && c != NO_BREAK_SPACE && c != '\r' && !is_unreadable(c);
}

static char *normalise(const char *path, const char *bytes, size_t length, struct error *error)
{
    struct buffer out = {0};
    unsigned line = 1;
    for (size_t at = 0, size; at < length; at += MAX(size, 1)) {
        uint32_t c;
        size = text_character(bytes + at, length - at, &c);
        if (!size || is_unreadable(c)) {
            buffer_printf(&out, FILE_TEXT_UNREADABLE);
        } else if (c == '\r' || c == '\n') {
            size += c == '\r' && at + 1 < length && bytes[at + 1] == '\n';
            line += buffer_add(&out, "\n", 1);
        } else if (c < ' ' && c != '\t') {
            buffer_clear(&out);
            error_set(error, "%s:%u: holds %s (0x%02x): save it as UTF-8 text", path, line,
                      c ? "a control character" : "a NUL byte", c);
            return NULL;
        } else if (c != BYTE_ORDER_MARK) {
            buffer_add(&out, c == NO_BREAK_SPACE ? " " : bytes + at,
                       c == NO_BREAK_SPACE ? 1 : size);
        }
    }
    if (!buffer_add(&out, "", 0)) {
        buffer_clear(&out);
        error_set(error, "%s: out of memory", path);
    }
    return out.data;
}

/* libyaml decodes UTF-16 too, but server files are not YAML, and YAML is normalised before libyaml
 * reads it. iconv() would need a module that the static binary lacks. */
static char *decode_utf16(const char *path, const char *bytes, size_t length, struct error *error)
{
    unsigned char *big_endian = calloc(length + 2, 1);
    bool valid = length % 2 == 0;
    for (size_t i = 0; big_endian && valid && i < length; i += 2) {
        big_endian[i] = (unsigned char)bytes[i + (*bytes == '\xff')];
        big_endian[i + 1] = (unsigned char)bytes[i + (*bytes != '\xff')];
        valid = bytes[i] || bytes[i + 1];
    }
    char *utf8 = big_endian && valid ? OPENSSL_uni2utf8(big_endian, (int)length + 2) : NULL;
    char *text = NULL;
    /* Given an unpaired surrogate, OpenSSL keeps only the low bytes, which garbles the BOM. */
    if (utf8 && text_after(utf8, "\xef\xbb\xbf"))
        text = normalise(path, utf8, strlen(utf8), error);
    else if (utf8 || !valid)
        error_set(error, "%s:1: is not valid UTF-16: save it as UTF-8 text", path);
    else
        error_set(error, "%s: out of memory", path);
    OPENSSL_free(utf8);
    free(big_endian);
    return text;
}

char *file_text_decode(const char *path, const char *bytes, size_t length, struct error *error)
{
    if (length > CONFIG_MAX_BYTES) {
        error_set(error, "%s: larger than the limit of %zu bytes", path, CONFIG_MAX_BYTES);
        return NULL;
    }
    bool utf16 = length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2));
    return (utf16 ? decode_utf16 : normalise)(path, bytes, length, error);
}

bool file_text_is_cut_short(const struct buffer *text, const struct buffer *before)
{
    return text->length && text->length < before->length &&
           memcmp(text->data, before->data, text->length) == 0 &&
           !isspace((unsigned char)text->data[text->length - 1]) &&
           !isspace((unsigned char)before->data[text->length]);
}

bool file_text_locate(const char *path, unsigned line, struct error *error)
{
    return error_wrap(error, "%s:%u", path, line);
}

char *file_text_resolve(const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    struct buffer out = {0};
    if (slash && name[0] != '/') {
        buffer_add(&out, path, (size_t)(slash - path) + 1);
        while (name[0] == '.' && name[1] == '/')
            name += 1 + strspn(name + 1, "/");
    }
    if (!buffer_add(&out, name, strlen(name)))
        buffer_clear(&out);
    return out.data;
}
