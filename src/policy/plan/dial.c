#include "policy/plan/dial.h"
#include "base/random.h"
#include "policy/evidence/evidence.h"
#include "policy/evidence/facts.h"
#include "policy/verdict/choice.h"
#include "policy/verdict/state.h"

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
    evidence_accepted(attempt->server, now);
}

void dial_answered(struct dial *dial, size_t index, bool alert, usec now)
{
    struct attempt *attempt = &dial->attempts[index];
    attempt->phase = alert ? ATTEMPT_ALERTED : ATTEMPT_ANSWERED;
    attempt->waiting_since = now;
    evidence_reached(attempt->server, attempt->started_at, now, now);
}

void dial_failed(struct dial *dial, size_t index, enum outcome outcome, const char *reason,
                 usec now)
{
    struct server *server = dial->attempts[index].server;
    set_put(&dial->tried, server->slot, true);
    server->counts.dial_failures += outcome != OUTCOME_LOCAL_ERROR;
    if (outcome == OUTCOME_REFUSED)
        evidence_refused(server, reason, now);
    else if (outcome == OUTCOME_UNREACHABLE)
        evidence_owed(server, now, now);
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
    return attempt->server->verdict.state == STATE_DEAD && pool_count_usable(dial->pool);
}

static bool is_stale(const struct attempt *attempt, usec now)
{
    return now - attempt->waiting_since >= wait_limit(attempt->server, now);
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
        if (is_stale(attempt, now) && server->evidence.served_at > attempt->waiting_since)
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
            pass_due(pass, attempt->waiting_since + wait_grace(server))) {
            attempt->overdue = true;
            evidence_owed(server, attempt->waiting_since, pass->now);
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

static bool is_responsive(const struct server *server, usec now)
{
    return server->verdict.usable && now < suspect_at(server);
}

static bool has_undrained(const struct pool *pool, usec now)
{
    const struct server *server;
    POOL_FOREACH (server, pool)
        if (server->sources && !server->drained_at && is_responsive(server, now))
            return true;
    return false;
}

/* It has another CA, and the cluster has not listed it since, while our CA has verified another. */
static bool has_left(const struct server *server)
{
    const struct server *other;
    usec listed_at = server->pool->home.listed_at;
    bool is_listed = server->sources & SOURCES_LEARNED;
    if (server->trust.fault != CERTIFICATE_ISSUER ||
        (is_listed && (!listed_at || listed_at > server->verdict.since)))
        return false;
    POOL_FOREACH (other, server->pool)
        if (other->sources && !server_is_unverified(other) &&
            (other->trust.seen_at >= server->pool->checks_set_at ||
             (!is_listed && other->sources & SOURCES_LEARNED)))
            return true;
    return false;
}

/* A client is held rather than handed to another cluster. One that has left is tried last, since
 * the client may trust what we do not, and will refuse it otherwise. */
static bool is_stranger(const struct dial *dial, const struct server *server, usec now)
{
    return server->verdict.foreign_since ||
           (has_left(server) && now < dial->give_up_at - dial->pool->rules->connect_timeout / 8);
}

/* While some server is usable, dead ones are not dialled, and unready and untrusted ones don't
 * race. Nor do drained ones, while another answers. Once an attempt has connected, it is not raced
 * against another suspect server: when all are overloaded, that would only multiply the work. */
static struct server_set find_excluded(struct dial *dial, bool racing, usec now)
{
    struct server_set excluded = dial->tried;
    bool has_usable = pool_count_usable(dial->pool) > 0;
    bool queued = find(dial, ATTEMPT_CONNECTED);
    const struct server *server;
    POOL_FOREACH (server, dial->pool) {
        enum state state = server->verdict.state;
        bool bad = (state != STATE_READY && state != STATE_UNKNOWN) ||
                   (server->drained_at && has_undrained(dial->pool, now));
        if (is_stranger(dial, server, now) ||
            (has_usable && bad && (racing || state == STATE_DEAD)) ||
            (count_attempts(dial, server) ? !may_repeat(dial, server, now)
                                          : queued && now >= suspect_at(server)))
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
    choice_note_turn(server);
    (*attempt)->vetting = dial->pool->probes_readyz && dial->started < DIAL_WIDTH - 1 &&
                          server->verdict.usable && !choice_doubt(server, pass->now);
    if ((*attempt)->vetting)
        evidence_dialled(server, pass->now);
    set_put(&dial->tried, server->slot, true);
    dial->pool->counts.redials += dial->started++ > 0;
    return DIAL_START;
}

/* A server's checks are renewed beside the TLS handshake, which takes about as long. So a server
 * that is seldom probed can't take a client with a fault that a probe would show. */
static enum dial_step vet(struct dial *dial, const struct attempt *attempt, struct pass *pass)
{
    const struct server *server = attempt->server, *other;
    if (is_stranger(dial, server, pass->now))
        return DIAL_DROP;
    if (!attempt->vetting)
        return DIAL_WIN;
    bool vetted = server->verdict.vetted && state_is_vetted(server);
    usec allowed = attempt->waiting_since - attempt->started_at + wait_grace(server) +
                   usual_delay(server, CHECK_READ);
    if (!vetted &&
        !pass_due(pass, attempt->waiting_since + MIN(allowed, wait_limit(server, pass->now))))
        return DIAL_WAIT;
    if (vetted && server->verdict.usable && !server->evidence.poor_since)
        return DIAL_WIN;
    POOL_FOREACH (other, dial->pool)
        if (server_is_usable(other) && !set_has(&dial->tried, other->slot) &&
            (vetted ? choice_compare_health(other, server, pass->now) < 0
                    : choice_compare_state(other, server) <= 0 && !choice_doubt(other, pass->now)))
            return DIAL_DROP;
    return DIAL_WIN;
}

static enum dial_step decide(struct dial *dial, struct pass *pass, struct attempt **attempt)
{
    if ((*attempt = find(dial, ATTEMPT_ANSWERED)))
        return vet(dial, *attempt, pass);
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
