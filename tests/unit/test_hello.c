#include "unit.h"

#include "format/hello.h"

#include <openssl/ssl.h>

#define RECORD_HEADER 5

/* What OpenSSL itself sends first. */
static struct buffer real_hello(void)
{
    struct buffer hello = {0};
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    char *bytes;
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_connect(ssl);
    long length = BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);
    ck_assert(length > RECORD_HEADER && buffer_add(&hello, bytes, (size_t)length));
    SSL_free(ssl);
    SSL_CTX_free(context);
    return hello;
}

static struct buffer in_records(const char *message, size_t length, size_t record)
{
    struct buffer out = {0};
    for (size_t at = 0; at < length; at += record) {
        size_t size = MIN(record, length - at);
        buffer_add(&out, (uint8_t[]){22, 3, 1, (uint8_t)(size >> 8), (uint8_t)size}, RECORD_HEADER);
        buffer_add(&out, message + at, size);
    }
    return out;
}

START_TEST(a_hello_is_whole_at_its_last_byte_however_it_spans_records)
{
    struct buffer hello = real_hello();
    ck_assert_int_eq(hello_classify(hello.data, 0), FIRST_BYTES_NONE);
    for (size_t record = 1; record < 3 * hello.length; record *= 3) {
        struct buffer wire =
            in_records(hello.data + RECORD_HEADER, hello.length - RECORD_HEADER, record);
        size_t length = 1;
        while (length < wire.length && hello_classify(wire.data, length) == FIRST_BYTES_PARTIAL)
            length++;
        ck_assert_uint_eq(length, wire.length);
        ck_assert_int_eq(hello_classify(wire.data, length), FIRST_BYTES_HELLO);
        buffer_clear(&wire);
    }
    buffer_clear(&hello);
}
END_TEST

START_TEST(what_a_server_could_act_on_twice_is_never_replayed)
{
    struct buffer hello = real_hello();
    buffer_add(&hello, "\x17", 1); /* the first byte of early data */
    ck_assert_int_eq(hello_classify(hello.data, hello.length), FIRST_BYTES_OTHER);
    ck_assert_int_eq(hello_classify(BYTES("P")), FIRST_BYTES_OTHER);
    ck_assert_int_eq(hello_classify(BYTES("\x16\x02")), FIRST_BYTES_OTHER);
    ck_assert_int_eq(hello_classify(BYTES("\x16\x03\x01\0\0")), FIRST_BYTES_OTHER);
    ck_assert_int_eq(hello_classify(BYTES("\x16\x03\x01\0\x04\x02")), FIRST_BYTES_OTHER);
    /* The record holds more than the hello. */
    ck_assert_int_eq(hello_classify(BYTES("\x16\x03\x01\0\x09\x01\0\0\x01x")), FIRST_BYTES_OTHER);
    buffer_clear(&hello);
}
END_TEST

START_TEST(no_more_than_the_limit_is_ever_kept)
{
    static char message[HELLO_MAX_BYTES] = {1};
    const size_t longest = HELLO_MAX_BYTES - 2 * RECORD_HEADER - 1;
    for (size_t length = longest; length <= longest + 1; length++) {
        message[2] = (char)((length - 4) >> 8);
        message[3] = (char)(length - 4);
        struct buffer wire = in_records(message, length, 16384);
        ck_assert_int_eq(hello_classify(wire.data, wire.length),
                         length == longest ? FIRST_BYTES_HELLO : FIRST_BYTES_OTHER);
        buffer_clear(&wire);
    }
    ck_assert_int_eq(hello_classify(BYTES("\x16\x03\x01\x40\0\x01\xff\xff\xff")),
                     FIRST_BYTES_OTHER);
}
END_TEST

void hello_tests(TCase *tests)
{
    tcase_add_test(tests, a_hello_is_whole_at_its_last_byte_however_it_spans_records);
    tcase_add_test(tests, what_a_server_could_act_on_twice_is_never_replayed);
    tcase_add_test(tests, no_more_than_the_limit_is_ever_kept);
}
