#include "os/socket.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <linux/tcp.h> /* libc's tcp_info lacks the later fields */

#define BACKLOG 65535 /* the kernel cuts it to somaxconn */
#define KEEPALIVE_IDLE_S 10
#define KEEPALIVE_INTERVAL_S 5
#define KEEPALIVE_COUNT 3
#define KEEPALIVE_MAX_COUNT 127 /* the kernel's limit */

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int get_option(int fd, int name)
{
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(fd, SOL_SOCKET, name, &value, &size);
    return value;
}

static int open_socket(const struct address *address)
{
    return socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int close_failed(int fd)
{
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int socket_listen(const struct address *address)
{
    struct sockaddr_storage storage;
    socklen_t size = address_to_socket(address, &storage);
    int fd = open_socket(address);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
    if (address->family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    socket_tune_listener(fd);
    if (bind(fd, (struct sockaddr *)&storage, size) != 0 || listen(fd, BACKLOG) != 0)
        return close_failed(fd);
    return fd;
}

/* With SO_REUSEADDR, only a listener is in the way of this bind, and this bind is in the way of no
 * server that is starting. */
bool socket_has_listener(const struct address *address)
{
    struct sockaddr_storage storage;
    socklen_t size = address_to_socket(address, &storage);
    int fd = open_socket(address);
    if (fd < 0)
        return true;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    bool held = bind(fd, (struct sockaddr *)&storage, size) != 0 && errno != EADDRNOTAVAIL;
    close(fd);
    return held;
}

void socket_tune_listener(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_keep_alive(fd, true);
}

bool socket_listening_address(int fd, struct address *address)
{
    struct sockaddr_storage storage;
    socklen_t size = sizeof storage;
    return get_option(fd, SO_ACCEPTCONN) &&
           getsockname(fd, (struct sockaddr *)&storage, &size) == 0 &&
           address_from_socket((struct sockaddr *)&storage, address);
}

bool socket_is_dual_stack(int fd)
{
    int only = 1;
    socklen_t size = sizeof only;
    return getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &only, &size) == 0 && !only;
}

static struct address address_of(int fd, bool peer)
{
    struct sockaddr_storage storage = {0};
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    struct address address;
    bool good = (peer ? getpeername(fd, name, &size) : getsockname(fd, name, &size)) == 0 &&
                address_from_socket(name, &address);
    return good ? address : (struct address){0};
}

struct address socket_local_address(int fd)
{
    return address_of(fd, false);
}

struct address socket_peer_address(int fd)
{
    return address_of(fd, true);
}

bool socket_peer_is(int fd, const struct address *address)
{
    struct address peer = socket_peer_address(fd);
    return peer.family != AF_UNSPEC && address_equal(&peer, address);
}

int socket_connect(const struct address *address)
{
    struct sockaddr_storage storage;
    socklen_t size = address_to_socket(address, &storage);
    int fd = open_socket(address);
    if (fd < 0)
        return -1;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (connect(fd, (struct sockaddr *)&storage, size) != 0 && errno != EINPROGRESS)
        return close_failed(fd);
    return fd;
}

/* Lists the interfaces, because with ip_nonlocal_bind a trial bind() succeeds for any address. */
static bool is_local(const struct address *address)
{
    struct ifaddrs *all;
    bool local = address_is_loopback(address);
    if (local || getifaddrs(&all) != 0)
        return local;
    for (struct ifaddrs *each = all; each && !local; each = each->ifa_next) {
        struct address held;
        if (!each->ifa_addr || !address_from_socket(each->ifa_addr, &held))
            continue;
        held.port = address->port;
        local = address_equal(&held, address);
    }
    freeifaddrs(all);
    return local;
}

static bool socket_reaches(const struct address *target, const struct address *listener)
{
    return address_reaches(target, listener) ||
           (address_is_wildcard(listener) && listener->family == target->family &&
            listener->port == target->port && is_local(target));
}

bool socket_host_reaches(const struct host *target, const struct address *listener)
{
    struct address address = target->address;
    if (host_names_match(target->name, "localhost"))
        address = address_loopback(listener->family, address.port);
    return socket_reaches(&address, listener);
}

void socket_keep_alive(int fd, bool give_up)
{
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, give_up ? KEEPALIVE_COUNT : KEEPALIVE_MAX_COUNT);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_reset_on_close(int fd, bool reset)
{
    struct linger linger = {.l_onoff = reset};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

void socket_disconnect(int fd)
{
    struct sockaddr unspecified = {.sa_family = AF_UNSPEC};
    (void)!connect(fd, &unspecified, sizeof unspecified);
}

int socket_take_error(int fd)
{
    return get_option(fd, SO_ERROR);
}

uint64_t socket_identity(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static struct tcp_info tcp_info(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

struct delivery socket_delivery(int fd)
{
    struct tcp_info info = tcp_info(fd);
    /* A slow reader answers each window probe, which sets both counts back to zero. */
    return (struct delivery){.pending = info.tcpi_unacked || info.tcpi_notsent_bytes,
                             .acked = info.tcpi_bytes_acked,
                             .retries = MAX(info.tcpi_retransmits, info.tcpi_probes)};
}

usec socket_quiet_for(int fd)
{
    return tcp_info(fd).tcpi_last_data_recv * MILLISECOND;
}

usec socket_round_trip(int fd)
{
    uint32_t least = tcp_info(fd).tcpi_min_rtt;
    return least == UINT32_MAX ? 0 : least;
}

bool socket_is_local(const struct address *address)
{
    return socket_reaches(address,
                          &(struct address){.family = address->family, .port = address->port});
}
