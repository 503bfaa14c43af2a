#include "config/kubeconfig.h"

#include "base/random.h"
#include "base/text.h"
#include "config/file_text.h"
#include "config/seed.h"
#include "config/yaml_tree.h"

#include <stdlib.h>
#include <string.h>

#define HTTPS_PORT 443

struct reader {
    const char *path;
    struct kubeconfig *result;
    struct error *error;
};

static bool fail(const struct reader *reader, const struct node *at, const char *subject,
                 const char *problem)
{
    error_set(reader->error, "%s %s", subject, problem);
    return file_text_locate(reader->path, at->line, reader->error);
}

static bool no_memory(const struct reader *reader)
{
    return error_set(reader->error, "%s: out of memory", reader->path);
}

/* Gives a trimmed copy of a key's value, or NULL if that is empty. */
static bool get_text(const struct reader *reader, const struct node *map, const char *key,
                     char **text)
{
    const struct node *value = node_get(map, key);
    const char *start = value->text + strspn(value->text, TEXT_SPACES);
    *text = NULL;
    if (value->kind == NODE_LIST || value->kind == NODE_MAP)
        return fail(reader, value, key, "must be a single value");
    if (!*start)
        return true;
    *text = strdup(start);
    if (!*text)
        return no_memory(reader);
    text_trim(*text);
    return true;
}

/* Finds what an entry of "clusters", "contexts" or "users" holds under `kind`. With no name, a
 * sole entry is taken, as in the cluster-info file that kubeadm publishes. */
static bool find_entry(const struct reader *reader, const struct node *list, const char *kind,
                       const char *name, const struct node **found)
{
    *found = NULL;
    if (list->kind != NODE_LIST && list->kind != NODE_NULL)
        return fail(reader, list, kind, "entries must be in a list");
    for (size_t i = 0; i < list->count; i++) {
        const struct node *entry = list->items[i];
        if (*name ? strcmp(node_get(entry, "name")->text, name) != 0 : list->count > 1)
            continue;
        if (*found)
            return fail(reader, entry, kind, "has the same name as an earlier one");
        *found = node_get(entry, kind);
        if ((*found)->kind != NODE_MAP && (*found)->kind != NODE_NULL)
            return fail(reader, *found, kind, "must be a mapping");
    }
    return true;
}

static bool missing(const struct reader *reader, const struct node *name, const char *kind)
{
    if (*name->text)
        error_set(reader->error, "there is no %s named \"%s\"", kind,
                  text_excerpt(name->text).text);
    else
        error_set(reader->error, "no %s is chosen: set current-context, and its cluster", kind);
    return file_text_locate(reader->path, name->line, reader->error);
}

static bool read_path(const struct reader *reader, const struct node *map, const char *key,
                      struct material *material)
{
    char *name;
    if (!get_text(reader, map, key, &name))
        return false;
    if (!name)
        return true;
    material->path = file_text_resolve(reader->path, name);
    free(name);
    return material->path || no_memory(reader);
}

/* As in client-go, inline data overrides a file. */
static bool read_pem(const struct reader *reader, const struct node *map, const char *data_key,
                     const char *path_key, struct material *material)
{
    char *data;
    if (!get_text(reader, map, data_key, &data))
        return false;
    if (!data)
        return read_path(reader, map, path_key, material);
    bool decoded = text_from_base64(&material->data, data);
    free(data);
    if (material->data.failed)
        return no_memory(reader);
    return decoded || fail(reader, node_get(map, data_key), data_key, "is not valid base64");
}

static bool read_token(const struct reader *reader, const struct node *user)
{
    struct material *material = &reader->result->token;
    char *token = NULL;
    if (!read_path(reader, user, "tokenFile", material) || !get_text(reader, user, "token", &token))
        return false;
    if (!token)
        return true;
    bool printable = true;
    for (const char *c = token; *c; c++)
        printable = printable && *c >= ' ' && *c <= '~';
    bool stored = buffer_add(&material->data, token, strlen(token));
    free(token);
    if (!printable)
        return fail(reader, node_get(user, "token"), "token", "must be one line of ASCII");
    return stored || no_memory(reader);
}

static bool material_is_given(const struct material *material)
{
    return material->path || material->data.length;
}

static void material_clear(struct material *material)
{
    buffer_clear(&material->data);
    free(material->path);
    material->path = NULL;
}

static bool read_user(const struct reader *reader, const struct node *user)
{
    static const char *const unsupported[] = {"exec", "auth-provider", "username"};
    struct kubeconfig *result = reader->result;
    if (!read_pem(reader, user, "client-certificate-data", "client-certificate",
                  &result->certificate) ||
        !read_pem(reader, user, "client-key-data", "client-key", &result->key) ||
        !read_token(reader, user))
        return false;
    if (!material_is_given(&result->certificate))
        material_clear(&result->key);
    else if (!material_is_given(&result->key))
        return fail(reader, user, "the user", "has a client certificate but no client-key");

    if (material_is_given(&result->certificate) || material_is_given(&result->token))
        return true;
    for (size_t i = 0; !result->unsupported && i < COUNT(unsupported); i++) {
        const struct node *value = node_get(user, unsupported[i]);
        if (value->count || *value->text)
            result->unsupported = unsupported[i];
    }
    return true;
}

