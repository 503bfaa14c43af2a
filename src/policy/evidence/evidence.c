/* Records signs of life, and what clients meet. */
#include "policy/evidence/evidence.h"
#include "base/text.h"
#include "policy/evidence/facts.h"
#include "policy/evidence/trust.h"

void evidence_init(struct server *server, usec now)
{
    server->evidence.unproven = true;
    trust_reset(server, now);
}

void evidence_void_answers(struct evidence *evidence)
{
    for (enum check check = 0; check < CHECK_COUNT; check++)
        evidence->tracks[check].answered_at = 0;
    evidence->unproven = true;
}

/* The time for which it was dead is no hang, unless it took only a recheck to raise it. */
static void revive(struct evidence *evidence, usec now)
{
    evidence_void_answers(evidence);
    evidence->retry_before = now;
    if (evidence->round.sent == 1 && now - evidence->round.sent_at <= GRACE)
        return;
    for (struct track *track = evidence->tracks; track < evidence->tracks + CHECK_COUNT; track++)
        track->owed_since = track->owed_since ? now - 1 : 0;
}

void evidence_expect_surge(struct server *server, usec now)
{
    server->pool->surge_until = now + SURGE;
    server->pool->surge_slot = server->slot;
}

void evidence_heard(struct server *server, usec now)
{
    struct evidence *evidence = &server->evidence;
    evidence_skip_pause(server->pool, now);
    if (evidence->silent_since) {
        if (now >= silent_at(server))
            evidence->resumed_at = now;
        if (now >= dead_at(server))
            revive(evidence, now);
        pool_wake(server->pool, CLAMP(suspect_at(server), now, now + GRACE));
    }
    if (evidence->tracks[CHECK_READ].owed_since || evidence->tracks[CHECK_READY].owed_since)
        pool_wake(server->pool, now + GRACE);
    evidence->silent_since = evidence->unheard_at = 0;
    evidence->heard_at = now;
    pool_wake_if_troubled(server->pool, now);
    if (!evidence->refused)
        evidence->network_error[0] = '\0';
}

void evidence_owed(struct server *server, usec since, usec now)
{
    struct evidence *evidence = &server->evidence;
    since = MAX(since, evidence->heard_at);
    if (evidence->silent_since && evidence->silent_since <= since)
        return;
    evidence->silent_since = since;
    pool_wake(server->pool, now);
}

void evidence_withdraw(struct server *server)
{
    for (enum check check = 0; check < CHECK_COUNT; check++)
        if (track_of(server, check)->pending &&
            track_of(server, check)->sent_at >= server->evidence.heard_at)
            return;
    server->evidence.silent_since = 0;
}

/* A refusal is no sign of life, nor of death: a server that is stopping still serves its open
 * connections, unless it hangs. */
void evidence_refused(struct server *server, const char *reason, usec now)
{
    struct evidence *evidence = &server->evidence;
    if (!evidence->refused && evidence->heard_at)
        evidence_expect_surge(server, now);
    evidence->refused = true;
    if (!evidence->tracks[CHECK_READY].bad_since)
        evidence->tracks[CHECK_READY].bad_since = now;
    text_copy(evidence->network_error, REASON_SIZE, reason);
    /* No ping can now be sent, so a client's request may be all that is left to go by. */
    bool awaited = evidence->unheard_at || now >= silent_at(server);
    if (!(awaited && server_is_used(server) && server->pool->probes_readyz))
        evidence_withdraw(server);
    pool_wake(server->pool, now);
}

void evidence_accepted(struct server *server, usec now)
{
    server->evidence.accepted_at = now;
    if (server->evidence.refused)
        pool_wake(server->pool, now);
}

void evidence_reached(struct server *server, usec dialled_at, usec opened_at, usec now)
{
    struct evidence *evidence = &server->evidence;
    evidence_skip_pause(server->pool, now);
    if (evidence->refused) {
        evidence->refused = false;
        evidence->resumed_at = now;
        evidence_void_answers(evidence);
        pool_wake(server->pool, now);
    }
    /* A request that this dial has overtaken may be due to be made again. */
    for (enum check check = 0; check < CHECK_COUNT; check++)
        if (evidence->tracks[check].pending && evidence->tracks[check].sent_at < dialled_at)
            pool_wake(server->pool, now);
    evidence->served_at = MAX(evidence->served_at, dialled_at);
    /* A dial from before our own pause does not show that a new flow can be opened after it. */
    evidence->reached_at =
        MAX(evidence->reached_at, dialled_at < server->pool->paused_until ? dialled_at : opened_at);
    evidence_heard(server, now);
}

void evidence_dialled(struct server *server, usec now)
{
    server->evidence.dialled_at = now;
    if (needs_vetting(server, CHECK_READY) || needs_vetting(server, CHECK_READ))
        pool_wake(server->pool, now);
}

void evidence_skip_pause(struct pool *pool, usec now)
{
    if (pool->deadline >= now - PAUSE_THRESHOLD)
        return;
    usec pause = now - pool->deadline + MILLISECOND; /* so that what has arrived is read first */
    struct server *server;
    pool->paused_until = now;
    pool->deadline = now;
    POOL_FOREACH (server, pool) {
        struct evidence *evidence = &server->evidence;
        /* What has overtaken a request must stay ahead of it. */
        if (deciding_read(server) == CHECK_HEARTBEAT)
            skip_pause(&evidence->tracks[CHECK_HEARTBEAT].cleared_at, pause, now);
        skip_pause(&evidence->heard_at, pause, now);
        skip_pause(&evidence->silent_since, pause, now);
        skip_pause(&evidence->unheard_at, pause, now);
        skip_pause(&evidence->poor_since, pause, now);
        skip_pause(&evidence->round.progress_at, pause, now);
        for (struct track *track = evidence->tracks; track < evidence->tracks + CHECK_COUNT;
             track++) {
            skip_pause(&track->owed_since, pause, now);
            skip_pause(&track->bad_since, pause, now);
            if (track->pending)
                skip_pause(&track->sent_at, pause, now);
        }
    }
}

void evidence_requested(struct server *server, usec waiting_since, usec now)
{
    struct evidence *evidence = &server->evidence;
    if (!evidence->unheard_at)
        evidence->unheard_at = now;
    if (!evidence->requested_at)
        evidence->requested_at = now;
    /* One request is followed at a time: another's turn comes when it has had its grace. */
    if (waiting_since == now && evidence->waiting_since < now - 2 * wait_grace(server))
        evidence->waiting_since = now;
    pool_wake(server->pool, now + wait_grace(server));
    pool_wake_if_troubled(server->pool, now);
}

void evidence_wait_ended(struct server *server, usec waiting_since)
{
    if (server->evidence.waiting_since == waiting_since)
        server->evidence.waiting_since = 0;
}

void evidence_mishap(struct server *server, enum mishap mishap, usec now)
{
    if (mishap == MISHAP_HANDSHAKE && !trust_doubted(server, now))
        return;
    server->evidence.mishaps[mishap] = now;
    pool_wake(server->pool, now);
}

void evidence_vacated(struct server *server)
{
    if (server->evidence.refused)
        evidence_withdraw(server);
}
