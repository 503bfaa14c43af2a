/* How many servers a pool should have, from Leases or a file. It is only shown, so that a missing
 * server can be alerted on: it affects no connection. */
#ifndef APILB_SOURCES_EXPECT_H
#define APILB_SOURCES_EXPECT_H

#include "format/report.h"
#include "upstream/request.h"

struct expect *expect_new(const struct upstream *upstream, const char *pool_name,
                          struct pool *apiservers);
void expect_free(struct expect *expect);

/* As cluster_restart(). */
void expect_restart(struct expect *expect, const struct config *config,
                    const struct pool_config *pool);
void expect_refresh(struct expect *expect, const struct files *files);
void expect_follow_health(struct expect *expect);
void expect_report(const struct expect *expect, struct pool_report *report);

#endif
