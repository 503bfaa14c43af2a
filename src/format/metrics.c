#include "format/report.h"

#include <stdio.h>

struct family {
    const char *name, *type, *help;
};

/* Writes samples of one family. `labels` holds those of the current pool or server. */
struct writer {
    struct buffer *out;
    const struct report *report;
    const char *name;
    struct buffer labels;
};

static void begin(struct writer *writer, struct family family)
{
    writer->name = family.name;
    buffer_clear(&writer->labels);
    buffer_printf(writer->out, "# HELP apilb_%s %s\n# TYPE apilb_%s %s\n", family.name, family.help,
                  family.name, family.type);
}

static void add_label(struct buffer *labels, const char *name, const char *value)
{
    buffer_printf(labels, "%s%s=\"", labels->length ? "," : "", name);
    for (; *value; value++) {
        bool plain = *value >= ' ' && *value <= '~' && *value != '"' && *value != '\\';
        buffer_add(labels, plain ? value : "?", 1);
    }
    buffer_add(labels, "\"", 1);
}

/* `label` may be NULL. */
static void sample_with(struct writer *writer, const char *suffix, const char *label,
                        const char *label_value, double value)
{
    struct buffer labels = {0};
    buffer_add(&labels, writer->labels.data, writer->labels.length);
    if (label)
        add_label(&labels, label, label_value);
    buffer_printf(writer->out, "apilb_%s%s", writer->name, suffix);
    if (labels.length)
        buffer_printf(writer->out, "{%s}", labels.data);
    buffer_printf(writer->out, " %.15g\n", value);
    writer->out->failed |= labels.failed || writer->labels.failed;
    buffer_clear(&labels);
}

static void sample(struct writer *writer, double value)
{
    sample_with(writer, "", NULL, NULL, value);
}

static double seconds(usec duration)
{
    return (double)duration / SECOND;
}

static void sample_histogram(struct writer *writer, const struct histogram *histogram)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        char bound[32] = "+Inf";
        if (i < HISTOGRAM_BOUNDS)
            snprintf(bound, sizeof bound, "%g", seconds(histogram_bounds[i]));
        count += histogram->counts[i];
        sample_with(writer, "_bucket", "le", bound, (double)count);
    }
    sample_with(writer, "_sum", NULL, NULL, seconds(histogram->sum));
    sample_with(writer, "_count", NULL, NULL, (double)count);
}

enum server_metric {
    SERVER_STATE,
    SERVER_CONNECTIONS,
    SERVER_CONNECTIONS_TOTAL,
    SERVER_SENT,
    SERVER_RECEIVED,
    SERVER_DIAL_FAILURES,
    SERVER_EVICTIONS,
    SERVER_DIALS,
    SERVER_PROBES,
};

/* clang-format off */
static const struct family server_families[] = {
    [SERVER_STATE] = {"server_state", "gauge", "1 for the server's health state, 0 for the others."},
    [SERVER_CONNECTIONS] = {"server_connections", "gauge", "Open connections to the server."},
    [SERVER_CONNECTIONS_TOTAL] = {"server_connections_total", "counter", "Clients given to the server."},
    [SERVER_SENT] = {"server_sent_bytes_total", "counter", "Bytes relayed to the server."},
    [SERVER_RECEIVED] = {"server_received_bytes_total", "counter", "Bytes relayed from the server."},
    [SERVER_DIAL_FAILURES] = {"server_dial_failures_total", "counter", "Dials that ended in an error."},
    [SERVER_EVICTIONS] = {"server_evictions_total", "counter", "Times that all its connections were closed, as dead or drained."},
    [SERVER_DIALS] = {"server_dial_duration_seconds", "histogram", "Time to connect for a client."},
    [SERVER_PROBES] = {"server_probe_duration_seconds", "histogram", "Time to answer a probe."},
};
/* clang-format on */

static void sample_server(struct writer *writer, enum server_metric metric,
                          const struct server *server)
{
    const struct server_counts *counts = &server->counts;
    switch (metric) {
    case SERVER_STATE:
        for (enum state state = 0; state < STATE_COUNT; state++)
            sample_with(writer, "", "state", state_name(state), state == server->health.state);
        break;
    case SERVER_CONNECTIONS:
        sample(writer, server_connections(server));
        break;
    case SERVER_CONNECTIONS_TOTAL:
        sample(writer, (double)counts->connections);
        break;
    case SERVER_SENT:
        sample(writer, (double)counts->sent);
        break;
    case SERVER_RECEIVED:
        sample(writer, (double)counts->received);
        break;
    case SERVER_DIAL_FAILURES:
        sample(writer, (double)counts->dial_failures);
        break;
    case SERVER_EVICTIONS:
        sample(writer, (double)counts->evictions);
        break;
    case SERVER_DIALS:
        sample_histogram(writer, &counts->dials);
        break;
    case SERVER_PROBES:
        sample_histogram(writer, &counts->probes);
        break;
    }
}

enum pool_metric {
    POOL_EXPECTED,
    POOL_USABLE,
    POOL_CONNECTED,
    POOL_WAITING,
    POOL_REDIALS,
    POOL_FAILED_CLIENTS,
    POOL_CLOSED,
    POOL_LISTENING,
    POOL_DISCOVERY_AGE,
    POOL_DISCOVERY_FAILING,
};

