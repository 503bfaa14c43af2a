#ifndef APILB_CONFIG_NO_PROXY_H
#define APILB_CONFIG_NO_PROXY_H

#include "base/address.h"

/* Whether a NO_PROXY list (which may be NULL) exempts a server. Entries are "*", IPs, CIDRs, names
 * (which cover their subdomains) and ".suffix" or "*.suffix"; IPs and names may carry a port.
 * `name` is the seed that led to the address, or "". The address may be AF_UNSPEC with a port. */
bool no_proxy_matches(const char *list, const char *name, const struct address *address);

#endif
