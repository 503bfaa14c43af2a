/* Facts about this process and the node that it runs on. */
#ifndef APILB_OS_PROCESS_H
#define APILB_OS_PROCESS_H

#include <stdint.h>
#include <sys/types.h>

/* Ignores SIGPIPE and SIGXFSZ. Opens /dev/null on any closed standard descriptor, so that log lines
 * can never go to a socket. */
void process_prepare(void);
/* Raises the soft limit on descriptors to the hard one, and returns it. */
unsigned process_raise_descriptor_limit(void);
/* From the host name and the machine ID together, since cloned images share the ID. Only the
 * first call reads a file. */
uint64_t process_node_identity(void);
/* Differs for each run, even before the kernel has entropy. */
uint64_t process_random_seed(void);
/* Returns free pages of the heap to the kernel, as musl does by itself. */
void process_trim_memory(void);

/* For a child that will not exec. */

/* Closes what an exec would, and any socket but the standard three and `keep`. A pipe that was
 * passed to us stays, for --config <(...). */
void process_close_private_descriptors(int keep);
void process_set_name(const char *name);
void process_end_with_parent(pid_t parent);
/* _exit(), after writing the counters of a build that has TEST_COVERAGE defined. */
_Noreturn void process_exit_child(int status);

#endif
