/* The ClientHello's framing. Only a whole hello, with nothing after it, may be replayed, and a
 * verdict never goes back as more bytes arrive. */
#include "fuzz.h"

#include "format/hello.h"

#define PREFIXES 40

/* The plain way: join the records, then look at the message. */
static bool is_one_hello(const uint8_t *data, size_t size)
{
    static uint8_t message[HELLO_MAX_BYTES];
    size_t length = 0;
    if (size >= HELLO_MAX_BYTES)
        return false;
    while (size) {
        size_t record = size < 5 ? 0 : (size_t)(data[3] << 8 | data[4]);
        if (!record || record > 16384 || record > size - 5 || data[0] != 22 || data[1] != 3)
            return false;
        memcpy(message + length, data + 5, record);
        length += record;
        data += 5 + record;
        size -= 5 + record;
    }
    return length >= 4 && message[0] == 1 &&
           length - 4 == (size_t)(message[1] << 16 | message[2] << 8 | message[3]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum first_bytes whole = hello_classify(data, size);
    REQUIRE((whole == FIRST_BYTES_HELLO) == is_one_hello(data, size));
    REQUIRE((whole == FIRST_BYTES_NONE) == !size);
    for (size_t length = 1; length < size; length += 1 + size / PREFIXES)
        REQUIRE(hello_classify(data, length) == FIRST_BYTES_PARTIAL || whole == FIRST_BYTES_OTHER);
    return 0;
}
