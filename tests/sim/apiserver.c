/* An apiserver: one queue, worked off in order by the cores that it has to spare. Work is done
 * even when whoever asked for it has gone. */
#include "world.h"

#include <stdlib.h>

#define ETCD_TIMEOUT (4 * SECOND)
#define REQUEST_DEADLINE MINUTE
#define CONGESTED (100 * MILLISECOND)

/* CPU time, as measured on kube-apiserver 1.34. A relist is taken to be five reads of etcd. */
static const usec costs[] = {
    [MESSAGE_HELLO] = 5400, [MESSAGE_READYZ] = 720,      [MESSAGE_LIVEZ] = 490,
    [MESSAGE_LIST] = 490,   [MESSAGE_POLL] = 1460,       [MESSAGE_CACHED_POLL] = 710,
    [MESSAGE_READ] = 1460,  [MESSAGE_RELIST] = 5 * 1460, [MESSAGE_REQUEST] = 1460,
};

static usec duration_of(const struct event *job)
{
    return (usec)((double)costs[job->message] / world.setup.cores);
}

/* Under a flood of LISTs, a real apiserver's median stall was a twelfth of its longest. */
static usec draw_stall(usec longest)
{
    return world_draw(0, world_draw(0, 7) ? longest / 7 : longest);
}

static void finish(const struct event *event);

static void work(struct apiserver *api)
{
    if (api->working || !api->job_count || api->is.frozen || api->is.phase == PHASE_STARTING)
        return;
    const struct event *job = &api->jobs[api->first_job];
    api->working = true;
    world_schedule(job->subject ? duration_of(job) : draw_stall(api->is.flood),
                   (struct event){.run = finish, .subject = api, .epoch = api->life});
}

/* A job with no subject is a share of the flood. */
static void enqueue(struct apiserver *api, struct event job)
{
    if (api->job_count == api->job_room) {
        size_t room = MAX(api->job_room * 2, 16);
        api->jobs = world_allocate(api->jobs, room * sizeof *api->jobs);
        for (size_t i = 0; i < api->first_job; i++)
            api->jobs[api->job_room + i] = api->jobs[i];
        api->job_room = room;
    }
    api->jobs[(api->first_job + api->job_count++) % api->job_room] = job;
    api->backlog += duration_of(&job);
    if (!api->is.frozen) {
        world.tally.longest_backlog = MAX(world.tally.longest_backlog, api->backlog);
        if (api->backlog > CONGESTED)
            world.congested_at = world.now;
    }
    work(api);
}

static void flood(struct apiserver *api)
{
    if (api->flooding || !api->is.flood)
        return;
    api->flooding = true;
    enqueue(api, (struct event){0});
}

static void reply(const struct event *job)
{
    struct flow *flow = job->subject;
    if (flow->epoch == job->epoch && flow->life == flow->api->life && !flow->api->is.frozen)
        flow_reply(flow, MESSAGE_REPLY, job->status);
}

/* Returns the status, or HANGS, and adds to *delay. */
static unsigned handle(const struct apiserver *api, const struct flow *flow, enum message message,
                       usec *delay)
{
    const struct condition *is = &api->is;
    enum replica_fault replica = flow->bad_replica ? is->one_replica : REPLICA_GOOD;
    bool no_etcd = world.etcd_stalled || is->no_etcd || replica == REPLICA_NO_ETCD;
    if (is->stuck)
        return HANGS;
    if (is->unauthorized || is->forbids_all)
        return is->unauthorized ? 401 : 403;
    if (is->requests == 401 && flow->identified)
        return 401;
    if (message == MESSAGE_LIVEZ || message == MESSAGE_CACHED_POLL)
        return 200;
    if ((message == MESSAGE_POLL || message == MESSAGE_LIST) && is->poll_status)
        return is->poll_status;
    if (message == MESSAGE_LIST)
        return 403;
    *delay += world.etcd_delay ? world_draw(0, world.etcd_delay) : 0;
    if (message != MESSAGE_READYZ)
        return no_etcd ? HANGS : is->requests ? is->requests : 200;
    *delay += no_etcd ? ETCD_TIMEOUT : 0;
    if (no_etcd || is->fails_check)
        return 500;
    return is->phase != PHASE_SERVING || replica == REPLICA_STOPPING ? STATUS_SHUTDOWN : 200;
}

