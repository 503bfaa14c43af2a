/* Kubernetes' Endpoints and EndpointSlices, as lists of ready addresses.
 *
 * `port` picks a port by name or number. NULL means "https", or else the first. Entries that can't
 * be a server are skipped. On failure nothing is changed. */
#ifndef APILB_FORMAT_ENDPOINTS_H
#define APILB_FORMAT_ENDPOINTS_H

#include "policy/members.h"

#define ENDPOINTS_MAX_SLICES 64

bool endpoints_parse(const char *text, size_t length, const char *port, struct address_set *set,
                     struct error *error);

/* The slices of one Service, kept in step with a list and then a watch. */
struct slices *slices_new(void);
void slices_free(struct slices *slices);

bool slices_load(struct slices *slices, const char *text, size_t length, const char *port,
                 struct error *error);

enum watch_event {
    WATCH_CHANGE,
    WATCH_BOOKMARK,
    WATCH_EXPIRED, /* 410: list again */
    WATCH_FAILED,
};

enum watch_event slices_apply(struct slices *slices, const char *line, size_t length,
                              const char *port, struct error *error);
bool slices_addresses(const struct slices *slices, struct address_set *set, struct error *error);
/* Where a watch resumes. Safe in a URL as it stands. */
const char *slices_version(const struct slices *slices);

#endif
