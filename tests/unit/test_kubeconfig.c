/* Kubeconfigs and static-pod manifests. */
#include "unit.h"

#include "config/kubeconfig.h"
#include "config/manifest.h"

#include <stdio.h>

#define PATH "/etc/kubernetes/kubelet.conf"

/* The chosen cluster is on line 5 and the chosen user on line 8, each after a decoy. */
static struct kubeconfig *try_with(const char *cluster, const char *user, struct error *error)
{
    char text[1024];
    snprintf(
        text, sizeof text,
        "current-context: c\n"
        "contexts: [{name: b, context: {cluster: j}}, {name: c, context: {cluster: k, user: u}}]\n"
        "clusters:\n- {name: j, cluster: {server: 'https://decoy'}}\n"
        "- {name: k, cluster: {%s}}\n"
        "users:\n- {name: t, user: {token: decoy}}\n"
        "- {name: u, user: {%s}}\n",
        cluster, user);
    return kubeconfig_new(PATH, text, strlen(text), error);
}

static struct kubeconfig *with(const char *cluster, const char *user)
{
    struct error error;
    struct kubeconfig *kubeconfig = try_with(cluster, user, &error);
    ck_assert_msg(kubeconfig, "%s", error.text);
    return kubeconfig;
}

START_TEST(the_file_that_kubeadm_writes_is_understood)
{
    struct buffer text = source_file("tests/samples/kubelet.conf");
    struct error error;
    struct kubeconfig *kubeconfig = kubeconfig_new(PATH, text.data, text.length, &error);
    ck_assert_msg(kubeconfig, "%s", error.text);
    assert_address(&kubeconfig->server.address, "127.0.0.1:6443");
    assert_contains(kubeconfig->ca.data.data, "-----END CERTIFICATE-----");
    ck_assert_str_eq(kubeconfig->key.path, "/var/lib/kubelet/pki/kubelet-client-current.pem");
    ck_assert_str_eq(kubeconfig->certificate.path, kubeconfig->key.path);
    ck_assert(kubeconfig->has_server && !kubeconfig->unsupported);
    kubeconfig_free(kubeconfig);
    buffer_clear(&text);
}
END_TEST

START_TEST(inline_data_and_token_files_win_as_in_client_go)
{
    struct kubeconfig *kubeconfig =
        with("certificate-authority: ca, certificate-authority-data: Y2E=",
             "client-certificate: pki/crt, client-certificate-data: '', client-key: /key, "
             "client-key-data: a2V5, token: inline, tokenFile: ./token");
    ck_assert_str_eq(kubeconfig->ca.data.data, "ca");
    ck_assert_str_eq(kubeconfig->certificate.path, "/etc/kubernetes/pki/crt");
    ck_assert_str_eq(kubeconfig->key.data.data, "key");
    ck_assert_str_eq(kubeconfig->token.path, "/etc/kubernetes/token");
    ck_assert(!kubeconfig->ca.path && !kubeconfig->key.path && kubeconfig->token.data.length);
    kubeconfig_free(kubeconfig);
}
END_TEST

START_TEST(a_plugin_is_reported_only_if_there_is_nothing_else)
{
    static const struct example examples[] = {
        {"exec: {command: aws}", "exec"},         {"auth-provider: {name: oidc}", "auth-provider"},
        {"username: a, password: b", "username"}, {"exec: {command: aws}, token: t", NULL},
        {"exec: null, as-user-extra: {}", NULL},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct kubeconfig *kubeconfig = with("", examples[i].input);
        ck_assert_pstr_eq(kubeconfig->unsupported, examples[i].expected);
        kubeconfig_free(kubeconfig);
    }
}
END_TEST

START_TEST(a_server_that_cannot_be_a_seed_spoils_nothing_else)
{
    static const struct example examples[] = {
        {"server: ' HTTPS://Api.Example.com/ '", "api.example.com:443"},
        {"server: 'https://rancher/k8s/clusters/c-1'", ""},
        {"server: 'http://localhost:8080'", ""},
        {"server: 'https://0.0.0.0:6443'", ""},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct kubeconfig *kubeconfig = with(examples[i].input, "token: \"secret\\n\"");
        ck_assert(kubeconfig->has_server == (examples[i].expected[0] != '\0'));
        if (kubeconfig->has_server)
            assert_text(host_format(&kubeconfig->server).text, examples[i].expected);
        ck_assert_str_eq(kubeconfig->token.data.data, "secret");
        kubeconfig_free(kubeconfig);
    }
}
END_TEST

START_TEST(sparse_files_give_what_they_have)
{
    struct error error;
    struct kubeconfig *kubeconfig = kubeconfig_new(PATH, "", 0, &error);
    ck_assert(kubeconfig && !kubeconfig->has_server);
    kubeconfig_free(kubeconfig);
    kubeconfig = kubeconfig_new(PATH, BYTES("kind: ' config '"), &error);
    ck_assert(kubeconfig && !kubeconfig->has_server);
    kubeconfig_free(kubeconfig);

    kubeconfig = kubeconfig_new(PATH,
                                BYTES("clusters:\n- name: ''\n  cluster:\n    server: https://a\n"
                                      "    insecure-skip-tls-verify: true\n"
                                      "    tls-server-name: Kubernetes\n"
                                      "contexts: null\ncurrent-context: ''\n"
                                      "users: [{name: u, user: {token: not-chosen}}]\n"),
                                &error);
    ck_assert(kubeconfig && kubeconfig->has_server);
    ck_assert_str_eq(kubeconfig->tls_server_name, "kubernetes");
    ck_assert(!kubeconfig->token.data.length);
    kubeconfig_free(kubeconfig);
}
END_TEST

