#include "upstream/name.h"
#include "base/text.h"
#include "files/paths.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"

#include <stdlib.h>

#define SLOW_AFTER (250 * MILLISECOND)

/* Returns whether the error has changed. */
static bool end_round(struct name *name, const struct records records[2])
{
    struct error error;
    dns_end_round(&name->dns, records, clock_now());
    if (name->dns.failed)
        error_set(&error, "%s does not resolve: %s%s", name->text, records[0].reason,
                  name->dns.count ? "; its last addresses stay" : "");
    bool changed = log_error_change(&name->last_error, LOG_WARNING, "dns",
                                    name->dns.failed ? error.text : NULL);
    if (changed && !name->dns.failed)
        log_info("dns: %s resolves again", name->text);
    lookup_free(name->lookup);
    name->lookup = NULL;
    timer_set(&name->timer, dns_schedule(&name->dns));
    return changed;
}

static bool accepts(struct address address, void *owner)
{
    const struct name *name = owner;
    return !name->handlers.accepts || name->handlers.accepts(name->text, address, name->owner);
}

static void on_records(const struct records answer[2], void *owner)
{
    struct name *name = owner;
    struct records records[2] = {answer[0], answer[1]};
    bool changed = dns_merge(&name->dns, records, accepts, name);
    if (records[0].outcome != RECORDS_PENDING && records[1].outcome != RECORDS_PENDING)
        changed |= end_round(name, records);
    if (changed && name->handlers.changed)
        name->handlers.changed(name->owner);
}

static bool start_round(struct name *name)
{
    struct buffer hosts = {0}, resolv_conf = {0};
    struct error ignored;
    files_read(name->files, HOSTS_PATH, HOSTS_MAX_BYTES, &hosts, &ignored);
    files_read(name->files, RESOLV_CONF_PATH, CONFIG_MAX_BYTES, &resolv_conf, &ignored);
    name->lookup =
        lookup_new(name->timer.loop, name->text, hosts.data, resolv_conf.data, on_records, name);
    buffer_clear(&hosts);
    buffer_clear(&resolv_conf);
    return name->lookup;
}

static void on_timer(void *owner)
{
    struct name *name = owner;
    if (name->lookup) {
        name->slow = true;
        if (name->handlers.changed)
            name->handlers.changed(name->owner);
    } else if (!start_round(name)) {
        end_round(name, (struct records[2]){{.reason = "out of memory"}});
    } else if (!name->dns.resolved_at) {
        timer_set(&name->timer, clock_now() + SLOW_AFTER);
    }
}

struct name *name_new(struct loop *loop, const struct files *files, const char *text,
                      struct name_handlers handlers, void *owner)
{
    struct name *name = calloc(1, sizeof *name);
    if (!name)
        return NULL;
    text_copy(name->text, sizeof name->text, text);
    name->dns.random = process_random_seed();
    name->files = files;
    name->handlers = handlers;
    name->owner = owner;
    timer_init(&name->timer, loop, on_timer, name);
    timer_set(&name->timer, 0);
    return name;
}

void name_free(struct name *name)
{
    if (!name)
        return;
    timer_set(&name->timer, NEVER);
    lookup_free(name->lookup);
    free(name);
}

void name_set_urgent(struct name *name, bool urgent)
{
    if (urgent == name->dns.urgent)
        return;
    name->dns.urgent = urgent;
    if (name->dns.resolved_at && !name->lookup)
        timer_set(&name->timer, dns_schedule(&name->dns));
}

void name_restore(struct name *name, const struct address *address)
{
    if (name->dns.count == DNS_MAX_ADDRESSES)
        return;
    name->dns.addresses[name->dns.count] = *address;
    name->dns.addresses[name->dns.count++].port = 0;
}
