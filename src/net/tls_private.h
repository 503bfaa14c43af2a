/* What tls.c, tls_verify.c and tls_session.c share with each other alone. */
#ifndef APILB_NET_TLS_PRIVATE_H
#define APILB_NET_TLS_PRIVATE_H

#include "net/tls.h"

#include <openssl/ssl.h>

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

/* tls.c. Clears errno, OpenSSL's queue of errors, and the record of a failed allocation. */
void tls_clear_errors(void);
bool tls_ran_out_of_memory(void);

/* tls_verify.c. In Unix seconds; 0 for NULL. */
int64_t tls_certificate_expiry(const X509 *certificate);
/* OpenSSL's callbacks for finding an issuer, and for each certificate of a chain. */
int tls_is_issued_by(X509_STORE_CTX *store, X509 *certificate, X509 *issuer);
int tls_on_verify(int good, X509_STORE_CTX *store);

#endif
