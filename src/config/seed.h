/* Servers, as the configuration, the server file and the kubeconfig all write them. */
#ifndef APILB_CONFIG_SEED_H
#define APILB_CONFIG_SEED_H

#include "base/host.h"

/* As host_parse() with port 6443, but refuses an address that no server can have. */
bool seed_parse(const char *text, struct host *seed, struct error *error);
/* Appends to a list from malloc(), unless the seed is there already. */
bool seed_add(struct host **seeds, size_t *count, const struct host *seed, struct error *error);
/* Whether this is a bare name or IP. If so, it is made lower case, and loses any final dot. */
bool server_name_normalise(char *name);

#endif
