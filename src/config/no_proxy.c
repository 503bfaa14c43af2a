#include "config/no_proxy.h"

#include "base/host.h"
#include "base/text.h"

#include <string.h>

static bool is_within(const char *name, const char *domain, bool subdomains_only)
{
    size_t length = host_name_length(name, strlen(name));
    size_t suffix = host_name_length(domain, strlen(domain));
    if (length < suffix || strncasecmp(name + length - suffix, domain, suffix) != 0)
        return false;
    return length == suffix ? !subdomains_only : name[length - suffix - 1] == '.';
}

/* Other programs share the variable, so an entry that we can't read merely matches nothing. */
static bool entry_matches(const char *entry, const char *name, const struct address *address)
{
    struct error ignored;
    struct cidr range;
    struct host host;
    if (strcmp(entry, "*") == 0)
        return true;
    if (cidr_parse(entry, &range, &ignored))
        return cidr_contains(&range, address);

    const char *suffix = text_after(entry + (entry[0] == '*'), ".");
    if (!host_parse(suffix ? suffix : entry, address->port, &host, &ignored))
        return false;
    if (!host.name[0])
        return !suffix && address_equal(&host.address, address);
    return host.address.port == address->port && is_within(name, host.name, suffix != NULL);
}

bool no_proxy_matches(const char *list, const char *name, const struct address *address)
{
    while (list && *list) {
        char entry[sizeof(struct host_text) + sizeof "*."];
        size_t length = strcspn(list, LIST_SEPARATORS);
        if (length && length < sizeof entry) {
            text_copy(entry, length + 1, list);
            if (entry_matches(entry, name, address))
                return true;
        }
        list += length + (list[length] != '\0');
    }
    return false;
}
