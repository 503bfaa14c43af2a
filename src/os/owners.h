/* Which process holds a socket, as far as the caller may see. For commands: it reads /proc. */
#ifndef APILB_OS_OWNERS_H
#define APILB_OS_OWNERS_H

#include "base/address.h"

struct socket_owner {
    struct address local, peer; /* of a TCP socket in this network namespace */
    unsigned inode;
    int pid; /* 0 if it is not known */
    char name[17];
};

/* Fills in all but the addresses. */
void owners_find(struct socket_owner *owners, size_t count);
/* The established connections to any of these addresses. The caller frees them. */
struct socket_owner *owners_connected_to(const struct address *peers, size_t peer_count,
                                         size_t *count);

#endif
