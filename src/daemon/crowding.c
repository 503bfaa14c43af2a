/* The balancer may not look at other processes, so a client is known by its IP and its user. */
#include "daemon/crowding.h"
#include "os/log.h"
#include "os/owners.h"

#include <stdlib.h>
#include <string.h>

#define NO_USER UINT32_MAX /* it is in another network namespace */

struct client {
    struct address address;
    unsigned uid;
};

static int compare_clients(const void *a, const void *b)
{
    const struct client *first = a, *second = b;
    int order = memcmp(first->address.ip, second->address.ip, sizeof first->address.ip);
    return order ? order : (first->uid > second->uid) - (first->uid < second->uid);
}

static bool is_listener(const struct config *config, const struct address *local)
{
    for (const struct pool_config *pool = config->pools; pool < config->pools + config->pool_count;
         pool++)
        for (const struct address *each = pool->listen; each < pool->listen + pool->listen_count;
             each++)
            if (address_equal(each, local) ||
                (address_is_wildcard(each) && each->port == local->port))
                return true;
    struct address cluster = config_cluster_listener(config);
    return cluster.family && address_equal(&cluster, local);
}

void crowding_report(const struct config *config)
{
    struct owners owners = owners_list(false);
    struct client *clients = calloc(owners.count + 1, sizeof *clients), *most = clients;
    size_t count = 0, longest = 0;
    for (size_t i = 0; clients && i < owners.count; i++) {
        const struct socket_owner *ours = &owners.items[i],
                                  *theirs = owners_find(owners, &ours->peer, &ours->local);
        if (is_listener(config, &ours->local))
            clients[count++] = (struct client){ours->peer, theirs ? theirs->uid : NO_USER};
    }
    if (count)
        qsort(clients, count, sizeof *clients, compare_clients);
    for (size_t i = 0, run = 0; i < count; i++) {
        run = i && compare_clients(&clients[i - 1], &clients[i]) == 0 ? run + 1 : 1;
        most = run > longest ? &clients[i] : most;
        longest = MAX(longest, run);
    }
    if (count && most->uid == NO_USER)
        log_warning("%zu of the %zu connections are from the client at %s", longest, count,
                    address_format_ip(&most->address).text);
    else if (count)
        log_warning("%zu of the %zu connections are from the client with uid %u, such as %s; "
                    "apilb connections names its process",
                    longest, count, most->uid, address_format(&most->address).text);
    free(clients);
    free(owners.items);
}
