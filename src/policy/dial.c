#include "policy/dial.h"
#include "base/random.h"
#include "policy/choice.h"
#include "policy/private.h"

/* The token bucket that keeps racing from multiplying an overload. */
#define RACE_BURST 50
#define RACE_COST (500 * MILLISECOND)

#define FIRST_BACKOFF (50 * MILLISECOND)
#define MAX_BACKOFF_DOUBLINGS 3
/* How often a dial that is kept from racing looks at the pool again. */
#define RECHECK (100 * MILLISECOND)
/* Past its server's patience by this much, a SYN is better sent anew than backed off. */
#define CONNECT_SLACK (500 * MILLISECOND)

void dial_begin(struct dial *dial, struct pool *pool, usec now)
{
    *dial = (struct dial){
        .pool = pool, .give_up_at = now + pool->rules->connect_timeout, .deadline = now};
}

static void release(struct attempt *attempt, usec now)
{
    if (attempt->phase == ATTEMPT_UNUSED)
        return;
    attempt->server->accepted_count -= attempt->phase != ATTEMPT_CONNECTING;
    if (--attempt->server->attempt_count == 0 && !attempt->server->sources)
        pool_wake(attempt->server->pool, now);
    *attempt = (struct attempt){0};
}

void dial_end(struct dial *dial, usec now)
{
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        release(&dial->attempts[i], now);
}

/* The newest attempt in that phase, or NULL. */
static struct attempt *find(struct dial *dial, enum attempt_phase phase)
{
    struct attempt *found = NULL;
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        if (dial->attempts[i].phase == phase &&
            (!found || dial->attempts[i].started_at > found->started_at))
            found = &dial->attempts[i];
    return found;
}

void dial_client_sent(struct dial *dial, enum first_bytes first_bytes, usec now)
{
    struct attempt *connected = find(dial, ATTEMPT_CONNECTED);
    if (connected && first_bytes != dial->first_bytes) {
        /* Until now it was we who waited for the client. */
        connected->waiting_since = now;
        dial->give_up_at = now + dial->pool->rules->connect_timeout;
    }
    dial->first_bytes = first_bytes;
}

void dial_connected(struct dial *dial, size_t index, usec now)
{
    struct attempt *attempt = &dial->attempts[index];
    attempt->phase = ATTEMPT_CONNECTED;
    attempt->server->accepted_count++;
    attempt->overdue = false;
    attempt->waiting_since = now;
    histogram_add(&attempt->server->counts.dials, now - attempt->started_at);
    health_connected(attempt->server, now);
}

void dial_answered(struct dial *dial, size_t index, bool alert, usec now)
{
    dial->attempts[index].phase = alert ? ATTEMPT_ALERTED : ATTEMPT_ANSWERED;
    health_heard(dial->attempts[index].server, now);
}

void dial_failed(struct dial *dial, size_t index, enum verdict verdict, const char *reason,
                 usec now)
{
    struct server *server = dial->attempts[index].server;
    server->counts.dial_failures += verdict != VERDICT_LOCAL_ERROR;
    if (verdict == VERDICT_REFUSED)
        health_refused(server, reason, now);
    else if (verdict == VERDICT_UNREACHABLE)
        health_await(server, now, now);
    release(&dial->attempts[index], now);
}

static bool is_pending(const struct attempt *attempt)
{
    return attempt->phase == ATTEMPT_CONNECTING || attempt->phase == ATTEMPT_CONNECTED;
}

static bool should_drop(struct dial *dial, const struct attempt *attempt, struct pass *pass)
{
    if (!is_pending(attempt))
        return false;
    /* With a ClientHello to answer, a dead server can't win by mistake, and may yet be first. */
    if (attempt->phase == ATTEMPT_CONNECTED)
        return dial->first_bytes != FIRST_BYTES_HELLO &&
               attempt->server->health.state == STATE_DEAD && pool_count_usable(dial->pool);
    if (dial->first_bytes != FIRST_BYTES_HELLO && find(dial, ATTEMPT_CONNECTED))
        return true;
    usec limit = patience_limit(attempt->server, pass->now) + CONNECT_SLACK;
    return pass_due(pass, attempt->started_at + limit);
}

