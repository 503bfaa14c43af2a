#include "upstream/routes.h"
#include "base/text.h"
#include "config/no_proxy.h"
#include "os/clock.h"
#include "upstream/name.h"

#include <stdlib.h>
#include <string.h>

struct routes {
    struct loop *loop;
    const struct files *files;
    const struct proxy_config *proxy;
    struct name *name; /* the proxy's */
    struct buffer authorization;
    struct dial_history history;
    listener_test *is_listener;
    void *owner;
};

struct routes *routes_new(struct loop *loop, const struct files *files, listener_test *is_listener,
                          void *owner)
{
    struct routes *routes = calloc(1, sizeof *routes);
    if (routes)
        *routes = (struct routes){
            .loop = loop, .files = files, .is_listener = is_listener, .owner = owner};
    return routes;
}

void routes_free(struct routes *routes)
{
    if (!routes)
        return;
    name_free(routes->name);
    buffer_clear(&routes->authorization);
    free(routes);
}

void routes_configure(struct routes *routes, const struct proxy_config *proxy)
{
    const char *name = proxy->enabled ? proxy->host.name : "";
    routes->proxy = proxy;
    if (!routes->name || strcmp(routes->name->text, name) != 0) {
        name_free(routes->name);
        routes->name =
            name[0] ? name_new(routes->loop, routes->files, name, (struct name_handlers){0}, NULL)
                    : NULL;
    }
    struct buffer plain = {0};
    buffer_clear(&routes->authorization);
    if (proxy->enabled && proxy->user &&
        buffer_printf(&plain, "%s:%s", proxy->user, proxy->password))
        text_to_base64(&routes->authorization, plain.data, plain.length);
    buffer_clear(&plain);
}

struct route routes_find(struct routes *routes, const char *name, const struct address *address,
                         uint16_t port)
{
    const struct proxy_config *proxy = routes->proxy;
    struct host target = {.address = *address};
    target.address.port = port;
    if (!proxy->enabled || no_proxy_matches(proxy->bypass, name, address))
        return (struct route){.address = target.address, .history = &routes->history};

    if (address->family == AF_UNSPEC)
        text_copy(target.name, sizeof target.name, name);
    struct route route = {.address = proxy->host.address,
                          .history = &routes->history,
                          .proxied = true,
                          .target = host_format(&target),
                          .authorization = routes->authorization.data};
    if (routes->name && routes->name->dns.count) {
        route.address = dns_choose(&routes->name->dns);
        route.address.port = proxy->host.address.port;
    }
    return route;
}

bool routes_have_proxy(const struct routes *routes)
{
    return routes->proxy->enabled;
}

bool routes_host_is_own(const struct routes *routes, const struct host *host)
{
    return routes->is_listener(host, routes->owner);
}

bool routes_address_is_own(const struct routes *routes, const struct address *address)
{
    return routes_host_is_own(routes, &(struct host){.address = *address});
}

void routes_note_failure(struct routes *routes, const struct failure *failure)
{
    if (failure->at_proxy && routes->name)
        dns_note_failure(&routes->name->dns, clock_now());
}
