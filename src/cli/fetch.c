#include "cli/fetch.h"

#include "net/loop.h"

#include <errno.h>
#include <string.h>

#define PAGE_LIMIT ((size_t)16 * 1024 * 1024)
#define STATUS_TIMEOUT (5 * SECOND)

static void on_done(const struct http_result *result, void *owner)
{
    struct fetch *fetch = owner;
    fetch->result = *result;
    fetch->result.reply.body = fetch->result.reply.line = (struct buffer){0};
    buffer_add(&fetch->result.reply.body, result->reply.body.data, result->reply.body.length);
    http_client_free(fetch->client);
    fetch->client = NULL;
}

void fetch_start(struct fetch *fetch, struct loop *loop, const struct http_request *request)
{
    static const struct http_handlers handlers = {.done = on_done};
    *fetch = (struct fetch){.client = loop ? http_client_new(loop, &handlers, fetch) : NULL};
    failure_from_errno(&fetch->result.failure, ENOMEM);
    if (fetch->client)
        http_client_get(fetch->client, request);
}

void fetch_await(struct fetch *fetch, struct loop *loop)
{
    while (fetch->client && loop_run_once(loop))
        continue;
    http_client_free(fetch->client);
    fetch->client = NULL;
}

int fetch_admin(const struct address *admin, const char *path, usec timeout, struct buffer *body,
                struct error *error)
{
    struct address_text host = address_format(admin);
    struct http_request request = {.route.address = *admin,
                                   .host = host.text,
                                   .path = path,
                                   .body_limit = PAGE_LIMIT,
                                   .timeout = timeout};
    struct fetch fetch;
    struct loop *loop = loop_new();
    fetch_start(&fetch, loop, &request);
    fetch_await(&fetch, loop);
    struct http_result result = fetch.result;
    loop_free(loop);
    if (result.failure.kind != FAILURE_NONE) {
        error_set(error, "apilb does not answer on %s: %s", host.text, result.failure.error.text);
        http_reply_clear(&result.reply);
        return 0;
    }
    error_set(error, "%s%s answered %d", host.text, path, result.reply.status);
    *body = result.reply.body;
    return result.reply.status;
}

json_t *fetch_json(const struct address *admin, const char *path, const char *member,
                   struct error *error)
{
    struct buffer body = {0};
    json_t *root = NULL;
    if (fetch_admin(admin, path, STATUS_TIMEOUT, &body, error) == 200) {
        root = json_loadb(body.data, body.length, 0, NULL);
        error_set(error, "what answers on %s is not apilb", address_format(admin).text);
    }
    buffer_clear(&body);
    if (json_is_array(json_object_get(root, member)))
        return root;
    json_decref(root);
    return NULL;
}

json_t *fetch_status(const struct address *admin, struct error *error)
{
    return fetch_json(admin, "/status", "pools", error);
}

const json_t *fetch_pool_status(const json_t *status, const char *pool)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(status, "pools"), i, each)
        if (strcmp(json_text_of(each, "name"), pool) == 0)
            return each;
    return NULL;
}

static struct config *load(const char *flag, const char *value, bool use_file, struct error *error)
{
    char *items[] = {(char *)flag, (char *)value, "--config", "/dev/null"};
    int count = use_file ? 2 : 4;
    return settings_load(
        value ? (struct flags){count, items} : (struct flags){count - 2, items + 2}, NULL, error);
}

bool fetch_options(struct flags flags, struct cli_option *option, struct address *address)
{
    struct cli_option options[] = {*option, {.name = "--admin"}, {.name = "--config"}};
    if (!terminal_options(flags, options, COUNT(options)))
        return false;
    *option = options[0];
    const char *admin = options[1].value, *config_path = options[2].value;
    struct error error;
    struct config *config =
        admin ? load("--admin", admin, false, &error) : load("--config", config_path, true, &error);
    /* Status is needed most when the default file is broken or unreadable, so use the defaults. */
    if (!config && !admin && !config_path)
        config = load(NULL, NULL, false, &error);
    if (config)
        *address = config->admin;
    if (config && address->family == AF_UNSPEC)
        error_set(&error, "the admin endpoint is off, so there is nothing to ask");
    bool good = config && address->family != AF_UNSPEC;
    if (!good)
        terminal_fail(EXIT_USAGE, "%s", error.text);
    config_free(config);
    return good;
}
