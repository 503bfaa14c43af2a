/* A load generator, and its backend, for TCP proxies.
 *
 *   tcpload serve ADDRESS...
 *   tcpload repeat|churn|hold ADDRESS [-c CONNECTIONS] [-q REQUEST_BYTES] [-r REPLY_BYTES]
 *           [-w WRITE_BYTES] [-p PAUSE_MICROSECONDS] [-t SECONDS] [-H]
 *
 * An exchange is a request and its reply. `repeat` makes one after another on each connection,
 * `churn` connects anew for each, and `hold` makes one and then stays until its input closes.
 * -H frames each request as a TLS ClientHello, and answers the reply with a message as long as
 * TLS's Finished. A client prints one line of JSON, or exits 1 on an error, a stall or a wrong
 * byte.
 *
 * The backend passes any connection that is not a client's to the next port up. So a real TLS
 * server can answer a proxy's health checks at the address that takes the load.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define PERIOD 65521 /* prime, so a lost or repeated buffer shifts the pattern */
#define IO_MAX ((size_t)256 * 1024)
#define EVENTS_MAX 128
#define SAMPLES_MAX (1 << 20)
#define STALL_MS 5000
#define TLS_HANDSHAKE 22
#define FINISHED_BYTES 64
#define MAGIC "tcpload"

/* Starts each request. All other bytes, either way, are the pattern's at that offset. */
struct header {
    unsigned char tls[16];
    char magic[8];
    uint64_t request_bytes, reply_bytes, write_bytes;
};

struct connection {
    int fd;
    uint32_t events;
    bool listening;
    struct connection *partner; /* of one that is passed on */
    struct header header;
    uint64_t received, sent; /* in this exchange */
    double started;
};

static struct {
    bool churn, hold, hello;
    struct sockaddr_in address;
    struct header header;
    uint64_t connections, pause;
    double seconds;
} options;

static int poller;
static uint64_t bytes_moved;
static unsigned char pattern[PERIOD + IO_MAX], input[IO_MAX];
static float samples[SAMPLES_MAX]; /* microseconds for each exchange */

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double parse_number(const char *text, double least, double most)
{
    char *rest;
    double value = strtod(text, &rest);
    if (rest == text || *rest || !(value >= least && value <= most))
        errx(2, "'%s' is not a number from %g to %g", text, least, most);
    return value;
}

static struct sockaddr_in parse_address(char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    char *port = text, *host = strsep(&port, ":");
    if (!port || inet_pton(AF_INET, host, &address.sin_addr) != 1)
        errx(2, "'%s' is not an IPv4 address and a port", text);
    address.sin_port = htons((uint16_t)parse_number(port, 1, 65534));
    return address;
}

static void watch(struct connection *connection, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = connection};
    int operation = connection->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (events != connection->events && epoll_ctl(poller, operation, connection->fd, &event) != 0)
        err(1, "epoll_ctl");
    connection->events = events;
}

static struct connection *adopt(int fd)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection || fd < 0)
        err(1, "a new connection");
    connection->fd = fd;
    watch(connection, EPOLLIN);
    return connection;
}

static void drop(struct connection *connection)
{
    close(connection->fd);
    free(connection);
}

static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0)
        err(1, "socket");
    return fd;
}

static struct connection *dial(const struct sockaddr_in *address)
{
    int fd = open_socket();
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) != 0)
        err(1, "connect");
    return adopt(fd);
}

