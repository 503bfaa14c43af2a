#include "sources/candidates.h"
#include "os/clock.h"
#include "os/process.h"
#include "policy/discovery.h"
#include "policy/saved.h"

#include <stdlib.h>

#define MAX_CHECKS 16 /* at once; further candidates take turns */
#define BODY_LIMIT ((size_t)64 * 1024)

struct verification {
    struct candidates *candidates;
    struct http_client *client; /* NULL unless a request is in flight */
    struct address address;
};

struct candidates {
    const struct upstream *upstream;
    const struct pool_config *config;
    struct pool *pool;
    candidate_handler *verified;
    void *owner;
    struct address_set set;
    struct verification checks[MAX_CHECKS];
    size_t next;
    unsigned rounds;
    uint64_t random;
    usec round_at;
    struct timer timer;
};

static void end_check(struct verification *check)
{
    http_client_free(check->client);
    check->client = NULL;
}

/* Any reply will do, since the request is sent only to a verified server. */
static void on_done(const struct http_result *result, void *owner)
{
    struct verification *check = owner;
    struct candidates *candidates = check->candidates;
    struct address_set *set = &candidates->set;
    end_check(check);
    for (size_t i = 0; result->reply.status && i < set->count; i++) {
        if (!address_equal(&set->items[i], &check->address))
            continue;
        set->items[i] = set->items[--set->count];
        candidates->verified(&check->address, candidates->owner);
    }
}

static void start_check(struct candidates *candidates, struct verification *check, size_t index)
{
    static const struct http_handlers handlers = {.done = on_done};
    struct server server = {.pool = candidates->pool, .address = candidates->set.items[index]};
    struct request request;
    *check = (struct verification){.candidates = candidates, .address = server.address};
    if (!(check->client = http_client_new(candidates->upstream->loop, &handlers, check)))
        return;
    request_prepare(&request, candidates->upstream, candidates->config, &server, SCHEME_NODE);
    request.http.path = "/livez/ping";
    request.http.body_limit = BODY_LIMIT;
    request.http.timeout = REQUEST_TIMEOUT;
    http_client_get(check->client, &request.http);
}

static void on_timer(void *owner)
{
    struct candidates *candidates = owner;
    size_t count = candidates->set.count;
    for (size_t i = 0; i < MIN(count, MAX_CHECKS); i++)
        if (!candidates->checks[i].client)
            start_check(candidates, &candidates->checks[i], (candidates->next + i) % count);
    candidates->next += count > MAX_CHECKS ? MAX_CHECKS : 0;
    candidates->rounds++;
    candidates->round_at = clock_now();
    candidates_follow_health(candidates);
}

void candidates_follow_health(struct candidates *candidates)
{
    if (candidates->set.count && candidates->rounds)
        timer_expedite(&candidates->timer,
                       candidates->round_at + saved_check_delay(candidates->pool,
                                                                candidates->rounds,
                                                                &candidates->random));
}

void candidates_configure(struct candidates *candidates, const struct pool_config *config)
{
    candidates->config = config;
}

void candidates_set(struct candidates *candidates, const struct address_set *set)
{
    for (size_t i = 0; i < MAX_CHECKS; i++)
        end_check(&candidates->checks[i]);
    candidates->set = *set;
    candidates->rounds = 0;
    timer_set(&candidates->timer, set->count ? 0 : NEVER);
}

bool candidates_are_checked(const struct candidates *candidates)
{
    bool pending = candidates->set.count && !candidates->rounds;
    for (size_t i = 0; i < MAX_CHECKS; i++)
        pending |= candidates->rounds == 1 && candidates->checks[i].client;
    return !pending;
}

struct candidates *candidates_new(const struct upstream *upstream, struct pool *pool,
                                  candidate_handler *verified, void *owner)
{
    struct candidates *candidates = malloc(sizeof *candidates);
    if (!candidates)
        return NULL;
    *candidates = (struct candidates){.upstream = upstream,
                                      .pool = pool,
                                      .verified = verified,
                                      .owner = owner,
                                      .random = process_random_seed()};
    timer_init(&candidates->timer, upstream->loop, on_timer, candidates);
    return candidates;
}

void candidates_free(struct candidates *candidates)
{
    if (candidates)
        candidates_set(candidates, &(struct address_set){0});
    free(candidates);
}
