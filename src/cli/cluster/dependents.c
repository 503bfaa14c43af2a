/* What stands in the way of the move, and what still needs the old endpoint. */
#include "base/text.h"
#include "cli/cluster/cluster.h"
#include "config/yaml_tree.h"

#include <ctype.h>
#include <string.h>

#define MAX_OLD_HOSTS 128

struct search {
    const struct cluster *cluster;
    unsigned *count;
    struct host hosts[MAX_OLD_HOSTS]; /* old ones, with port 0 */
    size_t host_count;
    bool is_apiserver; /* an old endpoint is an apiserver's own address */
    const char *kind, *part;
};

static void visit_node(const json_t *node, void *owner)
{
    const struct search *search = owner;
    const json_t *labels = json_object_get(json_object_get(node, "metadata"), "labels");
    if (strcmp(json_text_of(labels, ADOPTED_LABEL), "true") == 0)
        return;
    terminal_say("Node %s is not adopted: run `apilb adopt` there.", api_metadata(node, "name"));
    ++*search->count;
}

bool dependents_list_nodes(struct cluster *cluster, unsigned *count, struct error *error)
{
    return api_each(&cluster->api, "/api/v1/nodes", visit_node,
                    &(struct search){.cluster = cluster, .count = count}, error);
}

void dependents_list_certificates(struct cluster *cluster, unsigned *count)
{
    for (size_t i = 0; i < cluster->servers.count; i++) {
        struct host server = {.address = cluster->servers.items[i]};
        struct error error;
        bool lacks_name;
        if (api_serves_loopback(&cluster->api.upstream, &server, &lacks_name, &error))
            continue;
        if (lacks_name)
            terminal_say("The certificate of %s lacks 127.0.0.1: run `apilb adopt` on its node.",
                         host_format(&server).text);
        else
            terminal_say("An apiserver's certificate is not checked: %s.", error.text);
        ++*count;
    }
}

static bool continues_host(char next, char after, bool is_ipv6)
{
    return isalnum((unsigned char)next) || next == '-' || (is_ipv6 && next == ':') ||
           (next == '.' && isalnum((unsigned char)after));
}

/* As a whole word, so that 192.0.2.10 is not found in 192.0.2.100. */
static bool text_names(const char *text, const char *host)
{
    bool is_ipv6 = strchr(host, ':');
    for (const char *at = text; (at = strcasestr(at, host)); at++) {
        const char *end = at + strlen(host);
        if ((at == text || !continues_host(at[-1], *at, is_ipv6)) &&
            (!*end || !continues_host(end[0], end[1], is_ipv6)))
            return true;
    }
    return false;
}

/* jansson limits the depth. */
static bool names(json_t *value, const char *host) /* NOLINT(misc-no-recursion) */
{
    const char *key;
    json_t *each;
    size_t i;
    json_object_foreach (value, key, each)
        if (names(each, host))
            return true;
    json_array_foreach (value, i, each)
        if (names(each, host))
            return true;
    return json_is_string(value) && text_names(json_string_value(value), host);
}

/* The record and kubeadm-config keep the old name on purpose. Running pods are listed, beside their
 * workloads, since one keeps its old settings until it is replaced. */
static bool is_skipped(const struct search *search, const json_t *object)
{
    const json_t *metadata = json_object_get(object, "metadata");
    const char *name = json_text_of(metadata, "name"),
               *tier = json_text_of(json_object_get(metadata, "labels"), "tier"),
               *phase = json_text_of(json_object_get(object, "status"), "phase");
    if (strcmp(search->kind, "ConfigMap") == 0)
        return strcmp(json_text_of(metadata, "namespace"), "kube-system") == 0 &&
               (strcmp(name, RECORD_NAME) == 0 || strcmp(name, "kubeadm-config") == 0);
    return strcmp(search->kind, "Pod") == 0 &&
           (strcmp(phase, "Succeeded") == 0 || strcmp(phase, "Failed") == 0 ||
            (search->is_apiserver && strcmp(tier, "control-plane") == 0));
}

static void visit_object(const json_t *object, void *owner)
{
    const struct search *search = owner;
    const char *name = api_metadata(object, "name");
    bool provides = strstr(name, "kube-vip") || strstr(name, "keepalived");
    for (size_t i = 0; i < search->host_count && !is_skipped(search, object); i++) {
        struct host_text host = node_verified_name(&search->hosts[i], NULL);
        if (!names(json_object_get(object, search->part), host.text))
            continue;
        terminal_say("%s %s/%s %s %s.", search->kind, api_metadata(object, "namespace"), name,
                     provides ? "is not counted, since it seems to provide" : "names", host.text);
        *search->count += !provides;
    }
}

