/* Repeatable randomness and hashing, for jitter and tie-breaks. Not for secrets. */
#ifndef APILB_BASE_RANDOM_H
#define APILB_BASE_RANDOM_H

#include "base/duration.h"

/* From 0 to bound - 1, advancing *state. Any value is a valid seed. */
uint64_t random_below(uint64_t *state, uint64_t bound);
/* `duration`, scaled by a random percentage from `low` to `high`. */
usec random_scale(uint64_t *state, usec duration, unsigned low, unsigned high);
/* The same on every machine and in every release: a node's affinity for servers depends on it. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length);

#endif
