// SPDX-License-Identifier: BSD-2-Clause
/*
 * Ending a cluster. Its namespaces go with their last process, so this ends every process of the
 * user namespace. The launcher does it, or else the keeper, which only waits for the launcher to
 * die. A PID namespace would do the same, but would cut the command off from its process group.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/anyverbs/contexts.h"

#include "cluster.h"

#define TERM_SECONDS 0.25
/* Only a process that is stuck in the kernel takes this long, and it dies when it comes out. */
#define KILL_SECONDS 10

static pid_t launcher, keeper;
static struct stat user_namespace;
static char folder[PATH_MAX];

static bool is_member(pid_t pid)
{
	struct stat status;
	int fd, parent;
	char path[32];
	bool same;

	snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	same = !fstat(fd, &status) && status.st_dev == user_namespace.st_dev &&
	       status.st_ino == user_namespace.st_ino;
	/* The kernel gives the parent only of a namespace that is below the caller's. */
	parent = ioctl(fd, NS_GET_PARENT);
	close(fd);
	if (parent >= 0)
		close(parent);
	return same || parent >= 0;
}

static bool is_zombie(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
	return access(path, F_OK);
}

/* Returns whether any was alive. A zombie gets the signal too, for its other threads. */
static bool signal_members(int number)
{
	DIR *processes = opendir("/proc");
	const struct dirent *entry;
	bool any = false;

	if (!processes)
		return false;
	while ((entry = readdir(processes))) {
		pid_t pid = parse_pid(entry->d_name);

		if (!pid || pid == getpid() || pid == keeper || !is_member(pid))
			continue;
		any |= !is_zombie(pid);
		kill(pid, number);
	}
	closedir(processes);
	return any;
}

static void signal_until_gone(int number, double seconds)
{
	double deadline = seconds_now() + seconds;

	while (signal_members(number) && seconds_now() < deadline)
		poll(NULL, 0, 5);
}

static void end_cluster(void)
{
	if (signal_members(SIGTERM))
		signal_until_gone(0, TERM_SECONDS);
	signal_until_gone(SIGKILL, KILL_SECONDS);
	umount2(folder, MNT_DETACH);
	rmdir(folder);
}

static _Noreturn void keep(void)
{
	sigset_t all;

	/* What kills the launcher by its group or its name must miss us. */
	setsid();
	prctl(PR_SET_NAME, "hosts-keeper");
	close_all_but(-1, -1, -1);
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	prctl(PR_SET_PDEATHSIG, SIGHUP);
	while (getppid() == launcher)
		sigwaitinfo(&all, NULL);
	end_cluster();
	_exit(0);
}

void hosts_end(void)
{
	if (getpid() != launcher)
		return;
	launcher = 0;
	end_cluster();
	if (keeper && !kill(keeper, SIGKILL))
		waitpid(keeper, NULL, 0);
}

const char *keeper_start(void)
{
	/* An outer cluster may kill our keeper, and then takes our folder with its own. */
	const char *base = cluster_folder() ?: getenv("TMPDIR");
	char real[PATH_MAX];

	if (stat("/proc/self/ns/user", &user_namespace))
		err(EXIT_OWN_FAILURE, "cannot find the hosts' user namespace");
	base = base && *base ? base : "/tmp";
	if (!realpath(base, real) ||
	    snprintf(folder, sizeof(folder), "%s/" CLUSTER_SOURCE ".XXXXXX", real) >= PATH_MAX ||
	    !mkdtemp(folder))
		err(EXIT_OWN_FAILURE, "cannot make a folder for the hosts in '%s' (TMPDIR)",
		    plain_text(base).text);
	launcher = getpid();
	atexit(hosts_end);
	keeper = start_process();
	if (!keeper)
		keep();
	return folder;
}
