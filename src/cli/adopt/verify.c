/* Whether kubelet would work through apilb, and then whether it does. */
#include "base/text.h"
#include "cli/adopt/adopt.h"
#include "os/clock.h"
#include "os/owners.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POLL_INTERVAL (250 * MILLISECOND)

struct lease_reply {
    struct failure failure;
    bool accepted; /* the Lease may be absent, as before a first start of kubelet */
    bool found;
    char renewed[64]; /* its renewTime, or empty */
};

/* With kubelet's credentials and `name` alone. A NULL `server` is apilb's listener. */
static struct lease_reply read_lease(const struct node_view *node, const struct server *server,
                                     const char *name)
{
    const struct upstream *upstream = node->pools->upstream;
    const struct server listener = {.address = node->listener.address};
    struct request request;
    request_prepare(&request, upstream, node->pools->config->pools, server ? server : &listener,
                    SCHEME_NODE);
    if (!server)
        request.http.route = (struct route){.address = listener.address};
    request.http.peer =
        (struct tls_peer){.verify = true, .identify = true, .sni = name, .names = {name}};
    request.http.path = node->lease_path.text[0] ? node->lease_path.text : "/version";
    struct http_result fetched = fetch_on(upstream->loop, &request.http);
    int status = fetched.reply.status;
    struct lease_reply result = {fetched.failure, status == 200 || status == 404, status == 200,
                                 ""};
    json_t *lease = fetch_take_json(&fetched);
    text_copy(result.renewed, sizeof result.renewed,
              json_text_of(json_object_get(lease, "spec"), "renewTime"));
    if (result.failure.kind == FAILURE_NONE && !result.accepted)
        error_set(&result.failure.error, "a read of the node's Lease gets %d", status);
    json_decref(lease);
    return result;
}

static bool all_accept(const struct node_view *node, const struct server *servers, size_t count,
                       const char *name, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct lease_reply reply = read_lease(node, &servers[i], name);
        if (!reply.accepted)
            return error_set(error, "%s would not accept kubelet: %s; see apilb doctor",
                             server_description(&servers[i]).text, reply.failure.error.text);
    }
    return count || error_set(error, "no apiserver answers; see apilb doctor");
}

bool adopt_check_servers(struct node_view *node, struct error *error)
{
    const struct pool *pool = TAILQ_FIRST(&node->pools->entries)->pool;
    const struct kubeconfig *kubeconfig = node->pools->upstream->credentials->kubeconfig;
    const struct server *server;
    size_t count = 0;
    /* Copies, because the pool goes on changing while requests are made. */
    struct server *servers = calloc(pool->server_count + 1, sizeof *servers);
    if (!servers)
        return error_set(error, "out of memory");
    POOL_FOREACH (server, pool) {
        const struct verdict *verdict = &server->verdict;
        if (!(server->sources & ~SOURCE_BIT(SOURCE_FORMER)))
            continue;
        if (verdict->state == STATE_DEAD || verdict->fault == FAULT_REFUSED ||
            !server->evidence.tracks[CHECK_READY].answered_at)
            terminal_say("Warning: %s does not answer, so it is not checked: %s",
                         server_description(server).text, verdict->reason);
        else
            servers[count++] = *server;
    }

    /* What kubelet verifies with no change; then what every kubeadm and k3s certificate holds; then
     * the old server's name, which an ingress may route by. */
    struct host_text own = node->tls_name;
    struct host_text old = {""};
    text_copy(old.text,
              MIN(host_name_length(kubeconfig->server.name, strlen(kubeconfig->server.name)) + 1,
                  sizeof old.text),
              kubeconfig->server.name);
    const char *names[] = {own.text, "kubernetes", old.text};
    size_t choices = kubeconfig->tls_server_name ? 1 : old.text[0] ? 3 : 2;
    struct error causes[COUNT(names)];
    size_t choice = 0;
    while (choice < choices && !all_accept(node, servers, count, names[choice], &causes[choice]))
        choice++;
    free(servers);
    if (choice == choices) {
        *error = causes[choices > 1];
        return false;
    }
    text_copy(node->tls_name.text, sizeof node->tls_name.text, names[choice]);
    terminal_say("%zu server%s would accept kubelet, by the name %s.", count, count == 1 ? "" : "s",
                 names[choice]);
    return true;
}

bool adopt_check_direct(const struct node_view *node, const struct host *server, const char *name,
                        struct error *error)
{
    struct address_set set = {0};
    struct server direct = {.address = server->address};
    text_copy(direct.name, sizeof direct.name, server->name);
    node_resolve(node->pools->upstream, server, &set);
    /* A proxy may be alone in resolving it. */
    for (size_t i = 0; i < MAX(set.count, 1); i++) {
        direct.address = set.count ? set.items[i] : server->address;
        struct lease_reply reply = read_lease(node, &direct, name);
        if (reply.found || (reply.accepted && !read_lease(node, NULL, node->tls_name.text).found))
            return true;
        error_set(error, "%s",
                  reply.accepted ? "its cluster does not know this node"
                                 : reply.failure.error.text);
    }
    return false;
}