static struct attempt *find_winner(struct dial *dial, bool late)
{
    struct attempt *connected = find(dial, ATTEMPT_CONNECTED);
    /* A server that has accepted owes nothing until it has a whole ClientHello. */
    if (connected && (dial->first_bytes == FIRST_BYTES_OTHER ||
                      (late && dial->first_bytes != FIRST_BYTES_HELLO)))
        return connected;
    if (late || (!connected && !find(dial, ATTEMPT_CONNECTING)))
        return find(dial, ATTEMPT_ALERTED);
    return NULL;
}

/* What the attempts in flight allow. */
struct in_flight {
    bool empty;
    bool overdue; /* all of them are */
    bool stale;   /* all are past their server's patience, so another is no duplicate */
};

static struct in_flight check_attempts(struct dial *dial, struct pass *pass)
{
    struct in_flight in_flight = {.empty = true, .overdue = true, .stale = true};
    for (struct attempt *attempt = dial->attempts; attempt < dial->attempts + DIAL_WIDTH;
         attempt++) {
        if (!is_pending(attempt))
            continue;
        struct server *server = attempt->server;
        bool owes = attempt->phase == ATTEMPT_CONNECTING || dial->first_bytes == FIRST_BYTES_HELLO;
        if (owes && !attempt->overdue &&
            pass_due(pass, attempt->waiting_since + patience_grace(server))) {
            attempt->overdue = true;
            health_await(server, attempt->waiting_since, pass->now);
        }
        in_flight.empty = false;
        in_flight.overdue &= attempt->overdue;
        in_flight.stale &= pass->now - attempt->waiting_since >= patience_limit(server, pass->now);
    }
    return in_flight;
}

static bool take_token(struct pool *pool, usec now)
{
    usec refilled_at = MAX(pool->race_bucket, now) + RACE_COST;
    if (refilled_at - now > RACE_BURST * RACE_COST)
        return false;
    pool->race_bucket = refilled_at;
    return true;
}

/* While some server is usable, the dead are not dialled, and the unready and untrusted don't race.
 * Nor is a place in one server's queue doubled in that of another which is as silent: when all are
 * overloaded, that would only multiply the work. */
static struct server_set find_excluded(struct dial *dial, bool racing, usec now)
{
    struct server_set excluded = dial->tried;
    bool has_usable = pool_count_usable(dial->pool) > 0;
    bool queued = find(dial, ATTEMPT_CONNECTED);
    const struct server *server;
    POOL_FOREACH (server, dial->pool) {
        enum state state = server->health.state;
        bool bad = state != STATE_READY && state != STATE_UNKNOWN;
        if ((has_usable && bad && (racing || state == STATE_DEAD)) ||
            (queued && health_is_suspect(server, now)))
            set_put(&excluded, server->slot, true);
    }
    return excluded;
}

/* The next server of this round. When there is none, the next round begins after a back-off. */
static struct server *find_candidate(struct dial *dial, bool racing, struct pass *pass)
{
    if (!pass_due(pass, dial->next_round_at))
        return NULL;
    struct server_set excluded = find_excluded(dial, racing, pass->now);
    struct server *server = choice_best(dial->pool, &excluded, pass->now);
    if (server)
        return server;

    dial->tried = (struct server_set){0};
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        if (dial->attempts[i].phase != ATTEMPT_UNUSED)
            set_put(&dial->tried, dial->attempts[i].server->slot, true);
    usec backoff = FIRST_BACKOFF << MIN(dial->rounds, MAX_BACKOFF_DOUBLINGS);
    dial->rounds++;
    dial->next_round_at = pass->now + random_scale(&dial->pool->random, backoff, 75, 125);
    pass_due(pass, dial->next_round_at);
    return NULL;
}

