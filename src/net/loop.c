#include "net/loop.h"
#include "base/macros.h"
#include "os/clock.h"
#include "os/log.h"

#include <event2/event_struct.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct loop {
    struct event_base *events;
    struct heap timers;
    LIST_HEAD(, tracking_timer) tracking;
    int alarm_fd;
    struct event alarm, sweep;
    usec alarm_at; /* 0 after a sweep; it may be early, if a timer was since put off or cleared */
    usec swept_at;
};

/* This also silences an alarm that has gone off. */
static void set_alarm(struct loop *loop, usec at)
{
    usec wait = at == NEVER ? 0 : MAX(at - clock_now(), 1);
    struct itimerspec time = {.it_value = {wait / SECOND, wait % SECOND * 1000}};
    timerfd_settime(loop->alarm_fd, 0, &time, NULL);
    loop->alarm_at = at;
}

/* Goes to the back of this turn's queue. After a pause, a reply that has long been there must be
 * read before its timeout is judged. */
static void on_alarm(evutil_socket_t fd UNUSED, short what, void *argument)
{
    struct loop *loop = argument;
    event_active(&loop->sweep, what, 1);
}

static void on_sweep(evutil_socket_t fd UNUSED, short what UNUSED, void *argument)
{
    struct loop *loop = argument;
    const struct heap *timers = &loop->timers;
    loop->swept_at = clock_now();
    loop->alarm_at = 0;
    while (timers->least && timers->least->key <= loop->swept_at) {
        struct timer *timer = CONTAINER_OF(timers->least, struct timer, node);
        timer_set(timer, NEVER);
        timer->fire(timer->owner);
    }
}

static void on_libevent_log(int severity, const char *message)
{
    log_line(severity >= EVENT_LOG_WARN ? LOG_WARNING : LOG_DEBUG, "libevent: %s", message);
}

static struct event_base *events_new(void)
{
    event_set_log_callback(on_libevent_log);
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    /* The environment could turn on the changelist, which is unsafe with stored descriptors. */
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV | EVENT_BASE_FLAG_NOLOCK |
                                      EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *events = event_base_new_with_config(config);
    event_config_free(config);
    return events;
}

struct loop *loop_new(void)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop || !(loop->events = events_new())) {
        free(loop);
        return NULL;
    }
    loop->alarm_at = NEVER;
    loop->alarm_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    event_assign(&loop->alarm, loop->events, loop->alarm_fd, EV_READ | EV_PERSIST, on_alarm, loop);
    event_assign(&loop->sweep, loop->events, -1, 0, on_sweep, loop);
    if (loop->alarm_fd >= 0 && event_add(&loop->alarm, NULL) == 0)
        return loop;
    loop_free(loop);
    return NULL;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    event_base_free(loop->events);
    if (loop->alarm_fd >= 0)
        close(loop->alarm_fd);
    free(loop);
}

struct event_base *loop_events(const struct loop *loop)
{
    return loop->events;
}

bool loop_run_once(struct loop *loop)
{
    struct tracking_timer *each;
    LIST_FOREACH (each, &loop->tracking, entry)
        timer_expedite(&each->timer, *each->deadline);
    /* Setting the alarm is costly, so it is done only here, and not for a timer that is due. It is
     * set when it would be too late, and after a sweep: it may have gone off, or be left over from
     * a deadline that has been met, and so wake an idle process for nothing. */
    usec at = loop->timers.least ? loop->timers.least->key : NEVER;
    if (at < loop->alarm_at || !loop->alarm_at) {
        if (at <= clock_now())
            event_active(&loop->alarm, EV_READ, 1);
        else
            set_alarm(loop, at);
    }
    return event_base_loop(loop->events, EVLOOP_ONCE) == 0;
}

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(void *), void *owner)
{
    *timer = (struct timer){.at = NEVER, .fire = fire, .owner = owner, .loop = loop};
}

void timer_set(struct timer *timer, usec at)
{
    struct loop *loop = timer->loop;
    if (at == timer->at)
        return;
    timer->at = at;
    heap_remove(&loop->timers, &timer->node);
    if (at == NEVER)
        return;
    /* One that is set during a sweep waits for the next, so that sockets get their turn. */
    heap_add(&loop->timers, &timer->node, MAX(at, loop->swept_at + 1));
}

void tracking_timer_start(struct tracking_timer *timer, struct loop *loop, const usec *deadline,
                          void (*fire)(void *), void *owner)
{
    timer_init(&timer->timer, loop, fire, owner);
    timer->deadline = deadline;
    LIST_INSERT_HEAD(&loop->tracking, timer, entry);
}

void tracking_timer_stop(struct tracking_timer *timer)
{
    timer_set(&timer->timer, NEVER);
    LIST_REMOVE(timer, entry);
}
