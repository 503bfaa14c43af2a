#include "policy/http_proxy.h"

#include <string.h>

/* A move takes about three grace periods after a ping, and must come before a server's patience
 * ends. */
usec http_proxy_grace(const struct http_proxy *proxy)
{
    return MIN(proxy->dead_after / 10, 200 * MILLISECOND);
}

/* A comparison that is still undecided may have asked for a dead server, so a later doubt, which
 * may name another, replaces it. The gap doubles each time, so that a slow path gets its answer. */
static void plan(struct http_proxy *proxy, usec at, bool cancellable)
{
    if (proxy->count && proxy->outdone_at)
        return;
    at = MAX(at, proxy->began_at + (3 * http_proxy_grace(proxy) << MIN(proxy->replaced, 3)));
    proxy->cancellable = cancellable && (proxy->cancellable || !proxy->compare_at);
    proxy->compare_at = proxy->compare_at ? MIN(proxy->compare_at, at) : at;
    proxy->deadline = MIN(proxy->deadline, proxy->compare_at);
}

void http_proxy_doubt(struct http_proxy *proxy, usec now)
{
    plan(proxy, now, false);
}

void http_proxy_silence(struct http_proxy *proxy, usec now)
{
    plan(proxy, now + http_proxy_grace(proxy), true);
}

void http_proxy_heard(struct http_proxy *proxy)
{
    proxy->unreachable = false;
    if (proxy->cancellable)
        proxy->compare_at = 0;
}

void http_proxy_trial_ended(struct http_proxy *proxy, size_t index, enum trial outcome, usec now)
{
    proxy->trials[index] = outcome;
    proxy->deadline = now;
}

/* The trial that did better than the address in use, or 0. A refusal to connect is better only than
 * no contact at all, since the server may be the cause of it. */
static size_t find_better(const struct http_proxy *proxy)
{
    size_t better = 0;
    for (size_t i = proxy->count; proxy->trials[0] != TRIAL_CONNECTED && --i;) {
        if (proxy->trials[i] == TRIAL_CONNECTED)
            return i;
        if (proxy->trials[i] == TRIAL_DENIED && proxy->trials[0] == TRIAL_UNREACHABLE)
            better = i;
    }
    return better;
}

static bool is_due(struct http_proxy *proxy, usec at, usec now)
{
    proxy->deadline = MIN(proxy->deadline, MAX(at, now));
    return at <= now;
}

static enum proxy_step judge(struct http_proxy *proxy, usec now, size_t *index)
{
    bool pending = false, silent = proxy->trials[0] == TRIAL_PENDING;
    for (size_t i = 0; i < proxy->count; i++)
        pending |= proxy->trials[i] == TRIAL_PENDING;
    if (!proxy->moved && (*index = find_better(proxy))) {
        proxy->outdone_at = proxy->outdone_at ? proxy->outdone_at : now;
        proxy->compare_at = 0;
        /* On a slow path, the address in use gets as long again as the other took. */
        usec margin = MAX(http_proxy_grace(proxy), proxy->outdone_at - proxy->began_at);
        if (silent && !is_due(proxy, proxy->outdone_at + margin, now))
            return PROXY_WAIT;
        proxy->moved = true;
        proxy->unreachable = false;
        proxy->deadline = now;
        return PROXY_MOVE;
    }
    bool open = proxy->moved ? silent : pending && proxy->trials[0] != TRIAL_CONNECTED;
    usec limit =
        MAX(2 * proxy->dead_after, proxy->moved ? 4 * (proxy->outdone_at - proxy->began_at) : 0);
    if (open && !is_due(proxy, proxy->began_at + limit, now))
        return PROXY_WAIT;
    proxy->unreachable = !proxy->moved && proxy->trials[0] == TRIAL_UNREACHABLE;
    proxy->count = proxy->replaced = 0;
    proxy->deadline = now;
    return proxy->moved && silent ? PROXY_LOST : PROXY_FINISH;
}

enum proxy_step http_proxy_next(struct http_proxy *proxy, usec now, size_t *index)
{
    proxy->deadline = NEVER;
    enum proxy_step step = proxy->count ? judge(proxy, now, index) : PROXY_WAIT;
    if (step != PROXY_WAIT || !proxy->compare_at || !is_due(proxy, proxy->compare_at, now))
        return step;
    /* The comparison that this replaces has reached no other address either. */
    proxy->unreachable |= proxy->count && proxy->trials[0] == TRIAL_UNREACHABLE;
    proxy->replaced += proxy->count > 0;
    memset(proxy->trials, 0, sizeof proxy->trials);
    proxy->compare_at = proxy->outdone_at = 0;
    proxy->began_at = now;
    proxy->moved = false;
    return PROXY_COMPARE;
}