static bool is_responsive(const struct server *server, usec now)
{
    return server->health.usable && !health_is_suspect(server, now);
}

/* The oldest attempt that may make room. One on a sound server stays, however slow: with more
 * servers than attempts, none would otherwise last long enough to be answered. */
static struct attempt *find_replaceable(struct dial *dial, usec now)
{
    struct attempt *oldest = NULL;
    for (struct attempt *attempt = dial->attempts; attempt < dial->attempts + DIAL_WIDTH; attempt++)
        if ((!is_pending(attempt) || !is_responsive(attempt->server, now)) &&
            (!oldest || attempt->started_at < oldest->started_at))
            oldest = attempt;
    return oldest;
}

static enum dial_step add_attempt(struct dial *dial, struct pass *pass, struct attempt **attempt)
{
    struct in_flight in_flight = check_attempts(dial, pass);
    struct server *server = in_flight.overdue ? find_candidate(dial, !in_flight.empty, pass) : NULL;
    if (!server)
        return DIAL_WAIT;

    *attempt = find(dial, ATTEMPT_UNUSED);
    if (!*attempt && is_responsive(server, pass->now) &&
        (*attempt = find_replaceable(dial, pass->now)))
        return DIAL_DROP;
    if (!*attempt || !(in_flight.stale || take_token(dial->pool, pass->now))) {
        pass_due(pass, pass->now + RECHECK);
        return DIAL_WAIT;
    }
    **attempt = (struct attempt){.phase = ATTEMPT_CONNECTING,
                                 .server = server,
                                 .started_at = pass->now,
                                 .waiting_since = pass->now};
    server->attempt_count++;
    server->turn = ++dial->pool->turn;
    set_put(&dial->tried, server->slot, true);
    dial->pool->counts.redials += dial->started++ > 0;
    return DIAL_START;
}

static enum dial_step decide(struct dial *dial, struct pass *pass, struct attempt **attempt)
{
    if ((*attempt = find(dial, ATTEMPT_ANSWERED)))
        return DIAL_WIN;
    for (*attempt = dial->attempts; *attempt < dial->attempts + DIAL_WIDTH; ++*attempt)
        if (should_drop(dial, *attempt, pass))
            return DIAL_DROP;
    bool late = pass_due(pass, dial->give_up_at);
    if ((*attempt = find_winner(dial, late)))
        return DIAL_WIN;
    return late ? DIAL_GIVE_UP : add_attempt(dial, pass, attempt);
}

enum dial_step dial_next(struct dial *dial, usec now, size_t *index)
{
    if (dial->deadline < now - PAUSE_THRESHOLD) {
        usec pause = now - dial->deadline;
        dial->give_up_at += pause;
        for (size_t i = 0; i < DIAL_WIDTH; i++) {
            skip_pause(&dial->attempts[i].started_at, pause, now);
            skip_pause(&dial->attempts[i].waiting_since, pause, now);
        }
    }
    struct pass pass = {.now = now, .next = NEVER};
    struct attempt *attempt = NULL;
    enum dial_step step = decide(dial, &pass, &attempt);
    dial->deadline = step == DIAL_WAIT ? pass.next : now;
    *index = attempt ? (size_t)(attempt - dial->attempts) : 0;
    /* While a server had accepted, it was we who waited for the client, so its time starts anew. */
    if (step == DIAL_DROP && attempt->phase == ATTEMPT_CONNECTED &&
        dial->first_bytes != FIRST_BYTES_HELLO)
        dial->give_up_at = now + dial->pool->rules->connect_timeout;
    if (step == DIAL_DROP)
        release(attempt, now);
    dial->pool->counts.failed_clients += step == DIAL_GIVE_UP;
    return step;
}
