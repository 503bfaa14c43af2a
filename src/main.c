#include "cli/commands.h"
#include "cli/terminal.h"
#include "os/process.h"

#include <string.h>

static const struct {
    const char *name;
    enum exit_status (*run)(struct flags flags);
} commands[] = {
    {"adopt", command_adopt},
    {"check", command_check},
    {"status", command_status},
    {"wait", command_wait},
    {"doctor", command_doctor},
    {"reload", command_reload},
    {"connections", command_connections},
    {"drain", command_drain},
    {"undrain", command_undrain},
};

static enum exit_status print_help(void)
{
    struct buffer out = {0};
    buffer_printf(
        &out,
        "apilb forwards local connections to healthy Kubernetes apiservers.\n"
        "\n"
        "Usage:\n"
        "  apilb [FLAGS]                 run in the foreground; SIGHUP reloads, SIGTERM stops\n"
        "  apilb adopt [--dry-run] [--undo] [--timeout 25s] [FLAGS]\n"
        "                                put this node's kubelet behind apilb, or take it back\n"
        "  apilb check [FLAGS]           validate, and print the effective configuration\n"
        "  apilb status [--json] [--admin ADDR]\n"
        "                                show each server's health\n"
        "  apilb connections [--json] [--admin ADDR]\n"
        "                                show each connection, its process and its server\n"
        "  apilb drain [SERVER] [FLAGS]  take a server out for maintenance, or list those that "
        "are\n"
        "  apilb undrain SERVER [FLAGS]  put it back\n"
        "  apilb wait [--timeout 30s] [--admin ADDR]\n"
        "                                return once a server is usable\n"
        "  apilb doctor [FLAGS]          examine this node's set-up, and say how to mend it\n"
        "  apilb reload --pid PID        reload and wait for the verdict (for the systemd unit)\n"
        "  apilb --help | --version\n"
        "\n"
        "Example:\n"
        "  apilb --server 192.0.2.11,192.0.2.12,api.example.com\n"
        "\n"
        "Flags. Each is also a key of the YAML file, and replaces the file's value:\n"
        "  --config FILE\n"
        "        The YAML file (default: " DEFAULT_CONFIG_PATH ")\n");
    config_print_flags(&out);
    buffer_printf(&out,
                  "\nExit status: 0 for success, 1 for a failure at run time, 2 for bad usage.\n"
                  "See apilb(8) and apilb.yaml(5).\n");
    return terminal_print(&out, EXIT_OK);
}

static enum exit_status print_version(void)
{
    struct buffer out = {0};
    buffer_printf(&out, "apilb " PACKAGE_VERSION "\n");
    return terminal_print(&out, EXIT_OK);
}

static enum exit_status run(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return print_help();
        if (strcmp(argv[i], "--version") == 0)
            return print_version();
    }
    if (argc < 2 || argv[1][0] == '-')
        return daemon_run((struct flags){MAX(argc - 1, 0), argv + 1});
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run((struct flags){argc - 2, argv + 2});
    return terminal_fail(EXIT_USAGE, "there is no command \"%s\"; see apilb --help", argv[1]);
}

int main(int argc, char **argv)
{
    process_prepare();
    return (int)run(argc, argv);
}
