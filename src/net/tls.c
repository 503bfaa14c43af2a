#include "net/tls.h"

#include <errno.h>
#include <event2/event.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* OpenSSL skips some messages without returning, for as long as a server cares to send them. */
#define HANDSHAKE_MAX_BYTES ((size_t)256 * 1024)
#define MAX_SIGNATURE_CHECKS 100 /* in the search for a chain, as in Go */

struct tls {
    SSL_CTX *context; /* made when first needed: it is most of our memory */
    X509_STORE *authorities;
    struct buffer fingerprints;
    int64_t authorities_expiry;
    X509 *certificate;
    STACK_OF(X509) * chain;
    EVP_PKEY *key;
};

struct tls_session {
    SSL *ssl;
    struct buffer names; /* each ends in a NUL */
    char *client_name;
    struct address_text address;
    bool lenient, lacks_client_name, lacks_address;
    unsigned signature_checks;
    int verify_error;                /* the first */
    int64_t valid_from, valid_until; /* of the whole chain */
};

/* OpenSSL reports a failed allocation as a bad signature, an internal error or not at all. */
static bool out_of_memory;

static void *on_realloc(void *old, size_t size, const char *file UNUSED, int line UNUSED)
{
    if (!size)
        free(old);
    void *memory = size ? realloc(old, size) : NULL;
    out_of_memory |= size && !memory;
    return memory;
}

static void *on_malloc(size_t size, const char *file, int line)
{
    return on_realloc(NULL, size, file, line);
}

static void on_free(void *memory, const char *file UNUSED, int line UNUSED)
{
    free(memory);
}

static void clear_errors(void)
{
    ERR_clear_error();
    errno = 0;
    out_of_memory = false;
}

struct tls *tls_new(void)
{
    CRYPTO_set_mem_functions(on_malloc, on_realloc, on_free);
    return calloc(1, sizeof(struct tls));
}

static void drop_identity(struct tls *tls)
{
    X509_free(tls->certificate);
    sk_X509_pop_free(tls->chain, X509_free);
    EVP_PKEY_free(tls->key);
    tls->certificate = NULL;
    tls->chain = NULL;
    tls->key = NULL;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    X509_STORE_free(tls->authorities);
    buffer_clear(&tls->fingerprints);
    drop_identity(tls);
    free(tls);
}

/* Without this, an encrypted key would prompt on the terminal. */
static int refuse_password(char *password, int size, int writing UNUSED, void *argument UNUSED)
{
    memset(password, 0, (size_t)size);
    return -1;
}

