/* TCP sockets. All are non-blocking and close on exec. Failures return -1 and set errno. */
#ifndef APILB_OS_SOCKET_H
#define APILB_OS_SOCKET_H

#include "base/duration.h"
#include "base/host.h"

/* The address need not be up yet. */
int socket_listen(const struct address *address);
/* Gives a listener the options that its connections inherit. */
void socket_tune_listener(int fd);
/* True if `fd` is a listening TCP socket. */
bool socket_listening_address(int fd, struct address *address);
/* False if the node lacks the address, or no socket listens on it. It sends no packet. */
bool socket_has_listener(const struct address *address);
/* Whether an IPv6 listener takes IPv4 too, as one from a socket unit does by default. */
bool socket_is_dual_stack(int fd);
/* Each gives AF_UNSPEC on failure. */
struct address socket_local_address(int fd);
struct address socket_peer_address(int fd);
bool socket_peer_is(int fd, const struct address *address);
/* Starts connecting. */
int socket_connect(const struct address *address);
/* Whether it is one of this node's addresses. */
bool socket_is_local(const struct address *address);
/* Whether a dial to `target` would end at a listener of this node on that address. Of names, it
 * knows only localhost. */
bool socket_host_reaches(const struct host *target, const struct address *listener);

/* Probes a quiet flow. With `give_up`, the kernel ends it 25 s after its peer was last heard;
 * without, only after ten minutes. Unlike TCP_USER_TIMEOUT, this never ends one whose peer is slow
 * to read. */
void socket_keep_alive(int fd, bool give_up);
/* Chooses whether the last close() sends a reset. */
void socket_reset_on_close(int fd, bool reset);
/* Resets the connection now, though another process may hold a copy of it. */
void socket_disconnect(int fd);
/* Takes the pending error, or gives 0. */
int socket_take_error(int fd);
/* The inode, which every copy of a socket shares; 0 on failure. */
uint64_t socket_identity(int fd);

struct delivery {
    bool pending;     /* some bytes are not yet acknowledged */
    uint64_t acked;   /* bytes, in all */
    unsigned retries; /* retransmissions or probes in a row that got no answer */
};

struct delivery socket_delivery(int fd);
/* The time since the peer last sent data. */
usec socket_quiet_for(int fd);
/* The minimum round-trip time that the kernel has measured, or 0. */
usec socket_round_trip(int fd);

#endif
