#include "cli/api.h"
#include "base/text.h"
#include "format/endpoints.h"
#include "os/file.h"
#include "os/log.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADMIN_CONF "/etc/kubernetes/admin.conf"
#define CALL_TIMEOUT (15 * SECOND)
#define PAGE_ITEMS "100"
/* For a page of objects, each of which can be 1.5 MiB. */
#define REPLY_LIMIT ((size_t)256 * 1024 * 1024)

static struct path find_kubeconfig(struct flags flags)
{
    const char *given = flags_get(flags, "kubeconfig"), *list = getenv("KUBECONFIG");
    struct path path = {ADMIN_CONF};
    if (given)
        text_copy(path.text, sizeof path.text, given);
    else if (list && *list)
        text_copy(path.text, MIN(strcspn(list, ":") + 1, sizeof path.text), list);
    else if (access(ADMIN_CONF, R_OK) != 0 && getenv("HOME"))
        path = path_join(getenv("HOME"), ".kube/config");
    return path;
}

bool api_open(struct api *api, struct flags flags, struct error *error)
{
    struct path path = find_kubeconfig(flags);
    struct credentials *credentials = credentials_new();
    *api = (struct api){.upstream = {.loop = loop_new(), .credentials = credentials}};
    if (!credentials || !api->upstream.loop)
        return error_set(error, "out of memory");
    log_configure(LOG_ERR, false);
    credentials_refresh(credentials, &(struct config){.kubeconfig = path.text}, NULL);
    const struct kubeconfig *file = credentials->kubeconfig;
    if (file && (file->unsupported || file->has_proxy_url || !file->has_server))
        return error_set(error,
                         "%s must have `server: https://HOST:PORT`, no `proxy-url`, and a client "
                         "certificate or a token, as kubeadm's admin.conf has",
                         path.text);
    if (!file || !credentials_are_complete(credentials))
        return error_set(error, "--cluster needs an administrator's kubeconfig (--kubeconfig): %s",
                         credentials->last_error.text);
    *api = api_at(&api->upstream, &file->server, file->tls_server_name);
    return true;
}

void api_close(struct api *api)
{
    node_close_upstream(&api->upstream);
}

struct api api_at(const struct upstream *upstream, const struct host *server, const char *name)
{
    return (struct api){
        .upstream = *upstream, .server = *server, .name = node_verified_name(server, name)};
}

/* A name's next address is tried if one refuses, or if a read gets no answer there. */
static struct http_result fetch_from(const struct api *api, struct http_request *request)
{
    struct address_set set = {0};
    struct http_result result = {0};
    node_resolve(&api->upstream, &api->server, &set);
    failure_set(&result.failure, FAILURE_REFUSED, "its name does not resolve");
    for (size_t i = 0; i < set.count; i++) {
        if (result.failure.kind != FAILURE_REFUSED &&
            (result.failure.kind == FAILURE_NONE || strcmp(request->method, "GET") != 0))
            break;
        http_reply_clear(&result.reply);
        request->route.address = set.items[i];
        result = fetch_on(api->upstream.loop, request);
    }
    return result;
}

json_t *api_call(struct api *api, const char *method, const char *path, json_t *body,
                 struct error *error)
{
    const struct credentials *credentials = api->upstream.credentials;
    struct host_text host = host_format(&api->server);
    struct buffer text = {0};
    bool is_patch = strcmp(method, "PATCH") == 0;
    if (body || is_patch)
        json_write(&text, body, JSON_COMPACT);
    if (text.failed) {
        buffer_clear(&text);
        error_set(error, "out of memory");
        return NULL;
    }
    const char *name = api->name.text;
    struct http_result result = fetch_from(
        api, &(struct http_request){
                 .tls = credentials->tls,
                 .peer = {.verify = true, .identify = true, .sni = name, .names = {name}},
                 .host = host.text,
                 .token = credentials->token.length ? credentials->token.data : NULL,
                 .method = method,
                 .path = path,
                 .type = is_patch ? "application/merge-patch+json" : "application/json",
                 .body = text.data,
                 .body_limit = REPLY_LIMIT,
                 .timeout = CALL_TIMEOUT});
    const struct buffer *bytes = &result.reply.body;
    json_t *reply = json_loadb(bytes->data ? bytes->data : "", bytes->length, JSON_ALLOW_NUL, NULL);
    api->status = result.failure.kind == FAILURE_NONE ? result.reply.status : 0;
    api->certificate = result.failure.certificate;
    http_reply_clear(&result.reply);
    buffer_clear(&text);
    if (api->status / 100 == 2 && json_is_object(reply))
        return reply;
    if (!api->status)
        error_set(error, "can't reach %s: %s", host.text, result.failure.error.text);
    else
        error_set(error, "%s %.*s gets %d%s: %s", method, (int)strcspn(path, "?"), path,
                  api->status,
                  api->status == 401   ? ", so the credentials are not accepted"
                  : api->status == 403 ? ", so this kubeconfig lacks the right"
                  : api->status == 409 ? ", so it was changed meanwhile"
                                       : "",
                  json_is_object(reply) ? json_text_of(reply, "message") : "no JSON object");
    json_decref(reply);
    return NULL;
}

bool api_send(struct api *api, const char *method, const char *path, json_t *body,
              struct error *error)
{
    json_t *reply = api_call(api, method, path, body, error);
    bool good = reply != NULL;
    json_decref(reply);
    return good;
}

bool api_serves_loopback(const struct upstream *upstream, const struct host *server,
                         bool *lacks_name, struct error *error)
{
    struct api api = api_at(upstream, server, "127.0.0.1");
    bool answers = api_send(&api, "GET", "/version", NULL, error) || api.status;
    *lacks_name = api.certificate == CERTIFICATE_NAME;
    return answers;
}

bool api_each(struct api *api, const char *path, void (*visit)(const json_t *item, void *owner),
              void *owner, struct error *error)
{
    json_t *page = NULL;
    do {
        struct buffer query = {0};
        const json_t *item;
        size_t i;
        buffer_printf(&query, "%s?limit=" PAGE_ITEMS "&continue=", path);
        text_percent_encode(&query, api_metadata(page, "continue"));
        json_decref(page);
        error_set(error, "out of memory");
        page = query.failed ? NULL : api_call(api, "GET", query.data, NULL, error);
        buffer_clear(&query);
        json_array_foreach (json_object_get(page, "items"), i, item)
            visit(item, owner);
    } while (api_metadata(page, "continue")[0]);
    bool good = page != NULL;
    json_decref(page);
    return good;
}

bool api_list_servers(struct api *api, struct address_set *servers, struct error *error)
{
    struct buffer text = {0};
    json_t *endpoints = api_call(api, "GET", ENDPOINTS_PATH, NULL, error);
    if (!endpoints)
        return false;
    json_write(&text, endpoints, JSON_COMPACT);
    bool good = endpoints_parse(text.data, text.length, NULL, servers, error);
    buffer_clear(&text);
    return good;
}

const char *api_metadata(const json_t *object, const char *key)
{
    return json_text_of(json_object_get(object, "metadata"), key);
}
