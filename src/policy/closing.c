/* When a bad server loses its connections. They are closed only towards something better. */
#include "base/random.h"
#include "policy/private.h"

void closing_add_witness(struct server *witness, bool recovered, usec took, usec now)
{
    if (!server_is_usable(witness))
        return;
    bool first_back = recovered && pool_count_usable(witness->pool) == 1;
    struct server *server;
    POOL_FOREACH (server, witness->pool) {
        struct silence *silence = &server->health.silence;
        if (!silence->suspected_at || silence->witness)
            continue;
        silence->witness = witness;
        silence->witnessed_at = now;
        silence->witness_took = took;
        /* After a long silence TCP has backed off, and only a new connection is a fair chance. */
        if (now - silence->suspected_at >= SECOND && (server->connection_count || first_back))
            probing_restart(server, now);
    }
}

void closing_remove_witness(const struct server *witness, usec now)
{
    struct server *server;
    POOL_FOREACH (server, witness->pool) {
        if (server->health.silence.witness != witness)
            continue;
        server->health.silence.witness = NULL;
        if (server->connection_count)
            probing_ask_others(server, now);
    }
}

static bool should_evict(const struct server *server, struct pass *pass)
{
    const struct silence *silence = &server->health.silence;
    if (!silence->witness)
        return false;
    return pass_due(pass, silence->witnessed_at + patience_after_witness(server)) &&
           !health_is_suspect(silence->witness, pass->now);
}

static bool other_answered_since(const struct server *server, usec since)
{
    const struct server *other;
    POOL_FOREACH (other, server->pool)
        if (server_is_usable(other) && other->health.answered_at >= since)
            return true;
    return false;
}

static bool should_drain(struct server *server, struct pass *pass)
{
    struct drain *drain = &server->drain;
    usec now = pass->now;
    if (!drain->jitter)
        drain->jitter = (unsigned)random_scale(&server->pool->random, 1000, 100, 120);
    if (drain->resumed_at)
        drain->spent += now - drain->resumed_at;
    drain->resumed_at = pass->usable_count ? now : 0;
    usec left = server->pool->rules->drain_timeout * drain->jitter / 1000 - drain->spent;
    if (!pass->usable_count || !pass_due(pass, now + left)) {
        drain->expired_at = 0;
        return false;
    }

    /* Both verdicts may be a standby interval old, so get them again. */
    if (!drain->expired_at) {
        drain->expired_at = now;
        probing_expedite(server, now);
        probing_ask_others(server, now);
    }
    return server->health.answered_at >= drain->expired_at &&
           other_answered_since(server, drain->expired_at);
}

static bool close_all(struct server *server, enum close_reason close_reason, usec now,
                      struct action *action)
{
    patience_expect_surge(server->pool, now);
    server->counts.evictions++;
    server->pool->counts.closed[close_reason] += server->connection_count;
    *action = (struct action){.kind = ACTION_CLOSE, .server = server, .close_reason = close_reason};
    return true;
}

bool closing_next(struct server *server, struct pass *pass, struct action *action)
{
    if (server->health.usable || !server->connection_count) {
        server->drain = (struct drain){0};
        return false;
    }
    if (server->health.state == STATE_UNREADY)
        return should_drain(server, pass) && close_all(server, CLOSE_DRAINED, pass->now, action);

    server->drain.resumed_at = server->drain.expired_at = 0;
    if (server->health.state != STATE_DEAD || !should_evict(server, pass))
        return false;
    patience_note_eviction(server->pool, pass->now);
    return close_all(server, CLOSE_DEAD, pass->now, action);
}