START_TEST(a_broken_structure_is_named)
{
    static const struct example examples[] = {
        {"-----BEGIN CERTIFICATE-----", "is not a kubeconfig"},
        {"kind: ConfigMap", "its kind is not Config"},
        {"\ncurrent-context: c", PATH ":2: there is no context named \"c\""},
        {"contexts: [{name: a}, {name: b}]", "set current-context"},
        {"contexts: [{context: {cluster: k}}]", "no cluster named \"k\""},
        {"current-context: c\ncontexts:\n- name: c\n- name: c", ":4: context has the same name"},
        {"clusters: {a: b}", "must be in a list"},
        {"clusters: [{cluster: a}]", "must be a mapping"},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct error error;
        ck_assert(!kubeconfig_new(PATH, examples[i].input, strlen(examples[i].input), &error));
        assert_contains(error.text, examples[i].expected);
    }
}
END_TEST

START_TEST(a_broken_credential_is_named_and_never_quoted)
{
    static const struct example examples[] = {
        {"client-key-data: 'secret!'", ":8: client-key-data is not valid base64"},
        {"token: \"secret\\r\\nX-Forged: 1\"", ":8: token must be one line"},
        {"token: [secret]", "single value"},
        {"token: *secret", "no anchor"},
        {"token: !secret a", "tag"},
        {"client-certificate: secret", "no client-key"},
    };
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct error error;
        ck_assert(!try_with("", examples[i].input, &error));
        assert_contains(error.text, examples[i].expected);
        assert_lacks(error.text, "secret");
    }
}
END_TEST

static bool load_every_field(struct error *error)
{
    struct kubeconfig *kubeconfig =
        try_with("server: &a a, tls-server-name: *a, certificate-authority: ca",
                 "<<: {token: t}, client-certificate-data: Y3J0, client-key: key", error);
    bool loaded = kubeconfig != NULL;
    kubeconfig_free(kubeconfig);
    return loaded;
}

START_TEST(no_memory_never_gives_a_partial_kubeconfig)
{
    assert_survives_no_memory(load_every_field);
}
END_TEST

START_TEST(a_manifest_tells_where_the_apiserver_will_listen)
{
    static const struct example examples[] = {
        {"{command: [/usr/bin/kube-apiserver]}", "0.0.0.0:6443"},
        {"{command: [kube-apiserver], args: [--bind-address, '::']}", "[::]:6443"},
        {"{name: sidecar}, {image: 'k8s/kube-apiserver:v1', args: [--secure-port=1]}", "0.0.0.0:1"},
        {"{command: [sh, -c, 'exec kube-apiserver --bind-address=\"192.0.2.1\"']}",
         "192.0.2.1:6443"},
        {"{command: [kube-apiserver, --bind-address=$(HOST_IP)]}", NULL},
        {"{command: [kube-apiserver-healthcheck, --log=/var/kube-apiserver]}", NULL},
        {"{image: kube-apiserver, command: [sleep]}", NULL},
        {"{command: [kube-apiserver", NULL},
    };
    struct address address;
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct buffer text = repeated("{kind: Pod, spec: {hostNetwork: true, containers: [",
                                      examples[i].input, 1, "]}}");
        bool found = manifest_apiserver_address(text.data, text.length, &address);
        ck_assert_msg(found == (examples[i].expected != NULL), "%s", text.data);
        if (examples[i].expected)
            assert_address(&address, examples[i].expected);
        buffer_clear(&text);
    }

    struct buffer text = source_file("tests/samples/kube-apiserver.yaml");
    ck_assert(manifest_apiserver_address(text.data, text.length, &address));
    assert_address(&address, "0.0.0.0:7443");
    ck_assert(!manifest_apiserver_address(text.data, text.length - strlen(" true\n"), &address));
    buffer_clear(&text);
}
END_TEST

void kubeconfig_tests(TCase *tests)
{
    tcase_add_test(tests, the_file_that_kubeadm_writes_is_understood);
    tcase_add_test(tests, inline_data_and_token_files_win_as_in_client_go);
    tcase_add_test(tests, a_plugin_is_reported_only_if_there_is_nothing_else);
    tcase_add_test(tests, a_server_that_cannot_be_a_seed_spoils_nothing_else);
    tcase_add_test(tests, sparse_files_give_what_they_have);
    tcase_add_test(tests, a_broken_structure_is_named);
    tcase_add_test(tests, a_broken_credential_is_named_and_never_quoted);
    tcase_add_test(tests, no_memory_never_gives_a_partial_kubeconfig);
    tcase_add_test(tests, a_manifest_tells_where_the_apiserver_will_listen);
}
