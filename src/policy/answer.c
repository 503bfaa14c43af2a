#include "policy/answer.h"

#include <string.h>

enum verdict answer_of_failure(enum failure_kind kind)
{
    static const enum verdict verdicts[] = {
        [FAILURE_REFUSED] = VERDICT_REFUSED,   [FAILURE_UNREACHABLE] = VERDICT_UNREACHABLE,
        [FAILURE_BROKEN] = VERDICT_UNREADY,    [FAILURE_UNTRUSTED] = VERDICT_UNTRUSTED,
        [FAILURE_LOCAL] = VERDICT_LOCAL_ERROR,
    };
    return verdicts[kind];
}

/* Returns only known names, because a body could hold anything, our token included. */
static const char *failed_check(const char *body)
{
    static const char *const lines[] = {"[-]shutdown", "[-]etcd", "[-]kms-provider",
                                        "[-]informer-sync", "[-]poststarthook"};
    for (size_t i = 0; body && i < COUNT(lines); i++)
        if (strstr(body, lines[i]))
            return lines[i] + strlen("[-]");
    return NULL;
}

void answer_judge(struct answer *answer, const struct probe_config *probe,
                  const struct failure *failure, const char *body, struct error *reason)
{
    const char *path = probe->kind == PROBE_READYZ ? "/readyz" : probe->path;
    const char *check = failed_check(body);
    int status = answer->status;
    answer->verdict = VERDICT_READY;
    answer->reason = reason->text;
    if (failure->kind != FAILURE_NONE) {
        answer->verdict = answer_of_failure(failure->kind);
        answer->certificate = failure->certificate;
        *reason = failure->error;
    } else if (probe->kind == PROBE_TCP) {
        error_set(reason, "its port accepts connections");
    } else if (status == 401 || status == 403 || status == 429) {
        answer->verdict = VERDICT_INCONCLUSIVE;
        error_set(reason, "%s answered %d, so its readiness is unknown", path, status);
    } else {
        bool good = probe->kind == PROBE_READYZ ? status == 200 : status / 100 == 2;
        answer->verdict = good ? VERDICT_READY : VERDICT_UNREADY;
        if (!good && check)
            error_set(reason, "%s answered %d (%s)", path, status, check);
        else
            error_set(reason, "%s answered %d", path, status);
    }
}
