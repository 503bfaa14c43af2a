/* Holds every node to the rules. It judges by what was really sent and received, and by what the
 * apiservers really are, never by the policy's own bookkeeping. A breach ends the process. */
#ifndef APILB_SIM_REFEREE_H
#define APILB_SIM_REFEREE_H

#include "world.h"

/* What happens. */
void referee_sent(const struct flow *flow);
void referee_received(const struct flow *flow, enum message message);
void referee_answered(struct node *node, const struct apiserver *api, enum check check,
                      const struct answer *answer);

/* What the policy is about to do. */
void referee_woke(struct node *node);
void referee_asking(struct node *node, const struct apiserver *api, const struct action *action);
void referee_declared(struct node *node, const struct apiserver *api, enum state state);
void referee_closing(struct node *node, const struct apiserver *api, const struct action *action);
void referee_losing(const struct flow *flow);
void referee_dialling(const struct client *client, const struct apiserver *api, size_t index);
void referee_giving_up(const struct client *client);

/* What it should have done by now. */
void referee_audit(struct node *node);

#endif
