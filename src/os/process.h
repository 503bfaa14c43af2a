/* Facts about this process and the node that it runs on. */
#ifndef APILB_OS_PROCESS_H
#define APILB_OS_PROCESS_H

#include <stdint.h>

/* Ignores SIGPIPE and SIGXFSZ. Opens /dev/null on any closed standard descriptor, so that log lines
 * can never go to a socket. */
void process_prepare(void);
/* Raises the soft limit on descriptors to the hard one, and returns it. */
unsigned process_raise_descriptor_limit(void);
/* From the host name and the machine ID together, since cloned images share the ID. */
uint64_t process_node_identity(void);
/* Differs for each run, even before the kernel has entropy. */
uint64_t process_random_seed(void);

#endif
