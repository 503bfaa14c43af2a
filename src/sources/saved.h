/* The `saved` and `former` sources. The cluster's answers go into the saved list, and from there to
 * the disk. The list goes into the pool at start-up, and when the trust in it changes. */
#ifndef APILB_SOURCES_SAVED_H
#define APILB_SOURCES_SAVED_H

#include "policy/members.h"
#include "upstream/request.h"

struct saved *saved_new(const struct upstream *upstream, struct pool *apiservers);
void saved_free(struct saved *saved);

/* Call after the credentials and the seeds have been refreshed. `config` is borrowed until the next
 * call, and `seeds` is from seeds_list(). */
void saved_refresh(struct saved *saved, const struct config *config, const struct buffer *seeds);
void saved_record(struct saved *saved, const struct address_set *listed);
void saved_follow_health(struct saved *saved);
/* False until servers that were saved under another CA have been checked once. */
bool saved_is_checked(const struct saved *saved);

/* The list as text, for the next process. Import it before the first refresh. */
void saved_export(struct saved *saved, struct buffer *out);
void saved_import(struct saved *saved, const struct buffer *text);

#endif
