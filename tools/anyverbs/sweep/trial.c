// SPDX-License-Identifier: BSD-2-Clause
/*
 * Two processes stand between the sweep and the command. The tracer learns how each of the
 * command's processes ends, even one whose parent ignores that, and when it exits the kernel kills
 * them all. Its parent, the reaper, minds the time and then waits until all have gone.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"
#include "tools/anyverbs/contexts.h"
#include "tools/anyverbs/run/run.h"

#include "trial.h"

#define TRACE_OPTIONS                                                                         \
	(PTRACE_O_EXITKILL | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | \
	 PTRACE_O_TRACEEXIT)

/* Shared with the reaper and the tracer. */
static struct outcome *outcome;
static sigset_t awaited, original_mask;

static pid_t fork_or_exit(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(EXIT_OWN_FAILURE, "cannot start a process");
	return pid;
}

/* The child has all signals blocked, and gets @on_orphaning if we die. */
static pid_t start_helper(int on_orphaning)
{
	pid_t parent = getpid(), pid = fork_or_exit();
	sigset_t all;

	if (pid)
		return pid;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	if (prctl(PR_SET_PDEATHSIG, on_orphaning) || getppid() != parent)
		_exit(EXIT_OWN_FAILURE);
	return 0;
}

static void append_to_variable(const char *name, const char *separator, const char *more)
{
	const char *old = getenv(name) ?: "";
	char *both;

	if (asprintf(&both, "%s%s%s", old, *old ? separator : "", more) < 0)
		err(EXIT_OWN_FAILURE, "cannot set %s", name);
	set_variable(name, both);
	free(both);
}

static void redirect(const struct trial *trial)
{
	int null = open("/dev/null", O_RDWR);

	if (null < 0 || dup2(null, STDIN_FILENO) < 0 ||
	    (trial->quiet && dup2(null, STDERR_FILENO) < 0) ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		err(EXIT_OWN_FAILURE, "cannot redirect the command's input and output");
	if (null > STDERR_FILENO)
		close(null);
}

static _Noreturn void become_command(const struct trial *trial)
{
	char **arguments;
	int count = 0;

	while (trial->command[count])
		count++;
	arguments = calloc(count + 3, sizeof(*arguments));
	if (!arguments)
		err(EXIT_OWN_FAILURE, "cannot start the command");
	arguments[0] = "run";
	arguments[1] = "--";
	memcpy(arguments + 2, trial->command, count * sizeof(*arguments));

	/* A script's "kill 0" must not reach us. */
	setsid();
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	/* A sanitizer's exit status would pass for a clean one. Its leak check needs ptrace(). */
	append_to_variable("ASAN_OPTIONS", ":", "abort_on_error=1:detect_leaks=0");
	append_to_variable("UBSAN_OPTIONS", ":", "abort_on_error=1");
	if (trial->fault)
		append_to_variable(FAULT_VARIABLE, ",", trial->fault);
	redirect(trial);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	optind = 0;
	_exit(run_main(count + 2, arguments));
}

static pid_t start_traced(const struct trial *trial)
{
	int traced[2];
	char byte = 0;
	pid_t pid;

	if (pipe2(traced, O_CLOEXEC))
		err(EXIT_OWN_FAILURE, "cannot make a pipe");
	pid = fork_or_exit();
	if (!pid) {
		close(traced[1]);
		if (read(traced[0], &byte, 1) != 1)
			_exit(EXIT_OWN_FAILURE);
		become_command(trial);
	}
	if (ptrace(PTRACE_SEIZE, pid, 0L, (long)TRACE_OPTIONS) || write(traced[1], &byte, 1) != 1)
		err(EXIT_OWN_FAILURE, "cannot follow the command's processes with ptrace()");
	return pid;
}

/* One that a process draws on itself. Others are how a script or mpirun ends what it started. */
static bool is_crash(int number)
{
	return number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGILL ||
	       number == SIGFPE || number == SIGTRAP || number == SIGSYS;
}

/* Of a thread that has stopped on its way out, and so before its peers can have noticed. */
static bool note_if_crashed(pid_t pid)
{
	char link[32], program[PATH_MAX] = "";
	unsigned long status = 0;

	ptrace(PTRACE_GETEVENTMSG, pid, 0L, &status);
	if (!WIFSIGNALED(status) || !is_crash(WTERMSIG(status)))
		return false;
	*outcome = (struct outcome){ .ending = ENDED_BY_CRASH, .number = WTERMSIG(status) };
	snprintf(link, sizeof(link), "/proc/%d/exe", pid);
	if (readlink(link, program, sizeof(program) - 1) > 0 && strchr(program, '/'))
		snprintf(outcome->program, sizeof(outcome->program), "%s",
			 strrchr(program, '/') + 1);
	return true;
}

/* Lets a tracee do what it would have done untraced. */
static void resume(pid_t pid, int status)
{
	int event = status >> 16, number = WSTOPSIG(status);

	if (event == PTRACE_EVENT_STOP && number != SIGTRAP)
		ptrace(PTRACE_LISTEN, pid, 0L, 0L);
	else
		ptrace(PTRACE_CONT, pid, 0L, event ? 0L : (long)number);
}

/* Until the command ends, or any process crashes. */
static void trace(pid_t command)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, __WALL)) > 0) {
		if (WIFSTOPPED(status)) {
			if (status >> 16 == PTRACE_EVENT_EXIT && note_if_crashed(pid))
				return;
			resume(pid, status);
		} else if (pid == command) {
			outcome->number =
				WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
			outcome->ending = WIFEXITED(status) ? ENDED_BY_EXIT : ENDED_BY_CRASH;
			return;
		}
	}
	warn("cannot wait for the command");
}

