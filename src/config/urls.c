/* Values that are URLs: the probe and the proxy. */
#include "config/keys.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define HTTP_PORT 80
#define URL_MAX_LENGTH 2048
#define CREDENTIAL_MAX_LENGTH 4096

static bool is_visible_ascii(const char *text)
{
    while (*text > ' ' && *text <= '~')
        text++;
    return !*text;
}

static bool read_probe(const struct slot *slot, char *text)
{
    struct probe_config *probe = slot->field;
    const char *http = text_after(text, "http://"), *https = text_after(text, "https://");
    const char *rest = http ? http : https;
    if (strcasecmp(text, "readyz") == 0 || strcasecmp(text, "tcp") == 0) {
        probe->kind = strcasecmp(text, "tcp") == 0 ? PROBE_TCP : PROBE_READYZ;
        return true;
    }
    if (!rest || (*rest != ':' && *rest != '/'))
        return error_set(slot->error,
                         "\"%s\" is not readyz, tcp, or a URL with no host, such as "
                         "http://:8092/healthz",
                         text_excerpt(text).text);
    if (!is_visible_ascii(rest) || strchr(rest, '#') || strlen(rest) > URL_MAX_LENGTH)
        return error_set(slot->error,
                         "the URL must be at most %d ASCII characters, with no space or #",
                         URL_MAX_LENGTH);

    probe->kind = http ? PROBE_HTTP : PROBE_HTTPS;
    char *path = text + (rest - text) + strcspn(rest, "/");
    if (!value_keep(slot, &probe->path, *path ? path : "/"))
        return false;
    *path = '\0';
    return !*rest || port_parse(rest + 1, &probe->port, slot->error);
}

static void write_probe(const struct slot *slot, size_t index, struct buffer *out)
{
    const struct probe_config *probe = slot->field;
    if (index)
        return;
    if (probe->kind == PROBE_READYZ || probe->kind == PROBE_TCP) {
        buffer_printf(out, "%s", probe->kind == PROBE_TCP ? "tcp" : "readyz");
        return;
    }
    buffer_printf(out, "%s://", probe->kind == PROBE_HTTP ? "http" : "https");
    if (probe->port)
        buffer_printf(out, ":%u", probe->port);
    buffer_printf(out, "%s", probe->path);
}

const struct value_type type_probe = {read_probe, write_probe};

const char *proxy_variable(const char *upper, const char *lower)
{
    const char *value = getenv(upper);
    if (!value || !*value)
        value = getenv(lower);
    return value && *value ? value : NULL;
}

static bool keep_decoded(const struct slot *slot, char **field, char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++, to++) {
        *to = *from;
        if (*from != '%')
            continue;
        char digits[3] = "";
        if (isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2]))
            text_copy(digits, sizeof digits, from + 1);
        *to = (char)strtoul(digits, NULL, 16);
        if (!*to)
            return error_set(slot->error, "the user name or password has a bad %% escape: write a "
                                          "%% itself as %%25");
        from += 2;
    }
    *to = '\0';
    if (to - text > CREDENTIAL_MAX_LENGTH)
        return error_set(slot->error, "the user name or password is longer than %d bytes",
                         CREDENTIAL_MAX_LENGTH);
    return value_keep(slot, field, text);
}

/* No message quotes the URL: in a malformed one, any part could be the password. */
static bool read_proxy_url(const struct slot *slot, char *url)
{
    struct proxy_config *proxy = slot->field;
    char *separator = url + strcspn(url, ":@");
    if (text_after(separator, "://")) {
        if (!text_after(url, "http://"))
            return error_set(slot->error, "only an http:// proxy is supported");
        url = separator + strlen("://");
    }
    char *at = strrchr(url, '@');
    if (strstr(at ? at : url, "://") ||
        !host_parse(at ? at + 1 : url, HTTP_PORT, &proxy->host, slot->error))
        return error_set(slot->error, "the URL has a bad host or port: write it as "
                                      "http://[USER:PASSWORD@]HOST:PORT");
    if (!config_may_dial(slot->config, &proxy->host, slot->error))
        return false;
    proxy->enabled = true;
    if (!at || at == url)
        return true;
    *at = '\0';
    char *user = strsep(&url, ":");
    return keep_decoded(slot, &proxy->user, user) &&
           (url ? keep_decoded(slot, &proxy->password, url)
                : value_keep(slot, &proxy->password, ""));
}

static bool read_proxy(const struct slot *slot, char *text)
{
    if (strcasecmp(text, "env") != 0)
        return value_is_off(text) || read_proxy_url(slot, text);
    const char *value = proxy_variable("HTTPS_PROXY", "https_proxy");
    char *url = NULL;
    bool ok = !value || (value_keep(slot, &url, value) && read_proxy_url(slot, text_trim(url)));
    free(url);
    return ok || error_wrap(slot->error, "HTTPS_PROXY");
}

static void write_proxy(const struct slot *slot, size_t index, struct buffer *out)
{
    const struct proxy_config *proxy = slot->field;
    if (!proxy->enabled || index)
        return;
    buffer_printf(out, "http://");
    /* With no password, the user name is a token, and as secret. */
    if (proxy->user && !*proxy->password) {
        buffer_printf(out, "xxxxx@");
    } else if (proxy->user) {
        text_percent_encode(out, proxy->user);
        buffer_printf(out, ":xxxxx@");
    }
    buffer_printf(out, "%s", host_format(&proxy->host).text);
}

const struct value_type type_proxy = {read_proxy, write_proxy};

static bool read_no_proxy(const struct slot *slot, char *text)
{
    struct buffer *list = slot->joined;
    bool added = buffer_printf(list, "%s%s", list->length ? "," : "", text);
    *(char **)slot->field = list->data;
    return added || error_set(slot->error, "out of memory");
}

static void write_no_proxy(const struct slot *slot, size_t index, struct buffer *out)
{
    const char *list = *(char **)slot->field;
    if (list && !index)
        buffer_printf(out, "%s", list);
}

const struct value_type type_no_proxy = {read_no_proxy, write_no_proxy};
