/* apilb wait: returns once the daemon has a usable apiserver. */
#include "cli/commands.h"
#include "cli/fetch.h"

#include "os/clock.h"

#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT (30 * SECOND)
#define POLL_INTERVAL (100 * MILLISECOND)
#define MIN_REQUEST_TIMEOUT (250 * MILLISECOND) /* so that --timeout 0s still asks once */

enum exit_status command_wait(struct flags flags)
{
    struct cli_option option = {.name = "--timeout"};
    struct address admin;
    struct error error;
    usec timeout = DEFAULT_TIMEOUT;
    if (!fetch_options(flags, &option, &admin))
        return EXIT_USAGE;
    if (option.value && !duration_parse(option.value, &timeout, &error))
        return terminal_fail(EXIT_USAGE, "--timeout: %s", error.text);

    for (usec deadline = clock_now() + timeout;; usleep(POLL_INTERVAL)) {
        struct buffer body = {0};
        int status = fetch_admin(&admin, "/readyz",
                                 MAX(deadline - clock_now(), MIN_REQUEST_TIMEOUT), &body, &error);
        if (status == 503 && body.data)
            error_set(&error, "%.*s; see apilb status and apilb doctor",
                      (int)strcspn(body.data, "\n"), body.data);
        buffer_clear(&body);
        if (status == 200)
            return EXIT_OK;
        if (clock_now() >= deadline)
            return terminal_fail(EXIT_RUNTIME, "timed out after %s: %s",
                                 duration_format(timeout).text, error.text);
    }
}
