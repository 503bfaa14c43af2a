#include "sources/expect.h"
#include "base/text.h"
#include "config/server_file.h"
#include "format/leases.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"
#include "upstream/api.h"

#include <stdlib.h>

struct count {
    bool known;
    unsigned value;
    struct error last_error;
};

struct expect {
    const char *pool_name;
    const struct expect_config *config;
    usec interval;
    int last_status;
    struct api *api;
    struct timer timer;
    uint64_t random;
    bool wants_server;
    struct count leases, file;
    unsigned logged;
};

/* The count of Leases, or else that of the file, but never less than the minimum. */
static unsigned expected(const struct expect *expect)
{
    const struct count *count = expect->leases.known ? &expect->leases : &expect->file;
    return MAX(count->known ? count->value : 0, expect->config->minimum);
}

static void set_count(struct expect *expect, struct count *count, unsigned value, const char *error)
{
    const char *name = expect->pool_name;
    struct error subject;
    error_set(&subject, "%s: expect", name);
    log_error_change(&count->last_error, LOG_WARNING, subject.text, error);
    count->known = !error;
    count->value = value;
    if (expected(expect) != expect->logged)
        log_info("%s: the expected number of servers is %u", name,
                 expect->logged = expected(expect));
}

static void poll_later(struct expect *expect, int status, usec retry_after)
{
    timer_set(&expect->timer, clock_now() + discovery_poll_delay(&expect->random, expect->interval,
                                                                 status, retry_after));
}

static bool on_done(const struct http_reply *reply, const char *error, void *owner)
{
    struct expect *expect = owner;
    struct error cause;
    unsigned value = 0;
    if (reply->status == 403) {
        error_set(&cause, "%s; apply rbac-pools.yaml to let nodes read them", error);
        error = cause.text;
    } else if (!reply->status) {
        error_set(&cause, "%s: %s", api_server_label(expect->api).text, error);
        error = cause.text;
    }
    /* By the apiserver's clock, since a node's may be far off. */
    if (!error && !leases_count(reply->body.data, reply->body.length,
                                reply->date ? reply->date : clock_wall(), &value, &cause))
        error = cause.text;
    set_count(expect, &expect->leases, value, error);
    expect->last_status = error ? reply->status : 0;
    poll_later(expect, reply->status, reply->retry_after * SECOND);
    return true;
}

static void on_timer(void *owner)
{
    struct expect *expect = owner;
    const struct expect_config *config = expect->config;
    struct buffer path = {0};
    buffer_printf(&path, "/apis/coordination.k8s.io/v1/namespaces/%s/leases?labelSelector=",
                  config->lease_namespace);
    text_percent_encode(&path, config->lease_selector);
    buffer_printf(&path, "&resourceVersion=0");
    enum api_start start = api_get(expect->api, "Leases", &path, 0);
    buffer_clear(&path);
    expect->wants_server = start == API_NO_SERVER;
    if (start == API_STARTED)
        return;
    if (expect->leases.known || start == API_NO_CREDENTIALS)
        set_count(expect, &expect->leases, 0,
                  expect->wants_server ? "there is no server to ask for Leases"
                                       : "there are no credentials to read Leases with");
    poll_later(expect, 0, 0);
}

void expect_restart(struct expect *expect, const struct config *config,
                    const struct pool_config *pool)
{
    bool on = pool && pool->expect.lease_namespace;
    expect->config = pool ? &pool->expect : NULL;
    expect->interval = config->discovery_interval;
    api_restart(expect->api, config);
    expect->wants_server = false;
    if (!on)
        expect->leases = (struct count){0};
    timer_set(&expect->timer, on ? 0 : NEVER);
}

void expect_refresh(struct expect *expect, const struct files *files)
{
    const char *path = expect->config->file;
    struct buffer text = {0};
    struct error error;
    unsigned value = 0;
    if (!path) {
        expect->file = (struct count){0};
        return;
    }
    bool good = files_read(files, path, CONFIG_MAX_BYTES, &text, &error) == FILE_READ &&
                count_file_parse(path, text.data, text.length, &value, &error);
    set_count(expect, &expect->file, value, good ? NULL : error.text);
    buffer_clear(&text);
}

void expect_follow_health(struct expect *expect)
{
    if (api_follow_health(expect->api) || expect->wants_server)
        timer_set(&expect->timer, 0);
}

void expect_report(const struct expect *expect, struct pool_report *report)
{
    const struct expect_config *config = expect->config;
    report->expects = config->lease_namespace || config->file || config->minimum;
    report->awaits_api |=
        config->lease_namespace && !expect->leases.known && !expect->leases.last_error.text[0];
    report->expect_status = expect->last_status;
    report->expected = expected(expect);
    report->expect_error = expect->leases.last_error.text[0] ? expect->leases.last_error.text
                                                             : expect->file.last_error.text;
}

struct expect *expect_new(const struct upstream *upstream, const char *pool_name,
                          struct pool *apiservers)
{
    static const struct api_handlers handlers = {.done = on_done};
    struct expect *expect = calloc(1, sizeof *expect);
    if (!expect || !(expect->api = api_new(upstream, apiservers, &handlers, expect))) {
        free(expect);
        return NULL;
    }
    expect->pool_name = pool_name;
    expect->random = process_random_seed();
    timer_init(&expect->timer, upstream->loop, on_timer, expect);
    return expect;
}

void expect_free(struct expect *expect)
{
    if (!expect)
        return;
    timer_set(&expect->timer, NEVER);
    api_free(expect->api);
    free(expect);
}
