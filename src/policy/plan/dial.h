/* Finding a server for one client, who never sees a failed attempt.
 *
 * After dial_begin(), after each event, after ACTION_CHANGED or ACTION_VETTED and at
 * dial->deadline, call dial_next() and carry out its step, until it says to wait or the dial is
 * decided. Then call dial_end(). */
#ifndef APILB_POLICY_DIAL_H
#define APILB_POLICY_DIAL_H

#include "policy/server.h"

#define DIAL_WIDTH 3

/* What the client has sent so far. */
enum first_bytes {
    FIRST_BYTES_NONE,
    FIRST_BYTES_PARTIAL, /* the start of a ClientHello: every attempt may have it */
    FIRST_BYTES_HELLO,   /* a whole ClientHello and no more: every attempt may have it, and must
                            answer */
    FIRST_BYTES_OTHER,   /* for the winner alone */
};

enum attempt_phase {
    ATTEMPT_UNUSED,
    ATTEMPT_CONNECTING,
    ATTEMPT_CONNECTED,
    ATTEMPT_ALERTED, /* its first byte began a TLS alert */
    ATTEMPT_ANSWERED,
};

struct attempt {
    enum attempt_phase phase;
    bool overdue;
    bool vetting; /* it can't win until its server's checks are fresh */
    struct server *server;
    usec started_at, waiting_since;
};

struct dial {
    struct pool *pool;
    enum first_bytes first_bytes;
    struct attempt attempts[DIAL_WIDTH];
    struct server_set tried; /* in this round */
    unsigned started, rounds;
    bool has_connected;
    usec next_round_at, give_up_at, deadline;
};

enum dial_step {
    DIAL_WAIT,
    DIAL_START,   /* connect attempt *index to its server */
    DIAL_DROP,    /* close attempt *index */
    DIAL_WIN,     /* attempt *index has the client: attach a connection to its server */
    DIAL_GIVE_UP, /* reset the client */
};

void dial_begin(struct dial *dial, struct pool *pool, usec now);
enum dial_step dial_next(struct dial *dial, usec now, size_t *index);
/* Lets go of every attempt's server. */
void dial_end(struct dial *dial, usec now);

void dial_client_sent(struct dial *dial, enum first_bytes first_bytes, usec now);
void dial_connected(struct dial *dial, size_t index, usec now);
void dial_answered(struct dial *dial, size_t index, bool alert, usec now);
/* The caller has closed the attempt. OUTCOME_BAD_ANSWER stands for a server that closed the
 * connection. */
void dial_failed(struct dial *dial, size_t index, enum outcome outcome, const char *reason,
                 usec now);

#endif
