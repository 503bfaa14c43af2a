#include "os/systemd.h"
#include "base/text.h"
#include "os/socket.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define FIRST_INHERITED_FD 3
#define MAX_INHERITED 65536
#define FDS_PER_MESSAGE 250 /* the kernel takes 253 */
#define STORE_TIMEOUT_S 5
#define NOTIFY_TIMEOUT_US 50000

/* Opened once, so that WATCHDOG=1 can still be sent when descriptors run out. */
static int notify_fd = -1;

bool systemd_present(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    return path && (path[0] == '/' || path[0] == '@');
}

static bool send_message(char *text, const int *fds, size_t count, struct timeval timeout)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || !systemd_present() || strlen(path) >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path, path, strlen(path));
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    if (notify_fd < 0 && (notify_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0)
        return false;

    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(FDS_PER_MESSAGE * sizeof(int))];
    } control = {0};
    struct msghdr message = {
        .msg_name = &address,
        .msg_namelen = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)),
        .msg_iov = &(struct iovec){.iov_base = text, .iov_len = strlen(text)},
        .msg_iovlen = 1,
    };
    if (count) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(count * sizeof *fds);
        memcpy(control.space + CMSG_LEN(0), fds, count * sizeof *fds);
    }
    setsockopt(notify_fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return sendmsg(notify_fd, &message, MSG_NOSIGNAL) >= 0;
}

bool systemd_notify(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* These two are repeated, so drop one sooner than block the relay on a busy systemd. */
    bool must_arrive = !text_after(text, "STATUS=") && !text_after(text, "WATCHDOG=");
    return send_message(text, NULL, 0,
                        must_arrive ? (struct timeval){.tv_sec = STORE_TIMEOUT_S}
                                    : (struct timeval){.tv_usec = NOTIFY_TIMEOUT_US});
}

static uint64_t number_from(const char *variable, uint64_t max)
{
    const char *text = getenv(variable);
    uint64_t number;
    return text && text_to_number(text, max, &number) ? number : 0;
}

usec systemd_watchdog_limit(void)
{
    uint64_t pid = number_from("WATCHDOG_PID", INT32_MAX);
    return !pid || pid == (uint64_t)getpid() ? (usec)number_from("WATCHDOG_USEC", DURATION_MAX) : 0;
}

bool systemd_store(const char *name, const int *fds, size_t count)
{
    /* Without FDPOLL=0, systemd drops a socket that is closed both ways but has unread bytes. */
    char text[128];
    snprintf(text, sizeof text, "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    for (size_t done = 0; done < count; done += FDS_PER_MESSAGE)
        if (!send_message(text, fds + done, MIN(count - done, FDS_PER_MESSAGE),
                          (struct timeval){.tv_sec = STORE_TIMEOUT_S}))
            return false;
    return true;
}

void systemd_unstore(const char *name)
{
    systemd_notify("FDSTOREREMOVE=1\nFDNAME=%s", name);
}

bool systemd_inherit(struct inherited **inherited, size_t *count)
{
    bool ours = number_from("LISTEN_PID", INT32_MAX) == (uint64_t)getpid();
    size_t passed = ours ? number_from("LISTEN_FDS", MAX_INHERITED) : 0;
    *count = 0;
    if (!(*inherited = calloc(passed + 1, sizeof **inherited)))
        return false;
    const char *names = getenv("LISTEN_FDNAMES");
    names = names ? names : "";
    for (size_t i = 0; i < passed; i++) {
        int fd = FIRST_INHERITED_FD + (int)i, flags = fcntl(fd, F_GETFL);
        size_t length = strcspn(names, ":");
        if (flags >= 0) {
            struct inherited *entry = &(*inherited)[(*count)++];
            *entry = (struct inherited){.fd = fd, .identity = socket_identity(fd)};
            snprintf(entry->name, sizeof entry->name, "%.*s", (int)length, names);
            fcntl(fd, F_SETFL, flags | O_NONBLOCK);
            fcntl(fd, F_SETFD, FD_CLOEXEC);
        }
        names += length + (names[length] == ':');
    }
    return true;
}