/* Editors on Windows put a byte order mark in front. */
static BIO *open_pem(const struct buffer *pem)
{
    size_t skip = pem->length >= 3 && memcmp(pem->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return pem->length ? BIO_new_mem_buf(pem->data + skip, (int)(pem->length - skip)) : NULL;
}

/* NULL if there is none, or if the last is cut short, as in a file that is half written. Like Go,
 * it skips a whole block that is damaged, but only in a bundle: a chain starts with its leaf. */
static STACK_OF(X509) * read_certificates(const struct buffer *pem, bool bundle)
{
    STACK_OF(X509) *all = sk_X509_new_null();
    BIO *input = open_pem(pem);
    bool whole = false;
    for (bool more = all && input; more && !out_of_memory;) {
        ERR_clear_error();
        size_t left = BIO_ctrl_pending(input);
        X509 *each = PEM_read_bio_X509(input, NULL, refuse_password, NULL);
        int reason = ERR_GET_REASON(ERR_peek_last_error());
        whole = !each && reason == PEM_R_NO_START_LINE;
        if (each && !(more = sk_X509_push(all, each)))
            X509_free(each);
        else if (!each)
            more =
                bundle && !whole && reason != PEM_R_BAD_END_LINE && BIO_ctrl_pending(input) < left;
    }
    if (!whole || sk_X509_num(all) <= 0) {
        sk_X509_pop_free(all, X509_free);
        all = NULL;
    }
    BIO_free(input);
    ERR_clear_error();
    return all;
}

static int64_t unix_time(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

static int64_t expiry(const X509 *certificate)
{
    return certificate ? unix_time(X509_get0_notAfter(certificate)) : 0;
}

static bool add_fingerprint(struct buffer *out, const X509 *certificate)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length;
    if (!X509_digest(certificate, EVP_sha256(), digest, &length))
        return false;
    for (unsigned i = 0; i < length; i++)
        buffer_printf(out, "%02x", digest[i]);
    return buffer_add(out, "\n", 1);
}

static struct tls_session *session_of(const X509_STORE_CTX *store)
{
    return SSL_get_app_data(
        X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
}

/* Like Go, this goes by name and signature. OpenSSL would take the first CA of the issuer's name
 * whose key identifier does not differ, and try no other. */
static int is_issued_by(X509_STORE_CTX *store, X509 *certificate, X509 *issuer)
{
    if (X509_NAME_cmp(X509_get_issuer_name(certificate), X509_get_subject_name(issuer)) != 0 ||
        ++session_of(store)->signature_checks > MAX_SIGNATURE_CHECKS)
        return false;
    ERR_set_mark();
    EVP_PKEY *key = X509_get0_pubkey(issuer);
    bool issued = key && X509_verify(certificate, key) == 1;
    ERR_pop_to_mark();
    return issued;
}

bool tls_set_authorities(struct tls *tls, const struct buffer *pem, struct error *error)
{
    X509_STORE *store = NULL;
    struct buffer fingerprints = {0};
    int64_t last_expiry = 0;
    clear_errors();
    if (pem->length) {
        STACK_OF(X509) *all = read_certificates(pem, true);
        if (!all)
            return error_set(error, out_of_memory ? "out of memory"
                                                  : "the CA is not a whole PEM certificate");
        bool good = (store = X509_STORE_new()) != NULL;
        if (good)
            X509_STORE_set_check_issued(store, is_issued_by);
        for (int i = 0; good && i < sk_X509_num(all); i++) {
            X509 *each = sk_X509_value(all, i);
            good = X509_STORE_add_cert(store, each) && add_fingerprint(&fingerprints, each);
            last_expiry = MAX(last_expiry, expiry(each));
        }
        sk_X509_pop_free(all, X509_free);
        if (!good || out_of_memory) {
            X509_STORE_free(store);
            buffer_clear(&fingerprints);
            return error_set(error, "out of memory");
        }
    }
    X509_STORE_free(tls->authorities);
    buffer_clear(&tls->fingerprints);
    tls->authorities = store;
    tls->fingerprints = fingerprints;
    tls->authorities_expiry = last_expiry;
    return true;
}

bool tls_set_identity(struct tls *tls, const struct buffer *certificate, const struct buffer *key,
                      struct error *error)
{
    if (!certificate->length && !key->length) {
        drop_identity(tls);
        return true;
    }
    clear_errors();
    struct tls read = {.chain = read_certificates(certificate, false)};
    BIO *input = open_pem(key);
    read.certificate = read.chain ? sk_X509_shift(read.chain) : NULL;
    read.key = input ? PEM_read_bio_PrivateKey(input, NULL, refuse_password, NULL) : NULL;
    BIO_free(input);

    const char *fault = NULL;
    if (!read.certificate)
        fault = "the client certificate is not a whole PEM certificate";
    else if (!read.key)
        fault = "the client key is not an unencrypted PEM key";
    else if (X509_check_private_key(read.certificate, read.key) != 1)
        fault = "the client key does not match the client certificate";
    if (out_of_memory)
        fault = "out of memory";
    ERR_clear_error();
    drop_identity(fault ? &read : tls);
    if (fault)
        return error_set(error, "%s", fault);
    tls->certificate = read.certificate;
    tls->chain = read.chain;
    tls->key = read.key;
    return true;
}

bool tls_has_authorities(const struct tls *tls)
{
    return tls->authorities;
}

bool tls_has_identity(const struct tls *tls)
{
    return tls->certificate;
}

const struct buffer *tls_fingerprints(const struct tls *tls)
{
    return &tls->fingerprints;
}

int64_t tls_authorities_expiry(const struct tls *tls)
{
    return tls->authorities_expiry;
}

int64_t tls_identity_expiry(const struct tls *tls)
{
    return expiry(tls->certificate);
}

struct host_text tls_identity_name(const struct tls *tls)
{
    struct host_text name = {""};
    const X509_NAME *subject = tls->certificate ? X509_get_subject_name(tls->certificate) : NULL;
    int index = subject ? X509_NAME_get_index_by_NID(subject, NID_commonName, -1) : -1;
    const ASN1_STRING *text =
        index < 0 ? NULL : X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index));
    if (text)
        memcpy(name.text, ASN1_STRING_get0_data(text),
               MIN((size_t)ASN1_STRING_length(text), sizeof name.text - 1));
    return name;
}

/* Like Go, and so like kubelet, this ignores the common name. */
static bool has_name(X509 *certificate, const char *name)
{
    unsigned flags = X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;
    return X509_check_ip_asc(certificate, name, 0) == 1 ||
           X509_check_host(certificate, name, 0, flags, NULL) == 1;
}

static bool has_any_name(X509 *certificate, const struct buffer *names)
{
    for (size_t at = 0; at < names->length; at += strlen(names->data + at) + 1)
        if (has_name(certificate, names->data + at))
            return true;
    return false;
}

/* OpenSSL takes a leaf that has its issuer's name and no key identifier to be self-signed. */
static bool is_named_like_its_ca(X509_STORE_CTX *store, X509 *leaf)
{
    X509 *ca = NULL;
    bool issued = X509_STORE_CTX_get1_issuer(&ca, store, leaf) == 1 && X509_check_ca(ca) == 1 &&
                  X509_get_ext_by_NID(ca, NID_name_constraints, -1) < 0 &&
                  X509_cmp_timeframe(NULL, X509_get0_notBefore(ca), X509_get0_notAfter(ca)) == 0;
    X509_free(ca);
    return issued;
}

