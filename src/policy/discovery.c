#include "policy/discovery.h"
#include "base/random.h"
#include "policy/verdict/choice.h"
#include "policy/verdict/state.h"

/* In polling intervals. */
#define RETRY_BETTER_MODE 30
#define RETRY_FORBIDDEN 3
#define RETRY_USELESS_LIST 6
#define MOVE_GAP 6

#define FIRST_BACKOFF (250 * MILLISECOND)
#define MAX_RETRY_AFTER MINUTE
#define EARLY_POLL SECOND
#define WATCH_TIME                                                                                 \
    (30 * SECOND) /* at least; a stuck cache or a restored etcd tells a watch nothing */
#define MIN_GOOD_WATCH (5 * SECOND) /* a watch that lasts this long did not fail */
#define MAX_SERVERS_TRIED 5
#define MAX_FAILED_WATCHES 4 /* then poll for a while */
#define MAX_FAILED_LISTS 2   /* then read Endpoints for a while */

static bool is_refusal(int status)
{
    return status == 403 || status == 404;
}

struct server *api_server_find(const struct api_server *api, struct pool *apiservers)
{
    return members_find(apiservers,
                        &(struct member){.address = api->host.address, .name = api->host.name});
}

/* Each move costs a handshake. Once several servers have failed in turn, the cause is common to
 * all, so stay on the open connection and move only now and then. */
static bool should_move(const struct api_server *api, const struct pool *apiservers, usec interval,
                        usec now)
{
    return api->failed && (!api->connected ||
                           api->moves + 1 < MIN(pool_count_usable(apiservers), MAX_SERVERS_TRIED) ||
                           now >= api->moved_at + MOVE_GAP * interval);
}

/* After a start, the servers that were saved are asked before any seed, which may have become
 * another cluster's. Returns one that is usable, or else one that may soon be. */
static struct server *find_saved(struct pool *apiservers, usec now)
{
    struct server *server, *best = NULL;
    bool pass_is_due = apiservers->deadline <= now; /* so a verdict may lag behind an answer */
    POOL_FOREACH (server, apiservers) {
        const struct verdict *verdict = &server->verdict;
        bool unjudged =
            verdict->state == STATE_UNKNOWN && (pass_is_due || !state_is_settled(server));
        if (!(server->sources & SOURCE_BIT(SOURCE_SAVED)) || !(verdict->usable || unjudged))
            continue;
        if (!best || verdict->usable > best->verdict.usable ||
            (verdict->usable == best->verdict.usable && server->affinity > best->affinity))
            best = server;
    }
    return best;
}

struct server *api_server_choose(struct api_server *api, struct pool *apiservers, usec interval,
                                 usec now)
{
    struct server *current = api_server_find(api, apiservers);
    bool move = should_move(api, apiservers, interval, now);
    /* A list from the wrong cluster would be saved. */
    if (apiservers->belonging.undecided)
        return NULL;
    if (current && server_is_usable(current) && !move)
        return current;
    struct server *best = move || !apiservers->home.saved ? NULL : find_saved(apiservers, now);
    if (!best)
        best = choice_api_server(apiservers, move ? current : NULL, now);
    /* A server with no verdict will soon have one. */
    if (!best || best->verdict.foreign_since ||
        (best->verdict.state == STATE_UNKNOWN && !best->verdict.usable))
        return NULL;
    *api = (struct api_server){.host = server_host(best),
                               .moves = api->moves + move,
                               .moved_at = move ? now : api->moved_at};
    return best;
}

void api_server_replied(struct api_server *api, int status, bool valid)
{
    /* Every server would refuse the same request. */
    api->failed = !valid && !is_refusal(status);
    api->connected = status != 0;
    if (valid)
        api->moves = 0;
}

bool api_server_should_leave(const struct api_server *api, struct pool *apiservers)
{
    const struct server *server = api_server_find(api, apiservers);
    return !server || !server->sources ||
           (!server->verdict.usable && pool_count_usable(apiservers));
}

static void schedule(struct discovery *discovery, enum discovery_step step, usec wait, usec now)
{
    discovery->step = step;
    discovery->due_at =
        MAX(now + random_scale(&discovery->random, wait, 90, 110), discovery->not_before);
}

static void back_off(struct discovery *discovery, enum discovery_step step, usec now)
{
    usec wait = FIRST_BACKOFF << MIN(discovery->failures, 16);
    discovery->failures++;
    schedule(discovery, step, MIN(wait, discovery->interval), now);
}

void discovery_restart(struct discovery *discovery, bool on, bool of_service, usec interval)
{
    discovery->of_service = of_service;
    discovery->interval = interval;
    discovery->step = STEP_LIST;
    discovery->watch_again_at = discovery->failures = discovery->failed_watches = 0;
    discovery->endpoints_again_at = discovery->failed_lists = 0;
    if (!on || discovery->mode == DISCOVERY_OFF)
        discovery->mode = on ? DISCOVERY_WAITING : DISCOVERY_OFF;
    discovery->due_at = on ? discovery->not_before : NEVER;
}

usec discovery_begin(struct discovery *discovery, usec now)
{
    discovery->began_at = now;
    discovery->due_at = NEVER;
    if (discovery->step == STEP_ENDPOINTS && now >= discovery->list_again_at)
        discovery->step = STEP_LIST;
    return discovery->step == STEP_WATCH ? random_scale(&discovery->random, WATCH_TIME, 100, 150)
                                         : 0;
}