/* One write towards `total` bytes. Returns false if the connection has failed. */
static bool write_some(struct connection *connection, uint64_t total, size_t header_bytes)
{
    uint64_t at = connection->sent, end = MIN(total, at + connection->header.write_bytes);
    size_t lead = at < header_bytes ? header_bytes - at : 0;
    struct iovec parts[] = {{(char *)&connection->header + header_bytes - lead, lead},
                            {pattern + (at + lead) % PERIOD, end - at - lead}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    ssize_t sent = sendmsg(connection->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN)
        return false;
    connection->sent += (uint64_t)MAX(sent, 0);
    bytes_moved += (uint64_t)MAX(sent, 0);
    watch(connection, connection->sent < total ? EPOLLOUT : EPOLLIN);
    return true;
}

/* Checks the last byte and 16 of every 4,096: enough to see lost, repeated or reordered data
 * without becoming the bottleneck. */
static void take_input(struct connection *connection, size_t start, size_t got, uint64_t total)
{
    const unsigned char *wanted = pattern + connection->received % PERIOD;
    bool right = got <= total - connection->received;
    for (size_t i = start; right && i < got; i += 4096)
        right = !memcmp(input + i, wanted + i, MIN(16, got - i));
    if (!right || (got > start && input[got - 1] != wanted[got - 1]))
        errx(1, "wrong data after %" PRIu64 " bytes", connection->received);
    connection->received += got;
    bytes_moved += got;
}

/* Blocks, which is harmless for the little that a health check says. */
static bool pass_on(struct connection *connection, size_t length)
{
    if (!connection->partner) {
        struct sockaddr_in next = {0};
        getsockname(connection->fd, (struct sockaddr *)&next, &(socklen_t){sizeof next});
        next.sin_port = htons((uint16_t)(ntohs(next.sin_port) + 1));
        connection->partner = dial(&next);
        connection->partner->partner = connection;
    }
    return send(connection->partner->fd, input, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Returns false once the connection is finished. */
static bool serve_step(struct connection *connection)
{
    struct header *header = &connection->header;
    if (!connection->received || connection->received < header->request_bytes) {
        ssize_t got = recv(connection->fd, input, sizeof input, MSG_DONTWAIT);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        size_t start = connection->received ? 0 : sizeof *header;
        memcpy(header, input, start);
        if (connection->partner || (size_t)got < start ||
            memcmp(header->magic, MAGIC, sizeof MAGIC) != 0)
            return pass_on(connection, (size_t)got);
        header->write_bytes = MIN(header->write_bytes, IO_MAX);
        take_input(connection, start, (size_t)got, header->request_bytes);
        if (connection->received < header->request_bytes)
            return true;
    }
    if (!write_some(connection, header->reply_bytes, 0))
        return false;
    if (connection->sent == header->reply_bytes)
        connection->received = connection->sent = 0;
    return true;
}

static _Noreturn void serve(char **addresses)
{
    for (; *addresses; addresses++) {
        struct sockaddr_in address = parse_address(*addresses);
        int fd = open_socket();
        if (bind(fd, (struct sockaddr *)&address, sizeof address) != 0 || listen(fd, 4096) != 0)
            err(1, "listen");
        adopt(fd)->listening = true;
    }
    puts("listening");
    fflush(stdout);
    for (;;) {
        struct epoll_event events[EVENTS_MAX];
        int count = epoll_wait(poller, events, EVENTS_MAX, -1);
        for (int i = 0; i < count; i++) {
            struct connection *connection = events[i].data.ptr;
            if (connection->listening) {
                adopt(accept(connection->fd, NULL, NULL));
            } else if (!serve_step(connection)) {
                if (connection->partner) {
                    drop(connection->partner);
                    count = 0; /* it may be among the rest, which epoll will report again */
                }
                drop(connection);
            }
        }
    }
}

static void send_request(struct connection *connection)
{
    if (!write_some(connection, options.header.request_bytes, sizeof(struct header)))
        err(1, "send");
}

/* NULL means a new connection. */
static void begin_exchange(struct connection *connection)
{
    double started = now();
    connection = connection ? connection : dial(&options.address);
    connection->started = started;
    connection->header = options.header;
    connection->received = connection->sent = 0;
    send_request(connection);
}

/* Returns true once the exchange is complete. */
static bool client_step(struct connection *connection)
{
    if (connection->sent < options.header.request_bytes) {
        send_request(connection);
        return false;
    }
    ssize_t got = recv(connection->fd, input, sizeof input, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        errx(1, "recv: %s", got ? strerror(errno) : "closed early");
    take_input(connection, 0, (size_t)MAX(got, 0), options.header.reply_bytes);
    return connection->received == options.header.reply_bytes;
}

/* Without it, a proxy that follows handshakes would take every client for one that aborts. */
static void send_finished(struct connection *connection)
{
    connection->header.request_bytes = FINISHED_BYTES;
    connection->header.reply_bytes = connection->sent = 0;
    if (!write_some(connection, FINISHED_BYTES, sizeof(struct header)))
        err(1, "send");
}

static int compare_floats(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static void report(uint64_t exchanges, double seconds)
{
    size_t count = MIN(exchanges, SAMPLES_MAX);
    qsort(samples, count, sizeof *samples, compare_floats);
    printf("{\"exchanges\": %" PRIu64 ", \"bytes\": %" PRIu64
           ", \"seconds\": %f, \"p50\": %.1f, \"p99\": %.1f}\n",
           exchanges, bytes_moved, seconds, samples[count / 2], samples[count * 99 / 100]);
    fflush(stdout);
}

static void run_client(void)
{
    uint64_t done = 0, goal = options.hold ? options.connections : UINT64_MAX;
    double start = now();
    for (uint64_t i = 0; i < (options.hold ? 1 : options.connections); i++)
        begin_exchange(NULL);
    while (done < goal && (options.hold || now() < start + options.seconds)) {
        struct epoll_event events[EVENTS_MAX];
        int count = epoll_wait(poller, events, EVENTS_MAX, STALL_MS);
        if (count == 0)
            errx(1, "nothing moved for %d ms", STALL_MS);
        for (int i = 0; i < count; i++) {
            struct connection *connection = events[i].data.ptr;
            if (!client_step(connection))
                continue;
            samples[done++ % SAMPLES_MAX] = (float)((now() - connection->started) * 1e6);
            if (options.hello)
                send_finished(connection);
            if (options.churn)
                drop(connection);
            if (options.pause)
                usleep((useconds_t)options.pause);
            if (done < goal)
                begin_exchange(options.churn || options.hold ? NULL : connection);
        }
    }
    report(done, now() - start);

    struct pollfd ends[] = {{.fd = STDIN_FILENO, .events = POLLIN}, {poller, POLLIN, 0}};
    if (options.hold && poll(ends, 2, -1) > 0 && ends[1].revents)
        errx(1, "a held connection was closed");
}

static void frame_as_hello(struct header *header)
{
    if (header->request_bytes > 16384)
        errx(2, "the request is too long for one TLS record");
    uint64_t record = header->request_bytes - 5, body = record - 4;
    const unsigned char start[] = {TLS_HANDSHAKE, 3, 1, record >> 8, record & 255, 1, 0, body >> 8,
                                   body & 255,    3, 3};
    memcpy(header->tls, start, sizeof start);
}

static _Noreturn void usage(void)
{
    errx(2, "usage: tcpload serve|repeat|churn|hold ADDRESS [OPTION...]; see tcpload.c");
}

static void parse_client_options(int argc, char **argv)
{
    struct header *header = &options.header;
    *header = (struct header){{0}, MAGIC, 256, 256, IO_MAX};
    options.churn = !strcmp(argv[1], "churn");
    options.hold = !strcmp(argv[1], "hold");
    options.address = parse_address(argv[2]);
    options.connections = 1;
    options.seconds = 1;
    optind = 3;
    for (int flag; (flag = getopt(argc, argv, "c:q:r:w:p:t:H")) != -1;) {
        if (flag == 'c')
            options.connections = (uint64_t)parse_number(optarg, 1, 1e5);
        else if (flag == 'q')
            header->request_bytes = (uint64_t)parse_number(optarg, sizeof *header, 1e15);
        else if (flag == 'r')
            header->reply_bytes = (uint64_t)parse_number(optarg, 1, 1e15);
        else if (flag == 'w')
            header->write_bytes = (uint64_t)parse_number(optarg, sizeof *header, IO_MAX);
        else if (flag == 'p')
            options.pause = (uint64_t)parse_number(optarg, 0, 1e6);
        else if (flag == 't')
            options.seconds = parse_number(optarg, 0.01, 3600);
        else if (flag == 'H')
            options.hello = true;
        else
            usage();
    }
    if (optind != argc || !(options.churn || options.hold || !strcmp(argv[1], "repeat")))
        usage();
    if (options.hello)
        frame_as_hello(header);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        usage();
    /* A reply starts as a ServerHello does. */
    uint32_t state = 1;
    pattern[0] = TLS_HANDSHAKE;
    for (size_t i = 1; i < sizeof pattern; i++) {
        state = state * 1664525 + 1013904223;
        pattern[i] = i < PERIOD ? (unsigned char)(state >> 24) : pattern[i - PERIOD];
    }
    if ((poller = epoll_create1(0)) < 0)
        err(1, "epoll_create1");
    if (!strcmp(argv[1], "serve"))
        serve(argv + 2);
    parse_client_options(argc, argv);
    run_client();
    return 0;
}
