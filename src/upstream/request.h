/* How apilb addresses a server in its own requests, and what a failure says of that server. */
#ifndef APILB_UPSTREAM_REQUEST_H
#define APILB_UPSTREAM_REQUEST_H

#include "daemon/context.h"
#include "net/http_client.h"
#include "policy/health.h"

/* A request, with room for the text that it points to. Don't copy it. */
struct request {
    struct http_request http;
    struct host_text host;
    struct address_text ip;
};

enum scheme {
    SCHEME_PLAIN,
    SCHEME_TLS,       /* anonymous and unverified: the port is not known to be the cluster CA's */
    SCHEME_ANONYMOUS, /* verified, if there is a CA */
    SCHEME_NODE,      /* and then with the node's credentials */
};

/* Fills in all but the path and the limits. `name` is the seed that led to the address, or "". */
void request_prepare(struct request *request, const struct context *context,
                     const struct pool_config *pool, const char *name,
                     const struct address *address, enum scheme scheme);
/* The request for a pool's probe or ping. Returns whether it carries the node's credentials. */
bool request_prepare_probe(struct request *request, const struct context *context,
                           const struct pool_config *pool, const char *name,
                           const struct address *address, bool anonymous);

enum verdict request_verdict(const struct failure *failure);
/* What a probe's result says. The answer's reason points into `reason`. */
struct answer request_judge_probe(const struct probe_config *probe,
                                  const struct http_result *result, struct error *reason);

#endif
