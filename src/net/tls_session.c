/* One TLS connection: its set-up, handshake, reads and writes. */
#include "net/tls_private.h"

#include <errno.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

/* OpenSSL skips some messages without returning, for as long as a server cares to send them. */
#define HANDSHAKE_MAX_BYTES ((size_t)256 * 1024)

static SSL_CTX *new_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || tls_ran_out_of_memory()) {
        SSL_CTX_free(context); /* it may lack ciphers */
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_security_level(context, 1); /* Go accepts RSA keys of 1,024 bits */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    /* So that an endless run of records with no data can't keep us inside SSL_read(). */
    SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* Like Go, let an intermediate be the authority. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return context;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL sets the type */
static long limit_handshake(BIO *bio, int operation, const char *bytes UNUSED, size_t length UNUSED,
                            int number UNUSED, long long_number UNUSED, int result,
                            size_t *processed UNUSED)
{
    return operation == BIO_CB_READ && BIO_number_read(bio) > HANDSHAKE_MAX_BYTES ? -1 : result;
}

static bool set_up(struct tls_session *session, struct tls *tls, int fd,
                   const struct tls_peer *peer)
{
    struct address literal;
    if (!tls->context && !(tls->context = new_context()))
        return false;
    SSL *ssl = session->ssl = SSL_new(tls->context);
    if (!ssl || !SSL_set_fd(ssl, fd) || !SSL_set_app_data(ssl, session))
        return false;
    SSL_set_connect_state(ssl);
    session->valid_until = INT64_MAX;
    if (peer->sni && !address_from_ip(peer->sni, 0, &literal) &&
        !SSL_set_tlsext_host_name(ssl, peer->sni))
        return false;
    if (!peer->verify)
        return true;

    for (size_t i = 0; i < TLS_MAX_NAMES; i++)
        if (peer->names[i] && peer->names[i][0])
            buffer_add(&session->names, peer->names[i], strlen(peer->names[i]) + 1);
    session->lenient = peer->lenient;
    session->address = peer->address;
    if (peer->client_name && !(session->client_name = strdup(peer->client_name)))
        return false;
    SSL_set_verify(ssl, SSL_VERIFY_PEER, tls_on_verify);
    if (session->names.failed || !SSL_set1_verify_cert_store(ssl, tls->authorities))
        return false;
    return !peer->identify || peer->lenient || !tls->certificate ||
           SSL_use_cert_and_key(ssl, tls->certificate, tls->key, tls->chain, 1) == 1;
}

struct tls_session *tls_session_new(struct tls *tls, int fd, const struct tls_peer *peer)
{
    struct tls_session *session = calloc(1, sizeof *session);
    tls_clear_errors();
    if (session && set_up(session, tls, fd, peer) && !tls_ran_out_of_memory())
        return session;
    tls_session_free(session);
    ERR_clear_error();
    return NULL;
}

void tls_session_free(struct tls_session *session)
{
    if (!session)
        return;
    SSL_free(session->ssl);
    buffer_clear(&session->names);
    free(session->client_name);
    free(session);
}

/* The two sides share no version, cipher or key exchange, or the server wants a client certificate
 * that we lack. The node's clients may fare better. */
static bool is_incompatibility(int reason)
{
    return reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE ||
           reason == SSL_R_TLSV1_ALERT_PROTOCOL_VERSION ||
           reason == SSL_R_TLSV1_ALERT_INSUFFICIENT_SECURITY ||
           reason == SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED ||
           reason == SSL_R_UNSUPPORTED_PROTOCOL || reason == SSL_R_NO_PROTOCOLS_AVAILABLE ||
           reason == SSL_R_NO_CIPHERS_AVAILABLE || reason == SSL_R_NO_SUITABLE_GROUPS ||
           reason == SSL_R_WRONG_SIGNATURE_TYPE;
}

/* Call with errno and the error queue cleared before the operation. */
static enum progress interpret(const struct tls_session *session, int result, short *interest,
                               struct failure *failure)
{
    int cause = tls_ran_out_of_memory() ? ENOMEM : errno,
        kind = SSL_get_error(session->ssl, result);
    unsigned long code = ERR_peek_last_error();
    ERR_clear_error();
    if (kind == SSL_ERROR_NONE)
        return PROGRESS_DONE;
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        *interest = kind == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE;
        return PROGRESS_PENDING;
    }
    if (cause == ENOMEM || (kind == SSL_ERROR_SYSCALL && cause))
        return failure_from_errno(failure, cause);
    if (kind != SSL_ERROR_SSL)
        return failure_set(failure, FAILURE_BROKEN, "it closed the connection");
    if (ERR_GET_REASON(code) == SSL_R_CERTIFICATE_VERIFY_FAILED && session->verify_error) {
        failure_set(failure, FAILURE_UNTRUSTED, "");
        tls_session_judge(session, failure);
        return PROGRESS_FAILED;
    }
    const char *reason = ERR_reason_error_string(code);
    failure_set(failure,
                is_incompatibility(ERR_GET_REASON(code)) ? FAILURE_INCOMPATIBLE : FAILURE_BROKEN,
                reason ? reason : "unknown error");
    error_wrap(&failure->error, "TLS");
    return PROGRESS_FAILED;
}

enum progress tls_handshake(struct tls_session *session, short *interest, struct failure *failure)
{
    BIO *socket = SSL_get_rbio(session->ssl);
    tls_clear_errors();
    BIO_set_callback_ex(socket, limit_handshake);
    int result = SSL_do_handshake(session->ssl);
    BIO_set_callback_ex(socket, NULL);
    /* It may go on without a name that it could not compare, or without our certificate. */
    if (tls_ran_out_of_memory())
        return failure_from_errno(failure, ENOMEM);
    if (BIO_number_read(socket) <= HANDSHAKE_MAX_BYTES)
        return interpret(session, result, interest, failure);
    failure_set(failure, FAILURE_BROKEN, "");
    error_set(&failure->error, "its TLS handshake is larger than the limit of %zu KiB",
              HANDSHAKE_MAX_BYTES / 1024);
    return PROGRESS_FAILED;
}

enum progress tls_write(struct tls_session *session, const void *bytes, size_t length,
                        short *interest, struct failure *failure)
{
    tls_clear_errors();
    return interpret(session, SSL_write(session->ssl, bytes, (int)length), interest, failure);
}

enum progress tls_read(struct tls_session *session, void *bytes, size_t *length, short *interest,
                       struct failure *failure)
{
    tls_clear_errors();
    int result = SSL_read(session->ssl, bytes, (int)*length);
    *length = result > 0 ? (size_t)result : 0;
    if (result <= 0 && SSL_get_error(session->ssl, result) == SSL_ERROR_ZERO_RETURN)
        return PROGRESS_DONE;
    return interpret(session, result, interest, failure);
}

bool tls_sent_random(const struct tls_session *session, const void *random)
{
    unsigned char sent[SSL3_RANDOM_SIZE];
    return SSL_get_client_random(session->ssl, sent, sizeof sent) == sizeof sent &&
           memcmp(sent, random, sizeof sent) == 0;
}

uint64_t tls_bytes_received(const struct tls_session *session)
{
    return BIO_number_read(SSL_get_rbio(session->ssl));
}
