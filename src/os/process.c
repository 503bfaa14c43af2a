#include "os/process.h"
#include "base/random.h"
#include "os/clock.h"
#include "os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DESCRIPTORS (1u << 20)

void process_prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            break;
}

unsigned process_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t soft = limit.rlim_cur;
    limit.rlim_cur = MAX(soft, MIN(limit.rlim_max, MAX_DESCRIPTORS));
    if (limit.rlim_cur != soft && setrlimit(RLIMIT_NOFILE, &limit) == 0)
        soft = limit.rlim_cur;
    return (unsigned)MIN(soft, MAX_DESCRIPTORS);
}

uint64_t process_node_identity(void)
{
    static uint64_t identity;
    char name[256] = "";
    struct buffer id = {0};
    struct error ignored;
    if (identity)
        return identity;
    gethostname(name, sizeof name - 1);
    file_read("/etc/machine-id", 1024, &id, &ignored);
    identity = hash_bytes(hash_bytes(0, name, strlen(name)), id.data, id.length);
    buffer_clear(&id);
    return identity;
}

uint64_t process_random_seed(void)
{
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) == sizeof seed)
        return seed;
    return process_node_identity() ^ (uint64_t)clock_now();
}

void process_trim_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void close_if_private(int fd, int keep)
{
    struct stat status;
    int flags = fd > STDERR_FILENO && fd != keep ? fcntl(fd, F_GETFD) : -1;
    if (flags >= 0 && (flags & FD_CLOEXEC || (fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode))))
        close(fd);
}

void process_close_private_descriptors(int keep)
{
    DIR *open_ones = opendir("/proc/self/fd");
    if (!open_ones) {
        for (int fd = (int)MIN(sysconf(_SC_OPEN_MAX), MAX_DESCRIPTORS); fd--;)
            close_if_private(fd, keep);
        return;
    }
    for (const struct dirent *each; (each = readdir(open_ones));) {
        int fd = (int)strtol(each->d_name, NULL, 10);
        if (fd != dirfd(open_ones))
            close_if_private(fd, keep);
    }
    closedir(open_ones);
}

void process_set_name(const char *name)
{
    prctl(PR_SET_NAME, name, 0, 0, 0);
}

void process_end_with_parent(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (getppid() != parent)
        _exit(1);
}

void process_exit_child(int status)
{
#ifdef TEST_COVERAGE
    void write_counters(void) __asm__("__gcov_dump");
    prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0);
    write_counters();
#endif
    _exit(status);
}