void discovery_not_sent(struct discovery *discovery, bool has_credentials, usec now)
{
    if (has_credentials)
        schedule(discovery, discovery->step, discovery->interval, now);
    else
        discovery->mode = DISCOVERY_WAITING;
}

void discovery_watch_opened(struct discovery *discovery)
{
    discovery->mode = DISCOVERY_WATCH;
}

void discovery_abandoned(struct discovery *discovery, usec now)
{
    schedule(discovery, discovery->step == STEP_WATCH ? STEP_LIST : discovery->step, FIRST_BACKOFF,
             now);
}

/* Watches end for many harmless reasons, so an error only leads to a new list. Repeated errors
 * lead to polling. */
static void finish_watch(struct discovery *discovery, const struct discovery_result *result,
                         usec now)
{
    if (now - discovery->began_at >= MIN_GOOD_WATCH) {
        discovery->failures = discovery->failed_watches = 0;
    } else if (!result->valid &&
               (is_refusal(result->status) || ++discovery->failed_watches >= MAX_FAILED_WATCHES)) {
        discovery->watch_again_at = now + RETRY_BETTER_MODE * discovery->interval;
        discovery->failed_watches = 0;
    }
    /* A watch is served from one server's cache, so after a whole one, list afresh. */
    bool resume = result->valid && now - discovery->began_at < WATCH_TIME;
    back_off(discovery, resume ? STEP_WATCH : STEP_LIST, now);
}

/* Turns from the apiservers' EndpointSlice to their Endpoints if it is refused, is empty or keeps
 * failing. A 401 or a 429 would meet any request. */
static bool fall_back(struct discovery *discovery, const struct discovery_result *result, usec now)
{
    bool listed = discovery->step == STEP_LIST;
    if (listed) {
        discovery->list_refused = is_refusal(result->status);
        if (result->status != 401 && result->status != 429)
            discovery->failed_lists = result->valid ? 0 : discovery->failed_lists + 1;
    }
    bool useless =
        result->valid ? result->empty : listed && discovery->failed_lists >= MAX_FAILED_LISTS;
    bool refused = listed && discovery->list_refused;
    if (discovery->of_service || !(refused || (useless && now >= discovery->endpoints_again_at)))
        return false;
    discovery->list_again_at =
        now + (refused ? RETRY_BETTER_MODE : RETRY_USELESS_LIST) * discovery->interval;
    if (refused || result->valid)
        schedule(discovery, STEP_ENDPOINTS, 0, now);
    else
        back_off(discovery, STEP_ENDPOINTS, now);
    return true;
}

bool discovery_finish(struct discovery *discovery, const struct discovery_result *result, usec now)
{
    enum discovery_step step = discovery->step;
    if (result->status != 200)
        discovery->not_before = now + MIN(result->retry_after, MAX_RETRY_AFTER);
    if (step != STEP_ENDPOINTS && fall_back(discovery, result, now))
        return false;
    if (step == STEP_WATCH) {
        finish_watch(discovery, result, now);
        return false;
    }
    if (step == STEP_ENDPOINTS && is_refusal(result->status) && !discovery->list_refused) {
        discovery->endpoints_again_at = now + RETRY_BETTER_MODE * discovery->interval;
        back_off(discovery, STEP_LIST, now);
        return false;
    }
    if (step == STEP_LIST && is_refusal(result->status)) {
        schedule(discovery, step, RETRY_FORBIDDEN * discovery->interval, now);
    } else if (!result->status && discovery->failures &&
               now - discovery->began_at >= REQUEST_TIMEOUT) {
        /* A request that times out costs a handshake, as a move does. */
        schedule(discovery, step, MOVE_GAP * discovery->interval, now);
    } else if (!result->valid) {
        back_off(discovery, step, now);
    } else if (step == STEP_LIST && result->has_version && now >= discovery->watch_again_at) {
        schedule(discovery, STEP_WATCH, 0, now);
    } else {
        discovery->failures = 0;
        discovery->mode = DISCOVERY_POLL;
        schedule(discovery, step, discovery->interval, now);
    }
    return true;
}

void discovery_follow_health(struct discovery *discovery, const struct pool *apiservers, usec now)
{
    if (discovery->health_changes == apiservers->counts.health_changes)
        return;
    discovery->health_changes = apiservers->counts.health_changes;
    /* The whole fleet sees a change at once, so jitter all but a node's first request. */
    bool first = discovery->mode == DISCOVERY_WAITING && !discovery->failures;
    usec wait = first ? 0 : random_scale(&discovery->random, EARLY_POLL, 50, 200);
    if (discovery->due_at != NEVER)
        discovery->due_at = MIN(discovery->due_at, MAX(now + wait, discovery->not_before));
}

bool discovery_uses_cache(const struct pool *apiservers)
{
    return !pool_count_usable(apiservers) || apiservers->survey.reads_stall;
}

usec discovery_poll_delay(uint64_t *random, usec interval, int status, usec retry_after)
{
    usec wait =
        random_scale(random, status == 403 ? RETRY_FORBIDDEN * interval : interval, 90, 110);
    return MAX(wait, MIN(retry_after, MAX_RETRY_AFTER));
}

void discovery_keep_one_family(struct address_set *set, const struct pool *apiservers)
{
    uint16_t family = AF_INET6;
    size_t kept = 0;
    const struct server *server;
    POOL_FOREACH (server, apiservers)
        if (server->sources && server->address.family != AF_INET6)
            family = AF_INET;
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i].family == family)
            set->items[kept++] = set->items[i];
    set->count = kept ? kept : set->count;
}
