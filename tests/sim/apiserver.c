/* An apiserver: one queue, worked off in order by the cores that it has to spare. Work is done
 * even when whoever asked for it has gone. */
#include "policy/maintenance.h"
#include "referee.h"

#include <stdlib.h>

#define ETCD_TIMEOUT (4 * SECOND)
#define REQUEST_DEADLINE MINUTE
#define CACHED_VERDICT (3 * SECOND)
#define HANG_STEP (250 * MILLISECOND) /* how often what hangs looks for the fault's end */
#define CONGESTED (100 * MILLISECOND)

/* CPU time, as measured on kube-apiserver 1.34. A relist is taken to be five reads of etcd. */
static const usec costs[] = {
    [MESSAGE_HELLO] = 5400, [MESSAGE_READYZ] = 720,      [MESSAGE_LIVEZ] = 490,
    [MESSAGE_LIST] = 490,   [MESSAGE_POLL] = 1460,       [MESSAGE_CACHED_POLL] = 710,
    [MESSAGE_READ] = 1460,  [MESSAGE_RELIST] = 5 * 1460, [MESSAGE_REQUEST] = 1460,
    [MESSAGE_LEASE] = 1460,
};

static usec duration_of(const struct sim_event *job)
{
    return (usec)((double)costs[job->message] / world.setup.cores);
}

/* Under a flood of LISTs, a real apiserver's median stall was a twelfth of its longest. */
static usec draw_stall(usec longest)
{
    return world_draw(0, world_draw(0, 7) ? longest / 7 : longest);
}

static void finish(const struct sim_event *event);

static void work(struct apiserver *api)
{
    if (api->working || !api->job_count || api->is.frozen || api->is.phase == PHASE_STARTING)
        return;
    const struct sim_event *job = &api->jobs[api->first_job];
    api->working = true;
    world_schedule(job->subject ? duration_of(job) : draw_stall(api->is.flood),
                   (struct sim_event){.run = finish, .subject = api, .epoch = api->life});
}

/* A job with no subject is a share of the flood. */
static void enqueue(struct apiserver *api, struct sim_event job)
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
    if (!api->is.frozen)
        world.tally.longest_backlog = MAX(world.tally.longest_backlog, api->backlog);
    work(api);
}

static void flood(struct apiserver *api)
{
    if (api->flooding || !api->is.flood)
        return;
    api->flooding = true;
    enqueue(api, (struct sim_event){0});
}

static void reply(const struct sim_event *job)
{
    struct flow *flow = job->subject;
    if (flow->epoch != job->epoch || flow->life != flow->api->life)
        return;
    if (flow->api->is.frozen)
        world_schedule(HANG_STEP, *job);
    else
        flow_reply(flow, MESSAGE_REPLY, job->status);
}

/* Each of its two checks of etcd waits for half of ETCD_TIMEOUT. */
static unsigned handle_readyz(const struct apiserver *api, enum replica_fault replica, bool no_etcd,
                              usec waited)
{
    const struct condition *is = &api->is;
    bool checks = !is->caches_readyz || (is->few_ask && (waited || !world_draw(0, 2)));
    if (no_etcd && checks && waited < ETCD_TIMEOUT)
        return HANGS;
    if (no_etcd ? checks || world.now >= api->changed_at + CACHED_VERDICT
                : waited >= ETCD_TIMEOUT / 2 && waited <= ETCD_TIMEOUT)
        return STATUS_NO_ETCD;
    if (is->fails_check)
        return STATUS_NO_KMS;
    return is->phase != PHASE_SERVING || replica == REPLICA_STOPPING ? STATUS_SHUTDOWN : 200;
}

/* Returns the status, or HANGS, and adds to *delay. A client's request stands for a heartbeat. */
static unsigned handle(const struct apiserver *api, const struct flow *flow,
                       enum sim_message message, usec waited, usec *delay)
{
    const struct condition *is = &api->is;
    enum replica_fault replica = flow->bad_replica ? is->one_replica : REPLICA_GOOD;
    bool no_etcd = world.etcd_stalled || is->no_etcd || replica == REPLICA_NO_ETCD;
    bool is_heartbeat = message == MESSAGE_LEASE || message == MESSAGE_REQUEST;
    if (is->stuck)
        return HANGS;
    if (is->unauthorized || is->forbids_all || is->unavailable)
        return is->unauthorized ? 401 : is->forbids_all ? 403 : 503;
    if (is->requests == 401 && flow->identified)
        return 401;
    if (is->queued && !is_heartbeat && message != MESSAGE_LIVEZ && message != MESSAGE_READYZ)
        return HANGS;
    if (message == MESSAGE_LIVEZ || message == MESSAGE_CACHED_POLL)
        return 200;
    if ((message == MESSAGE_POLL || message == MESSAGE_LIST) && is->poll_status)
        return is->poll_status;
    if (message == MESSAGE_LIST)
        return 403;
    *delay += world.etcd_delay ? world_draw(0, world.etcd_delay) : 0;
    if (message == MESSAGE_READYZ) {
        *delay += is->check_lag;
        return handle_readyz(api, replica, no_etcd, waited);
    }
    if (no_etcd || is->requests)
        return no_etcd ? HANGS : is->requests;
    if (replica == REPLICA_FORBIDS || replica == REPLICA_SHEDS)
        return replica == REPLICA_FORBIDS ? 403 : 429;
    *delay += is->lag;
    return is->flaky && world_draw(1, 100) <= is->flaky ? 500 : 200;
}

