/* Blocking requests, for commands that have nothing else to do. */
#ifndef APILB_CLI_FETCH_H
#define APILB_CLI_FETCH_H

#include "cli/terminal.h"
#include "format/json.h"
#include "net/http_client.h"

/* For --json. */
#define FETCH_JSON_STYLE (JSON_INDENT(2) | JSON_REAL_PRECISION(10) | JSON_ENSURE_ASCII)

/* A request that is under way. It must stay where it is until it has been awaited. */
struct fetch {
    struct http_client *client; /* NULL once it is done */
    struct http_result result;
};

/* Several may run side by side. A NULL loop is a lack of memory. */
void fetch_start(struct fetch *fetch, struct loop *loop, const struct http_request *request);
/* Runs the loop until this one is done. The caller clears result.reply. */
void fetch_await(struct fetch *fetch, struct loop *loop);

/* Gets a page of the admin endpoint. Returns its status, or 0 with the cause. */
int fetch_admin(const struct address *admin, const char *path, usec timeout, struct buffer *body,
                struct error *error);
/* A page that is a JSON object with the array `member`, or NULL. */
json_t *fetch_json(const struct address *admin, const char *path, const char *member,
                   struct error *error);
/* The daemon's /status, or NULL. */
json_t *fetch_status(const struct address *admin, struct error *error);
/* One pool's part of that, or NULL. */
const json_t *fetch_pool_status(const json_t *status, const char *pool);
/* Parses a command's own `option`, and finds the admin endpoint from `--admin`, or else from the
 * configuration. Prints any mistake. */
bool fetch_options(struct flags flags, struct cli_option *option, struct address *address);

#endif
