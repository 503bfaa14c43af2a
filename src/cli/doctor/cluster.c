#include "sources/cluster.h"
#include "cli/doctor/doctor.h"
#include "format/endpoints.h"
#include "upstream/credentials.h"

#include <string.h>

#define CLUSTER_INFO_PATH "/api/v1/namespaces/kube-public/configmaps/cluster-info"

/* The caller clears the reply, whose status is 0 if none came. */
static struct http_result get(struct doctor *doctor, const struct patient *server, const char *path,
                              enum scheme scheme)
{
    struct request request;
    struct fetch fetch;
    request_prepare(&request, &doctor->context, doctor->apiservers.pool, server->host.name,
                    &server->host.address, scheme);
    request.http.path = path;
    request.http.body_limit = JSON_MAX_BYTES;
    request.http.timeout = DOCTOR_TIMEOUT;
    fetch_start(&fetch, doctor->context.loop, &request.http);
    fetch_await(&fetch, doctor->context.loop);
    if (fetch.result.failure.kind != FAILURE_NONE)
        fetch.result.reply.status = 0;
    return fetch.result;
}

static bool list_slices(struct doctor *doctor, const struct patient *server,
                        struct address_set *set)
{
    struct buffer path = {0};
    struct error ignored;
    discovery_slices_path(NULL, &path);
    if (!buffer_printf(&path, "&resourceVersion=0"))
        return false;
    struct http_reply reply = get(doctor, server, path.data, SCHEME_NODE).reply;
    struct slices *slices = reply.status == 200 ? slices_new() : NULL;
    bool listed = slices &&
                  slices_load(slices, reply.body.data, reply.body.length, NULL, &ignored) &&
                  slices_addresses(slices, set, &ignored);
    slices_free(slices);
    http_reply_clear(&reply);
    buffer_clear(&path);
    return listed;
}

static bool get_endpoints(struct doctor *doctor, const struct patient *server,
                          struct address_set *set)
{
    struct http_result result = get(doctor, server, ENDPOINTS_PATH, SCHEME_NODE);
    struct error *error = &result.failure.error;
    int status = result.reply.status;
    bool got = status == 200 &&
               endpoints_parse(result.reply.body.data, result.reply.body.length, NULL, set, error);
    http_reply_clear(&result.reply);
    if (status == 401) {
        doctor_find(doctor, FINDING_FAULT, "discovery is refused: %s rejects the credentials (401)",
                    doctor_label(server).text);
        doctor_advise(
            doctor, "they have expired, or are another cluster's: renew %s, or join the node again",
            doctor->context.config->kubeconfig);
    } else if (status == 403) {
        doctor_find(doctor, FINDING_FAULT,
                    "discovery is refused: this user may read neither the "
                    "EndpointSlice nor the Endpoints of default/kubernetes (403)");
        doctor_advise(doctor,
                      "use kubelet's own kubeconfig, or bind this user to the role in rbac.yaml, "
                      "which comes with apilb; or set `discovery: off`");
    } else if (!got) {
        if (status && status != 200)
            error_set(error, "it answered %d", status);
        doctor_find(doctor, FINDING_FAULT, "discovery fails at %s: %s", doctor_label(server).text,
                    error->text);
        doctor_advise(doctor,
                      "see that apiserver's log; if it is no apiserver, set `discovery: off`");
    }
    return got;
}

static void examine_discovery(struct doctor *doctor, const struct patient *server)
{
    const struct credentials *credentials = doctor->context.credentials;
    struct address_set set;
    if (!doctor->context.config->discovery || !tls_has_authorities(credentials->tls) ||
        !credentials_has_identity(credentials))
        return;
    bool watches = list_slices(doctor, server, &set);
    if (!watches && !get_endpoints(doctor, server, &set))
        return;
    doctor_find(doctor, FINDING_GOOD, "discovery works by %s, and lists %zu apiserver%s",
                watches ? "the EndpointSlice" : "polling Endpoints", set.count,
                set.count == 1 ? "" : "s");
    doctor_admit_advertised(doctor, &set);
}

/* kubeadm writes cluster-info's server into a new kubelet.conf, whatever address was joined. A
 * cluster that kubeadm didn't make has none, which is no finding. */
static void examine_cluster_info(struct doctor *doctor, const struct patient *server)
{
    struct error ignored;
    struct http_reply reply = get(doctor, server, CLUSTER_INFO_PATH, SCHEME_ANONYMOUS).reply;
    json_t *root = reply.status == 200
                       ? json_parse_object(reply.body.data, reply.body.length, &ignored)
                       : NULL;
    const char *text = json_text_of(json_object_get(root, "data"), "kubeconfig");
    struct kubeconfig *info = kubeconfig_new("cluster-info", text, strlen(text), &ignored);
    if (info)
        tls_set_authorities(doctor->public_ca, &info->ca.data, &ignored);
    if (info && info->has_server && doctor_is_apilb(doctor, &info->server)) {
        doctor_find(doctor, FINDING_GOOD,
                    "cluster-info points at apilb, so joining nodes will too");
    } else if (info && info->has_server) {
        doctor_find(doctor, FINDING_FAULT,
                    "cluster-info bypasses apilb: kubeadm join will give kubelet its server, %s",
                    host_format(&info->server).text);
        doctor_advise(
            doctor,
            "set `server: https://%s` with `kubectl -n kube-public edit configmap cluster-info`, "
            "or join with a --discovery-file that does",
            doctor_front_door(doctor).text);
    }
    kubeconfig_free(info);
    json_decref(root);
    http_reply_clear(&reply);
}

void doctor_examine_cluster(struct doctor *doctor)
{
    const struct ward *ward = &doctor->apiservers;
    for (size_t i = 0; i < ward->count; i++) {
        if (!doctor_is_usable(&ward->patients[i]))
            continue;
        examine_discovery(doctor, &ward->patients[i]);
        examine_cluster_info(doctor, &ward->patients[i]);
        return;
    }
}
