/* apilb doctor: checks this node's set-up, with the daemon up or down. It changes nothing. */
#include "cli/commands.h"
#include "cli/doctor/checks.h"
#include "cli/terminal.h"

static enum exit_status run_checks(struct pool_table *pools, void *public_ca)
{
    struct findings findings = {0};
    struct buffer out = {0};
    const struct pool_entry *entry;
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
    struct tls *public_ca = tls_new();
    if (!public_ca) {
        config_free(config);
        return terminal_fail(EXIT_RUNTIME, "out of memory");
    }
    enum exit_status status = observe_run(config, run_checks, public_ca);
    tls_free(public_ca);
    return status;
}
