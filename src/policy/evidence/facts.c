#include "policy/evidence/facts.h"

usec usual_delay(const struct server *server, enum check check)
{
    const usec *latencies = track_of(server, check)->latencies;
    return CLAMP(2 * MIN(latencies[0], latencies[1]) - wait_grace(server), 0, SLOWEST_READYZ);
}

unsigned poor_runs(const struct server *server)
{
    unsigned runs = 0;
    for (uint32_t bits = server->evidence.poor_reads; bits; bits >>= 1)
        runs += (bits & 3) == 1;
    return runs;
}

/* Each dial calls this and suspect_at() often, so unlike after() they work out no unused wait. */
usec overdue_at(const struct server *server, enum check check)
{
    usec since = track_of(server, check)->owed_since;
    return since ? since + wait_grace(server) + usual_delay(server, check) : NEVER;
}

usec late_at(const struct server *server)
{
    return after(track_of(server, CHECK_READ)->owed_since, server->pool->rules->dead_after);
}

usec suspect_at(const struct server *server)
{
    usec since = server->evidence.silent_since;
    return since ? since + wait_grace(server) : NEVER;
}

usec silent_at(const struct server *server)
{
    return after(server->evidence.silent_since, 2 * wait_grace(server));
}

/* A client's bytes may need no answer, so they count for one grace at most. */
usec dead_at(const struct server *server)
{
    usec since = server->evidence.silent_since, unheard_at = server->evidence.unheard_at;
    if (!since)
        return NEVER;
    if (unheard_at)
        since = CLAMP(unheard_at, since - wait_grace(server), since);
    return since + wait_limit(server, since);
}

usec troubled_since(const struct server *server, enum check check, struct pass *pass)
{
    const struct track *track = track_of(server, check);
    if (track->bad_since)
        return track->bad_since;
    return pass_due(pass, overdue_at(server, check)) ? track->owed_since : 0;
}

bool check_is_passed_over(const struct server *server, enum check check)
{
    usec since = track_of(server, check)->owed_since;
    return since && server->evidence.heard_at > since;
}

bool check_hangs(const struct server *server, enum check check, struct pass *pass)
{
    return check_is_passed_over(server, check) && pass_due(pass, overdue_at(server, check));
}

bool ping_overtook(const struct server *server, usec since)
{
    const struct track *life = track_of(server, CHECK_LIFE);
    return since && life->answered_at && life->as_of >= since;
}

/* That is the ordinary read, unless a heartbeat read has passed since its trouble began. */
enum check deciding_read(const struct server *server)
{
    const struct track *read = track_of(server, CHECK_READ);
    usec since = read->bad_since ? read->bad_since : read->owed_since;
    return since && track_of(server, CHECK_HEARTBEAT)->cleared_at > since ? CHECK_HEARTBEAT
                                                                          : CHECK_READ;
}

bool reads_tell(const struct server *server)
{
    const struct track *read = track_of(server, CHECK_READ);
    return server_can_read(server) &&
           !(track_failed(read) && (read->status == 401 || read->status == 403));
}

bool server_serves_reads(const struct server *server)
{
    const struct track *read = track_of(server, CHECK_READ), *ready = track_of(server, CHECK_READY);
    return track_says(read, OUTCOME_PASSED) &&
           !(track_says(ready, OUTCOME_NO_ETCD) && ready->as_of > read->as_of) &&
           !(read->owed_since && ready->answered_at > read->owed_since + wait_grace(server));
}

bool needs_vetting(const struct server *server, enum check check)
{
    usec fresh_for = server->pool->rules->probe_interval * (check == CHECK_READ ? 2 : 1);
    return (check == CHECK_READY || server_can_read(server)) &&
           track_of(server, check)->ended_at < server->evidence.dialled_at - fresh_for;
}