/* Without them it would learn no server, and see no fault that only the node's requests meet. */
static bool daemon_has_credentials(const struct config *config, struct error *error)
{
    json_t *status = admin_get_status(&config->admin, error);
    const json_t *credentials = json_object_get(status, "credentials");
    bool good = status != NULL;
    if (good && !admin_reads_kubeconfig(status, config->kubeconfig))
        good = error_set(error, "the service reads %s: set `kubeconfig: %s` in its configuration",
                         json_text_of(credentials, "kubeconfig"), config->kubeconfig);
    else if (good && !json_is_integer(json_object_get(credentials, "client_expiry")))
        good = error_set(error, "the service has no credentials: %s",
                         json_text_of(credentials, "error"));
    json_decref(status);
    return good;
}

bool adopt_await_daemon(const struct node_view *node, usec timeout, struct error *error)
{
    for (usec deadline = clock_now() + timeout; interrupt_check(error); usleep(POLL_INTERVAL)) {
        if (admin_is_ready(&node->pools->config->admin, ANSWER_TIMEOUT, error)) {
            struct lease_reply reply = read_lease(node, NULL, node->tls_name.text);
            if (reply.accepted)
                return daemon_has_credentials(node->pools->config, error);
            *error = reply.failure.error;
        }
        if (clock_now() >= deadline)
            return error_wrap(error, "apilb does not serve on %s",
                              host_format(&node->listener).text);
    }
    return false;
}

bool adopt_kubelet_is_connected(const struct node_view *node)
{
    struct owners owners = owners_list(true);
    bool found = false;
    for (size_t i = 0; i < owners.count; i++)
        found |= address_equal(&owners.items[i].peer, &node->listener.address) &&
                 strcmp(owners.items[i].name, "kubelet") == 0;
    free(owners.items);
    return found;
}

bool adopt_await_renewal(const struct node_view *node, usec timeout, struct error *error)
{
    struct lease_reply first = {0};
    for (usec deadline = clock_now() + timeout; interrupt_check(error); usleep(POLL_INTERVAL)) {
        struct lease_reply reply = read_lease(node, NULL, node->tls_name.text);
        if (!first.renewed[0])
            first = reply;
        /* The times are compared as text, so the node's clock does not matter. */
        bool renewed = strcmp(reply.renewed, first.renewed) > 0;
        if (renewed && adopt_kubelet_is_connected(node))
            return true;
        if (clock_now() < deadline)
            continue;
        if (renewed)
            return error_set(error, "kubelet does not go through apilb: is %s its --kubeconfig?",
                             node->pools->config->kubeconfig);
        return error_set(error,
                         "kubelet did not renew its Lease within %s; see journalctl -u kubelet",
                         duration_format(timeout).text);
    }
    return false;
}

/* A VIP that the node holds at present is local too, but the cluster does not list it. */
bool adopt_is_own_apiserver(const struct node_view *node, const struct host *host)
{
    const struct server *server;
    bool is_listed = node_is_loopback(host);
    POOL_FOREACH (server, TAILQ_FIRST(&node->pools->entries)->pool)
        is_listed |= server->sources & SOURCE_BIT(SOURCE_CLUSTER) &&
                     address_equal(&server->address, &host->address) &&
                     socket_is_local(&host->address);
    return is_listed && host->address.port == node->apiserver.address.port;
}

void adopt_report_bypasses(const struct node_view *node)
{
    struct address_set servers = {0};
    const struct server *server;
    const struct host *old = &node->pools->upstream->credentials->kubeconfig->server;
    if (!routes_host_is_own(node->pools->upstream->routes, old) &&
        !adopt_is_own_apiserver(node, old))
        address_set_add(&servers, &old->address);
    POOL_FOREACH (server, TAILQ_FIRST(&node->pools->entries)->pool)
        if (!adopt_is_own_apiserver(node, &(struct host){.address = server->address}))
            address_set_add(&servers, &server->address);
    struct owners owners = owners_list(true);
    struct socket_owner *listed = owners.items;
    size_t count = 0;
    for (struct socket_owner *each = owners.items; each < owners.items + owners.count; each++) {
        bool is_new =
            each->pid && strcmp(each->name, "apilb") != 0 && address_set_has(&servers, &each->peer);
        for (size_t i = 0; is_new && i < count; i++)
            is_new = listed[i].pid != each->pid;
        if (!is_new)
            continue;
        terminal_say("Still bypassing apilb: %s (process %d), connected to %s.", each->name,
                     each->pid, address_format(&each->peer).text);
        listed[count++] = *each;
    }
    free(owners.items);
    terminal_say("Once every node is adopted, `apilb adopt --cluster` moves kube-proxy; for other "
                 "clients, see guides/existing-cluster.md.");
    terminal_say("For pods to fail over too, run systemctl enable --now apilb-fence.");
}
