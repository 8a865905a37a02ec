// SPDX-License-Identifier: BSD-2-Clause
/* Gives each test a process and a time limit, and judges its outcome. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "runner.h"

/* A known failure often waits for something that never comes; it need not wait long. */
#define KNOWN_FAILURE_PATIENCE_MS 300
/* A test may outlast this many of its own deadlines before it counts as hung. */
#define DEADLINES_PER_TEST 4

static int passed, skipped, known, wrong;

static void start(struct run *run, const sigset_t *mask)
{
	run->log = memfd_create("log", MFD_CLOEXEC);
	run->started_us = now_us();
	fflush(NULL);

	pid_t pid = run->log < 0 ? -1 : fork();

	if (pid < 0) {
		perror("cannot start a test");
		exit(2);
	}
	/* The test leads a group, so that a hung agent can be ended with it. */
	setpgid(pid, pid);
	if (pid) {
		run->pid = pid;
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, mask, NULL);
	signal(SIGPIPE, SIG_IGN);
	dup2(run->log, STDOUT_FILENO);
	dup2(run->log, STDERR_FILENO);
	if (run->expectation == FAILS)
		options.patience_ms = KNOWN_FAILURE_PATIENCE_MS;
	if (run_in_cmocka(run))
		_exit(1);
	/* Only a test that ran to its end has freed everything, and faces the leak checker. */
	if (*run->lacking)
		_exit(0);
	exit(0);
}

/* Leaves out cmocka's banners: the line above has said as much. */
static void show_log(const struct run *run)
{
	FILE *log = fdopen(dup(run->log), "r");
	char line[1024];

	if (!log)
		return;
	rewind(log);
	while (fgets(line, sizeof(line), log))
		if (line[0] != '\n' &&
		    (line[0] != '[' || line[11] != ']' || strstr(line, "xcept")) &&
		    !strstr(line, "FAILED TEST(S)"))
			printf("        %s", line);
	fclose(log);
}

static void judge(const struct run *run, int status)
{
	enum expectation outcome = status ? FAILS : run->inexact ? INEXACT : PASSES;
	const char *label = "ok";
	int *tally = &passed;

	if (!status && *run->lacking) {
		bool allowed = !options.pin_skips || known_to_lack(run->lacking);

		label = allowed ? "skipped" : "LOST";
		tally = allowed ? &skipped : &wrong;
	} else if (outcome != run->expectation && run->expectation != VARIES) {
		label = outcome == PASSES ? "PASSED, though listed as differing:" : "FAILED";
		tally = &wrong;
	} else if (outcome != PASSES) {
		label = "known";
		tally = &known;
	}
	++*tally;
	if (tally != &wrong && !options.verbose)
		return;
	printf("%-7s %s (%d ms)", label, run->name, (int)((now_us() - run->started_us) / 1000));
	if (*run->lacking)
		printf(": the device lacks %s", run->lacking);
	if (WIFSIGNALED(status))
		printf(": %s", WTERMSIG(status) == SIGKILL ? "hung" : strsignal(WTERMSIG(status)));
	putchar('\n');
	if (outcome != PASSES)
		show_log(run);
}

/* Returns whether the run has ended. */
static bool reap(struct run *run)
{
	uint64_t limit_us = options.patience_ms * UINT64_C(1000) * DEADLINES_PER_TEST;
	uint64_t age_us = now_us() - run->started_us;
	int status = SIGKILL;

	if (age_us > limit_us)
		kill(-run->pid, SIGKILL);
	/* A process that is stuck in the kernel outlives even that signal; leave it behind. */
	if (waitpid(run->pid, &status, WNOHANG) != run->pid && age_us < limit_us + 2000000)
		return false;
	judge(run, status);
	close(run->log);
	run->pid = 0;
	return true;
}

static void summarise_skips(const struct run *runs, int count)
{
	for (int i = 0; i < count; i++) {
		int first = i, same = 0;

		for (int j = 0; *runs[i].lacking && j < count; j++) {
			if (!strcmp(runs[i].lacking, runs[j].lacking)) {
				first = min(first, j);
				same++;
			}
		}
		if (same && first == i)
			printf("skipped %d: the device lacks %s\n", same, runs[i].lacking);
	}
}

int run_all(struct run *runs, int count)
{
	const struct timespec tick = { .tv_nsec = 200000000 };
	uint64_t started_us = now_us();
	int next = 0, running = 0;
	sigset_t child, before;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, &before);
	while (next < count || running) {
		if (next < count && runs[next].expectation == HARMS) {
			printf("not run %s: it is listed as harming this system\n",
			       runs[next++].name);
			known++;
		} else if (next < count && running < options.jobs) {
			start(&runs[next++], &before);
			running++;
		} else {
			sigtimedwait(&child, NULL, &tick);
			for (int i = 0; i < next; i++)
				running -= runs[i].pid && reap(&runs[i]);
		}
	}
	summarise_skips(runs, count);
	printf("%d passed, %d skipped, %d known differences, %d wrong, in %.1f s\n", passed,
	       skipped, known, wrong, (double)(now_us() - started_us) / 1e6);
	return wrong ? 1 : 0;
}
