/* A request that has no answer can be given up only with its connection, and a replica that fails
 * can be left only by a new one. Each costs the server a handshake, so a pool makes one at a time,
 * for the request that has waited longest. */
#include "policy/evidence/facts.h"
#include "policy/plan/ask.h"
#include "policy/plan/plan.h"

/* While no server is usable, so many failures of the best are each checked on a new connection. */
#define UNPACED_RETRIES 6

static bool is_followed(const struct server *server, enum check check)
{
    if (server->verdict.state == STATE_DEAD)
        return check == ask_of_the_dead(server);
    if (check == CHECK_READY || check == CHECK_LIFE)
        return check == CHECK_READY;
    return server_can_read(server) && (check == CHECK_READ || check == deciding_read(server));
}

/* An attempt that has not connected costs nothing, and TCP's own retries grow rare. When a peer
 * returns from a silence, the link may be back. */
static usec reconnect_at(const struct server *server, const struct track *track)
{
    const struct survey *survey = &server->pool->survey;
    usec wait = SLOWEST_READYZ + wait_limit(server, track->sent_at);
    if (!survey->troubled && survey->usable_count)
        return track->sent_at + MAX(wait, server->pool->rules->standby_interval);
    return track->sent_at +
           (survey->returned_at > track->sent_at ? wait_limit(server, track->sent_at) : wait);
}

/* The longer the trouble has lasted, the longer a request keeps its place in the server's queue. */
static usec renew_at(const struct server *server, enum check check)
{
    const struct track *track = track_of(server, check);
    if (!track->pending) {
        bool retries =
            track_failed(track) && !server->evidence.refused && server_may_be_shared(server);
        usec lasted = track->sent_at - track->bad_since;
        return retries ? MAX(track->sent_at + GRACE,
                             server->evidence.connected_at + MIN(lasted, LAST_RENEWAL))
                       : NEVER;
    }
    if (check >= CHECK_READ && track_says(track_of(server, CHECK_READY), OUTCOME_NO_ETCD))
        return track->sent_at + API_TIMEOUT;
    usec since = track->owed_since ? track->owed_since : server->evidence.silent_since;
    usec lasted = since ? track->sent_at - since : 0;
    return track->sent_at + MAX(CLAMP(4 * lasted, FIRST_RENEWAL, LAST_RENEWAL),
                                SLOWEST_READYZ + wait_limit(server, track->sent_at));
}

/* After an outage that a peer has come back from, a dead server's request may only be held up by
 * TCP's back-off. So it need not wait its turn while clients are in trouble. */
static usec turn_at(const struct server *server, const struct track *track)
{
    const struct pool *pool = server->pool;
    bool outlived = server->verdict.state == STATE_DEAD && pool->survey.troubled &&
                    pool->survey.returned_at > track->sent_at;
    return outlived ? 0 : pool->renewed_at + RENEWAL_GAP;
}

static void renew(struct server *server, enum check check, usec now, struct action *action)
{
    const struct track *track = track_of(server, check);
    ask_now(server, check, now, action);
    action->question.fresh |= track->fresh || !track->pending;
    action->question.paced = true;
}

static bool retry_replica(struct pool *pool, struct pass *pass, struct action *action)
{
    struct server *server = ask_panel(pool, NULL).servers[0];
    const struct track *ready = server ? track_of(server, CHECK_READY) : NULL;
    if (!ready || ready->pending || ready->failures > UNPACED_RETRIES ||
        !pass_due(pass, renew_at(server, CHECK_READY)))
        return false;
    renew(server, CHECK_READY, pass->now, action);
    return true;
}

bool renewal_next(struct pool *pool, struct pass *pass, struct action *action)
{
    struct server *server, *oldest = NULL;
    enum check oldest_check = CHECK_LIFE;
    if (!pool->survey.usable_count && retry_replica(pool, pass, action))
        return true;
    POOL_FOREACH (server, pool) {
        for (enum check check = 0; check < CHECK_COUNT; check++) {
            const struct track *track = track_of(server, check);
            if ((!track->pending && !track->bad_since) || !is_followed(server, check))
                continue;
            if (track->pending && !track->connected) {
                if (!pass_due(pass, reconnect_at(server, track)))
                    continue;
                renew(server, check, pass->now, action);
                return true;
            }
            usec at = renew_at(server, check);
            if (at != NEVER && pass_due(pass, MAX(at, turn_at(server, track))) &&
                (!oldest || server->evidence.connected_at < oldest->evidence.connected_at)) {
                oldest = server;
                oldest_check = check;
            }
        }
    }
    if (oldest)
        renew(oldest, oldest_check, pass->now, action);
    return oldest;
}
