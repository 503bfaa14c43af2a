/* Reports changes of state: each to the dials, and to the log without flooding it. */
#include "policy/evidence/facts.h"
#include "policy/plan/plan.h"

/* An episode of silences ends after this long without one. During it, only a state that lasts
 * QUIET_STATE is logged. */
#define EPISODE_GAP MINUTE
#define QUIET_STATE (30 * SECOND)

static struct reported_state current_state(const struct server *server)
{
    const struct verdict *verdict = &server->verdict;
    return (struct reported_state){verdict->state, verdict->usable, verdict->since};
}

void news_init(struct server *server)
{
    server->news = (struct news){
        .reported = current_state(server), .logged = current_state(server), .vetted = true};
}

static bool differs(const struct reported_state *reported, const struct verdict *verdict)
{
    return reported->state != verdict->state || reported->usable != verdict->usable;
}

/* Silences of several servers that overlap, while none answers, are one episode: the node's link is
 * down. */
static bool shares_an_episode(const struct server *server, usec now)
{
    usec since = server->evidence.silent_since;
    const struct server *other;
    bool shares = false;
    POOL_FOREACH (other, server->pool) {
        bool was_silent = now >= suspect_at(other) || other->evidence.resumed_at > since;
        if (!was_silent && other->evidence.heard_at > silent_at(server))
            return false;
        shares |= other != server && was_silent && now < other->news.episode_ends_at;
    }
    return shares;
}

static void count_silence(struct server *server, usec now)
{
    struct news *news = &server->news;
    bool died = server->verdict.state == STATE_DEAD;
    if (died && (now < news->episode_ends_at || shares_an_episode(server, now)))
        news->silences++;
    if (died || news->reported.state == STATE_DEAD)
        news->episode_ends_at = now + EPISODE_GAP;
}

static bool log_next(struct server *server, struct pass *pass, struct action *action)
{
    const struct verdict *verdict = &server->verdict;
    struct news *news = &server->news;
    bool about_silence = verdict->state == STATE_DEAD || verdict->state == STATE_UNKNOWN;
    bool episode_ended =
        news->silences && verdict->state != STATE_DEAD && pass_due(pass, news->episode_ends_at);
    if (!episode_ended &&
        (!differs(&news->logged, verdict) ||
         (news->silences && about_silence && !pass_due(pass, verdict->since + QUIET_STATE))))
        return false;
    *action = (struct action){.kind = ACTION_LOG,
                              .server = server,
                              .was = news->logged.state,
                              .lasted = verdict->since - news->logged.since,
                              .silences = episode_ended ? news->silences : 0};
    news->logged = news->reported;
    news->silences -= action->silences;
    return true;
}

bool news_next(struct server *server, struct pass *pass, struct action *action)
{
    struct news *news = &server->news;
    if (differs(&news->reported, &server->verdict)) {
        count_silence(server, pass->now);
        server->pool->counts.health_changes++;
        news->reported = current_state(server);
        *action = (struct action){.kind = ACTION_CHANGED, .server = server};
        return true;
    }
    bool vetted_now = server->verdict.vetted && !news->vetted;
    news->vetted = server->verdict.vetted;
    if (vetted_now)
        *action = (struct action){.kind = ACTION_VETTED, .server = server};
    return vetted_now || log_next(server, pass, action);
}
