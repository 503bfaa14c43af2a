/* The client side of TLS, for apilb's own requests. Relayed connections never come here. */
#ifndef APILB_NET_TLS_H
#define APILB_NET_TLS_H

#include "base/buffer.h"
#include "base/failure.h"
#include "base/host.h"

/* Whom we trust and who we are. It starts with neither. */
struct tls *tls_new(void);
void tls_free(struct tls *tls);

/* Both take PEM, and keep what they had on failure. Empty buffers remove it. */
bool tls_set_authorities(struct tls *tls, const struct buffer *pem, struct error *error);
bool tls_set_identity(struct tls *tls, const struct buffer *certificate, const struct buffer *key,
                      struct error *error);
bool tls_has_authorities(const struct tls *tls);
bool tls_has_identity(const struct tls *tls);
/* Each authority's SHA-256 in hex, one a line. */
const struct buffer *tls_fingerprints(const struct tls *tls);
/* When the last authority expires, and when our certificate does; 0 if there is none. */
int64_t tls_authorities_expiry(const struct tls *tls);
int64_t tls_identity_expiry(const struct tls *tls);
/* The common name in our certificate; empty if there is none. */
struct host_text tls_identity_name(const struct tls *tls);

#define TLS_MAX_NAMES 7

struct tls_peer {
    bool verify;   /* needs authorities */
    bool lenient;  /* goes on after verification has failed; excludes `identify` */
    bool identify; /* sends our certificate, though never to a server that isn't verified */
    const char *sni;
    /* DNS names or IPs, of which the certificate must have one. There may be gaps. */
    const char *names[TLS_MAX_NAMES];
    struct address_text address; /* the IP that is dialled, or empty */
    const char *client_name;     /* what the node's clients verify, or NULL */
};

/* A connection over `fd`, which it doesn't own. `peer` is copied. NULL for want of memory. */
struct tls_session *tls_session_new(struct tls *tls, int fd, const struct tls_peer *peer);
void tls_session_free(struct tls_session *session);

/* While these are pending, wait for *interest. A read of 0 bytes is the end of the stream. */
enum progress tls_handshake(struct tls_session *session, short *interest, struct failure *failure);
enum progress tls_write(struct tls_session *session, const void *bytes, size_t length,
                        short *interest, struct failure *failure);
enum progress tls_read(struct tls_session *session, void *bytes, size_t *length, short *interest,
                       struct failure *failure);
/* After a handshake: fills in `certificate`, and unless that is valid, `error`. */
void tls_session_judge(const struct tls_session *session, struct failure *failure);
bool tls_session_lacks_address(const struct tls_session *session);
/* When the first certificate of the server's chain expires; 0 if that was not examined. */
int64_t tls_session_expiry(const struct tls_session *session);
/* Whether a certificate that was verified has since left its dates. */
bool tls_session_is_outdated(const struct tls_session *session, int64_t wall_now);
/* Whether its ClientHello had these 32 random bytes. */
bool tls_sent_random(const struct tls_session *session, const void *random);
/* From the socket, handshake included. */
uint64_t tls_bytes_received(const struct tls_session *session);

#endif