/* Returns the signal, or -1 once @deadline has passed, if it is not 0. */
static int await_signal(const sigset_t *set, double deadline)
{
	int number;

	do {
		double left = deadline ? max(deadline - seconds_now(), 0) : 0;
		struct timespec wait = { (time_t)left,
					 (long)((left - (double)(time_t)left) * 1e9) };

		number = sigtimedwait(set, NULL, deadline ? &wait : NULL);
	} while (number < 0 && errno == EINTR);
	return number;
}

static bool has_ended(pid_t tracer)
{
	pid_t pid;

	while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
		if (pid == tracer)
			return true;
	return false;
}

static void reap(const struct trial *trial)
{
	double deadline = trial->seconds ? seconds_now() + trial->seconds : 0;
	pid_t tracer;
	int number;

	if (prctl(PR_SET_CHILD_SUBREAPER, 1))
		err(EXIT_OWN_FAILURE, "cannot adopt the command's processes");
	tracer = start_helper(SIGKILL);
	if (!tracer) {
		trace(start_traced(trial));
		_exit(0);
	}
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGTERM);
	while ((number = await_signal(&awaited, deadline)) == SIGCHLD && !has_ended(tracer))
		;
	if (number != SIGCHLD)
		kill(tracer, SIGKILL);
	while (wait(NULL) > 0)
		;
	if (number != SIGCHLD && !outcome->ending)
		*outcome = (struct outcome){ .ending = number < 0 ? ENDED_BY_TIMEOUT
								  : ENDED_BY_INTERRUPT,
					     .number = number };
}

static void prepare(void)
{
	static const int interrupts[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
	struct sigaction action;

	outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	if (outcome == MAP_FAILED)
		err(EXIT_OWN_FAILURE, "cannot map memory");
	/* While it is ignored, there is no status to wait for. */
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(interrupts); i++)
		if (!sigaction(interrupts[i], NULL, &action) && action.sa_handler != SIG_IGN)
			sigaddset(&awaited, interrupts[i]);
	sigprocmask(SIG_BLOCK, &awaited, &original_mask);
}

struct outcome trial_run(const struct trial *trial)
{
	pid_t reaper;
	int number;

	if (!outcome)
		prepare();
	*outcome = (struct outcome){ 0 };
	flush_output();
	reaper = start_helper(SIGTERM);
	if (!reaper) {
		reap(trial);
		_exit(0);
	}
	while ((number = await_signal(&awaited, 0)) == SIGCHLD)
		if (waitpid(reaper, NULL, WNOHANG))
			return *outcome;
	kill(reaper, SIGTERM);
	waitpid(reaper, NULL, 0);
	return (struct outcome){ .ending = ENDED_BY_INTERRUPT, .number = number };
}

void trial_die_of(int number)
{
	flush_output();
	raise(number);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	/* The first process of a PID namespace does not die of its own signals. */
	exit(128 + number);
}
