/* Judges a server's certificate as Go, and so kubelet, does. */
#include "net/tls_private.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <time.h>

#define MAX_SIGNATURE_CHECKS 100 /* in the search for a chain, as in Go */

static int64_t unix_time(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

int64_t tls_certificate_expiry(const X509 *certificate)
{
    return certificate ? unix_time(X509_get0_notAfter(certificate)) : 0;
}

static struct tls_session *session_of(const X509_STORE_CTX *store)
{
    return SSL_get_app_data(
        X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
}

/* Like Go, this goes by name and signature. OpenSSL would take the first CA of the issuer's name
 * whose key identifier does not differ, and try no other. */
int tls_is_issued_by(X509_STORE_CTX *store, X509 *certificate, X509 *issuer)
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
int tls_on_verify(int good, X509_STORE_CTX *store)
{
    struct tls_session *session = session_of(store);
    X509 *certificate = X509_STORE_CTX_get_current_cert(store);
    if (!good && go_accepts(store, certificate))
        return 1;
    if (good) {
        session->valid_from = MAX(session->valid_from, unix_time(X509_get0_notBefore(certificate)));
        session->valid_until = MIN(session->valid_until, tls_certificate_expiry(certificate));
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
