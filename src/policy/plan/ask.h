/* Putting a question to a server. */
#ifndef APILB_POLICY_ASK_H
#define APILB_POLICY_ASK_H

#include "policy/action.h"
#include "policy/pass.h"

/* Makes the action, whatever is in flight. */
void ask_now(struct server *server, enum check check, usec now, struct action *action);
/* Whether a request of this check may be sent at all, and none is in flight. */
bool ask_is_possible(const struct server *server, enum check check, struct pass *pass);
/* A dead server is asked only for a sign of life, by this check, on one new connection at a time.
 */
enum check ask_of_the_dead(const struct server *server);

/* About `gap` after the last request. */
usec ask_next_at(const struct server *server, enum check check, usec gap);

/* These return as the functions of plan.h do. They ask at a moment; unless that was done after a
 * moment; and `gap` after the last time. */
bool ask_at(struct server *server, enum check check, usec at, struct pass *pass,
            struct action *action);
bool ask_once(struct server *server, enum check check, usec since, struct pass *pass,
              struct action *action);
bool ask_every(struct server *server, enum check check, usec gap, struct pass *pass,
               struct action *action);

/* The servers that are asked when a good one is sought: the few in the best state, so that a fault
 * costs no more in a large pool than in a small one. */
#define PANEL_SIZE 4

struct panel {
    unsigned count;
    struct server *servers[PANEL_SIZE];
};

/* `except` may be NULL. */
struct panel ask_panel(struct pool *pool, const struct server *except);

#endif
