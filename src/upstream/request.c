#include "upstream/request.h"
#include "base/text.h"
#include "upstream/credentials.h"
#include "upstream/routes.h"

#include <stdio.h>
#include <string.h>

#define PROBE_BODY_LIMIT ((size_t)64 * 1024)

/* With no name given, any that only an apiserver of this cluster would hold will do. kubeadm's and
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

void request_prepare(struct request *request, const struct context *context,
                     const struct pool_config *pool, const char *name,
                     const struct address *address, enum scheme scheme)
{
    const struct credentials *credentials = context->credentials;
    const struct kubeconfig *kubeconfig = credentials->kubeconfig;
    *request = (struct request){.http.route = routes_find(context->routes, name, address)};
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
        peer->identify =
            peer->verify && scheme == SCHEME_NODE && credentials_has_identity(credentials);
        request->http.token = credentials->token.length ? credentials->token.data : NULL;
    }

    struct host host = {.address = *address};
    struct address literal;
    const char *sni = request->http.peer.sni;
    text_copy(host.name, sizeof host.name, sni && !address_from_ip(sni, 0, &literal) ? sni : name);
    request->host = host_format(&host);
    request->http.host = request->host.text;
}

bool request_prepare_probe(struct request *request, const struct context *context,
                           const struct pool_config *pool, const char *name,
                           const struct address *address, bool anonymous)
{
    const struct probe_config *probe = &pool->probe;
    struct address target = *address;
    target.port = probe->port ? probe->port : address->port;
    enum scheme scheme = anonymous ? SCHEME_ANONYMOUS : SCHEME_NODE;
    if (probe->kind == PROBE_TCP || probe->kind == PROBE_HTTP)
        scheme = SCHEME_PLAIN;
    else if (probe->kind == PROBE_HTTPS && strcmp(pool->name, "apiserver") != 0)
        scheme = SCHEME_TLS;
    request_prepare(request, context, pool, name, &target, scheme);
    request->http.route = routes_find_port(context->routes, name, address, target.port);
    if (probe->kind != PROBE_TCP)
        request->http.path = probe->kind == PROBE_READYZ ? "/readyz" : probe->path;
    request->http.body_limit = PROBE_BODY_LIMIT;
    return request->http.peer.identify;
}

enum verdict request_verdict(const struct failure *failure)
{
    switch (failure->kind) {
    case FAILURE_REFUSED:
        return VERDICT_REFUSED;
    case FAILURE_UNREACHABLE:
        return VERDICT_UNREACHABLE;
    case FAILURE_UNTRUSTED:
        return VERDICT_UNTRUSTED;
    case FAILURE_LOCAL:
        return VERDICT_LOCAL_ERROR;
    case FAILURE_NONE:
    case FAILURE_BROKEN:
        break;
    }
    return VERDICT_UNREADY;
}

/* Only words of our own go into a reason, since a body could hold anything, our token included. */
static const char *failed_check(const struct buffer *body)
{
    static const char *const checks[] = {"shutdown", "etcd", "kms-provider", "informer-sync",
                                         "poststarthook"};
    for (size_t i = 0; body->length && i < COUNT(checks); i++) {
        char marker[32];
        snprintf(marker, sizeof marker, "[-]%s", checks[i]);
        if (strstr(body->data, marker))
            return checks[i];
    }
    return NULL;
}

struct answer request_judge_probe(const struct probe_config *probe,
                                  const struct http_result *result, struct error *reason)
{
    struct answer answer = {.verdict = VERDICT_READY,
                            .reason = reason->text,
                            .latency = result->latency,
                            .round_trip = result->round_trip};
    const char *path = probe->kind == PROBE_READYZ ? "/readyz" : probe->path;
    const char *check = failed_check(&result->reply.body);
    int status = result->reply.status;
    if (result->failure.kind != FAILURE_NONE) {
        answer.verdict = request_verdict(&result->failure);
        *reason = result->failure.error;
    } else if (probe->kind == PROBE_TCP) {
        error_set(reason, "its port accepts connections");
    } else if (status == 401 || status == 403 || status == 429) {
        answer.verdict = VERDICT_INCONCLUSIVE;
        error_set(reason, "%s answered %d, so its readiness is unknown", path, status);
    } else {
        bool good = probe->kind == PROBE_READYZ ? status == 200 : status / 100 == 2;
        answer.verdict = good ? VERDICT_READY : VERDICT_UNREADY;
        if (!good && check)
            error_set(reason, "%s answered %d (%s)", path, status, check);
        else
            error_set(reason, "%s answered %d", path, status);
    }
    return answer;
}
