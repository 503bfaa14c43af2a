#include "config/file_text.h"

#include "base/text.h"
#include "config/config.h"

#include <string.h>

#define BYTE_ORDER_MARK 0xfeff
#define REPLACEMENT 0xfffd
#define NO_BREAK_SPACE 0xa0

enum encoding {
    UTF_8,
    UTF_16_LITTLE,
    UTF_16_BIG,
};

/* With no BOM, the first character tells, since it is always ASCII. */
static enum encoding detect(const unsigned char *bytes, size_t length)
{
    if (length < 2)
        return UTF_8;
    if ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1]))
        return UTF_16_LITTLE;
    if ((bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1]))
        return UTF_16_BIG;
    return UTF_8;
}

static uint32_t unit_at(enum encoding encoding, const unsigned char *bytes)
{
    return (uint32_t)(encoding == UTF_16_BIG ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0]);
}

/* Reads one character, or REPLACEMENT, and returns how many bytes that took. */
static size_t read_character(enum encoding encoding, const unsigned char *bytes, size_t length,
                             uint32_t *character)
{
    if (encoding == UTF_8 || length < 2) {
        size_t size = text_character((const char *)bytes, length, character);
        if (!size || encoding != UTF_8)
            *character = REPLACEMENT;
        return MAX(size, 1);
    }
    uint32_t high = unit_at(encoding, bytes);
    uint32_t low = length >= 4 ? unit_at(encoding, bytes + 2) : 0;
    if ((high & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00) {
        *character = 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
        return 4;
    }
    *character = (high & 0xf800) == 0xd800 ? REPLACEMENT : high;
    return 2;
}

static void write_character(struct buffer *out, uint32_t character)
{
    static const unsigned char leaders[] = {0, 0, 0xc0, 0xe0, 0xf0};
    unsigned char bytes[4];
    size_t size = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, character >>= 6)
        bytes[i] = (unsigned char)(0x80 | (character & 0x3f));
    bytes[0] = (unsigned char)(leaders[size] | character);
    buffer_add(out, bytes, size);
}

static uint32_t normalise(uint32_t c)
{
    /* libyaml would refuse these, or take them for line ends, even in a comment. */
    if ((c >= 0x7f && c <= 0x9f) || c == 0x2028 || c == 0x2029 || c == 0xfffe || c == 0xffff)
        return REPLACEMENT;
    return c == '\r' ? '\n' : c == NO_BREAK_SPACE ? ' ' : c;
}

bool file_text_keeps(uint32_t character)
{
    return character != BYTE_ORDER_MARK && normalise(character) == character;
}

char *file_text_decode(const char *path, const char *bytes, size_t length, struct error *error)
{
    if (length > CONFIG_MAX_BYTES) {
        error_set(error, "%s: larger than the limit of %zu bytes", path, CONFIG_MAX_BYTES);
        return NULL;
    }
    const unsigned char *in = (const unsigned char *)bytes;
    enum encoding encoding = detect(in, length);
    struct buffer out = {0};
    unsigned line = 1;
    uint32_t character = 0;
    for (size_t at = 0; at < length;) {
        uint32_t previous = character;
        at += read_character(encoding, in + at, length - at, &character);
        if (character == BYTE_ORDER_MARK || (previous == '\r' && character == '\n'))
            continue;
        uint32_t kept = normalise(character);
        if (kept < ' ' && kept != '\n' && kept != '\t') {
            buffer_clear(&out);
            error_set(error, "holds %s (0x%02x): save it as UTF-8 text",
                      kept ? "a control character" : "a NUL byte", kept);
            file_text_blame(path, line, error);
            return NULL;
        }
        line += kept == '\n';
        write_character(&out, kept);
    }
    if (!buffer_add(&out, "", 0)) {
        buffer_clear(&out);
        error_set(error, "%s: out of memory", path);
    }
    return out.data;
}

bool file_text_blame(const char *path, unsigned line, struct error *error)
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
