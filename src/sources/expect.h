/* How many servers a pool should have, from Leases or a file. It is only shown, so that a missing
 * server can be alerted on: it steers nothing and closes nothing. */
#ifndef APILB_SOURCES_EXPECT_H
#define APILB_SOURCES_EXPECT_H

#include "format/report.h"
#include "net/watcher.h"
#include "proxy/balancer.h"

struct expect *expect_new(struct balancer *balancer, struct balancer *apiservers);
void expect_free(struct expect *expect);

/* The configuration or the credentials have changed. */
void expect_restart(struct expect *expect);
void expect_refresh(struct expect *expect, struct watcher *watcher);
void expect_follow_health(struct expect *expect);
void expect_report(const struct expect *expect, struct pool_report *report);

#endif
