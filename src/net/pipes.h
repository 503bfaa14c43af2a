/* A small pool of pipes for splice(). pipes_borrow() returns NULL when none is free. */
#ifndef APILB_NET_PIPES_H
#define APILB_NET_PIPES_H

#include <stddef.h>

#define PIPES_MAX 8
#define PIPE_BYTES ((size_t)512 * 1024)

struct pipe {
    int out, in;
    size_t held; /* bytes in it */
    enum {
        PIPE_CLOSED,
        PIPE_IDLE,
        PIPE_LENT
    } state;
};

/* A zeroed pool is empty. */
struct pipes {
    struct pipe pipes[PIPES_MAX];
};

struct pipe *pipes_borrow(struct pipes *pipes);
/* Any bytes still in the pipe are discarded. */
void pipes_return(struct pipe *pipe);
/* Closes the idle ones. */
void pipes_close(struct pipes *pipes);

#endif
