/* Carries live connections, and what is known of each server, into the next process through
 * systemd's descriptor store. Whatever can't be carried is reset. */
#ifndef APILB_DAEMON_RESTART_H
#define APILB_DAEMON_RESTART_H

#include "daemon/pool_table.h"
#include "format/handover.h"
#include "os/systemd.h"

/* Whether a hand-over now would carry every connection. */
bool restart_is_lossless(const struct pool_table *pools);
/* On an orderly exit. After a crash the unsent bytes are gone, so no stream can be resumed. */
void restart_hand_over(struct pool_table *pools);

/* Reads the record, and destroys it so that it can never be used twice. */
void restart_read_record(struct inherited *inherited, size_t count, struct handover *record);
/* Resumes what the record describes, and resets every inherited descriptor that is left. */
void restart_take_over(struct pool_table *pools, struct inherited *inherited, size_t count,
                       struct handover *record);

#endif
