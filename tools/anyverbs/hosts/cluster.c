// SPDX-License-Identifier: BSD-2-Clause
/* Finding the cluster that this process is in, and moving between its hosts. */
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"
#include "tools/anyverbs/contexts.h"

#include "cluster.h"

static struct {
	bool known;
	char folder[PATH_MAX];
	unsigned int count, own;
} cluster;

struct cluster_path cluster_path(const char *format, ...)
{
	struct cluster_path path;
	int length = snprintf(path.text, sizeof(path.text), "%s/", cluster.folder);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path.text + length, sizeof(path.text) - length, format, arguments);
	va_end(arguments);
	return path;
}

/* Of nested clusters, the innermost was mounted last. */
static bool find_folder(const char *table)
{
	FILE *mounts = setmntent(table, "re");
	const struct mntent *entry;
	bool found = false;

	if (!mounts)
		return false;
	while ((entry = getmntent(mounts))) {
		if (strcmp(entry->mnt_fsname, CLUSTER_SOURCE) != 0 ||
		    !strstr(entry->mnt_dir, "/" CLUSTER_SOURCE "."))
			continue;
		snprintf(cluster.folder, sizeof(cluster.folder), "%s", entry->mnt_dir);
		found = true;
	}
	endmntent(mounts);
	return found;
}

/* A process that has gone on to a network namespace of its own is on no host. */
static void find_cluster(void)
{
	struct stat own, host;
	unsigned int count = 0;

	if (cluster.known)
		return;
	cluster.known = true;
	if (!find_folder("/proc/self/mounts") || stat("/proc/self/ns/net", &own))
		return;
	while (count < MAX_HOSTS && !stat(cluster_path(NET_FILE, count + 1).text, &host)) {
		count++;
		if (host.st_dev == own.st_dev && host.st_ino == own.st_ino)
			cluster.own = count;
	}
	cluster.count = cluster.own ? count : 0;
}

void cluster_set(const char *folder, unsigned int count)
{
	snprintf(cluster.folder, sizeof(cluster.folder), "%s", folder);
	cluster.count = count;
	cluster.known = true;
}

unsigned int hosts_count(void)
{
	find_cluster();
	return cluster.count;
}

unsigned int hosts_own(void)
{
	find_cluster();
	return cluster.own;
}

const char *cluster_folder(void)
{
	return hosts_count() ? cluster.folder : NULL;
}

static int open_namespace(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		err(EXIT_OWN_FAILURE, "cannot open %s", plain_text(path).text);
	return fd;
}

static void enter(int fd)
{
	if (setns(fd, 0))
		err(EXIT_OWN_FAILURE, "cannot enter a host's namespace%s",
		    errno == EPERM ? " without the capabilities that 'anyverbs run --hosts' gave"
				   : "");
	close(fd);
}

int cluster_open_network(unsigned int number)
{
	return open_namespace(cluster_path(NET_FILE, number).text);
}

void cluster_enter_network(unsigned int number)
{
	enter(cluster_open_network(number));
}

void hosts_visit(unsigned int host)
{
	if (host)
		cluster_enter_network(host);
}

/*
 * A sysfs shows the interfaces of whoever mounted it. Only those folders are replaced, so what is
 * mounted below /sys stays. A container that hides part of its sysfs may not mount another.
 */
static void show_interfaces(void)
{
	static const char *const folders[] = { "/sys/class/net", "/sys/devices/virtual/net" };
	const struct cluster_path sysfs = cluster_path(SYSFS_FOLDER);

	if (unshare(CLONE_NEWNS))
		user_namespace_refused("make a mount namespace");
	if (mount("sysfs", sysfs.text, "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (mount(cluster_path(SYSFS_FOLDER "%s", folders[i] + strlen("/sys")).text,
			  folders[i], NULL, MS_BIND, NULL))
			warn("cannot show the host's interfaces in %s", folders[i]);
	umount2(sysfs.text, MNT_DETACH);
}

void cluster_enter_host(unsigned int host)
{
	char name[16];

	cluster_enter_network(host);
	enter(open_namespace(cluster_path(UTS_FILE, host).text));
	show_interfaces();
	snprintf(name, sizeof(name), HOST_NAME, host);
	if (getenv("HOSTNAME"))
		set_variable("HOSTNAME", name);
	cluster.own = host;
}

void hosts_join(const char *text)
{
	static const char *const kinds[] = { "user", "net", "mnt" };
	pid_t pid = parse_pid(text);
	int fds[ARRAY_SIZE(kinds)];
	char path[48];

	if (!pid)
		errx(EXIT_USAGE, "--join is '%s', but must be a process id", plain_text(text).text);
	if (hosts_count())
		errx(EXIT_USAGE, "--join is for use outside 'anyverbs run --hosts'");
	snprintf(path, sizeof(path), "/proc/%d/mounts", pid);
	if (!find_folder(path))
		errx(EXIT_USAGE, "there is no process %d under 'anyverbs run --hosts'", pid);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kinds[i]);
		fds[i] = open_namespace(path);
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		enter(fds[i]);
	cluster.known = false;
}

static bool is_named(unsigned int host, const char *text, size_t length)
{
	char names[3][24];

	snprintf(names[0], sizeof(names[0]), HOST_NAME, host);
	snprintf(names[1], sizeof(names[1]), HOST_IPV4, host);
	snprintf(names[2], sizeof(names[2]), HOST_IPV6, host);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strlen(names[i]) == length && !strncasecmp(text, names[i], length))
			return true;
	return false;
}

unsigned int hosts_parse(const char *text, int status)
{
	size_t length;

	while (isspace((unsigned char)*text))
		text++;
	for (length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
		length--;
	if (!hosts_count())
		errx(status, "there is no host '%s' outside 'anyverbs run --hosts'",
		     plain_text(text).text);
	for (unsigned int host = 1; host <= cluster.count; host++)
		if (is_named(host, text, length))
			return host;
	errx(status, "there is no host '%s'; they are host1 to " HOST_NAME, plain_text(text).text,
	     cluster.count);
}
