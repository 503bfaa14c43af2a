/* Gives the local apiserver a certificate that names 127.0.0.1. It loads one without a restart. */
#include "base/text.h"
#include "cli/adopt/adopt.h"
#include "config/yaml_edit.h"
#include "config/yaml_tree.h"
#include "os/clock.h"
#include "os/program.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <unistd.h>

#define LOOPBACK "127.0.0.1"
/* The apiserver looks at its files every minute, if it is told of no change. */
#define LOAD_TIMEOUT (75 * SECOND)
#define POLL_INTERVAL (250 * MILLISECOND)

static bool is_served(const struct node_view *node, bool *lacks_name, struct error *error)
{
    return api_serves_loopback(node->pools->upstream, &node->apiserver, lacks_name, error) ||
           error_wrap(error, "this node's apiserver");
}

/* Reads the live key and certificate, which must belong together. */
static bool read_pair(const char *directory, struct reissue *reissue, struct error *error)
{
    struct change *key = &reissue->key, *certificate = &reissue->certificate;
    struct tls *tls = tls_new();
    bool good =
        (tls || error_set(error, "out of memory")) &&
        change_read(key, path_join(directory, "apiserver.key").text, error) == FILE_READ &&
        change_read(certificate, path_join(directory, "apiserver.crt").text, error) == FILE_READ &&
        (tls_set_identity(tls, &certificate->before, &key->before, error) ||
         error_wrap(error, "%s", certificate->path.text));
    tls_free(tls);
    return good;
}

void reissue_repair(const struct config *config)
{
    struct reissue live = {0};
    struct change *const pair[] = {&live.key, &live.certificate};
    struct error ignored;
    bool is_whole = read_pair(path_beside(config->kubeconfig, "pki").text, &live, &ignored);
    for (size_t i = 0; i < COUNT(pair); i++) {
        const char *path = pair[i]->path.text;
        struct path copy = adopt_backup_path(path);
        if (!is_whole && pair[i]->existed &&
            file_read(copy.text, CONFIG_MAX_BYTES, &pair[i]->after, &ignored) == FILE_READ &&
            change_make(pair[i], &ignored))
            terminal_say("An earlier run was cut short, so %s is put back.", path);
        change_clear(pair[i]);
    }
}

/* Adds each name of the live certificate to `settings`, and finds this node's address among them.
 */
static bool keep_names(const struct buffer *pem, struct buffer *settings, struct address *own,
                       struct error *error)
{
    BIO *bytes = BIO_new_mem_buf(pem->data, (int)pem->length);
    X509 *certificate = bytes ? PEM_read_bio_X509(bytes, NULL, NULL, NULL) : NULL;
    GENERAL_NAMES *names =
        certificate ? X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL) : NULL;
    bool good = names || error_set(error, "it is no certificate with names");
    for (int i = 0; good && i < sk_GENERAL_NAME_num(names); i++) {
        int type;
        const ASN1_STRING *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &type);
        struct host_text name = {""};
        struct address address;
        if (type == GEN_DNS)
            text_copy(name.text, MIN((size_t)ASN1_STRING_length(value) + 1, sizeof name.text),
                      (const char *)ASN1_STRING_get0_data(value));
        int length = type == GEN_IPADD ? ASN1_STRING_length(value) : 0;
        if (length == 4 || length == 16)
            inet_ntop(length == 4 ? AF_INET : AF_INET6, ASN1_STRING_get0_data(value), name.text,
                      sizeof name.text);
        if (!own->family && address_from_ip(name.text, 0, &address) &&
            !address_is_loopback(&address) && socket_is_local(&address))
            *own = address;
        good =
            !name.text[0] || yaml_edit_append(settings, "apiServer", "certSANs", name.text, error);
    }
    GENERAL_NAMES_free(names);
    X509_free(certificate);
    BIO_free(bytes);
    return good && (own->family || error_set(error, "it names no address of this node"));
}

