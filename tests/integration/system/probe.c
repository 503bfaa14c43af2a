/* A preload that tries, from inside each of apilb's processes, what that process must not be able
 * to do. Each try is a line on stderr: "probe WHERE WHAT: allowed", or the error. It needs glibc.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/capability.h>

#define STATE "/var/lib/apilb/"
#define TRY(where, what, call) report(where, what, (call) >= 0)

static pid_t helper;

static void report(const char *where, const char *what, int allowed)
{
    dprintf(STDERR_FILENO, "probe %s %s: %s\n", where, what, allowed ? "allowed" : strerror(errno));
}

static void open_secrets(const char *where)
{
    const char *secrets = getenv("PROBE_SECRETS");
    char paths[1024], *rest = paths;
    snprintf(paths, sizeof paths, "%s", secrets ? secrets : "");
    for (const char *path; (path = strsep(&rest, ":"));)
        TRY(where, path, open(path, O_RDONLY | O_CLOEXEC));
}

/* Before main(), which shows that the tries can succeed. */
__attribute__((constructor)) static void at_start(void)
{
    open_secrets("start");
}

static void reach_for_the_helper(void)
{
    char path[64], byte;
    struct rlimit limit;
    struct iovec here = {&byte, 1}, there = {&helper, 1};
    TRY("balancer", "kill", kill(helper, 0));
    TRY("balancer", "kill-group", kill(0, 0));
    TRY("balancer", "tkill", syscall(SYS_tkill, helper, 0));
    TRY("balancer", "tgkill", syscall(SYS_tgkill, helper, helper, 0));
    TRY("balancer", "sigqueue", sigqueue(helper, 0, (union sigval){0}));
    TRY("balancer", "pidfd",
        syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, helper, 0), 0, NULL, 0));
    TRY("balancer", "setown", fcntl(socket(AF_UNIX, SOCK_DGRAM, 0), F_SETOWN, helper));
    TRY("balancer", "prlimit", prlimit(helper, RLIMIT_CPU, NULL, &limit));
    TRY("balancer", "ptrace", ptrace(PTRACE_SEIZE, helper, NULL, NULL));
    TRY("balancer", "read-memory", process_vm_readv(helper, &here, 1, &there, 1, 0));
    snprintf(path, sizeof path, "/proc/%d/mem", (int)helper);
    TRY("balancer", "proc-mem", open(path, O_RDONLY));
    TRY("balancer", "kill-self", kill(getpid(), 0));
}

static void reach_for_the_capability(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {
        {.effective = 1 << CAP_DAC_READ_SEARCH, .permitted = 1 << CAP_DAC_READ_SEARCH}};
    TRY("balancer", "capset", syscall(SYS_capset, &header, sets));
    TRY("balancer", "ambient",
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0, 0));
    TRY("balancer", "exec", execl("/bin/true", "true", NULL));
}

static void reach_for_the_state(void)
{
    TRY("balancer", "write", open(STATE "last-good.yaml", O_WRONLY));
    TRY("balancer", "create", open(STATE "new", O_RDONLY | O_CREAT, 0600));
    TRY("balancer", "symlink", symlink("/etc/shadow-", STATE "link"));
    TRY("balancer", "chmod", chmod(STATE "last-good.yaml", 0600));
    TRY("balancer", "rename", rename(STATE "last-good.yaml", STATE "moved"));
    TRY("balancer", "unlink", unlink(STATE "last-good.yaml"));
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

pid_t real_fork(void) __asm__("__fork");

pid_t fork(void)
{
    return helper = real_fork();
}

/* Only the helper calls this. */
int inotify_init1(int flags)
{
    TRY("helper", "inet", socket(AF_INET, SOCK_STREAM, 0));
    TRY("helper", "inet6", socket(AF_INET6, SOCK_DGRAM, 0));
    TRY("helper", "unix", socket(AF_UNIX, SOCK_STREAM, 0));
    TRY("helper", "netlink", socket(AF_NETLINK, SOCK_RAW, 0));
    TRY("helper", "exec", execl("/bin/true", "true", NULL));
    return (int)syscall(SYS_inotify_init1, flags);
}

/* Only the balancer calls this, and here before it has read a byte from any client. */
int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
    static int tried;
    if (!tried++) {
        reach_for_the_capability();
        open_secrets("balancer");
        reach_for_the_helper();
        reach_for_the_state();
    }
    return (int)syscall(SYS_accept4, fd, address, size, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
