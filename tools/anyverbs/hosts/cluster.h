/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A cluster is a user namespace, and a tmpfs that only its mount namespaces have. That folder holds
 * each host's network and UTS namespaces as bind mounts, so a host needs no process.
 */
#ifndef TOOLS_ANYVERBS_HOSTS_CLUSTER_H
#define TOOLS_ANYVERBS_HOSTS_CLUSTER_H

#include <limits.h>

#include "tools/anyverbs/run/run.h"

#include "hosts.h"

/* The source of that tmpfs, by which the mount table shows it. */
#define CLUSTER_SOURCE "anyverbs-hosts"

/* In the folder. Network 0 is the switch's. */
#define NET_FILE "net%u"
#define UTS_FILE "uts%u"
#define SYSFS_FOLDER "sys"

#define HOST_IPV4 "198.51.100.%u"
#define HOST_IPV6 "2001:db8::%u"

struct cluster_path {
	char text[PATH_MAX + 32];
};

/* cluster.c */

/* NULL outside a cluster. */
const char *cluster_folder(void);
/* For the launcher, which knows what others have to look for. */
void cluster_set(const char *folder, unsigned int count);
PRINTF(1, 2) struct cluster_path cluster_path(const char *format, ...);
int cluster_open_network(unsigned int number);
void cluster_enter_network(unsigned int number);
/* Gives this process @host's network, name and /sys/class/net. */
void cluster_enter_host(unsigned int host);

/* user_namespace.c */

/* Moves to a new one, with the same ids, and to a mount namespace of its own. */
void user_namespace_make(void);
/* Says that we cannot @what, for the reason in errno, and which setting is in the way. */
_Noreturn void user_namespace_refused(const char *what);

/* keeper.c. Makes the cluster's folder, and sees that all goes however this process ends. */
const char *keeper_start(void);

/* names.c. Makes the hosts' names resolve, and tells mpirun of them. */
void names_publish(void);

/* network.c. Gives each host an eth0 on the switch, and returns once they pass packets. */
void network_build(void);

#endif