static bool plan_from(const struct node_view *node, const struct node *kubeadm,
                      struct reissue *reissue, struct error *error)
{
    const char *directory = node_get(kubeadm, "certificatesDir")->text;
    struct path authority = path_join(directory, "ca.key");
    struct address own = {0};
    if (access(authority.text, F_OK) != 0)
        return error_set(error,
                         "there is no %s, so the CA is external: have it issue one that does, and "
                         "run adopt again",
                         authority.text);
    if (!read_pair(directory, reissue, error))
        return false;
    reissue->key.keeps_copy = reissue->certificate.keeps_copy = true;
    if (!keep_names(&reissue->certificate.before, &reissue->settings, &own, error))
        return error_wrap(error, "%s", reissue->certificate.path.text);
    /* Without these, kubeadm would look for a default route and a container runtime. */
    json_write(&reissue->local,
               json_pack("{s:s, s:s, s:{s:s}, s:{s:s, s:s}}", "apiVersion",
                         node_get(kubeadm, "apiVersion")->text, "kind", "InitConfiguration",
                         "localAPIEndpoint", "advertiseAddress", address_format_ip(&own).text,
                         "nodeRegistration", "name", adopt_node_name(node), "criSocket",
                         "unix:///dev/null"),
               0);
    return yaml_edit_append(&reissue->settings, "apiServer", "certSANs", LOOPBACK, error);
}

bool reissue_plan(const struct node_view *node, struct reissue *reissue, struct error *error)
{
    bool lacks_name;
    if (is_served(node, &lacks_name, error))
        return true;
    if (!lacks_name)
        return false;
    struct api api = api_at(node->pools->upstream, &node->apiserver, "kubernetes");
    json_t *object = api_call(&api, "GET", KUBEADM_CONFIG_PATH, NULL, error);
    const char *text = json_text_of(json_object_get(object, "data"), KUBEADM_CONFIG_KEY);
    struct tree *tree = *text ? tree_new("kubeadm-config", text, strlen(text), error) : NULL;
    if (!*text && (object || api.status == 403 || api.status == 404))
        error_set(error, "kubeadm did not make this cluster: add that address with the tool that "
                         "did, and run adopt again");
    buffer_printf(&reissue->settings, "%s", text);
    bool good = tree && plan_from(node, tree_root(tree), reissue, error);
    tree_free(tree);
    json_decref(object);
    return good || error_wrap(error, "the apiserver's certificate must name " LOOPBACK);
}

static bool run_kubeadm(struct reissue *reissue, const char *work, struct error *error)
{
    static const char *const authority[] = {"ca.crt", "ca.key"};
    struct path config = path_join(work, "kubeadm.yaml");
    for (size_t i = 0; i < COUNT(authority); i++)
        if (symlink(path_beside(reissue->key.path.text, authority[i]).text,
                    path_join(work, authority[i]).text) != 0)
            return error_set(error, "%s: %s", work, strerror(errno));
    if (!yaml_edit_set(&reissue->settings, "certificatesDir", work, error))
        return false;
    buffer_printf(&reissue->settings, "---\n%s", reissue->local.data ? reissue->local.data : "");
    return file_rewrite(config.text, 0600, &reissue->settings, error) &&
           program_run((const char *[]){"kubeadm", "init", "phase", "certs", "apiserver",
                                        "--config", config.text, NULL},
                       NULL, NULL, error) &&
           file_read(path_join(work, "apiserver.key").text, CONFIG_MAX_BYTES, &reissue->key.after,
                     error) == FILE_READ &&
           file_read(path_join(work, "apiserver.crt").text, CONFIG_MAX_BYTES,
                     &reissue->certificate.after, error) == FILE_READ;
}

/* kubeadm issues one only where there is none, so it gets a directory of its own. */
static bool issue(struct reissue *reissue, struct error *error)
{
    struct path work = path_beside(reissue->key.path.text, "apilb.XXXXXX");
    struct error ignored;
    if (!mkdtemp(work.text))
        return error_set(error, "%s: %s", work.text, strerror(errno));
    bool good = run_kubeadm(reissue, work.text, error);
    program_run((const char *[]){"rm", "-r", "--", work.text, NULL}, NULL, NULL, &ignored);
    return good;
}

/* Between the two writes, the apiserver keeps the pair that it has loaded. */
bool reissue_carry_out(const struct node_view *node, struct reissue *reissue, struct error *error)
{
    bool lacks_name;
    if (!issue(reissue, error) || !change_make(&reissue->key, error) ||
        !change_make(&reissue->certificate, error))
        return false;
    for (usec deadline = clock_now() + LOAD_TIMEOUT; interrupt_check(error);
         usleep(POLL_INTERVAL)) {
        if (is_served(node, &lacks_name, error))
            return true;
        if (clock_now() >= deadline)
            return error_wrap(error, "%s was not taken up", reissue->certificate.path.text);
    }
    return false;
}
