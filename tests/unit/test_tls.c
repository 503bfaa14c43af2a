/* Our TLS client against OpenSSL's server, with certificates made here. */
#include "unit.h"

#include "net/tls.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <time.h>
#include <unistd.h>

#define DAY 86400L

struct identity {
    X509 *certificate;
    EVP_PKEY *key;
    struct buffer pem; /* the key, then the certificate, as kubelet keeps them */
};

static struct identity authority, intermediate, stranger, server, expired, node;
static struct tls *tls;

static void issue(struct identity *identity, const char *name, const struct identity *issuer,
                  const char *alternative_names, long lifetime)
{
    X509 *certificate = identity->certificate = X509_new();
    X509_NAME *subject = X509_NAME_new();
    identity->key = EVP_EC_gen("P-256");
    X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const unsigned char *)name, -1, -1, 0);
    X509_set_version(certificate, X509_VERSION_3);
    X509_set_subject_name(certificate, subject);
    X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate));
    X509_gmtime_adj(X509_getm_notBefore(certificate), -10 * DAY);
    X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime);
    X509_set_pubkey(certificate, identity->key);
    X509_EXTENSION *extension =
        alternative_names ? X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, alternative_names)
                          : X509V3_EXT_conf_nid(NULL, NULL, NID_basic_constraints, "CA:TRUE");
    ck_assert(X509_add_ext(certificate, extension, -1));
    ck_assert(X509_sign(certificate, issuer->key, EVP_sha256()));
    X509_EXTENSION_free(extension);
    X509_NAME_free(subject);

    BIO *out = BIO_new(BIO_s_mem());
    char *bytes;
    PEM_write_bio_PrivateKey(out, identity->key, NULL, NULL, 0, NULL, NULL);
    PEM_write_bio_X509(out, certificate);
    long length = BIO_get_mem_data(out, &bytes);
    buffer_add(&identity->pem, bytes, (size_t)length);
    BIO_free(out);
}

/* All of it lasts until the test's process ends. */
static void set_up(void)
{
    struct error error;
    tls = tls_new(); /* first, or OpenSSL would keep its own allocator */
    issue(&authority, "authority", &authority, NULL, 9 * DAY);
    issue(&intermediate, "intermediate", &authority, NULL, 5 * DAY);
    issue(&stranger, "stranger", &stranger, "DNS:kubernetes", DAY);
    issue(&server, "common.name", &intermediate, "DNS:kubernetes,IP:192.0.2.1", DAY);
    issue(&expired, "expired", &intermediate, "DNS:kubernetes", -DAY);
    issue(&node, "node", &authority, "DNS:node", 2 * DAY);
    ck_assert_msg(tls_set_authorities(tls, &intermediate.pem, &error), "%s", error.text);
    ck_assert_msg(tls_set_identity(tls, &node.pem, &node.pem, &error), "%s", error.text);
}

static int accept_anyone(int good, X509_STORE_CTX *store)
{
    (void)good;
    (void)store;
    return 1;
}

struct meeting {
    struct failure failure;
    bool saw_certificate, saw_sni, lacked_memory;
};

/* After the handshake, the server says a word and hangs up with no close_notify. */
static void hear_out(struct tls_session *session, SSL *ssl, struct failure *failure)
{
    struct buffer heard = {0};
    ck_assert(SSL_write(ssl, "ok", 2) == 2 && shutdown(SSL_get_fd(ssl), SHUT_WR) == 0);
    for (bool ended = false; !ended;) {
        char bytes[16];
        size_t length = sizeof bytes;
        short interest;
        enum progress progress = tls_read(session, bytes, &length, &interest, failure);
        ck_assert_msg(progress != PROGRESS_FAILED, "%s", failure->error.text);
        buffer_add(&heard, bytes, length);
        ended = progress == PROGRESS_DONE && !length;
    }
    ck_assert_str_eq(heard.data, "ok");
    buffer_clear(&heard);
}

/* The allocation of this number fails, in the client's answer to the server's first flight. */
static struct meeting meet_short_of_memory(const struct identity *serving, struct tls_peer peer,
                                           size_t allocation)
{
    struct meeting meeting = {0};
    int fds[2];
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    SSL *ssl = SSL_new(context);
    ck_assert(SSL_use_cert_and_key(ssl, serving->certificate, serving->key, NULL, 1));
    SSL_set_verify(ssl, SSL_VERIFY_PEER, accept_anyone);
    SSL_set_fd(ssl, fds[1]);

    struct tls_session *session = tls_session_new(tls, fds[0], &peer);
    short interest;
    ck_assert(tls_handshake(session, &interest, &meeting.failure) == PROGRESS_PENDING);
    SSL_accept(ssl);
    fail_allocations(allocation, 1);
    enum progress progress = tls_handshake(session, &interest, &meeting.failure);
    meeting.lacked_memory = allow_allocations();
    ck_assert(progress != PROGRESS_PENDING);
    SSL_accept(ssl);
    meeting.saw_certificate = SSL_get0_peer_certificate(ssl) != NULL;
    meeting.saw_sni = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name) != NULL;
    if (progress == PROGRESS_DONE) {
        tls_session_judge(session, &meeting.failure);
        hear_out(session, ssl, &meeting.failure);
    }
    tls_session_free(session);
    SSL_free(ssl);
    SSL_CTX_free(context);
    close(fds[0]);
    close(fds[1]);
    return meeting;
}

