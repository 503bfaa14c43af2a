#include "upstream/name.h"
#include "base/random.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/process.h"

#include <stdlib.h>
#include <string.h>

#define MIN_LIFETIME (5 * SECOND)
#define MAX_LIFETIME MINUTE
#define FIRST_RETRY SECOND
#define MOST_ADDRESSES ((size_t)2 * RESOLVER_MAX_ADDRESSES)

static void schedule(struct name *name)
{
    bool hurried = name->urgent || name->last_error.text[0];
    usec wait = hurried ? MIN(FIRST_RETRY << MIN(name->retries, 3), MIN_LIFETIME) : name->lifetime;
    uint64_t random = process_random_seed();
    name->retries = hurried ? name->retries + 1 : 0;
    timer_set(&name->timer,
              name->resolved_at + MIN(random_scale(&random, wait, 100, 110), MAX_LIFETIME));
}

static bool set_addresses(struct name *name, const struct address *addresses, size_t count)
{
    size_t size = count * sizeof *addresses;
    if (!count || (count == name->count && memcmp(addresses, name->addresses, size) == 0))
        return false;
    struct address *copy = malloc(size);
    if (!copy)
        return false;
    free(name->addresses);
    name->addresses = memcpy(copy, addresses, size);
    name->count = count;
    return true;
}

/* A family keeps what it had unless it has new records, or surely none while the other has. */
static bool merge(struct name *name, const struct records records[2])
{
    struct address merged[2 * MOST_ADDRESSES];
    size_t count = 0;
    for (size_t i = 0; i < 2; i++) {
        memcpy(merged + count, records[i].addresses, records[i].count * sizeof *merged);
        count += records[i].count;
        if (records[i].count || (records[i].outcome == RECORDS_NONE && records[!i].count))
            continue;
        for (size_t j = 0; j < name->count; j++)
            if (name->addresses[j].family == (i ? AF_INET6 : AF_INET))
                merged[count++] = name->addresses[j];
    }
    return set_addresses(name, merged, MIN(count, MOST_ADDRESSES));
}

static bool end_round(struct name *name, usec ttl, const char *reason)
{
    struct error error;
    if (reason)
        error_set(&error, "%s does not resolve: %s%s", name->text, reason,
                  name->count ? "; its last addresses stay" : "");
    bool news = log_error_change(&name->last_error, LOG_WARNING, "dns", reason ? error.text : NULL);
    if (news && !reason)
        log_info("dns: %s resolves again", name->text);
    lookup_free(name->lookup);
    name->lookup = NULL;
    name->resolved_at = clock_now();
    name->lifetime = CLAMP(ttl, MIN_LIFETIME, MAX_LIFETIME);
    schedule(name);
    return news;
}

/* A filtering DNS server answers 0.0.0.0 or 127.0.0.1 for a name that it blocks. */
static void discard_if_useless(const struct name *name, struct records *records)
{
    if (!records->count || !name->count)
        return;
    for (size_t i = 0; i < records->count; i++) {
        struct address address = records->addresses[i];
        address.port = 1; /* any will do */
        if (address_can_serve(&address) &&
            (!name->admits || name->admits(name->text, address, name->owner)))
            return;
    }
    *records = (struct records){.outcome = RECORDS_NONE,
                                .reason = "it leads to apilb itself, or to no possible server"};
}

static void on_records(const struct records answer[2], void *owner)
{
    struct name *name = owner;
    struct records records[2] = {answer[0], answer[1]};
    for (size_t i = 0; i < 2; i++)
        discard_if_useless(name, &records[i]);
    bool changed = merge(name, records);
    if (records[0].outcome != RECORDS_PENDING && records[1].outcome != RECORDS_PENDING) {
        usec ttl = MIN(records[0].count ? records[0].ttl : NEVER,
                       records[1].count ? records[1].ttl : NEVER);
        changed |= end_round(name, ttl, ttl == NEVER ? records[0].reason : NULL);
    }
    if (changed)
        name->changed(name->owner);
}

static void on_timer(void *owner)
{
    struct name *name = owner;
    if (!(name->lookup = lookup_new(name->loop, name->text, on_records, name)))
        end_round(name, 0, "out of memory");
}

struct name *name_new(struct loop *loop, const char *text, void (*changed)(void *), void *owner)
{
    struct name *name = calloc(1, sizeof *name);
    if (!name)
        return NULL;
    text_copy(name->text, sizeof name->text, text);
    name->loop = loop;
    name->changed = changed;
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
    free(name->addresses);
    free(name);
}

void name_set_urgent(struct name *name, bool urgent)
{
    if (urgent == name->urgent)
        return;
    name->urgent = urgent;
    if (name->resolved_at && !name->lookup)
        schedule(name);
}

void name_recall(struct name *name, const struct address *address)
{
    struct address addresses[MOST_ADDRESSES];
    if (name->count == MOST_ADDRESSES)
        return;
    for (size_t i = 0; i < name->count; i++)
        addresses[i] = name->addresses[i];
    addresses[name->count] = *address;
    addresses[name->count].port = 0;
    set_addresses(name, addresses, name->count + 1);
}
