/* SPDX-License-Identifier: BSD-2-Clause */
/* See rig.h. */
#include "rig.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/harness/timing.h"

struct lend_reply answer;

static char socket_path[PATH_MAX + sizeof("/socket")];
static pid_t lender;
static int lender_log, descriptors_at_rest;
static char log_text[4096];
static size_t log_size;

void borrow(bool borrowing)
{
	MUST(!setenv(LEND_VARIABLE, borrowing ? socket_path : "", 1));
}

static bool is_named(char **names, const char *name)
{
	for (char **wanted = names; *wanted; wanted++)
		if (!strcmp(*wanted, name))
			return true;
	return !*names;
}

static bool passes(const struct scenario *scenario)
{
	double start = seconds_now();
	pid_t child = fork();
	int status;

	if (!child) {
		scenario->run();
		exit(0);
	}
	MUST(waitpid(child, &status, 0) == child);
	if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
		return true;
	printf("%s %s, %.1f s\n", status ? "FAILED" : "passed", scenario->name,
	       seconds_now() - start);
	return !status;
}

int run_scenarios(const struct scenario *scenarios, size_t count, char **names)
{
	char folder[PATH_MAX];
	size_t ran = 0, named = 0, failed = 0;
	struct rlimit limit;

	setvbuf(stdout, NULL, _IOLBF, 0);
	MUST(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	MUST(!setrlimit(RLIMIT_NOFILE, &limit));
	snprintf(folder, sizeof(folder), "%s/lend-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	MUST(mkdtemp(folder) && !chmod(folder, 0755));
	snprintf(socket_path, sizeof(socket_path), "%s/socket", folder);
	borrow(true);
	for (size_t i = 0; i < count; i++) {
		if (is_named(names, scenarios[i].name)) {
			ran++;
			failed += !passes(&scenarios[i]);
		}
	}
	unlink(socket_path);
	rmdir(folder);
	while (names[named])
		named++;
	MUST(ran >= named);
	return failed != 0;
}

static int lender_descriptors(void)
{
	char path[64];
	DIR *folder;
	int count = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", lender);
	folder = MUST(opendir(path));
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* Returns false at its end, or when it does not wait and nothing has come. */
static bool read_log(void)
{
	ssize_t length = read(lender_log, log_text + log_size, sizeof(log_text) - 1 - log_size);

	log_size += max(length, 0);
	log_text[log_size] = '\0';
	return length > 0;
}

void lender_start(const char *option)
{
	char program[PATH_MAX];
	int ends[2];

	snprintf(program, sizeof(program), "%s/bin/anyverbs", MUST(getenv("BUILD_DIR")));
	MUST(!pipe2(ends, O_CLOEXEC));
	lender = fork();
	if (!lender) {
		MUST(!prctl(PR_SET_PDEATHSIG, SIGKILL) && dup2(ends[1], STDERR_FILENO) >= 0);
		MUST(!execl(program, program, "lend", socket_path, option, NULL));
	}
	close(ends[1]);
	lender_log = ends[0];
	log_size = 0;
	while (read_log() && !strchr(log_text, '\n'))
		;
	if (!strstr(log_text, "lending devices"))
		fputs(log_text, stderr);
	MUST(lender > 0 && strstr(log_text, "lending devices"));
	descriptors_at_rest = lender_descriptors();
}

void lender_signal(int signal)
{
	MUST(!kill(lender, signal));
}

void lender_stop(int signal)
{
	int status;

	MUST(!kill(lender, signal) && waitpid(lender, &status, 0) == lender);
	MUST(!fcntl(lender_log, F_SETFL, O_NONBLOCK));
	while (read_log())
		;
	close(lender_log);
	if (signal == SIGTERM && (status || strstr(log_text, "failed")))
		fputs(log_text, stderr);
	MUST(signal != SIGTERM || (!status && !strstr(log_text, "failed")));
}

/* The number after @label in a file about the lender, or 0. */
static long lender_number(const char *file, const char *label)
{
	char path[128], text[4096] = "", *found;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", lender, lender, file);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	MUST(fd >= 0 && read(fd, text, sizeof(text) - 1) >= 0);
	close(fd);
	found = MUST(strstr(text, label));
	return strtol(found + strlen(label), NULL, 10);
}

pid_t lender_worker(void)
{
	return (pid_t)lender_number("children", "");
}

void lender_await_rest(void)
{
	EVENTUALLY(!lender_worker() && lender_descriptors() == descriptors_at_rest);
}

long lender_memory(void)
{
	return lender_number("smaps_rollup", "Anonymous:");
}

int raw_connect(void)
{
	int connection = lend_connect(&answer);

	MUST(connection >= 0);
	lend_set_timeout(connection, 60);
	return connection;
}

int raw_exchange(int connection, const void *message, size_t size, int *fd)
{
	ssize_t length;

	unix_send(connection, message, size, NULL, 0, 0);
	do
		length = unix_receive(connection, &answer, sizeof(answer) - 1, fd, !!fd, 0);
	while (length == -ECONNRESET);
	MUST(length >= (ssize_t)sizeof(answer.status) && answer.status.version == LEND_VERSION);
	((char *)&answer)[length] = '\0';
	return answer.status.error;
}

int raw_ask(enum lend_type type, const char *name)
{
	struct lend_request request = { .type = type };

	snprintf(request.name, sizeof(request.name), "%s", name);
	return lend_ask(&request, &answer);
}

bool reason_has(const char *words)
{
	if (strstr(answer.reason, words))
		return true;
	fprintf(stderr, "the reason is: %s\n", answer.reason);
	return false;
}

uint32_t random_below(uint32_t limit)
{
	static unsigned short state[3] = { 19, 4, 7 };

	return (uint32_t)jrand48(state) % limit;
}

void mutate(void *message, size_t size)
{
	static const uint32_t edges[] = { 0, 1, 2, 0xff, 0xffff, 0x7fffffff, 0x80000000, ~0U };

	for (int left = (int)random_below(4); left >= 0 && size >= sizeof(edges[0]); left--) {
		if (random_below(2))
			((uint8_t *)message)[random_below(size)] = random_below(256);
		else
			memcpy((char *)message + random_below(size / 4) * 4,
			       &edges[random_below(ARRAY_SIZE(edges))], sizeof(edges[0]));
	}
}
