/* Kubeconfigs and static-pod manifests: a mistake names its line, and a result keeps its promises.
 */
#include "fuzz.h"

#include "config/kubeconfig.h"
#include "config/manifest.h"

#define PATH "/etc/kubernetes/kubelet.conf"

static bool check_material(const struct material *material)
{
    REQUIRE(!material->path || (!material->data.length && material->path[0] == '/'));
    return material->path || material->data.length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {""};
    struct kubeconfig *kubeconfig = kubeconfig_new(PATH, (const char *)data, size, &error);
    if (kubeconfig) {
        check_material(&kubeconfig->ca);
        bool has_token = check_material(&kubeconfig->token);
        bool has_certificate = check_material(&kubeconfig->certificate);
        REQUIRE(has_certificate == check_material(&kubeconfig->key));
        REQUIRE(!kubeconfig->unsupported || (!has_token && !has_certificate));
        REQUIRE(!kubeconfig->token.data.length || !strpbrk(kubeconfig->token.data.data, "\r\n"));
        REQUIRE(!kubeconfig->has_server || kubeconfig->server.address.port);
        REQUIRE(!kubeconfig->tls_server_name || kubeconfig->tls_server_name[0]);
    } else {
        REQUIRE(fuzz_names_a_line(&error, PATH));
    }
    kubeconfig_free(kubeconfig);

    struct address address;
    if (manifest_apiserver_address((const char *)data, size, &address))
        REQUIRE(address.family != AF_UNSPEC && address.port);
    return 0;
}
