/* The servers that `drain-file` lists, with the addresses of its names. */
#ifndef APILB_SOURCES_DRAINED_H
#define APILB_SOURCES_DRAINED_H

#include "upstream/name.h"
#include "upstream/request.h"

/* The owner embeds it, and sets the fields before `hosts`. The rest are read-only. */
struct drained {
    const struct upstream *upstream;
    void (*changed)(void *owner); /* `hosts` has been replaced */
    void *owner;
    struct host *hosts; /* for maintenance_set() */
    size_t count;
    struct host *entries; /* as they were written */
    struct name **names;  /* for each entry; NULL for an IP */
    size_t entry_count;
    struct error last_error;
};

/* A file that is absent lists no server. While it is broken, its last good list stays. */
void drained_refresh(struct drained *drained, const char *path);
void drained_clear(struct drained *drained);
/* What is wrong with the file, or with one of its names; else NULL. */
const char *drained_error(const struct drained *drained);

#endif
