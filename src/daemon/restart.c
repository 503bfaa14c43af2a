#include "daemon/restart.h"
#include "base/text.h"
#include "daemon/listeners.h"
#include "os/clock.h"
#include "os/log.h"
#include "os/socket.h"
#include "policy/health.h"
#include "policy/members.h"
#include "proxy/connection.h"
#include "proxy/dialer.h"
#include "sources/saved.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Part of the format: every later release must look for these. */
#define CONNECTIONS_NAME "apilb-conn"
#define RECORD_NAME "apilb-record"

struct parcel {
    struct handover record;
    int fds[2 * HANDOVER_MAX_CONNECTIONS];
    size_t fd_count;
};

static bool has_room(const struct parcel *parcel)
{
    return parcel->record.connection_count < HANDOVER_MAX_CONNECTIONS;
}

static void pack_connection(struct parcel *parcel, const char *pool, int server,
                            struct relay_side sides[2])
{
    struct handover_connection *connection =
        &parcel->record.connections[parcel->record.connection_count];
    bool whole = !sides[0].unsent.failed && !sides[1].unsent.failed;
    *connection = (struct handover_connection){.server = server};
    text_copy(connection->pool, sizeof connection->pool, pool);
    for (size_t i = 0; i < 2 && sides[i].channel; i++) {
        if (!whole) {
            channel_reset(sides[i].channel);
            buffer_clear(&sides[i].unsent);
            continue;
        }
        /* If no process follows us, the stream must not look as if it had ended well. */
        int fd = parcel->fds[parcel->fd_count++] = channel_release(sides[i].channel);
        socket_reset_on_close(fd, true);
        connection->sides[i] =
            (struct handover_side){socket_identity(fd), sides[i].ended, sides[i].unsent};
    }
    parcel->record.connection_count += whole;
}

static void pack_server(struct parcel *parcel, const struct pool_entry *entry,
                        struct server *server)
{
    const char *pool = entry->balancer->config->name;
    usec now = clock_now();
    int index = (int)parcel->record.server_count++;
    struct handover_server *packed = &parcel->record.servers[index];
    *packed = (struct handover_server){.address = server->address,
                                       .state = server->health.state,
                                       .usable = server->health.usable,
                                       .age = now - server->health.since,
                                       .filed = server->sources & SOURCE_BIT(SOURCE_FILE),
                                       .listed = server->sources & SOURCE_BIT(SOURCE_CLUSTER),
                                       .origin = entry->origin};
    text_copy(packed->pool, sizeof packed->pool, pool);
    text_copy(packed->name, sizeof packed->name, server->name);
    text_copy(packed->reason, sizeof packed->reason, server->health.reason);
    while (has_room(parcel) && !TAILQ_EMPTY(&server->connections)) {
        struct relay_side sides[2];
        connection_export(TAILQ_FIRST(&server->connections), sides);
        pack_connection(parcel, pool, index, sides);
    }
}

static void pack_pool(struct parcel *parcel, const struct pool_entry *entry)
{
    struct balancer *balancer = entry->balancer;
    struct server *server;
    POOL_FOREACH (server, balancer->pool)
        if (parcel->record.server_count < HANDOVER_MAX_SERVERS)
            pack_server(parcel, entry, server);
    while (has_room(parcel) && !LIST_EMPTY(&balancer->dialers)) {
        struct relay_side sides[2] = {0};
        dialer_export(LIST_FIRST(&balancer->dialers), &sides[SIDE_CLIENT]);
        pack_connection(parcel, balancer->config->name, HANDOVER_NO_SERVER, sides);
    }
}

/* The record goes last, so it is there only if all that it tells of was sent. */
static bool send_parcel(const struct parcel *parcel, int fd)
{
    struct buffer bytes = {0};
    handover_print(&parcel->record, &bytes);
    bool sent = !bytes.failed && file_write_fd(fd, bytes.data, bytes.length) &&
                systemd_store(CONNECTIONS_NAME, parcel->fds, parcel->fd_count) &&
                systemd_store(RECORD_NAME, &fd, 1);
    buffer_clear(&bytes);
    return sent;
}

void restart_hand_over(struct pools *pools)
{
    struct parcel parcel = {0};
    struct handover *record = &parcel.record;
    unsigned clients = pools->context->clients;
    int fd = memfd_create(RECORD_NAME, MFD_CLOEXEC);
    record->servers = calloc(HANDOVER_MAX_SERVERS, sizeof *record->servers);
    record->connections = calloc(HANDOVER_MAX_CONNECTIONS, sizeof *record->connections);
    bool good = fd >= 0 && record->servers && record->connections;
    struct pool_entry *entry;
    TAILQ_FOREACH (entry, &pools->entries, entry)
        if (good && !entry->balancer->retired)
            pack_pool(&parcel, entry);
    saved_export(pools->saved, &record->saved_list);

    size_t count = good && send_parcel(&parcel, fd) ? record->connection_count : 0;
    if (count < clients)
        log_warning("handed over %zu of %u connections; the rest are reset, being over the limit "
                    "of %d or in a pool that is gone",
                    count, clients, HANDOVER_MAX_CONNECTIONS);
    else if (count)
        log_info("handed over %zu connection%s", count, count == 1 ? "" : "s");
    for (size_t i = 0; i < parcel.fd_count; i++)
        close(parcel.fds[i]);
    if (fd >= 0)
        close(fd);
    handover_clear(record);
}

