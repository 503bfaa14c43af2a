/* Records what happens on a server's connections. It concludes nothing, and asks for nothing. */
#ifndef APILB_POLICY_EVIDENCE_H
#define APILB_POLICY_EVIDENCE_H

#include "policy/action.h"
#include "policy/evidence/answer.h"

/* A byte from the server. A completed TCP handshake is not one, because the kernel of a frozen
 * server still makes those. */
void evidence_heard(struct server *server, usec now);

/* A question has made a new TCP connection; it has been written, after any TLS handshake. */
void evidence_connected(struct server *server, const struct question *question, usec now);
void evidence_written(struct server *server, const struct question *question, usec now);

/* What is to become of the connection on which a question has ended. */
enum keeping {
    KEEP,
    KEEP_ALONE, /* use none of the server's other connections again */
    DISCARD,
};

enum keeping evidence_answered(struct server *server, const struct question *question,
                               const struct answer *given, usec now);

/* Discovery has read from etcd as the node, which saves a probe from doing so. */
void evidence_polled(struct server *server, usec latency, usec now);
/* What was known of how to ask it is void. It is probed soon, on a new connection. */
void evidence_ask_again(struct server *server, usec now);

/* The rest is for policy/ alone. */

void evidence_init(struct server *server, usec now);
void evidence_restore(struct server *server, enum state state, bool usable, const char *reason,
                      usec age, usec now);
void evidence_acted(const struct action *action, usec now);
/* If the pool's deadline is long past, the process was stopped, which is no server's silence. */
void evidence_skip_pause(struct pool *pool, usec now);

/* A dial to it has begun, and is to wait until its checks are fresh. */
void evidence_dialled(struct server *server, usec now);
/* A dial has connected; has been owed an answer since then; has been answered, on a connection that
 * was open by `opened_at`; was refused. */
void evidence_accepted(struct server *server, usec now);
void evidence_owed(struct server *server, usec since, usec now);
void evidence_reached(struct server *server, usec dialled_at, usec opened_at, usec now);
void evidence_refused(struct server *server, const char *reason, usec now);

/* A client has sent a request, and has waited since `waiting_since`; it waits no longer. */
void evidence_requested(struct server *server, usec waiting_since, usec now);
void evidence_wait_ended(struct server *server, usec waiting_since);
void evidence_mishap(struct server *server, enum mishap mishap, usec now);
/* Its last connection has gone. */
void evidence_vacated(struct server *server);

/* It may have restarted, so what it has said no longer stands. */
void evidence_void_answers(struct evidence *evidence);
/* A question that never reached the server is owed no answer, though another may be. */
void evidence_withdraw(struct server *server);
/* Its clients are about to arrive at the other servers. */
void evidence_expect_surge(struct server *server, usec now);

#endif
