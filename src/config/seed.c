#include "config/seed.h"

#include "base/text.h"
#include "config/config.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool seed_parse(const char *text, struct host *seed, struct error *error)
{
    if (!host_parse(text, APISERVER_PORT, seed, error))
        return false;
    return seed->name[0] || address_can_serve(&seed->address) ||
           error_set(error,
                     "\"%s\" can't be a server: it is a wildcard, multicast, broadcast or "
                     "link-local address",
                     text_excerpt(text).text);
}

bool seed_add(struct host **seeds, size_t *count, const struct host *seed, struct error *error)
{
    if (host_find(*seeds, *count, seed) < *count)
        return true;
    struct host *grown = reallocarray(*seeds, *count + 1, sizeof *grown);
    if (!grown)
        return error_set(error, "out of memory");
    grown[(*count)++] = *seed;
    *seeds = grown;
    return true;
}

bool server_name_normalise(char *name)
{
    struct host host;
    struct error ignored;
    if (!address_from_ip(name, 0, &host.address) &&
        (strpbrk(name, ":/") || !host_parse(name, 0, &host, &ignored)))
        return false;
    for (; *name; name++)
        *name = (char)(*name == '.' && !name[1] ? '\0' : tolower((unsigned char)*name));
    return true;
}
