/* apilb doctor: examines this node's set-up, with the daemon up or down. It changes nothing. */
#include "cli/doctor/doctor.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "daemon/listeners.h"
#include "os/log.h"
#include "upstream/credentials.h"
#include "upstream/routes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define LABEL_WIDTH 9

PRINTF_LIKE(4, 0)
static void add_line(struct doctor *doctor, enum colour colour, const char *label,
                     const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    terminal_add(&doctor->out, colour, LABEL_WIDTH, label);
    terminal_add(&doctor->out, COLOUR_NONE, 0, text);
    buffer_add(&doctor->out, "\n", 1);
    terminal_print(&doctor->out, EXIT_OK); /* as it goes, since some answers take a while */
}

void doctor_find(struct doctor *doctor, enum finding finding, const char *format, ...)
{
    static const struct {
        const char *label;
        enum colour colour;
    } looks[] = {
        [FINDING_GOOD] = {"ok", COLOUR_GREEN},
        [FINDING_WARNING] = {"warning", COLOUR_YELLOW},
        [FINDING_FAULT] = {"fault", COLOUR_RED},
    };
    doctor->warnings += finding == FINDING_WARNING;
    doctor->faults += finding == FINDING_FAULT;
    va_list arguments;
    va_start(arguments, format);
    add_line(doctor, looks[finding].colour, looks[finding].label, format, arguments);
    va_end(arguments);
}

void doctor_advise(struct doctor *doctor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_line(doctor, COLOUR_BOLD, "  remedy", format, arguments);
    va_end(arguments);
}

static void examine(struct doctor *doctor, struct ward *spare)
{
    const struct config *config = doctor->context.config;
    routes_configure(doctor->context.routes, &config->proxy);
    credentials_refresh(doctor->context.credentials, config, NULL);
    doctor_examine_node(doctor);

    struct ward *apiservers = &doctor->apiservers;
    apiservers->pool = &config->pools[0];
    doctor_gather(doctor, apiservers);
    doctor_probe(doctor, apiservers);
    doctor_examine_cluster(doctor);
    doctor_probe(doctor, apiservers);
    doctor_report_servers(doctor, apiservers);
    doctor_examine_certificates(doctor);

    for (size_t i = 1; i < config->pool_count; i++) {
        spare->pool = &config->pools[i];
        spare->count = 0;
        doctor_gather(doctor, spare);
        doctor_probe(doctor, spare);
        doctor_report_servers(doctor, spare);
    }
    buffer_printf(&doctor->out, "\n%u fault%s, %u warning%s\n", doctor->faults,
                  doctor->faults == 1 ? "" : "s", doctor->warnings,
                  doctor->warnings == 1 ? "" : "s");
}

static enum exit_status run(struct doctor *doctor, const struct config *config)
{
    struct context *context = &doctor->context;
    struct ward *spare = malloc(sizeof *spare);
    context->config = config;
    if (spare && (context->loop = loop_new()) && (context->credentials = credentials_new()) &&
        (context->routes = routes_new(context->loop)) &&
        (context->ports = ports_new(context->loop, NULL, NULL)) && (doctor->public_ca = tls_new()))
        examine(doctor, spare);
    else
        doctor->out.failed = true;

    free(spare);
    json_decref(doctor->status);
    tls_free(doctor->public_ca);
    ports_free(context->ports);
    routes_free(context->routes);
    credentials_free(context->credentials);
    loop_free(context->loop);
    return terminal_print(&doctor->out, doctor->faults ? EXIT_RUNTIME : EXIT_OK);
}

enum exit_status command_doctor(struct flags flags)
{
    struct error error;
    struct config *config = settings_load(flags, NULL, &error);
    if (!config)
        return terminal_fail(EXIT_USAGE, "%s", error.text);
    log_configure(LOG_ERR, false);
    struct doctor *doctor = calloc(1, sizeof *doctor);
    enum exit_status status =
        doctor ? run(doctor, config) : terminal_fail(EXIT_RUNTIME, "out of memory");
    free(doctor);
    config_free(config);
    return status;
}
