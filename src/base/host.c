#include "base/host.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define NAME_MAX_LENGTH 253 /* without any final dot */
#define LABEL_MAX_LENGTH 63

/* Returns what is wrong with a lower-case name, or NULL. */
static const char *name_problem(const char *name)
{
    size_t total = strlen(name);
    if (!total)
        return "has no host";
    if (host_name_length(name, total) > NAME_MAX_LENGTH)
        return "is too long for a host name";
    for (const char *label = name;;) {
        size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        const char *end = label + length;
        if (*end && *end != '.')
            return "has a character that no host name or IP address can have";
        if (!length || length > LABEL_MAX_LENGTH || *label == '-' || end[-1] == '-')
            return "is not a valid host name";
        if (!*end || !end[1])
            return strspn(label, "0123456789") == length ? "is not a valid IP address" : NULL;
        label = end + 1;
    }
}

/* "2001:db8::1:6443" is a valid address, but more likely one with a port and no brackets. */
static bool ends_like_a_port(char *ip, uint16_t usual_port)
{
    char *colon = strrchr(ip, ':');
    uint64_t number;
    struct address rest;
    *colon = '\0';
    return usual_port && text_to_number(colon + 1, UINT16_MAX, &number) && number == usual_port &&
           address_from_ip(ip, 0, &rest);
}

/* Fills in *host from a URL's authority, which it modifies, and points *port at any port's text.
 * Returns what is wrong, or NULL. */
static const char *split(char *authority, struct host *host, const char **port)
{
    struct address *address = &host->address;
    char *colon = strchr(authority, ':');
    if (*authority == '[') {
        char *end = strchr(authority, ']');
        if (!end || (end[1] && end[1] != ':') || !colon || colon > end)
            return "is not a valid IPv6 address: write it as [2001:db8::1]:6443";
        *port = end[1] ? end + 2 : NULL;
        *end = '\0';
        return address_from_ip(authority + 1, address->port, address)
                   ? NULL
                   : "is not a valid IPv6 address";
    }
    if (colon && strchr(colon + 1, ':')) {
        if (!address_from_ip(authority, address->port, address) ||
            ends_like_a_port(authority, address->port))
            return "has too many colons: write an IPv6 address as [2001:db8::1]:6443";
        return NULL;
    }
    if (colon) {
        *colon = '\0';
        *port = colon + 1;
    }
    if (address_from_ip(authority, address->port, address))
        return NULL;
    text_copy(host->name, sizeof host->name, authority);
    return name_problem(authority);
}

bool host_parse(const char *text, uint16_t default_port, struct host *host, struct error *error)
{
    struct host parsed = {.address.port = default_port};
    const char *after_scheme = text_after(text, "https://");
    const char *start = after_scheme ? after_scheme : text;
    size_t length = strcspn(start, "/");
    char authority[sizeof(struct host_text)] = "";
    const char *port = NULL;
    const char *problem;

    if (strchr(text, '@')) {
        problem = "has a user name or password, which a server's address can't have";
    } else if (strstr(start, "://")) {
        problem = "has a scheme other than https";
    } else if (start[length + strspn(start + length, "/")]) {
        problem = "has a path: give only a host and a port";
    } else if (length >= sizeof authority) {
        problem = "is too long for a host name";
    } else {
        for (size_t i = 0; i < length; i++)
            authority[i] = (char)tolower((unsigned char)start[i]);
        problem = split(authority, &parsed, &port);
    }
    if (problem)
        return error_set(error, "\"%s\" %s", text_excerpt(text).text, problem);
    if (port && !port_parse(port, &parsed.address.port, error))
        return error_wrap(error, "\"%s\"", text_excerpt(text).text);
    *host = parsed;
    return true;
}

struct host_text host_format(const struct host *host)
{
    struct host_text out;
    if (host->name[0])
        snprintf(out.text, sizeof out.text, "%s:%u", host->name, host->address.port);
    else
        text_copy(out.text, sizeof out.text, address_format(&host->address).text);
    return out;
}

size_t host_name_length(const char *name, size_t length)
{
    return length - (length && name[length - 1] == '.');
}

bool host_names_match(const char *a, const char *b)
{
    size_t length = host_name_length(a, strlen(a));
    return length == host_name_length(b, strlen(b)) && memcmp(a, b, length) == 0;
}

bool host_equal(const struct host *a, const struct host *b)
{
    return address_equal(&a->address, &b->address) && strcmp(a->name, b->name) == 0;
}

bool host_overlaps(const struct host *a, const struct host *b)
{
    struct address address = a->address;
    if (!a->address.port || !b->address.port)
        address.port = b->address.port;
    return host_names_match(a->name, b->name) && address_equal(&address, &b->address);
}

size_t host_find(const struct host *hosts, size_t count, const struct host *host)
{
    size_t index = 0;
    while (index < count && !host_equal(&hosts[index], host))
        index++;
    return index;
}