static struct meeting meet(const struct identity *serving, struct tls_peer peer)
{
    return meet_short_of_memory(serving, peer, SIZE_MAX);
}

static struct tls_peer named(const char *name)
{
    return (struct tls_peer){.verify = true, .identify = true, .sni = name, .names = {NULL, name}};
}

START_TEST(a_server_is_verified_by_name_or_ip_under_an_intermediate_alone)
{
    set_up();
    struct meeting by_name = meet(&server, named("kubernetes"));
    struct meeting by_ip = meet(&server, named("192.0.2.1"));
    ck_assert_msg(by_name.failure.kind == FAILURE_NONE, "%s", by_name.failure.error.text);
    ck_assert_msg(by_ip.failure.kind == FAILURE_NONE, "%s", by_ip.failure.error.text);
    ck_assert(by_name.saw_certificate && by_name.saw_sni && !by_ip.saw_sni);
}
END_TEST

START_TEST(our_certificate_never_reaches_an_unverified_server)
{
    static const struct {
        const struct identity *serving;
        const char *name, *reason;
    } examples[] = {
        {&stranger, "kubernetes", "fails verification"},
        {&expired, "kubernetes", "expired"},
        {&server, "192.0.2.2", "not valid for 192.0.2.2"},
        {&server, "common.name", "not valid for"},
        {&server, NULL, "not valid for"},
    };
    set_up();
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct meeting meeting = meet(examples[i].serving, named(examples[i].name));
        ck_assert(meeting.failure.kind == FAILURE_UNTRUSTED && !meeting.saw_certificate);
        assert_contains(meeting.failure.error.text, examples[i].reason);
    }
    struct meeting unverified = meet(&stranger, (struct tls_peer){.identify = true});
    ck_assert(unverified.failure.kind == FAILURE_NONE && !unverified.saw_certificate);
}
END_TEST

START_TEST(a_half_written_or_mismatched_file_leaves_the_old_credentials)
{
    struct error error;
    set_up();
    struct buffer bundle = repeated(authority.pem.data, "", 0, stranger.pem.data);
    bundle.length -= 40;
    ck_assert(!tls_set_authorities(tls, &bundle, &error));
    ck_assert(!tls_set_identity(tls, &node.pem, &stranger.pem, &error));
    assert_contains(error.text, "does not match");
    ck_assert(meet(&server, named("kubernetes")).saw_certificate);
    ck_assert_int_lt(llabs(tls_identity_expiry(tls) - (time(NULL) + 2 * DAY)), DAY / 2);

    bundle.length += 40;
    ck_assert(tls_set_authorities(tls, &bundle, &error));
    ck_assert_uint_eq(tls_fingerprints(tls)->length, 2 * (64 + 1));
    ck_assert_int_lt(llabs(tls_authorities_expiry(tls) - (time(NULL) + 9 * DAY)), DAY / 2);
    ck_assert(meet(&stranger, named("kubernetes")).saw_certificate);
    buffer_clear(&bundle);
}
END_TEST

START_TEST(want_of_memory_neither_blames_a_server_nor_hides_our_certificate)
{
    struct tls_peer peer = named("kubernetes");
    struct meeting meeting;
    size_t allocation = 0;
    peer.client_name = "192.0.2.1";
    set_up();
    meet(&server, peer);
    do {
        meeting = meet_short_of_memory(&server, peer, allocation);
        ck_assert_msg(meeting.failure.kind == FAILURE_LOCAL ||
                          (meeting.failure.kind == FAILURE_NONE && !meeting.failure.certificate &&
                           meeting.saw_certificate),
                      "allocation %zu: %s", allocation, meeting.failure.error.text);
        allocation += 3; /* there are thousands, and each step of the handshake makes several */
    } while (meeting.lacked_memory);
    ck_assert_uint_gt(allocation, 100);
}
END_TEST

void tls_tests(TCase *tests)
{
    tcase_add_test(tests, a_server_is_verified_by_name_or_ip_under_an_intermediate_alone);
    tcase_add_test(tests, our_certificate_never_reaches_an_unverified_server);
    tcase_add_test(tests, a_half_written_or_mismatched_file_leaves_the_old_credentials);
    tcase_add_test(tests, want_of_memory_neither_blames_a_server_nor_hides_our_certificate);
}
