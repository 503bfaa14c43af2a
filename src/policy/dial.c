#include "policy/dial.h"
#include "base/random.h"
#include "policy/choice.h"
#include "policy/private.h"

/* The token bucket that keeps racing from multiplying an overload. */
#define RACE_BURST 50
#define RACE_COST (500 * MILLISECOND)

#define FIRST_BACKOFF (50 * MILLISECOND)
#define MAX_BACKOFF_DOUBLINGS 3
/* How often a dial that may not race looks at the pool again. */
#define RETRY_RACE (100 * MILLISECOND)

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
        /* The server's time starts when the client has sent something. */
        connected->waiting_since = now;
        dial->give_up_at = now + dial->pool->rules->connect_timeout;
    }
    dial->first_bytes = first_bytes;
}

void dial_connected(struct dial *dial, size_t index, usec now)
{
    struct attempt *attempt = &dial->attempts[index];
    /* On a slow path, the server still gets the whole time to answer, as in a direct dial. */
    if (!dial->has_connected)
        dial->give_up_at = now + dial->pool->rules->connect_timeout;
    dial->has_connected = true;
    attempt->phase = ATTEMPT_CONNECTED;
    attempt->server->accepted_count++;
    attempt->overdue = false;
    attempt->waiting_since = now;
    histogram_add(&attempt->server->counts.dials, now - attempt->started_at);
    if (attempt->server->health.fault == FAULT_REFUSED)
        probing_expedite(attempt->server, CHECK_READY, now);
}

void dial_answered(struct dial *dial, size_t index, bool alert, usec now)
{
    struct attempt *attempt = &dial->attempts[index];
    attempt->phase = alert ? ATTEMPT_ALERTED : ATTEMPT_ANSWERED;
    attempt->server->health.served_at = MAX(attempt->server->health.served_at, attempt->started_at);
    health_heard(attempt->server, now);
}

void dial_failed(struct dial *dial, size_t index, enum verdict verdict, const char *reason,
                 usec now)
{
    struct server *server = dial->attempts[index].server;
    set_put(&dial->tried, server->slot, true);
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

/* A slow attempt is never dropped for its age alone, since a direct dial would go on waiting. */
static bool should_drop(struct dial *dial, const struct attempt *attempt)
{
    /* With a ClientHello to answer, a dead server can't win by mistake, and may yet be first. */
    if (!is_pending(attempt) || dial->first_bytes == FIRST_BYTES_HELLO)
        return false;
    if (attempt->phase == ATTEMPT_CONNECTING)
        return find(dial, ATTEMPT_CONNECTED);
    return attempt->server->health.state == STATE_DEAD && pool_count_usable(dial->pool);
}

static bool is_stale(const struct attempt *attempt, usec now)
{
    return now - attempt->waiting_since >= patience_limit(attempt->server, now);
}

/* Whether a new connection could do better than this one: TCP backs off a SYN, and at a shared
 * address this one may have reached a frozen replica. */
static bool is_worth_repeating(const struct attempt *attempt, usec now)
{
    return is_stale(attempt, now) &&
           (attempt->phase == ATTEMPT_CONNECTING || server_may_be_shared(attempt->server));
}

static unsigned count_attempts(const struct dial *dial, const struct server *server)
{
    unsigned count = 0;
    for (size_t i = 0; i < DIAL_WIDTH; i++)
        count += dial->attempts[i].server == server;
    return count;
}

/* Whether a server that has attempts may get another. It may also if it has answered something that
 * was sent after a stale attempt, which shows that the attempt is not just queued. */
static bool may_repeat(const struct dial *dial, const struct server *server, usec now)
{
    bool all = true;
    for (const struct attempt *attempt = dial->attempts; attempt < dial->attempts + DIAL_WIDTH;
         attempt++) {
        if (attempt->server != server)
            continue;
        if (!is_pending(attempt))
            return false;
        if (is_stale(attempt, now) && server->health.served_at > attempt->waiting_since)
            return true;
        all &= is_worth_repeating(attempt, now);
    }
    return all;
}

static struct attempt *find_winner(struct dial *dial, bool late)
{
    struct attempt *connected = find(dial, ATTEMPT_CONNECTED);
    /* Only a whole ClientHello must be answered, so in any other case accepting is enough. */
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
        bool must_answer =
            attempt->phase == ATTEMPT_CONNECTING || dial->first_bytes == FIRST_BYTES_HELLO;
        if (must_answer && !attempt->overdue &&
            pass_due(pass, attempt->waiting_since + patience_grace(server))) {
            attempt->overdue = true;
            health_await(server, attempt->waiting_since, pass->now);
        }
        in_flight.empty = false;
        in_flight.overdue &= attempt->overdue;
        in_flight.stale &= is_stale(attempt, pass->now);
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

/* While some server is usable, dead ones are not dialled, and unready, untrusted and drained ones
 * don't race. Once an attempt has connected, it is not raced against another suspect server: when
 * all are overloaded, that would only multiply the work. */
static struct server_set find_excluded(struct dial *dial, bool racing, usec now)
{
    struct server_set excluded = dial->tried;
    bool has_usable = pool_count_usable(dial->pool) > 0;
    bool queued = find(dial, ATTEMPT_CONNECTED);
    const struct server *server;
    POOL_FOREACH (server, dial->pool) {
        enum state state = server->health.state;
        bool bad = (state != STATE_READY && state != STATE_UNKNOWN) || maintenance_applies(server);
        if ((has_usable && bad && (racing || state == STATE_DEAD)) ||
            (count_attempts(dial, server) ? !may_repeat(dial, server, now)
                                          : queued && health_is_suspect(server, now)))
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

/* The attempt that may make room for one on `server`. Only the newest ever does, so that the older
 * ones last as long as a direct dial would. */
static struct attempt *find_replaceable(struct dial *dial, const struct server *server, usec now)
{
    struct attempt *newest = dial->attempts;
    for (struct attempt *attempt = dial->attempts; attempt < dial->attempts + DIAL_WIDTH;
         attempt++) {
        if (!is_pending(attempt))
            return attempt;
        if (attempt->started_at > newest->started_at)
            newest = attempt;
    }
    bool better = is_responsive(server, now) && !is_responsive(newest->server, now);
    bool duplicate = count_attempts(dial, newest->server) > 1 &&
                     (server_may_be_shared(newest->server) || is_stale(newest, now));
    return better || duplicate || is_worth_repeating(newest, now) ? newest : NULL;
}

static enum dial_step add_attempt(struct dial *dial, struct pass *pass, struct attempt **attempt)
{
    struct in_flight in_flight = check_attempts(dial, pass);
    struct server *server = in_flight.overdue ? find_candidate(dial, !in_flight.empty, pass) : NULL;
    if (!server)
        return DIAL_WAIT;

    *attempt = find(dial, ATTEMPT_UNUSED);
    if (!*attempt && (*attempt = find_replaceable(dial, server, pass->now)))
        return DIAL_DROP;
    if (!*attempt || !(in_flight.stale || take_token(dial->pool, pass->now))) {
        pass_due(pass, pass->now + RETRY_RACE);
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
        if (should_drop(dial, *attempt))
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
    /* The time so far was spent waiting for the client, so start connect-timeout again. */
    if (step == DIAL_DROP && attempt->phase == ATTEMPT_CONNECTED &&
        dial->first_bytes != FIRST_BYTES_HELLO)
        dial->give_up_at = now + dial->pool->rules->connect_timeout;
    if (step == DIAL_DROP)
        release(attempt, now);
    dial->pool->counts.failed_clients += step == DIAL_GIVE_UP;
    return step;
}
