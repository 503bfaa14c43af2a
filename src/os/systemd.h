/* The service manager's protocols: notification, inherited descriptors and the descriptor store.
 * Without a service manager, everything here does nothing. */
#ifndef APILB_OS_SYSTEMD_H
#define APILB_OS_SYSTEMD_H

#include "base/duration.h"

bool systemd_present(void);
/* Lines such as "READY=1". */
bool systemd_notify(const char *format, ...) PRINTF_LIKE(1, 2);
/* The limit on the time between two WATCHDOG=1, or 0. */
usec systemd_watchdog_limit(void);

/* Gives systemd copies of the descriptors, for our next process. systemd sends no confirmation. */
bool systemd_store(const char *name, const int *fds, size_t count);
void systemd_unstore(const char *name);

struct inherited {
    int fd;            /* whoever takes it sets this to -1 */
    uint64_t identity; /* as socket_identity() */
    char name[64];
};

/* The descriptors from socket activation and from the store, made non-blocking and close-on-exec.
 * The caller frees the array. Returns false if there is no memory for it. */
bool systemd_inherit(struct inherited **inherited, size_t *count);

#endif
