/* The event loop, and deadlines on it.
 *
 * The deadlines share one timerfd. With libevent's own, the kernel would start and cancel a timer
 * around every wait, and setting one could fail for want of memory. */
#ifndef APILB_NET_LOOP_H
#define APILB_NET_LOOP_H

#include "base/duration.h"
#include "base/heap.h"

#include <event2/event.h>
#include <sys/queue.h>

struct loop;

/* It is safe with shared descriptors, and libevent logs through our log. */
struct loop *loop_new(void);
void loop_free(struct loop *loop);
struct event_base *loop_events(const struct loop *loop);
/* Waits for events, and handles them. Timers fire only inside this call. It fails only for want of
 * memory. */
bool loop_run_once(struct loop *loop);

/* A deadline on clock_now(). The owner embeds it, and must clear it before freeing it. */
struct timer {
    usec at; /* NEVER while it is clear */
    void (*fire)(void *owner);
    void *owner;
    struct loop *loop;
    struct heap_node node;
};

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(void *), void *owner);
/* Fires once, after the sockets that were ready by then, and never inside this call. A moment that
 * has passed, such as 0, means the next turn of the loop. NEVER clears it. */
void timer_set(struct timer *timer, usec at);

/* Like timer_set(), but only ever moves it earlier. */
static inline void timer_expedite(struct timer *timer, usec at)
{
    if (at < timer->at)
        timer_set(timer, at);
}

/* A timer for a deadline that others move earlier without telling its owner. The loop reads the
 * deadline before each wait. */
struct tracking_timer {
    struct timer timer;
    const usec *deadline;
    LIST_ENTRY(tracking_timer) entry;
};

void tracking_timer_start(struct tracking_timer *timer, struct loop *loop, const usec *deadline,
                          void (*fire)(void *), void *owner);
void tracking_timer_stop(struct tracking_timer *timer);

#endif
