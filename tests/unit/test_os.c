/* Files, the log and the service manager's protocols. */
#include "unit.h"

#include "os/clock.h"
#include "os/file.h"
#include "os/log.h"
#include "os/socket.h"
#include "os/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static void assert_holds(const char *path, const char *expected)
{
    struct buffer content = {0};
    struct error error;
    ck_assert_int_eq(file_read(path, strlen(expected), &content, &error), FILE_READ);
    ck_assert_str_eq(content.data, expected);
    buffer_clear(&content);
}

START_TEST(a_save_that_runs_out_of_room_leaves_the_old_file_and_no_litter)
{
    char top[] = "/tmp/apilb-unit-XXXXXX";
    ck_assert(mkdtemp(top));
    struct path directory = path_join(top, "made"), file = path_join(directory.text, "list");
    struct error error;
    struct stat status;
    ck_assert_msg(file_replace(directory.text, "list", BYTES("old"), &error), "%s", error.text);
    ck_assert(stat(file.text, &status) == 0 && (status.st_mode & 0777) == 0600);

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max});
    bool saved = file_replace(directory.text, "list", BYTES("too long"), &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert(!saved);
    assert_contains(error.text, file.text);
    assert_holds(file.text, "old");

    ck_assert(file_replace(directory.text, "list", BYTES("newer"), &error));
    assert_holds(file.text, "newer");
    ck_assert(unlink(file.text) == 0 && rmdir(directory.text) == 0 && rmdir(top) == 0);
}
END_TEST

START_TEST(an_endless_or_stalled_file_is_given_up_and_an_absent_one_is_told_apart)
{
    struct buffer content = {0};
    struct error error;
    int fds[2];
    ck_assert_int_eq(file_read("/dev/zero", 4096, &content, &error), FILE_FAILED);
    assert_contains(error.text, "/dev/zero: the file is larger than the limit");
    ck_assert_int_eq(file_read("/", 4096, &content, &error), FILE_FAILED);
    ck_assert_int_eq(file_read("/dev/null/absent", 4096, &content, &error), FILE_ABSENT);
    ck_assert_ptr_null(content.data);
    assert_holds("/dev/null", "");
    ck_assert(pipe2(fds, O_NONBLOCK) == 0 && !file_read_fd(fds[0], 4096, &content, &error));
}
END_TEST

static int log_pipe = -1;

/* Makes stderr a pipe, which blocks its writer when it is full. */
static void capture_log(void)
{
    int fds[2];
    ck_assert(pipe(fds) == 0 && dup2(fds[1], STDERR_FILENO) >= 0 && close(fds[1]) == 0);
    fcntl(fds[0], F_SETFL, O_NONBLOCK);
    log_pipe = fds[0];
}

static const char *logged(void)
{
    static char text[1 << 21];
    ssize_t got = read(log_pipe, text, sizeof text - 1);
    text[got > 0 ? got : 0] = '\0';
    return text;
}

START_TEST(outside_text_stays_inside_one_log_line)
{
    struct buffer quotes = repeated("a\n<0>forged \x1b", "\"\\", 2000, "");
    capture_log();
    log_configure(LOG_INFO, false);
    log_debug("below the level");
    log_warning("%s", quotes.data);
    const char *line = logged();
    ck_assert(strstr(line, "Z warning a?<0>forged ?\"\\") && !strstr(line, "below"));
    ck_assert_str_eq(strchr(line, '\n'), "\n");

    log_configure(LOG_INFO, true);
    log_error("%s", quotes.data);
    json_t *record = json_loads(logged(), 0, NULL);
    const char *level, *message;
    ck_assert(json_unpack(record, "{ss ss}", "level", &level, "message", &message) == 0);
    ck_assert(strcmp(level, "error") == 0 && strstr(message, "a?<0>forged ?\"\\") == message);
    json_decref(record);
    buffer_clear(&quotes);
}
END_TEST

START_TEST(a_full_log_pipe_drops_lines_and_later_says_how_many)
{
    char expected[64];
    capture_log();
    log_configure(LOG_DEBUG, false);
    while (log_dropped() < 10)
        log_debug("%900s", "filler");
    logged();
    log_info("room again");
    snprintf(expected, sizeof expected, " %u log lines were dropped\n", (unsigned)log_dropped());
    const char *lines = logged();
    assert_contains(lines, expected);
    assert_contains(lines, "room again");
}
END_TEST

