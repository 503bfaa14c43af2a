/* apilb doctor: checks this node's set-up, with the daemon up or down. It changes nothing. */
#include "cli/commands.h"
#include "cli/doctor/checks.h"
#include "cli/terminal.h"
#include "os/log.h"
#include "os/socket.h"

static bool is_listener(const struct host *host, void *owner)
{
    const struct config *config = owner;
    for (size_t i = 0; i < config->pool_count; i++)
        for (size_t j = 0; j < config->pools[i].listen_count; j++)
            if (socket_host_reaches(host, &config->pools[i].listen[j]))
                return true;
    return false;
}

static void update(void *pools)
{
    pool_table_update(pools);
}

static enum exit_status run_checks(struct pool_table *pools, struct tls *public_ca)
{
    struct findings findings = {0};
    struct buffer out = {0};
    const struct pool_entry *entry;
    pool_table_refresh(pools);
    json_t *status = check_node(&findings, pools->config, pools->upstream);
    observe_pools(pools, status);
    TAILQ_FOREACH (entry, &pools->entries, entry) {
        bool apiservers = entry == TAILQ_FIRST(&pools->entries);
        check_seeds(&findings, entry->sources);
        if (apiservers)
            check_cluster(&findings, entry->sources, public_ca);
        check_servers(&findings, entry->sources, status);
        if (apiservers)
            check_certificates(&findings, entry->sources, public_ca);
    }
    check_admin_files(&findings, pools->config, pools->upstream);
    json_decref(status);
    buffer_printf(&out, "\n%u fault%s, %u warning%s\n", findings.faults,
                  findings.faults == 1 ? "" : "s", findings.warnings,
                  findings.warnings == 1 ? "" : "s");
    return terminal_print(&out, findings.faults ? EXIT_RUNTIME : EXIT_OK);
}

enum exit_status command_doctor(struct flags flags)
{
    struct error error;
    struct config *config = settings_load(flags, NULL, &error);
    if (!config)
        return terminal_fail(EXIT_USAGE, "%s", error.text);
    log_configure(LOG_ERR, false);

    struct timer timer;
    struct upstream upstream = {.loop = loop_new(), .credentials = credentials_new()};
    struct pool_table pools = {.upstream = &upstream, .admission.update = &timer};
    struct tls *public_ca = tls_new();
    enum exit_status status;
    timer_init(&timer, upstream.loop, update, &pools);
    if (upstream.loop && upstream.credentials && public_ca &&
        (upstream.routes = routes_new(upstream.loop, NULL, is_listener, config)) &&
        pool_table_prepare(&pools, config)) {
        pool_table_commit(&pools, config);
        status = run_checks(&pools, public_ca);
    } else {
        pool_table_abort(&pools, config);
        status = terminal_fail(EXIT_RUNTIME, "out of memory");
    }
    routes_free(upstream.routes);
    pool_table_clear(&pools);
    timer_set(&timer, NEVER);
    tls_free(public_ca);
    credentials_free(upstream.credentials);
    loop_free(upstream.loop);
    return status;
}
