// SPDX-License-Identifier: BSD-2-Clause
/* anyverbs run --hosts: makes the cluster. */
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/anyverbs/contexts.h"
#include "util/lend_client.h"

#include "cluster.h"

unsigned int hosts_parse_count(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (end[strspn(end, " \t\r\n")] || count < 1 || count > MAX_HOSTS)
		errx(EXIT_OWN_FAILURE, "--hosts is '%s', but must be from 1 to %d",
		     plain_text(text).text, MAX_HOSTS);
	return count;
}

/* The ids in /proc are those that hosts_end() will kill. */
static void check_proc(void)
{
	char self[16] = "";

	if (readlink("/proc/self", self, sizeof(self) - 1) < 0 || parse_pid(self) != getpid())
		errx(EXIT_OWN_FAILURE, "--hosts needs this PID namespace's /proc to be mounted");
}

/* Moves to a new namespace of that @kind, which then lasts as long as @file. */
static void make_namespace(int kind, const char *own, const char *file)
{
	if (unshare(kind))
		user_namespace_refused(kind == CLONE_NEWNET ? "make a network namespace"
							    : "make a UTS namespace");
	if (mknod(file, S_IFREG | 0444, 0) || mount(own, file, NULL, MS_BIND, NULL))
		user_namespace_refused("mount a namespace");
}

static void make_network(unsigned int number)
{
	make_namespace(CLONE_NEWNET, "/proc/self/ns/net", cluster_path(NET_FILE, number).text);
}

static void make_host(unsigned int host)
{
	char name[16];

	make_network(host);
	make_namespace(CLONE_NEWUTS, "/proc/self/ns/uts", cluster_path(UTS_FILE, host).text);
	if (sethostname(name, snprintf(name, sizeof(name), HOST_NAME, host)))
		user_namespace_refused("set a name");
}

void hosts_start(unsigned int count)
{
	const char *folder;
	mode_t mask;

	if (lend_setting())
		errx(EXIT_OWN_FAILURE,
		     "--hosts cannot go with --borrow or " LEND_VARIABLE
		     ": a borrowed device is on the machine's network, and not on the hosts'");
	check_proc();
	user_namespace_make();
	folder = keeper_start();
	cluster_set(folder, count);
	/* Root's command may change its user, who must still resolve names. */
	mask = umask(022);
	if (mount(CLUSTER_SOURCE, folder, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") ||
	    mkdir(cluster_path(SYSFS_FOLDER).text, 0755))
		user_namespace_refused("mount a tmpfs");
	make_network(0);
	for (unsigned int host = 1; host <= count; host++)
		make_host(host);
	network_build();
	names_publish();
	umask(mask);
	cluster_enter_host(1);
	/* Nobody but the hosts can reach the port. */
	set_variable("ANYVERBS_NET", "listen");
}
