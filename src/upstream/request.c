#include "upstream/request.h"
#include "base/text.h"

#include <string.h>

#define PROBE_BODY_LIMIT ((size_t)64 * 1024)

/* With no name configured, accept any name that only this cluster's apiservers would hold.
 * kubeadm's and
 * k3s's certificates hold "kubernetes"; a hosted one may hold just its public name. */
static void name_peer(struct request *request, const struct kubeconfig *kubeconfig,
                      const char *given, const char *seed)
{
    struct tls_peer *peer = &request->http.peer;
    if (given) {
        peer->sni = peer->names[0] = given;
        return;
    }
    peer->sni = seed[0] ? seed : NULL;
    peer->names[0] = seed;
    peer->names[1] = request->ip.text;
    peer->names[2] = "kubernetes";
    peer->names[3] = "kubernetes.default";
    peer->names[4] = "kubernetes.default.svc";
    if (kubeconfig && strcmp(kubeconfig->server.name, "localhost") != 0)
        peer->names[5] = kubeconfig->server.name;
}

static void prepare(struct request *request, const struct upstream *upstream,
                    const struct pool_config *pool, const struct server *server, uint16_t port,
                    enum scheme scheme)
{
    const struct address *address = &server->address;
    const char *name = server->name;
    const struct credentials *credentials = upstream->credentials;
    const struct kubeconfig *kubeconfig = credentials->kubeconfig;
    *request = (struct request){.http.route = routes_find(upstream->routes, name, address, port)};
    if (address->family != AF_UNSPEC)
        request->ip = address_format_ip(address);

    if (scheme != SCHEME_PLAIN) {
        struct tls_peer *peer = &request->http.peer;
        const char *given = pool->tls_server_name;
        if (!given && kubeconfig && scheme != SCHEME_TLS)
            given = kubeconfig->tls_server_name;
        name_peer(request, kubeconfig, given, name);
        request->http.tls = credentials->tls;
        peer->verify = scheme != SCHEME_TLS && tls_has_authorities(credentials->tls);
        peer->identify = scheme == SCHEME_NODE && credentials_are_complete(credentials);
        request->http.token = credentials->token.length ? credentials->token.data : NULL;
    }

    struct host host = {.address = *address};
    host.address.port = port;
    struct address literal;
    const char *sni = request->http.peer.sni;
    text_copy(host.name, sizeof host.name, sni && !address_from_ip(sni, 0, &literal) ? sni : name);
    request->host = host_format(&host);
    request->http.host = request->host.text;
}

void request_prepare(struct request *request, const struct upstream *upstream,
                     const struct pool_config *pool, const struct server *server,
                     enum scheme scheme)
{
    prepare(request, upstream, pool, server, server->address.port, scheme);
}

void request_prepare_probe(struct request *request, const struct upstream *upstream,
                           const struct pool_config *pool, const struct action *action)
{
    const struct probe_config *probe = &pool->probe;
    const struct server *server = action->server;
    enum scheme scheme = action->anonymous ? SCHEME_ANONYMOUS : SCHEME_NODE;
    if (probe->kind == PROBE_TCP || probe->kind == PROBE_HTTP)
        scheme = SCHEME_PLAIN;
    else if (probe->kind == PROBE_HTTPS && strcmp(pool->name, "apiserver") != 0)
        scheme = SCHEME_TLS;
    prepare(request, upstream, pool, server, probe->port ? probe->port : server->address.port,
            scheme);
    request->http.path = probe->path;
    if (probe->kind == PROBE_READYZ)
        request->http.path = action->kind == ACTION_PING ? "/version" : "/readyz";
    request->http.body_limit = PROBE_BODY_LIMIT;
}
