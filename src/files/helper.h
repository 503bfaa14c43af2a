/* The file helper. It parses the configuration and the kubeconfig for itself, and they alone decide
 * which files it reads and writes. */
#ifndef APILB_FILES_HELPER_H
#define APILB_FILES_HELPER_H

#include "config/config.h"

#include <sys/types.h>

/* Forks it, and returns a non-blocking socket to it, or -1. Without `config`, it reads the
 * configuration and offers it. It ends when the socket does, once its writes are done or stuck. */
int helper_start(struct flags flags, const struct config *config, pid_t *pid);

#endif
