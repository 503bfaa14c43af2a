/* The pages of the admin endpoint. */
#ifndef APILB_DAEMON_ADMIN_H
#define APILB_DAEMON_ADMIN_H

#include "format/report.h"
#include "net/http_server.h"

void admin_page(const char *path, const struct report *report, struct http_page *page);
/* For `metrics-listen`, where any other path is not found. */
void admin_metrics_page(const char *path, const struct report *report, struct http_page *page);
/* One line for `systemctl status`. */
void admin_summary(const struct report *report, struct error *summary);

#endif