void restart_read_record(struct inherited *inherited, size_t count, struct handover *record)
{
    for (struct inherited *each = inherited; each < inherited + count; each++) {
        if (each->fd < 0 || strcmp(each->name, RECORD_NAME) != 0)
            continue;
        struct buffer bytes = {0};
        struct error error = {"it can't be destroyed"};
        handover_clear(record);
        /* Removal from the store takes a moment, in which we might relay a byte and then crash. */
        bool good = lseek(each->fd, 0, SEEK_SET) == 0 &&
                    file_read_fd(each->fd, HANDOVER_MAX_BYTES, &bytes, &error) &&
                    ftruncate(each->fd, 0) == 0;
        if (!good || !handover_parse(bytes.data, bytes.length, record, &error))
            log_warning("can't use the hand-over record, so its connections are reset: %s",
                        error.text);
        buffer_clear(&bytes);
        systemd_unstore(RECORD_NAME);
        close(each->fd);
        each->fd = -1;
    }
}

/* The inherited descriptors, with the identity of each. */
struct estate {
    struct inherited *inherited;
    uint64_t *identities;
    size_t count;
};

static struct inherited *find_socket(const struct estate *estate, uint64_t identity)
{
    for (size_t i = 0; i < estate->count; i++)
        if (estate->identities[i] == identity && estate->inherited[i].fd >= 0)
            return &estate->inherited[i];
    return NULL;
}

static struct server *find_server(const struct pool_entry *entry,
                                  const struct handover_server *server)
{
    struct member member = {.address = server->address, .name = server->name};
    return entry ? members_get(entry->balancer->pool, &member, clock_now()) : NULL;
}

static bool resume_connection(struct pools *pools, const struct estate *estate,
                              const struct handover *record, struct handover_connection *connection)
{
    const struct pool_entry *entry = pools_find(pools, connection->pool);
    bool dialling = connection->server == HANDOVER_NO_SERVER;
    struct server *server =
        dialling ? NULL : find_server(entry, &record->servers[connection->server]);
    struct inherited *sockets[2] = {find_socket(estate, connection->sides[0].socket),
                                    dialling ? NULL
                                             : find_socket(estate, connection->sides[1].socket)};
    if (!entry || !sockets[0] || sockets[0] == sockets[1] ||
        (!dialling && (!server || !sockets[1])))
        return false;

    struct relay_side sides[2] = {0};
    for (size_t i = 0; i < 2 && sockets[i]; i++) {
        socket_reset_on_close(sockets[i]->fd, false);
        sides[i].channel = channel_new(pools->context->loop, sockets[i]->fd, NULL, NULL);
        sockets[i]->fd = -1;
        if (!sides[i].channel) {
            channel_reset(sides[0].channel);
            return false;
        }
    }
    for (size_t i = 0; i < 2 && sockets[i]; i++) {
        sides[i].unsent = connection->sides[i].unsent;
        sides[i].ended = connection->sides[i].ended;
        connection->sides[i].unsent = (struct buffer){0};
    }
    if (dialling)
        dialer_resume(entry->balancer, &sides[SIDE_CLIENT]);
    else
        connection_open(entry->balancer, server, sides, 0);
    return true;
}

/* A source that can't answer just now must not cost the node its servers, or their rank. Whether an
 * apiserver still belongs, the saved list has decided. */
static void restore_sources(const struct pool_entry *entry, struct server *server,
                            const struct handover_server *packed)
{
    bool belongs = entry->balancer->config->service.name
                       ? packed->origin == entry->origin
                       : server->sources & SOURCE_BIT(SOURCE_SAVED);
    if (ports_reached_by(entry->balancer->context->ports, &server->address))
        return;
    if (packed->listed && belongs)
        members_restore(server, SOURCE_CLUSTER, clock_now());
    if (packed->filed)
        seeds_recall_filed(entry->seeds, server);
}

static void restore_server(struct pools *pools, const struct handover_server *packed)
{
    const struct pool_entry *entry = pools_find(pools, packed->pool);
    struct server *server = find_server(entry, packed);
    if (!server)
        return;
    health_restore(server, packed->state, packed->usable, packed->reason, packed->age, clock_now());
    restore_sources(entry, server, packed);
    seeds_recall(entry->seeds, packed->name, &packed->address);
    balancer_schedule(entry->balancer);
}

/* While systemd holds a copy of a socket, our close() would send nothing. */
static size_t discard_the_rest(struct inherited *inherited, size_t count)
{
    size_t discarded = 0;
    const char *unstored = CONNECTIONS_NAME;
    for (struct inherited *each = inherited; each < inherited + count; each++) {
        if (each->fd < 0)
            continue;
        if (strcmp(each->name, unstored) != 0)
            systemd_unstore(unstored = each->name);
        socket_disconnect(each->fd);
        close(each->fd);
        each->fd = -1;
        discarded++;
    }
    return discarded;
}

void restart_take_over(struct pools *pools, struct inherited *inherited, size_t count,
                       struct handover *record)
{
    if (!count)
        return;
    systemd_unstore(CONNECTIONS_NAME);
    for (size_t i = 0; i < record->server_count; i++)
        restore_server(pools, &record->servers[i]);

    struct estate estate = {inherited, calloc(count, sizeof(uint64_t)), 0};
    for (; estate.identities && estate.count < count; estate.count++)
        estate.identities[estate.count] = socket_identity(inherited[estate.count].fd);
    size_t resumed = 0;
    for (size_t i = 0; i < record->connection_count; i++)
        resumed += resume_connection(pools, &estate, record, &record->connections[i]);
    free(estate.identities);

    size_t discarded = discard_the_rest(inherited, count);
    if (resumed)
        log_info("took over %zu connection%s", resumed, resumed == 1 ? "" : "s");
    if (discarded)
        log_warning("reset %zu inherited socket%s that could not be resumed", discarded,
                    discarded == 1 ? "" : "s");
}