/* What waits for etcd is answered soon after etcd returns. */
static void respond(const struct sim_event *event)
{
    struct sim_event job = *event;
    struct flow *flow = job.subject;
    if (flow->epoch != job.epoch)
        return;
    usec delay = flow->api->is.slow;
    job.status = (uint16_t)handle(flow->api, flow, job.message, job.tries * HANG_STEP, &delay);
    if (job.status == HANGS && ++job.tries > REQUEST_DEADLINE / HANG_STEP)
        job.status = 504;
    job.run = job.status == HANGS ? respond : reply;
    if (job.status == HANGS || delay)
        world_schedule(job.status == HANGS ? HANG_STEP : delay, job);
    else
        reply(&job);
}

static void answer(struct sim_event job)
{
    struct flow *flow = job.subject;
    if (flow->epoch == job.epoch && job.message == MESSAGE_HELLO)
        flow_reply(flow, MESSAGE_GREETED, 0);
    else
        respond(&job);
}

static void finish(const struct sim_event *event)
{
    struct apiserver *api = event->subject;
    if (event->epoch != api->life)
        return;
    api->working = false;
    if (api->is.frozen)
        return;
    struct sim_event job = api->jobs[api->first_job];
    api->first_job = (api->first_job + 1) % api->job_room;
    api->job_count--;
    if (api->backlog > CONGESTED)
        api->congested_at = world.now;
    api->backlog -= duration_of(&job);
    if (job.subject)
        answer(job);
    else
        api->flooding = false;
    flood(api);
    work(api);
}

void api_receive(struct flow *flow, enum sim_message message)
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
        enqueue(api, (struct sim_event){
                         .subject = flow, .epoch = flow->epoch, .message = (uint8_t)message});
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
    const struct condition *is = &condition;
    world_trace(
        NULL,
        "server %u: phase %d, requests %u, cut %u%%, flood %s, delay %s, slow %s, lag %s"
        "%s%s%s%s%s%s%s%s%s%s%s",
        api->index, is->phase, is->requests, is->cut_percent, duration_brief(is->flood).text,
        duration_brief(is->delay).text, duration_brief(is->slow).text, duration_brief(is->lag).text,
        is->frozen ? ", frozen" : "", is->unauthorized ? ", 401" : "",
        is->forbids_all ? ", 403" : "", is->unavailable ? ", 503" : "",
        is->untrusted ? ", untrusted" : "", is->delisted ? ", delisted" : "",
        is->no_etcd ? ", no etcd" : "", is->fails_check ? ", fails a check" : "",
        is->stuck ? ", stuck" : "", is->queued ? ", queued" : "", is->flaky ? ", flaky" : "");
    api->is = condition;
    api->changed_at = world.now;
    api->longest_delay =
        MAX(api->longest_delay, is->delay + is->jitter + is->slow + is->lag + is->flood);
    referee_notice_all();
    if (condition.phase == PHASE_DOWN)
        die(api);
    flood(api);
    work(api);
}

static void advance_start(const struct sim_event *event)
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
                   (struct sim_event){.run = advance_start, .subject = api, .epoch = api->life});
}

void api_stall_etcd(bool stalled)
{
    world_trace(NULL, "etcd %s", stalled ? "stalls" : "answers");
    world.etcd_stalled = stalled;
    EACH_API (api)
        api->changed_at = world.now;
    referee_notice_all();
}

void api_slow_etcd(usec most)
{
    world_trace(NULL, "etcd takes up to %s", duration_brief(most).text);
    world.etcd_delay = most;
    referee_notice_all();
}

/* Changes one server's line in every node's drain-file. */
void api_drain(struct apiserver *api, bool drained)
{
    static struct host hosts[MAX_APISERVERS];
    size_t count = 0;
    world_trace(NULL, "server %u is %s", api->index, drained ? "drained" : "not drained");
    api->drained_at = drained ? world.now : 0;
    referee_notice_all();
    EACH_API (each)
        if (each->drained_at)
            hosts[count++] = (struct host){.address = api_address(each)};
    EACH_NODE (node) {
        maintenance_set(node->pool, hosts, count, world.now);
        node_settle(node);
    }
}

bool api_fails_clients(const struct apiserver *api)
{
    const struct condition *is = &api->is;
    return is->no_etcd || is->forbids_all || is->stuck || is->unauthorized || is->unavailable ||
           (is->requests && is->requests != 429);
}

bool api_is_flawless(const struct apiserver *api)
{
    const struct condition *is = &api->is;
    return !api_fails_clients(api) && is->phase == PHASE_SERVING && !is->frozen && !is->requests &&
           !is->fails_check && !is->queued && !is->flaky && !is->lag && !is->slow && !is->flood &&
           !is->one_replica && !is->untrusted && !is->lacks_name && !is->delisted &&
           !world.etcd_stalled && !world.etcd_delay;
}

struct address api_address(const struct apiserver *api)
{
    return (struct address){
        .family = AF_INET, .port = 6443, .ip = {192, 0, 2, (uint8_t)api->index}};
}
