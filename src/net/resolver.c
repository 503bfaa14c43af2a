#include "net/resolver.h"
#include "os/clock.h"

#include <ares.h>
#include <stdlib.h>
#include <string.h>

#define TRY_TIMEOUT_MS 1000
#define TRIES 2
#define ROUND_TIMEOUT (10 * SECOND) /* search domains and servers multiply the tries */
#define MAX_SOCKETS 16

struct lookup {
    struct loop *loop;
    lookup_handler *handler;
    void *owner;
    ares_channel channel;
    struct event *sockets[MAX_SOCKETS];
    struct timer timer;
    usec deadline;
    bool has_result;
    struct records records[2];
};

static void insert(struct records *records, const struct address *address)
{
    size_t at = 0;
    while (at < records->count && address_compare(&records->addresses[at], address) < 0)
        at++;
    if (at == RESOLVER_MAX_ADDRESSES ||
        (at < records->count && address_equal(&records->addresses[at], address)))
        return;
    records->count = MIN(records->count + 1, RESOLVER_MAX_ADDRESSES);
    memmove(&records->addresses[at + 1], &records->addresses[at],
            (records->count - 1 - at) * sizeof *address);
    records->addresses[at] = *address;
}

static void take(struct records *records, int family, int status, const struct ares_addrinfo *info)
{
    int ttl = INT32_MAX;
    for (const struct ares_addrinfo_node *node = info ? info->nodes : NULL; node;
         node = node->ai_next) {
        struct address address;
        if (node->ai_family != family || !address_from_socket(node->ai_addr, &address))
            continue;
        insert(records, &address);
        ttl = MIN(ttl, node->ai_ttl);
    }
    for (const struct ares_addrinfo_cname *alias = info ? info->cnames : NULL; alias;
         alias = alias->next)
        ttl = MIN(ttl, alias->ttl);
    records->ttl = MAX(ttl, 0) * SECOND;
    records->reason = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    if (records->count)
        records->outcome = RECORDS_FOUND;
    else if (status == ARES_SUCCESS || status == ARES_ENODATA || status == ARES_ENOTFOUND)
        records->outcome = RECORDS_NONE;
    else
        records->outcome = RECORDS_FAILED;
}

static void take_answer(struct lookup *lookup, int family, int status, struct ares_addrinfo *info)
{
    if (family != AF_INET6)
        take(&lookup->records[0], AF_INET, status, info);
    if (family != AF_INET)
        take(&lookup->records[1], AF_INET6, status, info);
    lookup->has_result = true;
    if (info)
        ares_freeaddrinfo(info);
}

static void on_ipv4(void *argument, int status, int timeouts UNUSED, struct ares_addrinfo *info)
{
    take_answer(argument, AF_INET, status, info);
}

static void on_ipv6(void *argument, int status, int timeouts UNUSED, struct ares_addrinfo *info)
{
    take_answer(argument, AF_INET6, status, info);
}

static void on_hosts(void *argument, int status, int timeouts UNUSED, struct ares_addrinfo *info)
{
    if (status == ARES_SUCCESS)
        take_answer(argument, AF_UNSPEC, status, info);
    else if (info)
        ares_freeaddrinfo(info);
}

/* A result is reported from the timer, since a channel must not be destroyed inside its own
 * callback. */
static void schedule(struct lookup *lookup)
{
    struct timeval space;
    const struct timeval *wait =
        lookup->channel ? ares_timeout(lookup->channel, NULL, &space) : NULL;
    usec at = wait ? clock_now() + wait->tv_sec * SECOND + wait->tv_usec : NEVER;
    timer_set(&lookup->timer, lookup->has_result ? 0 : MIN(at, lookup->deadline));
}

static void on_socket_ready(evutil_socket_t fd, short what, void *argument)
{
    struct lookup *lookup = argument;
    ares_process_fd(lookup->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    schedule(lookup);
}

/* A socket that can't be watched is left to time out. */
static void on_socket_state(void *argument, ares_socket_t fd, int read, int write)
{
    struct lookup *lookup = argument;
    struct event **vacant = NULL;
    for (struct event **each = lookup->sockets; each < lookup->sockets + MAX_SOCKETS; each++) {
        if (*each && event_get_fd(*each) == fd) {
            event_free(*each);
            *each = NULL;
        }
        vacant = *each ? vacant : each;
    }
    short what = (short)((read ? EV_READ : 0) | (write ? EV_WRITE : 0));
    if (what && vacant &&
        (*vacant = event_new(loop_events(lookup->loop), fd, (short)(what | EV_PERSIST),
                             on_socket_ready, lookup)))
        event_add(*vacant, NULL);
}

static void on_timer(void *owner)
{
    struct lookup *lookup = owner;
    if (lookup->channel && clock_now() >= lookup->deadline) {
        lookup->deadline = NEVER;
        ares_cancel(lookup->channel);
        for (size_t i = 0; i < 2; i++)
            if (lookup->records[i].outcome == RECORDS_FAILED)
                lookup->records[i].reason = ares_strerror(ARES_ETIMEOUT);
    } else if (lookup->channel) {
        ares_process_fd(lookup->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
    bool has_result = lookup->has_result;
    lookup->has_result = false;
    schedule(lookup);
    if (has_result)
        lookup->handler(lookup->records, lookup->owner);
}

/* `where` is "f" for the hosts file or "b" for DNS. */
static bool open_channel(struct lookup *lookup, char where)
{
    char lookups[] = {where, '\0'};
    struct ares_options options = {.timeout = TRY_TIMEOUT_MS,
                                   .tries = TRIES,
                                   .lookups = lookups,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = lookup};
    int status = ares_init_options(&lookup->channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                       ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS) {
        lookup->channel = NULL;
        take_answer(lookup, AF_UNSPEC, status, NULL);
    }
    return lookup->channel;
}

static void ask(struct lookup *lookup, const char *name, int family,
                ares_addrinfo_callback callback)
{
    struct ares_addrinfo_hints hints = {
        .ai_flags = ARES_AI_NOSORT, .ai_family = family, .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(lookup->channel, name, NULL, &hints, callback, lookup);
}

struct lookup *lookup_new(struct loop *loop, const char *name, lookup_handler *handler, void *owner)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return NULL;
    *lookup = (struct lookup){.loop = loop, .handler = handler, .owner = owner};
    lookup->deadline = clock_now() + ROUND_TIMEOUT;
    timer_init(&lookup->timer, loop, on_timer, lookup);

    /* The hosts file answers at once, and an entry of either family hides DNS. */
    if (open_channel(lookup, 'f')) {
        ask(lookup, name, AF_UNSPEC, on_hosts);
        ares_destroy(lookup->channel);
        lookup->channel = NULL;
    }
    /* Asked together, a family that failed would look like one with no records. */
    if (!lookup->has_result && open_channel(lookup, 'b')) {
        ask(lookup, name, AF_INET, on_ipv4);
        ask(lookup, name, AF_INET6, on_ipv6);
    }
    schedule(lookup);
    return lookup;
}

void lookup_free(struct lookup *lookup)
{
    if (!lookup)
        return;
    if (lookup->channel)
        ares_destroy(lookup->channel);
    for (size_t i = 0; i < MAX_SOCKETS; i++)
        if (lookup->sockets[i])
            event_free(lookup->sockets[i]);
    timer_set(&lookup->timer, NEVER);
    free(lookup);
}
