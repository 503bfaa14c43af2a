/* What adopt needs of its own process: output, signals and systemctl. */
#include "cli/adopt/adopt.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t interrupted_by;

void adopt_say(const char *format, ...)
{
    char text[1024];
    struct buffer out = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    terminal_add(&out, COLOUR_NONE, 0, text);
    buffer_printf(&out, "\n");
    terminal_print(&out, EXIT_OK);
}

static void on_signal(int number)
{
    interrupted_by = number;
}

void adopt_defer_signals(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
                  NULL);
}

bool adopt_may_go_on(struct error *error)
{
    return !interrupted_by || error_set(error, "interrupted by signal %d", (int)interrupted_by);
}

/* It gets a process group of its own, so that Ctrl-C can't cut a restart short. */
bool adopt_systemctl(const char *verb, const char *unit, struct error *error)
{
    char *arguments[] = {"systemctl",  "--no-ask-password", "--quiet",
                         (char *)verb, (char *)unit,        NULL};
    posix_spawnattr_t attributes;
    pid_t pid;
    int status = 0;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int cause = posix_spawnp(&pid, arguments[0], NULL, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    if (!cause && waitpid(pid, &status, 0) < 0)
        cause = errno;
    if (cause)
        return error_set(error, "can't run systemctl: %s", strerror(cause));
    return status == 0 ||
           error_set(error, "systemctl %s %s failed; see journalctl -u %s", verb, unit, unit);
}

/* A kubelet that kept failing may have used up systemd's limit on starts. */
bool adopt_restart_kubelet(struct error *error)
{
    adopt_systemctl("reset-failed", "kubelet.service", error);
    return adopt_systemctl("restart", "kubelet.service", error);
}
