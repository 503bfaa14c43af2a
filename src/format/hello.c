#include "format/hello.h"

#define RECORD_HEADER 5 /* type, major and minor version, 16-bit length */
#define RECORD_MAX 16384
#define RECORD_HANDSHAKE 22
#define MESSAGE_HEADER 4 /* type, 24-bit length */
#define MESSAGE_CLIENT_HELLO 1
#define RANDOM_AT (RECORD_HEADER + MESSAGE_HEADER + 2) /* after the version */
#define RANDOM_END (RANDOM_AT + 32)

enum first_bytes hello_classify(const void *bytes, size_t length)
{
    const uint8_t *byte = bytes;
    size_t seen = 0, message_length = 0; /* of the handshake message, across records */
    size_t at = 0, declared = 0;
    if (!length)
        return FIRST_BYTES_NONE;

    while (at < length) {
        if (seen >= MESSAGE_HEADER && seen == MESSAGE_HEADER + message_length)
            return FIRST_BYTES_OTHER; /* bytes after the hello, such as early data */
        if (byte[at] != RECORD_HANDSHAKE || (at + 1 < length && byte[at + 1] != 3))
            return FIRST_BYTES_OTHER;
        if (length - at < RECORD_HEADER)
            break;
        size_t record = (size_t)byte[at + 3] << 8 | byte[at + 4];
        if (!record || record > RECORD_MAX)
            return FIRST_BYTES_OTHER;
        at += RECORD_HEADER;
        size_t end = MIN(at + record, length);
        declared += record;
        for (; at < end && seen < MESSAGE_HEADER; at++, seen++) {
            if (seen == 0 && byte[at] != MESSAGE_CLIENT_HELLO)
                return FIRST_BYTES_OTHER;
            message_length = seen ? message_length << 8 | byte[at] : 0;
        }
        seen += end - at;
        at = end;
        if (seen >= MESSAGE_HEADER && declared > MESSAGE_HEADER + message_length)
            return FIRST_BYTES_OTHER;
    }
    if (length >= HELLO_MAX_BYTES || (seen >= MESSAGE_HEADER && message_length >= HELLO_MAX_BYTES))
        return FIRST_BYTES_OTHER;
    bool whole = seen >= MESSAGE_HEADER && seen == MESSAGE_HEADER + message_length;
    return whole ? FIRST_BYTES_HELLO : FIRST_BYTES_PARTIAL;
}

const void *hello_random(const void *bytes, size_t length)
{
    const uint8_t *byte = bytes;
    bool whole = length >= RANDOM_END && RECORD_HEADER + (byte[3] << 8 | byte[4]) >= RANDOM_END;
    return whole ? byte + RANDOM_AT : NULL;
}
