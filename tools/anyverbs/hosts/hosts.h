/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The hosts of anyverbs run --hosts, as the other subcommands see them. They are numbered from 1.
 * What cannot do its job says why and ends the process.
 */
#ifndef TOOLS_ANYVERBS_HOSTS_HOSTS_H
#define TOOLS_ANYVERBS_HOSTS_HOSTS_H

#include <stdbool.h>

#define MAX_HOSTS 128
#define HOST_NAME "host%u"

struct host_set {
	bool has[MAX_HOSTS + 1];
};

/* launch.c */

/* The value of --hosts. */
unsigned int hosts_parse_count(const char *text);
/* Makes the hosts, and moves this process to the first. */
void hosts_start(unsigned int count);

/* keeper.c. Ends the hosts and their processes, if this process has started any. */
void hosts_end(void);

/* cluster.c */

/* Both are 0 for a process that is on no such host. */
unsigned int hosts_count(void);
unsigned int hosts_own(void);
/* Moves this process to the host of the process whose id is @text. */
void hosts_join(const char *text);
/* Sockets are made on @host from now on. hosts_own() stays, and 0 changes nothing. */
void hosts_visit(unsigned int host);
/* Takes a name or an address. Exits with @status if there is no such host. */
unsigned int hosts_parse(const char *text, int status);

/* network.c */

/* @hosts then reach each other, and no others. */
void hosts_partition(const struct host_set *hosts);
/* @hosts then reach all that are in no partition. */
void hosts_reconnect(const struct host_set *hosts);

#endif
