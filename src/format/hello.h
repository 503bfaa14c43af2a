/* Tells whether a client's first bytes are safe to replay: a TLS ClientHello, and nothing else. */
#ifndef APILB_FORMAT_HELLO_H
#define APILB_FORMAT_HELLO_H

#include "policy/plan/dial.h"

#define HELLO_MAX_BYTES ((size_t)32 * 1024) /* with its framing; a longer one is not replayed */

/* Looks only at the framing. The hello may span records. */
enum first_bytes hello_classify(const void *bytes, size_t length);
/* The 32 random bytes of a ClientHello, or NULL unless they are in its first record. */
const void *hello_random(const void *bytes, size_t length);

#endif
