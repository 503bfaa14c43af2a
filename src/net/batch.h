/* Raises SO_RCVLOWAT during a bulk transfer, so that it wakes the loop less often.
 *
 * Batching adds latency, both to a transfer's last bytes and to other connections. So it starts
 * only after 4 MiB in a row from one socket, and no byte waits longer than a millisecond. */
#ifndef APILB_NET_BATCH_H
#define APILB_NET_BATCH_H

#include "net/channel.h"

struct batch {
    const struct channel *source; /* the last that was read, or NULL */
    size_t run;                   /* bytes read from it in a row, up to a limit */
    struct timer timer;           /* set while SO_RCVLOWAT is raised */
};

void batch_init(struct batch *batch, struct loop *loop);
/* Call after each read from any socket; with 0 for the end of its stream. */
void batch_note_read(struct batch *batch, const struct channel *source, size_t bytes);
/* Call before a source whose stream has not ended is freed or handed over. */
void batch_forget(struct batch *batch, const struct channel *source);

#endif
