#include "policy/answer.h"

#include <string.h>

enum verdict answer_of_failure(enum failure_kind kind)
{
    static const enum verdict verdicts[] = {
        [FAILURE_REFUSED] = VERDICT_REFUSED,   [FAILURE_UNREACHABLE] = VERDICT_UNREACHABLE,
        [FAILURE_BROKEN] = VERDICT_UNREADY,    [FAILURE_UNTRUSTED] = VERDICT_UNTRUSTED,
        [FAILURE_LOCAL] = VERDICT_LOCAL_ERROR, [FAILURE_INCOMPATIBLE] = VERDICT_INCONCLUSIVE,
    };
    return verdicts[kind];
}

/* Returns only known names, because a body could hold anything, our token included. */
static const char *failed_check(const char *body)
{
    static const char *const names[] = {"etcd", "kms-provider", "informer-sync", "poststarthook"};
    const char *found = NULL;
    for (const char *line = body; line && (line = strstr(line, "[-]"));) {
        line += strlen("[-]");
        for (size_t i = 0; i < COUNT(names); i++)
            if (strncmp(line, names[i], strlen(names[i])) == 0)
                return names[i];
        if (strncmp(line, "shutdown", strlen("shutdown")) != 0)
            found = "another check";
        else if (!found)
            found = "shutdown";
    }
    return found;
}

/* 429 is priority and fairness at work, and 404 shows a server that has no such Service. */
static void judge_read(struct answer *answer, struct error *reason)
{
    int status = answer->status;
    if (status != 200)
        answer->verdict = status == 401 || status == 403 || status >= 500 ? VERDICT_FAILING
                                                                          : VERDICT_INCONCLUSIVE;
    error_set(reason, "the node's requests get %d%s", status,
              status == 401   ? " (its credentials are rejected)"
              : status == 403 ? " (forbidden)"
                              : "");
}

void answer_judge(struct answer *answer, enum check check, const struct probe_config *probe,
                  const struct failure *failure, const char *body, struct error *reason)
{
    const char *path = probe->kind == PROBE_READYZ ? "/readyz" : probe->path;
    const char *failed = failed_check(body);
    int status = answer->status;
    answer->verdict = VERDICT_READY;
    answer->reason = reason->text;
    answer->certificate = failure->certificate;
    answer->certificate_reason = failure->error.text;
    if (failure->kind != FAILURE_NONE) {
        answer->verdict = answer_of_failure(failure->kind);
        *reason = failure->error;

    } else if (check == CHECK_READ) {
        judge_read(answer, reason);
    } else if (probe->kind == PROBE_TCP) {
        error_set(reason, "its port accepts connections");
    } else if (status == 401 || status == 403 || status == 429) {
        answer->verdict = VERDICT_INCONCLUSIVE;
        error_set(reason, "%s answered %d, so its readiness is unknown", path, status);
    } else {
        bool good = probe->kind == PROBE_READYZ ? status == 200 : status / 100 == 2;
        answer->verdict = good ? VERDICT_READY : VERDICT_UNREADY;
        if (!good && failed && probe->kind == PROBE_READYZ)
            answer->verdict = strcmp(failed, "shutdown") == 0 ? VERDICT_SHUTDOWN : VERDICT_FAILING;
        if (!good && failed)
            error_set(reason, "%s answered %d (%s)", path, status, failed);
        else
            error_set(reason, "%s answered %d", path, status);
    }
}
