#include "os/owners.h"
#include "base/text.h"
#include "os/file.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct diag_request {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

static unsigned find_inode(int netlink, const struct socket_owner *owner)
{
    struct diag_request request = {
        {.nlmsg_len = sizeof request,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = (uint8_t)owner->local.family,
         .sdiag_protocol = IPPROTO_TCP,
         .id = {.idiag_sport = htons(owner->local.port),
                .idiag_dport = htons(owner->peer.port),
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply = {0};
    memcpy(request.body.id.idiag_src, owner->local.ip, sizeof owner->local.ip);
    memcpy(request.body.id.idiag_dst, owner->peer.ip, sizeof owner->peer.ip);
    /* With no such connection the kernel gives the port's listener, which has no peer. */
    bool found = send(netlink, &request, sizeof request, 0) == (ssize_t)sizeof request &&
                 recv(netlink, &reply, sizeof reply, MSG_DONTWAIT) == (ssize_t)sizeof reply &&
                 reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && reply.body.id.idiag_dport;
    return found ? reply.body.idiag_inode : 0;
}

static void read_name(const char *process, struct socket_owner *owner)
{
    struct buffer name = {0};
    struct error ignored;
    if (file_read(path_join(process, "comm").text, 4096, &name, &ignored) == FILE_READ)
        text_copy(owner->name, sizeof owner->name, text_trim(name.data));
    buffer_clear(&name);
}

static void search_process(const char *process, int pid, struct socket_owner *owners, size_t count)
{
    DIR *descriptors = opendir(path_join(process, "fd").text);
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        char link[64] = "";
        const char *number =
            readlinkat(dirfd(descriptors), entry->d_name, link, sizeof link - 1) > 0
                ? text_after(link, "socket:[")
                : NULL;
        unsigned long inode = number ? strtoul(number, NULL, 10) : 0;
        for (size_t i = 0; inode && i < count; i++) {
            if (owners[i].inode != inode || owners[i].pid)
                continue;
            owners[i].pid = pid;
            read_name(process, &owners[i]);
        }
    }
    closedir(descriptors);
}

static void search_processes(struct socket_owner *owners, size_t count)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    uint64_t pid;
    for (const struct dirent *entry; (entry = readdir(processes));)
        if (text_to_number(entry->d_name, INT32_MAX, &pid))
            search_process(path_join("/proc", entry->d_name).text, (int)pid, owners, count);
    closedir(processes);
}

void owners_find(struct socket_owner *owners, size_t count)
{
    int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (netlink < 0)
        return;
    for (size_t i = 0; i < count; i++)
        owners[i].inode = find_inode(netlink, &owners[i]);
    close(netlink);
    search_processes(owners, count);
}

static struct address peer_of(const struct inet_diag_msg *entry)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = entry->id.idiag_dport};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = entry->id.idiag_dport};
    struct address peer = {0};
    memcpy(&ipv4.sin_addr, entry->id.idiag_dst, sizeof ipv4.sin_addr);
    memcpy(&ipv6.sin6_addr, entry->id.idiag_dst, sizeof ipv6.sin6_addr);
    address_from_socket(entry->idiag_family == AF_INET ? (struct sockaddr *)&ipv4
                                                       : (struct sockaddr *)&ipv6,
                        &peer);
    return peer;
}

/* Appends a struct socket_owner for each match. */
static void list_family(int netlink, uint8_t family, const struct address *peers, size_t count,
                        struct buffer *out)
{
    struct diag_request request = {{.nlmsg_len = sizeof request,
                                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                                    .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                                   {.sdiag_family = family,
                                    .sdiag_protocol = IPPROTO_TCP,
                                    .idiag_states = 1 << TCP_ESTABLISHED}};
    struct nlmsghdr replies[2048];
    if (send(netlink, &request, sizeof request, 0) < 0)
        return;
    for (ssize_t left; (left = recv(netlink, replies, sizeof replies, 0)) > 0;) {
        for (struct nlmsghdr *reply = replies; NLMSG_OK(reply, left);
             reply = NLMSG_NEXT(reply, left)) {
            if (reply->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return;
            const struct inet_diag_msg *entry = NLMSG_DATA(reply);
            struct socket_owner owner = {.peer = peer_of(entry), .inode = entry->idiag_inode};
            for (size_t i = 0; i < count; i++)
                if (address_equal(&peers[i], &owner.peer))
                    buffer_add(out, &owner, sizeof owner);
        }
    }
}

struct socket_owner *owners_connected_to(const struct address *peers, size_t peer_count,
                                         size_t *count)
{
    struct buffer found = {0};
    int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (netlink >= 0) {
        list_family(netlink, AF_INET, peers, peer_count, &found);
        list_family(netlink, AF_INET6, peers, peer_count, &found);
        close(netlink);
    }
    struct socket_owner *owners = (void *)found.data;
    *count = found.length / sizeof *owners;
    search_processes(owners, *count);
    return owners;
}
