/* Servers that the operator has drained. */
#ifndef APILB_POLICY_MAINTENANCE_H
#define APILB_POLICY_MAINTENANCE_H

#include "policy/pool.h"

/* `hosts` is borrowed until the next call. A name stands for the servers of that seed, and port 0
 * for any port. */
void maintenance_set(struct pool *pool, const struct host *hosts, size_t count, usec now);

#endif
