#include "net/http_server.h"
#include "net/channel.h"
#include "os/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

struct http_connection {
    TAILQ_ENTRY(http_connection) entry;
    struct http_server *server;
    struct channel *channel;
    struct timer timer;
    enum {
        CLIENT_READING,
        CLIENT_WRITING,
        CLIENT_LINGERING
    } phase;
    struct buffer bytes; /* the request, and then the reply */
    size_t count;        /* of bytes sent, and then of bytes discarded while lingering */
};

struct http_server {
    struct loop *loop;
    http_page_handler *handler;
    void *owner;
    TAILQ_HEAD(, http_connection) clients;
    unsigned count;
};

static void close_client(void *owner)
{
    struct http_connection *client = owner;
    TAILQ_REMOVE(&client->server->clients, client, entry);
    client->server->count--;
    timer_set(&client->timer, NEVER);
    channel_free(client->channel);
    buffer_clear(&client->bytes);
    free(client);
}

static const char *status_text(int status)
{
    switch (status) {
    case 200:
        return "OK";
    case 400:
        return "Bad Request";
    case 404:
        return "Not Found";
    case 405:
        return "Method Not Allowed";
    case 431:
        return "Request Header Fields Too Large";
    default:
        return "Service Unavailable";
    }
}

/* Returns whether the reply has a body. */
static bool route(struct http_connection *client, struct http_page *page)
{
    char *line = client->bytes.data, *rest;
    line[strcspn(line, "\r\n")] = '\0';
    char *method = strtok_r(line, " ", &rest), *path = strtok_r(NULL, " ", &rest);
    const char *version = strtok_r(NULL, " ", &rest);
    if (client->bytes.length > HTTP_SERVER_MAX_REQUEST) {
        page->status = 431;
    } else if (!version || strncmp(version, "HTTP/1.", 7) != 0 || path[0] != '/') {
        page->status = 400;
    } else if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        page->status = 405;
    } else {
        path[strcspn(path, "?")] = '\0';
        client->server->handler(path, page, client->server->owner);
    }
    return !method || strcmp(method, "HEAD") != 0;
}

static bool prepare_reply(struct http_connection *client)
{
    struct http_page page = {.status = 404, .type = "text/plain; charset=utf-8"};
    bool with_body = route(client, &page);
    if (!page.body.length)
        buffer_printf(&page.body, "%s\n", status_text(page.status));
    buffer_clear(&client->bytes);
    buffer_printf(
        &client->bytes,
        "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nAllow: GET, HEAD\r\n"
        "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        page.status, status_text(page.status), page.type, page.body.length);
    if (with_body && !page.body.failed)
        buffer_add(&client->bytes, page.body.data, page.body.length);
    bool whole = !page.body.failed && !client->bytes.failed;
    buffer_clear(&page.body);
    client->phase = CLIENT_WRITING;
    return whole;
}

/* These return false when the connection should be closed. */

static bool write_reply(struct http_connection *client)
{
    ssize_t sent = send(client->channel->fd, client->bytes.data + client->count,
                        client->bytes.length - client->count, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        return false;
    client->count += sent > 0 ? (size_t)sent : 0;
    if (client->count < client->bytes.length)
        return channel_want(client->channel, EV_WRITE);
    /* Closing on unread bytes would reset the connection, and lose the reply. */
    shutdown(client->channel->fd, SHUT_WR);
    buffer_clear(&client->bytes);
    client->count = 0;
    client->phase = CLIENT_LINGERING;
    return channel_want(client->channel, EV_READ);
}

static bool read_request(struct http_connection *client)
{
    struct buffer *request = &client->bytes;
    char bytes[HTTP_SERVER_MAX_REQUEST];
    ssize_t got = recv(client->channel->fd, bytes, sizeof bytes, 0);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    if (client->phase == CLIENT_LINGERING)
        return (client->count += (size_t)got) <= (size_t)16 * HTTP_SERVER_MAX_REQUEST;
    if (!buffer_add(request, bytes, (size_t)got))
        return false;
    bool whole = memmem(request->data, request->length, "\n\r\n", 3) ||
                 memmem(request->data, request->length, "\n\n", 2);
    if (!whole && request->length <= HTTP_SERVER_MAX_REQUEST)
        return true;
    return prepare_reply(client) && write_reply(client);
}

static void on_ready(struct channel *channel UNUSED, short what UNUSED, void *owner)
{
    struct http_connection *client = owner;
    if (!(client->phase == CLIENT_WRITING ? write_reply(client) : read_request(client)))
        close_client(client);
}

void http_server_serve(struct http_server *server, int fd)
{
    struct http_connection *client = calloc(1, sizeof *client);
    if (!client) {
        close(fd);
        return;
    }
    client->server = server;
    timer_init(&client->timer, server->loop, close_client, client);
    timer_set(&client->timer, clock_now() + HTTP_SERVER_TIMEOUT);
    TAILQ_INSERT_TAIL(&server->clients, client, entry);
    server->count++;
    client->channel = channel_new(server->loop, fd, on_ready, client);
    if (!client->channel || !channel_want(client->channel, EV_READ))
        close_client(client);
    else if (server->count > HTTP_SERVER_MAX_CLIENTS)
        close_client(TAILQ_FIRST(&server->clients));
}

struct http_server *http_server_new(struct loop *loop, http_page_handler *handler, void *owner)
{
    struct http_server *server = calloc(1, sizeof *server);
    if (!server)
        return NULL;
    *server = (struct http_server){.loop = loop, .handler = handler, .owner = owner};
    TAILQ_INIT(&server->clients);
    return server;
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;
    for (struct http_connection *client = TAILQ_FIRST(&server->clients), *next; client;
         client = next) {
        next = TAILQ_NEXT(client, entry);
        close_client(client);
    }
    free(server);
}
