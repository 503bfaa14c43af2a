/* A read-only HTTP server: one GET or HEAD for each connection.
 *
 * This is not evhttp because that has no limit on connections, and its timeout restarts with each
 * byte, so a slow client can hold a connection for ever. */
#ifndef APILB_NET_HTTP_SERVER_H
#define APILB_NET_HTTP_SERVER_H

#include "base/buffer.h"
#include "base/duration.h"
#include "net/loop.h"

#define HTTP_SERVER_MAX_CLIENTS 16 /* past it, the oldest is closed */
#define HTTP_SERVER_MAX_REQUEST 8192
#define HTTP_SERVER_TIMEOUT (5 * SECOND)

struct http_page {
    int status;
    const char *type;
    struct buffer body;
};

/* `path` has no query. The page starts as an empty 404 of plain text. */
typedef void http_page_handler(const char *path, struct http_page *page, void *owner);

struct http_server *http_server_new(struct loop *loop, http_page_handler *handler, void *owner);
void http_server_free(struct http_server *server);
/* Takes over an accepted connection. */
void http_server_serve(struct http_server *server, int fd);

#endif