/* Whether Go accepts what OpenSSL has objected to. Of a certificate's purpose, it checks only the
 * extended key usage, and lets "any" stand for a server. */
static bool go_accepts(X509_STORE_CTX *store, X509 *certificate)
{
    int error = X509_STORE_CTX_get_error(store);
    if (error == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT)
        return is_named_like_its_ca(store, certificate);
    return error == X509_V_ERR_INVALID_PURPOSE &&
           (X509_STORE_CTX_get_error_depth(store) == 0 || X509_check_ca(certificate)) &&
           (X509_get_extended_key_usage(certificate) & (XKU_SSL_SERVER | XKU_ANYEKU));
}

/* The name is checked here, inside the handshake, before our certificate would be sent. */
static int on_verify(int good, X509_STORE_CTX *store)
{
    struct tls_session *session = session_of(store);
    X509 *certificate = X509_STORE_CTX_get_current_cert(store);
    if (!good && go_accepts(store, certificate))
        return 1;
    if (good) {
        session->valid_from = MAX(session->valid_from, unix_time(X509_get0_notBefore(certificate)));
        session->valid_until = MIN(session->valid_until, expiry(certificate));
    }
    if (good && X509_STORE_CTX_get_error_depth(store) == 0) {
        session->lacks_client_name =
            session->client_name && !has_name(certificate, session->client_name);
        session->lacks_address = X509_check_ip_asc(certificate, session->address.text, 0) != 1;
        if (!(good = has_any_name(certificate, &session->names)))
            X509_STORE_CTX_set_error(store, X509_V_ERR_HOSTNAME_MISMATCH);
    }
    if (!good && !session->verify_error)
        session->verify_error = X509_STORE_CTX_get_error(store);
    return good || session->lenient;
}

static SSL_CTX *new_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || out_of_memory) {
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
    SSL_set_verify(ssl, SSL_VERIFY_PEER, on_verify);
    if (session->names.failed || !SSL_set1_verify_cert_store(ssl, tls->authorities))
        return false;
    return !peer->identify || peer->lenient || !tls->certificate ||
           SSL_use_cert_and_key(ssl, tls->certificate, tls->key, tls->chain, 1) == 1;
}

struct tls_session *tls_session_new(struct tls *tls, int fd, const struct tls_peer *peer)
{
    struct tls_session *session = calloc(1, sizeof *session);
    clear_errors();
    if (session && set_up(session, tls, fd, peer) && !out_of_memory)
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

static bool is_unknown_issuer(int error)
{
    return error == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
           error == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN ||
           error == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT ||
           error == X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE;
}

void tls_session_judge(const struct tls_session *session, struct failure *failure)
{
    int error = session->verify_error;
    if (error == X509_V_ERR_HOSTNAME_MISMATCH) {
        failure->certificate = CERTIFICATE_NAME;
        error_set(&failure->error, "its certificate is not valid for %s",
                  session->names.length ? session->names.data : "any name");
    } else if (error) {
        bool dates = error == X509_V_ERR_CERT_HAS_EXPIRED || error == X509_V_ERR_CERT_NOT_YET_VALID;
        failure->certificate = dates ? CERTIFICATE_DATES : CERTIFICATE_ISSUER;
        error_set(&failure->error, "its certificate fails verification: %s",
                  is_unknown_issuer(error) ? "it is not signed by the CA that this node has"
                                           : X509_verify_cert_error_string(error));
    } else if (session->lacks_client_name) {
        failure->certificate = CERTIFICATE_CLIENT_NAME;
        error_set(&failure->error,
                  "its certificate is not valid for %s, which this node's clients dial",
                  session->client_name);
    }
}

bool tls_session_lacks_address(const struct tls_session *session)
{
    return session->lacks_address;
}

int64_t tls_session_expiry(const struct tls_session *session)
{
    return session->valid_until == INT64_MAX ? 0 : session->valid_until;
}

bool tls_session_is_outdated(const struct tls_session *session, int64_t wall_now)
{
    return !session->verify_error &&
           (wall_now < session->valid_from || wall_now > session->valid_until);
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
    int cause = out_of_memory ? ENOMEM : errno, kind = SSL_get_error(session->ssl, result);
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
    clear_errors();
    BIO_set_callback_ex(socket, limit_handshake);
    int result = SSL_do_handshake(session->ssl);
    BIO_set_callback_ex(socket, NULL);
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
    clear_errors();
    return interpret(session, SSL_write(session->ssl, bytes, (int)length), interest, failure);
}

enum progress tls_read(struct tls_session *session, void *bytes, size_t *length, short *interest,
                       struct failure *failure)
{
    clear_errors();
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
