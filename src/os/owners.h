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

#endif