/* What waits for etcd is answered soon after etcd returns. */
static void respond(const struct event *event)
{
    struct event job = *event;
    struct flow *flow = job.subject;
    if (flow->epoch != job.epoch)
        return;
    usec delay = flow->api->is.slow;
    job.status = (uint16_t)handle(flow->api, flow, job.message, &delay);
    if (job.status == HANGS && ++job.tries > REQUEST_DEADLINE / SECOND)
        job.status = 504;
    job.run = job.status == HANGS ? respond : reply;
    if (job.status == HANGS || delay)
        world_schedule(job.status == HANGS ? SECOND : delay, job);
    else
        reply(&job);
}

static void answer(struct event job)
{
    struct flow *flow = job.subject;
    if (flow->epoch == job.epoch && job.message == MESSAGE_HELLO)
        flow_reply(flow, MESSAGE_GREETED, 0);
    else
        respond(&job);
}

static void finish(const struct event *event)
{
    struct apiserver *api = event->subject;
    if (event->epoch != api->life)
        return;
    api->working = false;
    if (api->is.frozen)
        return;
    struct event job = api->jobs[api->first_job];
    api->first_job = (api->first_job + 1) % api->job_room;
    api->job_count--;
    api->backlog -= duration_of(&job);
    if (job.subject)
        answer(job);
    else
        api->flooding = false;
    flood(api);
    work(api);
}

void api_receive(struct flow *flow, enum message message)
{
    struct apiserver *api = flow->api;
    if (message == MESSAGE_SYN) {
        bool refuses = api->is.phase == PHASE_DOWN || api->is.phase == PHASE_CLOSED;
        flow->life = api->life;
        flow_reply(flow, refuses ? MESSAGE_REFUSED : MESSAGE_ACCEPTED, 0);
    } else if (flow->life != api->life) {
        flow_reply(flow, MESSAGE_RESET, 0);
    } else if (message != MESSAGE_NOTE &&
               !(flow->bad_replica && api->is.one_replica == REPLICA_FROZEN)) {
        world.tally.handshakes += message == MESSAGE_HELLO;
        enqueue(api,
                (struct event){.subject = flow, .epoch = flow->epoch, .message = (uint8_t)message});
    }
}

static void die(struct apiserver *api)
{
    api->life++;
    api->job_count = 0;
    api->backlog = 0;
    api->working = api->flooding = false;
    struct flow *flow;
    LIST_FOREACH (flow, &api->flows, entry)
        flow_reply(flow, MESSAGE_RESET, 0);
}

void api_set(struct apiserver *api, struct condition condition)
{
    world_trace(NULL, "server %u: phase %d%s%s%s%s%s, cut %u%%, flood %s, delay %s", api->index,
                condition.phase, condition.frozen ? ", frozen" : "",
                condition.unauthorized ? ", 401" : "", condition.untrusted ? ", untrusted" : "",
                condition.delisted ? ", delisted" : "",
                condition.no_etcd || condition.fails_check || condition.forbids_all ||
                        condition.stuck || condition.requests
                    ? ", failing"
                    : "",
                condition.cut_percent, duration_brief(condition.flood).text,
                duration_brief(condition.delay).text);
    api->is = condition;
    api->changed_at = world.now;
    if (condition.phase == PHASE_DOWN)
        die(api);
    flood(api);
    work(api);
}

static void advance_start(const struct event *event)
{
    struct apiserver *api = event->subject;
    if (event->epoch != api->life)
        return;
    if (api->is.phase == PHASE_STARTING) {
        API_SET(api, .phase = PHASE_UNREADY, .delisted = api->is.delisted);
        world_schedule(1500 * MILLISECOND, *event);
    } else if (api->is.phase == PHASE_UNREADY) {
        API_SET(api, .phase = PHASE_SERVING);
    }
}

void api_start(struct apiserver *api)
{
    API_SET(api, .phase = PHASE_STARTING, .delisted = api->is.delisted);
    world_schedule(2 * SECOND,
                   (struct event){.run = advance_start, .subject = api, .epoch = api->life});
}

void api_stall_etcd(bool stalled)
{
    world_trace(NULL, "etcd %s", stalled ? "stalls" : "answers");
    world.etcd_stalled = stalled;
    EACH_API (api)
        api->changed_at = world.now;
}

bool api_fails_clients(const struct apiserver *api)
{
    return api->is.no_etcd || api->is.fails_check || api->is.forbids_all || api->is.stuck ||
           api->is.requests || api->is.unauthorized;
}

struct address api_address(const struct apiserver *api)
{
    return (struct address){
        .family = AF_INET, .port = 6443, .ip = {192, 0, 2, (uint8_t)api->index}};
}
