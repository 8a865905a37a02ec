// SPDX-License-Identifier: BSD-2-Clause
/* The user namespace that lets an ordinary user make hosts, and what may forbid one. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cluster.h"

static bool sysctl_is(const char *path, char digit)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[2] = "";
	bool same;

	if (fd < 0)
		return false;
	same = read(fd, text, sizeof(text)) == sizeof(text) && text[0] == digit && text[1] == '\n';
	close(fd);
	return same;
}

static const char *remedy(int error)
{
	if (sysctl_is("/proc/sys/user/max_user_namespaces", '0'))
		return "user namespaces are turned off; as root, run "
		       "'sysctl user.max_user_namespaces=10000'";
	if (error == ENOSPC)
		return "a limit on namespaces is reached; as root, raise it: "
		       "'sysctl user' shows max_user_namespaces, max_net_namespaces, "
		       "max_uts_namespaces and max_mnt_namespaces";
	if (error == EINVAL)
		return "this needs a kernel with CONFIG_USER_NS, CONFIG_NET_NS and CONFIG_UTS_NS, "
		       "and no emulator or preloaded library that starts a thread";
	if (error != EPERM && error != EACCES && error != ENOSYS)
		return NULL;
	if (sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
		return "only root may make user namespaces; as root, run "
		       "'sysctl kernel.unprivileged_userns_clone=1'";
	if (prctl(PR_GET_SECCOMP) > 0)
		return "a seccomp filter is in force; start a container with '--security-opt "
		       "seccomp=unconfined --security-opt apparmor=unconfined', or a service "
		       "without RestrictNamespaces=";
	if (sysctl_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1'))
		return "AppArmor restricts user namespaces; give anyverbs a profile with "
		       "'userns,', or as root run "
		       "'sysctl kernel.apparmor_restrict_unprivileged_userns=0'";
	return "run this outside any chroot or sandbox, and see whether AppArmor or SELinux has "
	       "logged a denial";
}

void user_namespace_refused(const char *what)
{
	int error = errno;
	const char *advice = remedy(error);

	/* The kernel's word for a limit on namespaces would send people to look at their disks. */
	warnx("cannot %s for the hosts%s%s", what, error == ENOSPC ? "" : ": ",
	      error == ENOSPC ? "" : strerror(error));
	if (advice)
		warnx("%s", advice);
	exit(EXIT_OWN_FAILURE);
}

/* The kernel takes a map only in one write. */
static bool write_file(pid_t pid, const char *name, const char *text)
{
	char path[48];
	bool written;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	written = write(fd, text, strlen(text)) >= 0;
	close(fd);
	return written;
}

/* Maps each id that this process's namespace has to itself. */
static bool map_all(pid_t pid, const char *name)
{
	char path[32], line[64], map[4096] = "";
	size_t length = 0;
	FILE *own;

	snprintf(path, sizeof(path), "/proc/self/%s", name);
	own = fopen(path, "re");
	if (!own)
		return false;
	while (length + sizeof(line) < sizeof(map) && fgets(line, sizeof(line), own)) {
		unsigned long first = strtoul(line, NULL, 10);

		length += snprintf(map + length, sizeof(map) - length, "%lu %lu%s", first, first,
				   strrchr(line, ' '));
	}
	fclose(own);
	return write_file(pid, name, map);
}

static bool map_own(const char *name, unsigned int id)
{
	char map[32];

	snprintf(map, sizeof(map), "%u %u 1\n", id, id);
	return write_file(getpid(), name, map);
}

static void unshare_user(void)
{
	if (unshare(CLONE_NEWUSER))
		user_namespace_refused("make a user namespace");
}

/* Root keeps its rights over other users' files. Only a process that stays outside can map them. */
static void unshare_user_as_root(void)
{
	pid_t launcher = getpid(), mapper;
	int unshared[2];
	char byte;

	if (pipe2(unshared, O_CLOEXEC))
		err(EXIT_OWN_FAILURE, "cannot make a pipe");
	mapper = start_process();
	if (!mapper) {
		close(unshared[1]);
		_exit(read(unshared[0], &byte, 1) != 1 || !map_all(launcher, "uid_map") ||
		      !map_all(launcher, "gid_map"));
	}
	unshare_user();
	if (write(unshared[1], "", 1) == 1)
		waitpid(mapper, NULL, 0);
	close(unshared[0]);
	close(unshared[1]);
}

static bool is_mapped(const char *path)
{
	FILE *map = fopen(path, "re");
	bool mapped = map && fgetc(map) != EOF;

	if (map)
		fclose(map);
	return mapped;
}

/*
 * With these, any of the command's processes can move to another host and become a program there,
 * or change and watch the network. They count for nothing outside the namespace.
 */
static void pass_capabilities_on(void)
{
	static const int passed[] = { CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW };
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	if (syscall(SYS_capget, &header, sets))
		user_namespace_refused("read capabilities");
	for (size_t i = 0; i < ARRAY_SIZE(passed); i++) {
		sets[CAP_TO_INDEX(passed[i])].inheritable |= CAP_TO_MASK(passed[i]);
		if (syscall(SYS_capset, &header, sets) ||
		    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (long)passed[i], 0L, 0L))
			user_namespace_refused("keep capabilities");
	}
}

void user_namespace_make(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	if (user)
		unshare_user();
	else
		unshare_user_as_root();
	if (!is_mapped("/proc/self/uid_map") && !map_own("uid_map", user))
		user_namespace_refused("map the user's id");
	if (!is_mapped("/proc/self/gid_map") &&
	    !(write_file(getpid(), "setgroups", "deny") && map_own("gid_map", group)))
		user_namespace_refused("map the group's id");
	if (unshare(CLONE_NEWNS))
		user_namespace_refused("make a mount namespace");
	pass_capabilities_on();
}
