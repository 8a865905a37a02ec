/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the command as a child, while our parent sees what it would of the command itself. */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "run.h"

/*
 * A signal to the process group has reached the command already, and nothing in its siginfo tells
 * it from one to us alone. So a second child stays in the group, and is asked if it has it too.
 */
struct monitor {
	pid_t pid;
	int socket;
};

static sigset_t only(int number)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, number);
	return set;
}

pid_t start_process(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(EXIT_OWN_FAILURE, "cannot start a process");
	return pid;
}

/* Whoever is at the other end of a pipe must see it close when the command closes it. */
void close_all_but(int one, int other, int third)
{
	DIR *folder = opendir("/proc/self/fd");
	const struct dirent *entry;

	if (!folder)
		return;
	while ((entry = readdir(folder))) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] != '.' && fd != one && fd != other && fd != third &&
		    fd != dirfd(folder))
			close(fd);
	}
	closedir(folder);
}

static _Noreturn void monitor_answer(int socket, pid_t child)
{
	int number;

	/* A signal to all that are named anyverbs is none to the group. */
	prctl(PR_SET_NAME, "signal-monitor");
	close_all_but(socket, -1, -1);
	while (recv(socket, &number, sizeof(number), 0) > 0) {
		sigset_t one = only(number);
		siginfo_t info;
		bool pending = sigtimedwait(&one, &info, &(struct timespec){ 0 }) == number &&
			       (number != SIGCONT || info.si_pid != getppid());

		send(socket, &pending, sizeof(pending), 0);
	}
	/* The launcher was killed. PR_SET_PDEATHSIG is lost on a command that changes its user. */
	kill(child, SIGKILL);
	_exit(0);
}

static struct monitor monitor_start(pid_t child, int kept_fd)
{
	int sockets[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets))
		err(EXIT_OWN_FAILURE, "cannot make a socket");
	pid = start_process();
	if (!pid)
		monitor_answer(sockets[1], child);
	close_all_but(sockets[0], STDERR_FILENO, kept_fd);
	return (struct monitor){ pid, sockets[0] };
}

/* The kernel signals a group's newest member first, so the monitor has it before we do. */
static bool went_to_group(const struct monitor *monitor, int number)
{
	bool pending = false;

	/* SIGSTOP to the group may have stopped it. A pending SIGCONT of the group's stays. */
	if (number == SIGCONT)
		kill(monitor->pid, SIGCONT);
	send(monitor->socket, &number, sizeof(number), MSG_NOSIGNAL);
	recv(monitor->socket, &pending, sizeof(pending), 0);
	return pending;
}

/* Has the signal's default effect on us. */
static void take_signal(int number)
{
	sigset_t one = only(number);

	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

static void pass_on(const siginfo_t *info, const struct monitor *monitor, pid_t child)
{
	bool to_group = went_to_group(monitor, info->si_signo);
	/* What the command sends to its parent is meant for ours. */
	pid_t target = info->si_pid == child && !to_group ? getppid() : child;

	if (!target || (to_group && getpgid(child) == getpgrp()))
		return;
	if (info->si_code == SI_QUEUE)
		sigqueue(target, info->si_signo, info->si_value);
	else
		kill(target, info->si_signo);
}

/* Returns the status with which @child has ended. */
static int stand_in(pid_t child, const struct monitor *monitor, const sigset_t *all)
{
	bool asked_to_stop = false;
	int status, stopped_by = 0;
	siginfo_t info;

	for (;;) {
		int number = sigwaitinfo(all, &info);

		if (number > 0 && (number != SIGCHLD || info.si_code <= 0))
			pass_on(&info, monitor, child);
		if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU ||
		    number == SIGCONT)
			asked_to_stop = number != SIGCONT;
		while (waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
			if (WIFEXITED(status) || WIFSIGNALED(status))
				return status;
			stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
		}
		/* Whoever has stopped the command alone would not know to continue us. */
		if (stopped_by && asked_to_stop) {
			take_signal(stopped_by);
			asked_to_stop = false;
		}
	}
}

bool child_start(int kept_fd, int *wait_status)
{
	struct monitor monitor;
	void (*on_child)(int);
	sigset_t all, before;
	pid_t launcher = getpid(), child;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	/* While it is ignored, there is no status to wait for. */
	on_child = signal(SIGCHLD, SIG_DFL);
	child = start_process();
	if (!child) {
		if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != launcher)
			_exit(EXIT_OWN_FAILURE);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &before, NULL);
		return true;
	}
	monitor = monitor_start(child, kept_fd);
	*wait_status = stand_in(child, &monitor, &all);
	kill(monitor.pid, SIGKILL);
	waitpid(monitor.pid, NULL, 0);
	return false;
}

void child_end_like(int status)
{
	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	/* Our core would replace the command's. */
	prctl(PR_SET_DUMPABLE, 0);
	take_signal(WTERMSIG(status));
	/* The first process of a PID namespace does not die of its own signals. */
	_exit(128 + WTERMSIG(status));
}
