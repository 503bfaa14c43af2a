/* The reader of the file helper's messages. However the stream is cut up, what it accepts is within
 * its limits, and is exactly what was sent. The first byte picks the direction and the cuts. */
#include "fuzz.h"

#include "files/message.h"

#include <fcntl.h>
#include <unistd.h>

static void check(const struct message *message, bool request, struct buffer *accepted)
{
    const struct message_header *header = &message->header;
    const struct buffer *body = &message->body;
    REQUIRE(body->length == header->length && body->data && !body->data[body->length]);
    if (!request)
        REQUIRE(header->type >= MESSAGE_PATH && header->type < MESSAGE_TYPES);
    else if (header->type == MESSAGE_VERDICT)
        REQUIRE(body->length < sizeof(struct error));
    else
        REQUIRE(header->type == MESSAGE_WRITE || (header->type == MESSAGE_RELOAD && !body->length));
    REQUIRE(message_encode(accepted, header->type, header->id, body->data, body->length));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct message message = {0};
    struct buffer accepted = {0};
    enum message_progress progress = MESSAGE_INCOMPLETE;
    int ends[2];
    if (!size)
        return 0;
    bool request = data[0] % 2 == 0;
    size_t step = 1 + data[0] / 2 * 8;
    REQUIRE(pipe2(ends, O_NONBLOCK) == 0);
    for (size_t at = 1; at < size && progress == MESSAGE_INCOMPLETE; at += step) {
        REQUIRE(write(ends[1], data + at, MIN(step, size - at)) > 0);
        while ((progress = request
                               ? message_receive_request(&message, ends[0])
                               : message_receive_reply(&message, ends[0])) == MESSAGE_COMPLETE) {
            check(&message, request, &accepted);
            message_clear(&message);
        }
        REQUIRE(message.body.length <= (request ? MESSAGE_MAX_WRITE : HOSTS_MAX_BYTES));
    }
    REQUIRE(accepted.length < size);
    REQUIRE(!accepted.length || memcmp(accepted.data, data + 1, accepted.length) == 0);
    REQUIRE(progress == MESSAGE_CLOSED || 1 + accepted.length + message.received == size);
    message_clear(&message);
    buffer_clear(&accepted);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
