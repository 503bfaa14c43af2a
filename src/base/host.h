/* A name or an IP with a port, as people write it, and what a name resolves to. */
#ifndef APILB_BASE_HOST_H
#define APILB_BASE_HOST_H

#include "base/address.h"
#include "base/duration.h"

#define HOST_NAME_SIZE 255

struct host {
    char name[HOST_NAME_SIZE]; /* lower case; empty for an IP */
    struct address address;    /* for a name, AF_UNSPEC with only the port set */
};

struct host_text {
    char text[HOST_NAME_SIZE + 8];
};

/* "host", "host:port", "[v6]", "[v6]:port", a bare IPv6 address, or "https://host:port/". */
bool host_parse(const char *text, uint16_t default_port, struct host *host, struct error *error);
/* "name:port", or as address_format(). */
struct host_text host_format(const struct host *host);
/* The length of a name without any final dot, which matters only to DNS. */
size_t host_name_length(const char *name, size_t length);
bool host_names_match(const char *a, const char *b);
bool host_equal(const struct host *a, const struct host *b);
/* The index of the first equal one, or `count`. */
size_t host_find(const struct host *hosts, size_t count, const struct host *host);
/* As host_equal(), but port 0 on either side stands for any port. */
bool host_overlaps(const struct host *a, const struct host *b);

#define RESOLVER_MAX_ADDRESSES 64 /* of each family; the lowest are kept */

/* What DNS gives for a name in one address family. */
struct records {
    enum {
        RECORDS_PENDING,
        RECORDS_FOUND,
        RECORDS_NONE,
        RECORDS_FAILED
    } outcome;
    const char *reason; /* unless they were found */
    usec ttl;
    size_t count;
    struct address addresses[RESOLVER_MAX_ADDRESSES]; /* sorted, with port 0 */
};

#endif
