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
    bool accepted;    /* the Lease may be absent, as before a first start of kubelet */
    char renewed[64]; /* its renewTime, or empty */
};

/* With kubelet's credentials and `name` alone. A NULL `server` is apilb's listener. */
static struct lease_reply read_lease(const struct node_view *node, const struct server *server,
                                     const char *name)
{
    const struct upstream *upstream = node->pools->upstream;
    const struct server listener = {.address = node->listener.address};
    struct request request;
    struct fetch fetch;
    struct error ignored;
    request_prepare(&request, upstream, node->pools->config->pools, server ? server : &listener,
                    SCHEME_NODE);
    if (!server)
        request.http.route = (struct route){.address = listener.address};
    request.http.peer =
        (struct tls_peer){.verify = true, .identify = true, .sni = name, .names = {name}};
    request.http.path = node->lease_path.text;
    request.http.body_limit = JSON_MAX_BYTES;
    request.http.timeout = ANSWER_TIMEOUT;
    fetch_start(&fetch, upstream->loop, &request.http);
    fetch_await(&fetch, upstream->loop);

    struct http_reply *reply = &fetch.result.reply;
    struct lease_reply result = {fetch.result.failure, reply->status == 200 || reply->status == 404,
                                 ""};
    json_t *lease = reply->status == 200
                        ? json_parse_object(reply->body.data, reply->body.length, &ignored)
                        : NULL;
    text_copy(result.renewed, sizeof result.renewed,
              json_text_of(json_object_get(lease, "spec"), "renewTime"));
    if (result.failure.kind == FAILURE_NONE && !result.accepted)
        error_set(&result.failure.error, "a read of the node's Lease gets %d", reply->status);
    json_decref(lease);
    http_reply_clear(reply);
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
            adopt_say("Warning: %s does not answer, so it is not checked: %s",
                      server_description(server).text, verdict->reason);
        else
            servers[count++] = *server;
    }

    /* What kubelet verifies with no change; then what every kubeadm and k3s certificate holds; then
     * the old server's name, which an ingress may route by. */
    struct host_text own = request_client_name(node->pools->upstream, node->pools->config->pools);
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
    adopt_say("%zu server%s would accept kubelet, by the name %s.", count, count == 1 ? "" : "s",
              names[choice]);
    return true;
}

bool adopt_await_daemon(const struct node_view *node, usec timeout, struct error *error)
{
    for (usec deadline = clock_now() + timeout; adopt_may_go_on(error); usleep(POLL_INTERVAL)) {
        struct buffer body = {0};
        int status =
            fetch_admin(&node->pools->config->admin, "/readyz", ANSWER_TIMEOUT, &body, error);
        if (status == 503 && body.data)
            error_set(error, "%s", text_trim(body.data));
        buffer_clear(&body);
        if (status == 200) {
            struct lease_reply reply = read_lease(node, NULL, node->tls_name.text);
            if (reply.accepted)
                return true;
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
    size_t count;
    bool found = false;
    struct socket_owner *owners = owners_connected_to(&node->listener.address, 1, &count);
    for (size_t i = 0; i < count; i++)
        found |= strcmp(owners[i].name, "kubelet") == 0;
    free(owners);
    return found;
}

bool adopt_await_renewal(const struct node_view *node, usec timeout, struct error *error)
{
    struct lease_reply first = {0};
    for (usec deadline = clock_now() + timeout; adopt_may_go_on(error); usleep(POLL_INTERVAL)) {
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

void adopt_report_bypasses(const struct node_view *node)
{
    struct address_set servers = {0};
    const struct server *server;
    size_t count;
    const struct host *old = &node->pools->upstream->credentials->kubeconfig->server;
    if (!routes_host_is_own(node->pools->upstream->routes, old))
        address_set_add(&servers, &old->address);
    POOL_FOREACH (server, TAILQ_FIRST(&node->pools->entries)->pool)
        address_set_add(&servers, &server->address);
    struct socket_owner *owners = owners_connected_to(servers.items, servers.count, &count);
    for (size_t i = 0; i < count; i++) {
        bool listed = !owners[i].pid || strcmp(owners[i].name, "apilb") == 0;
        for (size_t j = 0; j < i; j++)
            listed |= owners[j].pid == owners[i].pid;
        if (!listed)
            adopt_say("Still bypassing apilb: %s (process %d), connected to %s.", owners[i].name,
                      owners[i].pid, address_format(&owners[i].peer).text);
    }
    free(owners);
    adopt_say("kube-proxy and other host-network clients have their own settings, which adopt does "
              "not change; see guides/host-network-clients.md.");
}
