/* The apiservers learned from the cluster: kept on disk, and given up when the node is moved to
 * another cluster. */
#ifndef APILB_SOURCES_SAVED_H
#define APILB_SOURCES_SAVED_H

#include "sources/seeds.h"

struct saved *saved_new(struct balancer *apiservers, const struct seeds *seeds);
void saved_free(struct saved *saved);

/* Decides whether the learned servers belong to this node's cluster. Call it after the
 * credentials and the seeds have been reviewed. */
void saved_refresh(struct saved *saved);
/* Writes the list, if it has changed. */
void saved_follow_pool(struct saved *saved);

/* The list as text, for the next process; and taking that over, before the first review. */
void saved_export(struct saved *saved, struct buffer *out);
void saved_import(struct saved *saved, const struct buffer *text);

#endif
