/* The current context of a kubeconfig. Reads no files. */
#ifndef APILB_CONFIG_KUBECONFIG_H
#define APILB_CONFIG_KUBECONFIG_H

#include "base/buffer.h"
#include "base/host.h"

/* Given inline (already decoded), or as a file, or not at all. Only a token can be both. */
struct material {
    struct buffer data;
    char *path; /* relative paths are resolved against the kubeconfig's directory */
};

struct kubeconfig {
    bool has_server;    /* false too for a URL that can't be a seed */
    struct host server; /* port 443 if the URL has none */
    char *server_url;   /* as it is written on `server_line`, or NULL */
    unsigned server_line;
    bool has_proxy_url;
    char *tls_server_name;
    struct material ca, certificate, key, token;
    const char *unsupported; /* "exec", "auth-provider" or "username", if the user needs that */
    struct buffer text;      /* these two are kubeconfig_update()'s */
    uint64_t path_hash;
};

/* NULL on error, with "PATH:LINE: CAUSE", which never quotes a credential. */
struct kubeconfig *kubeconfig_new(const char *path, const char *text, size_t length,
                                  struct error *error);
/* Replaces *current, unless the text is broken or half written. Text with no data, as of a file
 * that is absent, makes it NULL. */
bool kubeconfig_update(struct kubeconfig **current, const char *path, const struct buffer *text,
                       struct error *error);
void kubeconfig_free(struct kubeconfig *kubeconfig);

#endif
