#include "os/process.h"
#include "base/random.h"
#include "os/clock.h"
#include "os/file.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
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
    char name[256] = "";
    struct buffer id = {0};
    struct error ignored;
    gethostname(name, sizeof name - 1);
    file_read("/etc/machine-id", 1024, &id, &ignored);
    uint64_t identity = hash_bytes(hash_bytes(0, name, strlen(name)), id.data, id.length);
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
