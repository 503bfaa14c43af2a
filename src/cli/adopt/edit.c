/* Edits to text that people keep. A YAML writer would lose their comments and layout. */
#include "cli/adopt/adopt.h"

#include <string.h>

static const char *find_line(const char *text, unsigned number)
{
    while (--number && strchr(text, '\n'))
        text = strchr(text, '\n') + 1;
    return text;
}

/* The start of the key that `value` belongs to, or NULL if it is not on this line. */
static const char *find_key(const char *line, const char *value)
{
    const char *key = NULL;
    for (const char *each = line; (each = strstr(each, "server")) && each < value; each++)
        key = each;
    return key && key > line && strchr("\"'", key[-1]) ? key - 1 : key;
}

static bool splice(const struct kubeconfig *old, const struct buffer *text, const char *url,
                   const char *tls_name, struct buffer *out)
{
    const char *line = find_line(text->data, old->server_line), *end = strchrnul(line, '\n');
    const char *value = old->server_url ? memmem(line, (size_t)(end - line), old->server_url,
                                                 strlen(old->server_url))
                                        : NULL;
    const char *key = value ? find_key(line, value) : NULL;
    if (!key)
        return false;
    int indent = (int)strspn(line, " ");
    buffer_add(out, text->data, (size_t)(key - text->data));
    if (tls_name && key == line + indent && !strchr("\"'", *key))
        buffer_printf(out, "tls-server-name: %s%s%*s", tls_name, end[-1] == '\r' ? "\r\n" : "\n",
                      indent, "");
    else if (tls_name)
        buffer_printf(out, "\"tls-server-name\": \"%s\", ", tls_name);
    buffer_add(out, key, (size_t)(value - key));
    return buffer_printf(out, "%s%s", url, value + strlen(old->server_url));
}

/* The result is read back, so that a layout which the splice misjudges is refused. */
bool adopt_edit_kubeconfig(const char *path, const struct buffer *text, const char *url,
                           const char *tls_name, struct buffer *out, struct error *error)
{
    struct kubeconfig *old = kubeconfig_new(path, text->data, text->length, error), *edited = NULL;
    if (!old)
        return false;
    if (splice(old, text, url, tls_name, out))
        edited = kubeconfig_new(path, out->data, out->length, error);
    bool good =
        edited && edited->server_url && strcmp(edited->server_url, url) == 0 &&
        (!tls_name || (edited->tls_server_name && strcmp(edited->tls_server_name, tls_name) == 0));
    if (!good)
        error_set(error,
                  "%s:%u: can't change the server here: write it in UTF-8, as `server: URL` on a "
                  "line of its own",
                  path, old->server_line);
    kubeconfig_free(old);
    kubeconfig_free(edited);
    return good;
}

size_t adopt_seed_text(const char *config, const struct host *seed, struct buffer *out)
{
    size_t start = strspn(config, " \t\r\n");
    if (config[start] == '{') {
        buffer_printf(out, "\"server\": \"%s\", ", host_format(seed).text);
        return start + 1;
    }
    buffer_printf(out, "\n# From kubelet's kubeconfig, by apilb adopt.\nserver: \"%s\"\n",
                  host_format(seed).text);
    return strlen(config);
}
