/* Apart from text.c, so that policy/ does not link OpenSSL. */
#include "base/text.h"

#include <openssl/evp.h>
#include <string.h>

bool text_to_base64(struct buffer *out, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += 3) {
        unsigned char group[5];
        EVP_EncodeBlock(group, (const unsigned char *)bytes + at, (int)MIN(length - at, 3));
        buffer_add(out, group, 4);
    }
    return buffer_add(out, "", 0);
}

bool text_from_base64(struct buffer *out, const char *text)
{
    size_t length = strlen(text);
    unsigned char *bytes = malloc(length + 1);
    EVP_ENCODE_CTX *context = EVP_ENCODE_CTX_new();
    int got = 0, rest = 0;
    out->failed |= !bytes || !context;
    /* OpenSSL would take a '-' for the end of the data, as in PEM. */
    bool valid = !out->failed && !strchr(text, '-') &&
                 EVP_DecodeUpdate(context, bytes, &got, (const void *)text, (int)length) >= 0 &&
                 EVP_DecodeFinal(context, bytes + got, &rest) >= 0 &&
                 buffer_add(out, bytes, (size_t)got + (size_t)rest);
    EVP_ENCODE_CTX_free(context);
    free(bytes);
    return valid;
}