static void add_host(struct search *search, struct host host)
{
    host.address.port = 0;
    if (host_find(search->hosts, search->host_count, &host) == search->host_count &&
        search->host_count < MAX_OLD_HOSTS)
        search->hosts[search->host_count++] = host;
}

static bool is_apiserver(const struct search *search, struct address address)
{
    const struct address_set *servers = &search->cluster->servers;
    address.port = servers->items->port;
    return address_set_has(servers, &address);
}

/* Adds the addresses that it stands for, but for those that outlive a VIP. Returns how many. */
static unsigned add_addresses(struct search *search, const struct host *host, const char *service)
{
    struct address_set set = {0};
    unsigned added = 0;
    node_resolve(&search->cluster->api.upstream, host, &set);
    for (const struct address *each = set.items; each < set.items + set.count; each++) {
        if (address_is_loopback(each) || is_apiserver(search, *each) ||
            strcmp(address_format_ip(each).text, service) == 0)
            continue;
        add_host(search, (struct host){.address = *each});
        added++;
    }
    return added;
}

static void add_endpoint(struct search *search, const char *endpoint)
{
    struct host host;
    if (!setting_parse_endpoint(endpoint, &host) || node_is_loopback(&host))
        return;
    search->is_apiserver |= is_apiserver(search, host.address);
    add_host(search, host);
    add_addresses(search, &host, "");
}

/* A client can use the VIP only by a name or an address that the certificates hold. */
static void add_certified(struct search *search, struct api *api)
{
    const json_t *data = json_object_get(search->cluster->settings[SETTING_KUBEADM].object, "data");
    const char *text = json_text_of(data, KUBEADM_CONFIG_KEY);
    struct error ignored;
    struct tree *tree = tree_new("", text, strlen(text), &ignored);
    json_t *service = api_call(api, "GET", SERVICE_PATH, NULL, &ignored);
    const struct node *list =
        tree ? node_get(node_get(tree_root(tree), "apiServer"), "certSANs") : NULL;
    for (size_t i = 0; list && i < list->count; i++) {
        struct host host;
        if (setting_parse_endpoint(list->items[i]->text, &host) &&
            strcmp(host.name, "kubernetes") != 0 && !text_after(host.name, "kubernetes.default") &&
            add_addresses(search, &host,
                          json_text_of(json_object_get(service, "spec"), "clusterIP")))
            add_host(search, host);
    }
    json_decref(service);
    tree_free(tree);
}

bool dependents_list_objects(struct cluster *cluster, unsigned *count, struct error *error)
{
    static const struct {
        const char *kind, *path, *part;
    } kinds[] = {
        {"ConfigMap", "/api/v1/configmaps", "data"},
        {"DaemonSet", "/apis/apps/v1/daemonsets", "spec"},
        {"Deployment", "/apis/apps/v1/deployments", "spec"},
        {"StatefulSet", "/apis/apps/v1/statefulsets", "spec"},
        {"CronJob", "/apis/batch/v1/cronjobs", "spec"},
        {"Pod", "/api/v1/pods", "spec"},
    };
    struct search search = {.cluster = cluster, .count = count};
    const char *kubeadm = cluster->settings[SETTING_KUBEADM].endpoint.text;
    add_endpoint(&search, kubeadm);
    if (search.host_count) {
        terminal_say("ConfigMap kube-system/kubeadm-config names %s.", kubeadm);
        ++*count;
    }
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        add_endpoint(&search, cluster->settings[i].endpoint.text);
        add_endpoint(&search, setting_recorded(cluster, &cluster->settings[i]));
    }
    add_certified(&search, &cluster->api);
    for (size_t i = 0; i < search.host_count; i++)
        terminal_say("Searching for %s.", node_verified_name(&search.hosts[i], NULL).text);
    if (!search.host_count)
        terminal_say("kubeadm's settings know of no old endpoint, so none is searched for.");
    for (size_t i = 0; i < COUNT(kinds) && search.host_count; i++) {
        search.kind = kinds[i].kind;
        search.part = kinds[i].part;
        if (!api_each(&cluster->api, kinds[i].path, visit_object, &search, error))
            return false;
    }
    return true;
}
