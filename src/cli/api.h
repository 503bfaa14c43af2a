/* Blocking calls to the Kubernetes API, for the commands that change the cluster. */
#ifndef APILB_CLI_API_H
#define APILB_CLI_API_H

#include "cli/fetch.h"
#include "cli/node.h"

#define SYSTEM_CONFIGMAPS "/api/v1/namespaces/kube-system/configmaps"
#define KUBEADM_CONFIG_PATH SYSTEM_CONFIGMAPS "/kubeadm-config"
#define KUBEADM_CONFIG_KEY "ClusterConfiguration"
#define CLUSTER_INFO_PATH "/api/v1/namespaces/kube-public/configmaps/cluster-info"
#define ADOPTED_LABEL "apilb/adopted"

struct api {
    struct upstream upstream; /* its routes are not used */
    struct host server;
    struct host_text name; /* that the server's certificate must hold */
    /* Of the last call. The status is 0 if there was no reply. */
    int status;
    enum certificate_fault certificate;
};

/* With an administrator's kubeconfig: --kubeconfig, $KUBECONFIG, kubeadm's admin.conf or
 * ~/.kube/config. Close it even if it fails to open. */
bool api_open(struct api *api, struct flags flags, struct error *error);
void api_close(struct api *api);
/* Calls to `server` with borrowed credentials. A NULL `name` is the server's own. Don't close it.
 */
struct api api_at(const struct upstream *upstream, const struct host *server, const char *name);

/* The object in the reply, or NULL. It releases `body`, which may be NULL. PATCH merges. */
json_t *api_call(struct api *api, const char *method, const char *path, json_t *body,
                 struct error *error);
/* The same, for a caller that has no use for the reply. */
bool api_send(struct api *api, const char *method, const char *path, json_t *body,
              struct error *error);
/* Whether that apiserver answers a client that verifies 127.0.0.1. If not, *lacks_name tells
 * whether its certificate is the cause. */
bool api_serves_loopback(const struct upstream *upstream, const struct host *server,
                         bool *lacks_name, struct error *error);
/* Lists a collection in pages. */
bool api_each(struct api *api, const char *path, void (*visit)(const json_t *item, void *owner),
              void *owner, struct error *error);
/* The addresses that the cluster lists for its apiservers. */
bool api_list_servers(struct api *api, struct address_set *servers, struct error *error);
/* A member of the object's metadata, or "". */
const char *api_metadata(const json_t *object, const char *key);

#endif