START_TEST(a_standing_trouble_is_logged_once_at_its_journal_priority)
{
    struct error trouble = {""};
    struct stat status;
    char stream[64];
    capture_log();
    fstat(STDERR_FILENO, &status);
    snprintf(stream, sizeof stream, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    setenv("JOURNAL_STREAM", stream, 1);
    log_configure(LOG_INFO, false);
    ck_assert(log_error_change(&trouble, LOG_WARNING, "disk", "full"));
    ck_assert(!log_error_change(&trouble, LOG_WARNING, "disk", "full"));
    ck_assert(log_error_change(&trouble, LOG_WARNING, "disk", NULL) && !trouble.text[0]);
    ck_assert_str_eq(logged(), "<4>disk: full\n");
}
END_TEST

/* Listens at an abstract address, as a service manager in a container does. */
static int fake_service_manager(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    ck_assert(bind(fd, (struct sockaddr *)&address, sizeof address.sun_family) == 0);
    ck_assert(getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    address.sun_path[0] = '@';
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    return fd;
}

/* Returns the number of descriptors that came with the message. */
static size_t assert_notified(int manager, const char *expected)
{
    char text[256] = "";
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(1024 * sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof text - 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ck_assert(recvmsg(manager, &message, MSG_DONTWAIT) > 0);
    ck_assert_str_eq(text, expected);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    return header ? (header->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
}

START_TEST(more_descriptors_than_one_message_takes_all_reach_the_store)
{
    int fds[300];
    ck_assert(!systemd_present() && !systemd_notify("READY=1"));
    int manager = fake_service_manager(), stored = open("/dev/null", O_RDONLY);
    for (size_t i = 0; i < COUNT(fds); i++)
        fds[i] = stored;
    ck_assert(systemd_store("flows", fds, COUNT(fds)));
    systemd_unstore("flows");
    size_t count = assert_notified(manager, "FDSTORE=1\nFDPOLL=0\nFDNAME=flows");
    count += assert_notified(manager, "FDSTORE=1\nFDPOLL=0\nFDNAME=flows");
    ck_assert_uint_eq(count, COUNT(fds));
    assert_notified(manager, "FDSTOREREMOVE=1\nFDNAME=flows");
}
END_TEST

START_TEST(what_was_meant_for_another_process_is_ignored)
{
    struct inherited *inherited;
    size_t count;
    char pid[16];
    setenv("WATCHDOG_USEC", "5000000", 1);
    ck_assert_int_eq(systemd_watchdog_limit(), 5 * SECOND);
    snprintf(pid, sizeof pid, "%d", getpid() + 1);
    setenv("WATCHDOG_PID", pid, 1);
    setenv("LISTEN_PID", pid, 1);
    setenv("LISTEN_FDS", "2", 1);
    ck_assert_int_eq(systemd_watchdog_limit(), 0);
    ck_assert(systemd_inherit(&inherited, &count) && count == 0);
    free(inherited);
}
END_TEST

START_TEST(a_connection_is_reset_though_the_store_holds_a_copy)
{
    int fds[2];
    char byte;
    tcp_pair(fds, 0);
    int copy = dup(fds[1]);
    ck_assert(socket_identity(copy) == socket_identity(fds[1]));
    ck_assert(socket_identity(copy) != socket_identity(fds[0]));
    socket_disconnect(fds[1]);
    await_readable(fds[0]);
    ssize_t got = recv(fds[0], &byte, 1, 0);
    int cause = errno;
    ck_assert(got < 0 && cause == ECONNRESET);
}
END_TEST

void os_tests(TCase *tests)
{
    tcase_add_test(tests, a_save_that_runs_out_of_room_leaves_the_old_file_and_no_litter);
    tcase_add_test(tests, an_endless_or_stalled_file_is_given_up_and_an_absent_one_is_told_apart);
    tcase_add_test(tests, outside_text_stays_inside_one_log_line);
    tcase_add_test(tests, a_full_log_pipe_drops_lines_and_later_says_how_many);
    tcase_add_test(tests, a_standing_trouble_is_logged_once_at_its_journal_priority);
    tcase_add_test(tests, more_descriptors_than_one_message_takes_all_reach_the_store);
    tcase_add_test(tests, what_was_meant_for_another_process_is_ignored);
    tcase_add_test(tests, a_connection_is_reset_though_the_store_holds_a_copy);
}
