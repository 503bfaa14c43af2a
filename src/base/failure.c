#include "base/failure.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

enum progress failure_set(struct failure *failure, enum failure_kind kind, const char *text)
{
    failure->kind = kind;
    failure->certificate = CERTIFICATE_VALID;
    failure->at_proxy = false;
    failure->cause = 0;
    error_set(&failure->error, "%s", text);
    return PROGRESS_FAILED;
}

static enum failure_kind classify(int cause)
{
    if (cause == ECONNREFUSED)
        return FAILURE_REFUSED;
    if (cause == ECONNRESET || cause == EPIPE)
        return FAILURE_BROKEN;
    bool local = cause == EMFILE || cause == ENFILE || cause == ENOMEM || cause == ENOBUFS ||
                 cause == EAGAIN || cause == EADDRNOTAVAIL;
    return local ? FAILURE_LOCAL : FAILURE_UNREACHABLE;
}

enum progress failure_from_errno(struct failure *failure, int cause)
{
    failure_set(failure, classify(cause), strerror(cause));
    failure->cause = cause;
    failure->error.text[0] = (char)tolower((unsigned char)failure->error.text[0]);
    return PROGRESS_FAILED;
}
