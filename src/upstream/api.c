#include "upstream/api.h"
#include "format/json.h"
#include "os/clock.h"
#include "policy/choice.h"
#include "upstream/credentials.h"
#include "upstream/request.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define REQUEST_TIMEOUT (10 * SECOND)

struct api {
    struct balancer *apiservers;
    const struct api_handlers *handlers;
    void *owner;
    struct http_client *client;
    const char *what;
    /* The server last asked. It is not held by pointer, since it may leave the pool. */
    struct host_text label;
    struct address address;
    bool busy, failed;
};

static struct server *current_server(const struct api *api)
{
    struct server *server;
    POOL_FOREACH (server, api->apiservers->pool)
        if (address_equal(&server->address, &api->address) &&
            strcmp(server_label(server).text, api->label.text) == 0)
            return server;
    return NULL;
}

static void on_heard(void *owner)
{
    struct api *api = owner;
    struct server *server = current_server(api);
    if (server)
        health_heard(server, clock_now());
    balancer_schedule(api->apiservers);
}

static bool on_line(const char *line, size_t length, void *owner)
{
    struct api *api = owner;
    return api->handlers->line(line, length, api->owner);
}

static void on_done(const struct http_result *result, void *owner)
{
    static const struct http_reply none;
    struct api *api = owner;
    struct error error;
    int status = result->reply.status;
    bool whole = result->failure.kind == FAILURE_NONE;
    api->busy = false;
    /* Every server would forbid the same. */
    api->failed = !whole || (status != 200 && status != 403 && status != 404);
    if (!whole)
        error_set(&error, "asking %s for %s: %s", api->label.text, api->what,
                  result->failure.error.text);
    else if (status == 401)
        error_set(&error, "asking for %s: 401, the node's credentials are rejected", api->what);
    else
        error_set(&error, "asking for %s: %d%s", api->what, status,
                  status == 403   ? ", forbidden"
                  : status == 429 ? ", too many requests"
                                  : "");
    api->handlers->done(whole ? &result->reply : &none, whole && status == 200 ? NULL : error.text,
                        api->owner);
}

struct api *api_new(struct balancer *apiservers, const struct api_handlers *handlers, void *owner)
{
    static const struct http_handlers http_handlers = {
        .heard = on_heard, .line = on_line, .done = on_done};
    struct api *api = calloc(1, sizeof *api);
    if (!api || !(api->client = http_client_new(apiservers->context->loop, &http_handlers, api))) {
        free(api);
        return NULL;
    }
    api->apiservers = apiservers;
    api->handlers = handlers;
    api->owner = owner;
    return api;
}

void api_free(struct api *api)
{
    if (api)
        http_client_free(api->client);
    free(api);
}

void api_close(struct api *api)
{
    http_client_close(api->client);
    api->busy = false;
}

void api_distrust(struct api *api)
{
    api->failed = true;
}

static struct server *choose(const struct api *api)
{
    struct server *current = current_server(api);
    if (current && server_is_usable(current) && !api->failed)
        return current;
    struct server *best =
        choice_api_server(api->apiservers->pool, api->failed ? current : NULL, clock_now());
    /* One that was never probed soon will be. */
    return best && (best->health.usable || best->health.state != STATE_UNKNOWN) ? best : NULL;
}

enum api_start api_get(struct api *api, const char *what, const char *path, usec stream_for)
{
    const struct context *context = api->apiservers->context;
    if (!tls_has_authorities(context->credentials->tls) ||
        !credentials_has_identity(context->credentials))
        return API_NO_CREDENTIALS;
    const struct server *server = choose(api);
    if (!server)
        return API_NO_SERVER;
    if (server != current_server(api))
        http_client_close(api->client);
    api->label = server_label(server);
    api->address = server->address;
    api->what = what;
    api->busy = true;
    api->failed = false;

    struct request request;
    request_prepare(&request, context, api->apiservers->config, server->name, &server->address,
                    SCHEME_NODE);
    request.http.path = path;
    request.http.body_limit = JSON_MAX_BYTES;
    request.http.stream = stream_for > 0;
    request.http.timeout = stream_for + REQUEST_TIMEOUT;
    http_client_get(api->client, &request.http);
    return API_STARTED;
}

bool api_follow_health(struct api *api)
{
    const struct server *current = current_server(api);
    bool gone = !current || !current->sources;
    if (!api->busy ||
        (!gone && (current->health.usable || !pool_count_usable(api->apiservers->pool))))
        return false;
    api_close(api);
    return true;
}

void api_encode(struct buffer *path, const char *text)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (isalnum(byte) || strchr("-._~", byte))
            buffer_add(path, text, 1);
        else
            buffer_printf(path, "%%%02X", byte);
    }
}
