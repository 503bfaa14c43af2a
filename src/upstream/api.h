/* Requests to the Kubernetes API as the node, one at a time, through whichever apiserver is good.
 * It stays with one server, over a kept-alive connection, until that fails. */
#ifndef APILB_UPSTREAM_API_H
#define APILB_UPSTREAM_API_H

#include "net/http_reply.h"
#include "proxy/balancer.h"

struct api_handlers {
    /* As in struct http_handlers. */
    bool (*line)(const char *line, size_t length, void *owner);
    /* `error` is NULL for a 200. Otherwise the reply's status is 0 if none came whole. */
    void (*done)(const struct http_reply *reply, const char *error, void *owner);
};

struct api *api_new(struct balancer *apiservers, const struct api_handlers *handlers, void *owner);
void api_free(struct api *api);

enum api_start {
    API_STARTED,
    API_NO_CREDENTIALS, /* the credentials say why */
    API_NO_SERVER,
};

/* `what` names the resource in errors, and must outlive the request. A `stream_for` above zero
 * makes it a watch that lasts at most that long. */
enum api_start api_get(struct api *api, const char *what, const char *path, usec stream_for);
/* Drops the connection and any request. */
void api_close(struct api *api);
/* The last reply made no sense, so ask another server next. */
void api_distrust(struct api *api);
/* Leaves a server that has gone bad, if there is a better. Returns true if that ended a request,
 * for which no handler is called. */
bool api_follow_health(struct api *api);

/* Appends text as the value of a query parameter. */
void api_encode(struct buffer *path, const char *text);

#endif
