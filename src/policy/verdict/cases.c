#include "policy/verdict/cases.h"
#include "policy/evidence/facts.h"

/* Handlers that are only slow are as slow with a ping, unless that is from before they were. */
static bool lacks_etcd(const struct server *server, usec since, struct pass *pass)
{
    const struct track *ready = track_of(server, CHECK_READY);
    return track_says(ready, OUTCOME_NO_ETCD) ||
           (pass_due(pass, overdue_at(server, CHECK_READY)) &&
            ping_overtook(server, MAX(since, ready->owed_since - WATCH_GAP)));
}

static bool find_by_read(const struct server *server, struct pass *pass, struct fault_case *found)
{
    enum check check = deciding_read(server);
    const struct track *ready = track_of(server, CHECK_READY);
    usec since = server_can_read(server) ? troubled_since(server, check, pass) : 0;
    if (!since)
        return false;
    const struct track *read = track_of(server, check);
    bool hangs = pass_due(pass, after(read->owed_since, BOTH_HANG));
    *found = (struct fault_case){.since = since};
    if (read->bad_since && read->took < BOTH_HANG && !hangs) {
        bool fails_all = track_failed(ready) && ready->outcome != OUTCOME_SHUTDOWN;
        found->trouble = fails_all ? TROUBLE_FAILS_ALL : TROUBLE_REFUSES;
        found->answered = true;
    } else {
        /* Errors that came at once are another trouble than this. */
        if (hangs && read->took < BOTH_HANG)
            found->since = since = read->owed_since;
        found->trouble = lacks_etcd(server, since, pass) ? TROUBLE_NO_ETCD : TROUBLE_HANGS;
    }
    return true;
}

/* A failed check other than etcd may leave requests unharmed, but not if pings get errors too. */
static bool find_by_readyz(const struct server *server, struct pass *pass, struct fault_case *found)
{
    const struct track *ready = track_of(server, CHECK_READY);
    if (!server->pool->probes_readyz || reads_tell(server))
        return false;
    bool hangs = pass_due(pass, overdue_at(server, CHECK_READY));
    bool fails_all =
        track_says(ready, OUTCOME_BAD_ANSWER) && track_failed(track_of(server, CHECK_LIFE));
    usec since = track_says(ready, OUTCOME_NO_ETCD) || fails_all ? ready->bad_since
                 : hangs                                         ? ready->owed_since
                                                                 : 0;
    *found = (struct fault_case){.since = since, .answered = !hangs && ready->took < GRACE};
    found->trouble =
        fails_all || lacks_etcd(server, since, pass) ? TROUBLE_UNREADY : TROUBLE_READYZ_HANGS;
    return since;
}

static bool find_poor(const struct server *server, struct pass *pass, struct fault_case *found)
{
    const struct evidence *evidence = &server->evidence;
    const struct track *read = track_of(server, CHECK_READ);
    bool late = pass_due(pass, late_at(server));
    *found = (struct fault_case){.trouble = evidence->poor_since && evidence->poor_by_error
                                                ? TROUBLE_FLAKY
                                                : TROUBLE_DEGRADED,
                                 .since = evidence->poor_since ? evidence->poor_since
                                          : late               ? read->owed_since
                                                               : 0,
                                 .answered = !late && read->took < GRACE};
    return found->since && server_can_read(server);
}

static bool find_stopping(const struct server *server, struct pass *pass, struct fault_case *found)
{
    const struct track *ready = track_of(server, CHECK_READY);
    bool hangs = server->verdict.state == STATE_UNREADY && check_hangs(server, CHECK_READY, pass);
    *found = (struct fault_case){.trouble = TROUBLE_STOPPING,
                                 .since = ready->bad_since ? ready->bad_since
                                          : hangs          ? ready->owed_since
                                                           : 0,
                                 .answered = !hangs && ready->took < GRACE};
    return found->since;
}

unsigned cases_find(const struct server *server, struct pass *pass,
                    struct fault_case cases[MAX_CASES])
{
    unsigned count = 0;
    if (pass_due(pass, silent_at(server)))
        cases[count++] =
            (struct fault_case){.trouble = TROUBLE_SILENT, .since = server->evidence.silent_since};
    count += find_by_read(server, pass, &cases[count]);
    count += find_by_readyz(server, pass, &cases[count]);
    count += find_poor(server, pass, &cases[count]);
    count += find_stopping(server, pass, &cases[count]);
    if (server->verdict.foreign_since)
        cases[count++] =
            (struct fault_case){.trouble = TROUBLE_FOREIGN, .since = server->verdict.foreign_since};
    if (server->verdict.outdated_since && server->connection_count)
        cases[count++] = (struct fault_case){.trouble = TROUBLE_OUTDATED,
                                             .since = server->verdict.outdated_since};
    if (server->drained_at)
        cases[count++] =
            (struct fault_case){.trouble = TROUBLE_DRAINED, .since = server->drained_at};
    return count;
}

bool case_harms(const struct fault_case *against, const struct pool_connection *connection,
                struct pass *pass)
{
    const struct server *server = connection->server;
    usec cleared_at = track_of(server, CHECK_READ)->cleared_at;
    switch (trouble_rules[against->trouble].losers) {
    case LOSERS_WAITING:
        if (against->trouble != TROUBLE_SILENT && connection->replied_late && cleared_at &&
            connection->requested_at > cleared_at)
            return true;
        return pass_due(pass, after(connection->waiting_since, wait_grace(server)));
    case LOSERS_ACTIVE:
        /* The trouble may have begun at any time before the first failed read was answered. */
        return connection->requested_at >= against->since + wait_grace(server);
    case LOSERS_NONE:
        break;
    }
    return false;
}