static bool read_cluster(const struct reader *reader, const struct node *cluster)
{
    struct kubeconfig *result = reader->result;
    struct error ignored;
    char *server;
    if (!get_text(reader, cluster, "server", &server))
        return false;
    result->has_server = server && host_parse(server, HTTPS_PORT, &result->server, &ignored) &&
                         (result->server.name[0] || address_can_serve(&result->server.address));
    result->server_url = server;
    result->server_line = node_get(cluster, "server")->line;
    result->has_proxy_url = *node_get(cluster, "proxy-url")->text;

    if (!get_text(reader, cluster, "tls-server-name", &result->tls_server_name))
        return false;
    if (result->tls_server_name && !server_name_normalise(result->tls_server_name))
        return fail(reader, node_get(cluster, "tls-server-name"), "tls-server-name",
                    "is not a host name or an IP address");
    return read_pem(reader, cluster, "certificate-authority-data", "certificate-authority",
                    &result->ca);
}

static bool read_document(const struct reader *reader, const struct node *root)
{
    if (root->kind != NODE_MAP && root->kind != NODE_NULL)
        return fail(reader, root, "this", "is not a kubeconfig: it has no keys");
    const char *kind = node_get(root, "kind")->text;
    const char *rest = text_after(kind + strspn(kind, TEXT_SPACES), "Config");
    if (*kind && (!rest || rest[strspn(rest, TEXT_SPACES)]))
        return fail(reader, node_get(root, "kind"), "this",
                    "is not a kubeconfig: its kind is not Config");

    const struct node *current = node_get(root, "current-context");
    const struct node *contexts = node_get(root, "contexts");
    const struct node *clusters = node_get(root, "clusters");
    const struct node *context, *cluster, *user;
    if (!find_entry(reader, contexts, "context", current->text, &context))
        return false;
    if (!context && (*current->text || contexts->count))
        return missing(reader, current, "context");

    const struct node *cluster_name = node_get(context ? context : current, "cluster");
    if (!find_entry(reader, clusters, "cluster", cluster_name->text, &cluster))
        return false;
    if (!cluster && (*cluster_name->text || clusters->count))
        return missing(reader, cluster_name, "cluster");
    if (cluster && !read_cluster(reader, cluster))
        return false;

    /* As in client-go, a user that is not named or not defined is anonymous. */
    const char *user_name = context ? node_get(context, "user")->text : "";
    return !*user_name || (find_entry(reader, node_get(root, "users"), "user", user_name, &user) &&
                           (!user || read_user(reader, user)));
}

struct kubeconfig *kubeconfig_new(const char *path, const char *text, size_t length,
                                  struct error *error)
{
    struct tree *tree = tree_new(path, text, length, error);
    if (!tree)
        return NULL;
    struct reader reader = {path, calloc(1, sizeof *reader.result), error};
    bool ok = reader.result ? read_document(&reader, tree_root(tree)) : no_memory(&reader);
    tree_free(tree);
    if (ok)
        return reader.result;
    kubeconfig_free(reader.result);
    return NULL;
}

static bool has_user(const struct kubeconfig *kubeconfig)
{
    return material_is_given(&kubeconfig->certificate) || material_is_given(&kubeconfig->token) ||
           kubeconfig->unsupported;
}

/* Most beginnings of a kubeconfig are valid YAML, and so is an empty file. */
static bool is_half_written(const struct kubeconfig *old, const struct kubeconfig *kubeconfig,
                            const struct buffer *text)
{
    const struct buffer *before = &old->text;
    bool is_prefix =
        text->length < before->length && memcmp(text->data, before->data, text->length) == 0;
    return file_text_is_cut_short(text, before) || (has_user(old) && !has_user(kubeconfig)) ||
           (is_prefix && material_is_given(&old->ca) && !material_is_given(&kubeconfig->ca));
}

bool kubeconfig_update(struct kubeconfig **current, const char *path, const struct buffer *text,
                       struct error *error)
{
    struct kubeconfig *kubeconfig = NULL;
    if (text->data) {
        if (!(kubeconfig = kubeconfig_new(path, text->data, text->length, error)))
            return false;
        kubeconfig->path_hash = hash_bytes(0, path, strlen(path));
        buffer_assign(&kubeconfig->text, text);
    }
    if (kubeconfig && *current && kubeconfig->path_hash == (*current)->path_hash &&
        is_half_written(*current, kubeconfig, text)) {
        kubeconfig_free(kubeconfig);
        return error_set(
            error, "%s is empty, half written or has lost its user; the last good one stays", path);
    }
    kubeconfig_free(*current);
    *current = kubeconfig;
    return true;
}

void kubeconfig_free(struct kubeconfig *kubeconfig)
{
    if (!kubeconfig)
        return;
    free(kubeconfig->server_url);
    free(kubeconfig->tls_server_name);
    buffer_clear(&kubeconfig->text);
    material_clear(&kubeconfig->ca);
    material_clear(&kubeconfig->certificate);
    material_clear(&kubeconfig->key);
    material_clear(&kubeconfig->token);
    free(kubeconfig);
}