/* clang-format off */
static const struct family pool_families[] = {
    [POOL_EXPECTED] = {"servers_expected", "gauge", "Servers that there should be, by `expect`."},
    [POOL_USABLE] = {"servers_usable", "gauge", "Listed servers that lately gave a good answer."},
    [POOL_CONNECTED] = {"servers_connected", "gauge", "Servers that carry a connection from this node."},
    [POOL_WAITING] = {"waiting_clients", "gauge", "Clients that are waiting for a server."},
    [POOL_REDIALS] = {"redials_total", "counter", "Dials beyond the first for a client."},
    [POOL_FAILED_CLIENTS] = {"failed_clients_total", "counter", "Clients for whom no server was found in time."},
    [POOL_CLOSED] = {"closed_connections_total", "counter", "Connections that apilb itself closed."},
    [POOL_LISTENING] = {"listening", "gauge", "1 if the pool holds all its listeners."},
    [POOL_DISCOVERY_AGE] = {"discovery_age_seconds", "gauge", "Time since the cluster last confirmed the list, or else since the start."},
    [POOL_DISCOVERY_FAILING] = {"discovery_failing", "gauge", "1 if discovery has an error."},
};
/* clang-format on */

static bool is_fine(const char *error)
{
    return !error || !error[0];
}

static void sample_pool(struct writer *writer, enum pool_metric metric,
                        const struct pool_report *report)
{
    const struct pool_counts *counts = &report->pool->counts;
    switch (metric) {
    case POOL_EXPECTED:
        if (report->expects)
            sample(writer, report->expected);
        break;
    case POOL_USABLE:
        sample(writer, pool_count_usable(report->pool));
        break;
    case POOL_CONNECTED:
        sample(writer, report_connected(report->pool));
        break;
    case POOL_WAITING:
        sample(writer, report->waiting);
        break;
    case POOL_REDIALS:
        sample(writer, (double)counts->redials);
        break;
    case POOL_FAILED_CLIENTS:
        sample(writer, (double)counts->failed_clients);
        break;
    case POOL_CLOSED:
        for (enum close_reason close_reason = 0; close_reason < CLOSE_REASON_COUNT; close_reason++)
            sample_with(writer, "", "reason", close_reason_name(close_reason),
                        (double)counts->closed[close_reason]);
        break;
    case POOL_LISTENING:
        sample(writer, is_fine(report->listen_error));
        break;
    case POOL_DISCOVERY_AGE:
        if (report->mode != DISCOVERY_OFF)
            sample(writer, seconds(writer->report->now -
                                   MAX(report->discovered_at, writer->report->started_at)));
        break;
    case POOL_DISCOVERY_FAILING:
        if (report->mode != DISCOVERY_OFF)
            sample(writer, !is_fine(report->discovery_error));
        break;
    }
}

static void write_daemon(struct writer *writer)
{
    const struct report *report = writer->report;
    begin(writer, (struct family){"build_info", "gauge", "The version of apilb."});
    sample_with(writer, "", "version", PACKAGE_VERSION, 1);
    begin(writer, (struct family){"start_time_seconds", "gauge", "When this process started."});
    sample(writer, (double)report->start_time);
    begin(writer, (struct family){
                      "config_last_reload_successful", "gauge",
                      "0 while an older configuration is in force, the current one being broken."});
    sample(writer, is_fine(report->config_error));
    begin(writer, (struct family){"config_reloads_total", "counter", "Reloads, by result."});
    sample_with(writer, "", "result", "success", (double)report->reloads);
    sample_with(writer, "", "result", "failure", (double)report->failed_reloads);
    begin(writer, (struct family){"credential_expiry_timestamp_seconds", "gauge",
                                  "When the client certificate or the CA expires."});
    if (report->client_expiry)
        sample_with(writer, "", "kind", "client", (double)report->client_expiry);
    if (report->ca_expiry)
        sample_with(writer, "", "kind", "ca", (double)report->ca_expiry);
    begin(writer,
          (struct family){"log_dropped_lines_total", "counter",
                          "Log lines that were over the rate limit, or could not be written."});
    sample(writer, (double)report->dropped_log_lines);
}

static void label_pool(struct writer *writer, const struct pool_report *pool)
{
    buffer_clear(&writer->labels);
    add_label(&writer->labels, "pool", pool->name);
}

void report_metrics(const struct report *report, struct buffer *out)
{
    struct writer writer = {.out = out, .report = report};
    const struct pool_report *pool, *end = report->pools + report->pool_count;
    const struct server *server;
    write_daemon(&writer);
    for (enum pool_metric metric = 0; metric < COUNT(pool_families); metric++) {
        begin(&writer, pool_families[metric]);
        for (pool = report->pools; pool < end; pool++) {
            label_pool(&writer, pool);
            sample_pool(&writer, metric, pool);
        }
    }
    for (enum server_metric metric = 0; metric < COUNT(server_families); metric++) {
        begin(&writer, server_families[metric]);
        for (pool = report->pools; pool < end; pool++)
            POOL_FOREACH (server, pool->pool) {
                label_pool(&writer, pool);
                add_label(&writer.labels, "server", server_label(server).text);
                sample_server(&writer, metric, server);
            }
    }
    buffer_clear(&writer.labels);
}
