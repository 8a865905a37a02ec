// SPDX-License-Identifier: BSD-2-Clause
/* The tool's end of soft0's control sockets. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "providers/soft/directory.h"

#include "contexts.h"

#define PATIENCE_MS 3000
/* After one silence the wait is shorter, so that a frozen job does not cost that for each rank. */
#define SHORT_PATIENCE_MS 200

static const char gone[] = "it has closed the device";
static const char silent[] = "it does not answer";

static struct control_reply reply;

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void *grown(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count + 1, size);
	if (!array)
		err(EXIT_FAILURE, "cannot list the processes");
	return array;
}

/* Returns a socket to that context, or -1 if this user has none of that number. */
static int dial(uint32_t number, pid_t *pid)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int name = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, CONTROL_SOCKET,
			    number);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct ucred owner;
	socklen_t size = sizeof(owner);

	if (fd < 0)
		err(EXIT_FAILURE, "cannot make a Unix socket");
	if (connect(fd, (struct sockaddr *)&address,
		    offsetof(struct sockaddr_un, sun_path) + 1 + name) ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size) || owner.uid != geteuid()) {
		close(fd);
		return -1;
	}
	*pid = owner.pid;
	return fd;
}

/* Takes the name from /proc, for a process that cannot say it. */
static bool is_stopped(struct context *context)
{
	char path[32], line[128] = "", *name, *end;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", context->pid);
	file = fopen(path, "re");
	if (!file)
		return false;
	line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
	fclose(file);
	name = strchr(line, '(');
	end = strrchr(line, ')');
	if (!name || !end || end < name)
		return false;
	snprintf(context->node.program, sizeof(context->node.program), "%.*s",
		 (int)(end - name - 1), name + 1);
	return !strncmp(end, ") T", 3);
}

#define TERMINATE(array) ((array)[sizeof(array) - 1] = '\0')

/* Fills reply and returns NULL, or returns the trouble. */
static const char *ask(int fd, struct control_question *question, int patience)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	ssize_t length;
	int ready;

	question->header = (struct control_header){ CONTROL_MAGIC, CONTROL_VERSION };
	if (send(fd, question, sizeof(*question), MSG_NOSIGNAL) < 0)
		return gone;
	do
		ready = poll(&readable, 1, patience);
	while (ready < 0 && errno == EINTR);
	if (ready <= 0)
		return silent;
	length = recv(fd, &reply, sizeof(reply), 0);
	if (length <= 0)
		return gone;
	if ((size_t)length < offsetof(struct control_reply, qps) ||
	    reply.header.magic != CONTROL_MAGIC || reply.header.version != CONTROL_VERSION ||
	    (size_t)length !=
		    offsetof(struct control_reply, qps) + reply.qp_count * sizeof(*reply.qps))
		return "it speaks another version of the control protocol; use its own anyverbs";
	TERMINATE(reply.refusal);
	TERMINATE(reply.node.program);
	TERMINATE(reply.node.faults);
	for (uint32_t i = 0; i < reply.qp_count; i++)
		TERMINATE(reply.qps[i].last_error);
	return NULL;
}

static const char *describe(int fd, struct context *context, int patience)
{
	struct control_question question = { .command = CONTROL_DESCRIBE };

	if (is_stopped(context))
		return "it is stopped";
	for (;;) {
		const char *trouble = ask(fd, &question, patience);

		if (trouble)
			return trouble;
		if (!question.first_index)
			context->node = reply.node;
		context->qps = grown(context->qps, context->qp_count + reply.qp_count,
				     sizeof(*context->qps));
		memcpy(context->qps + context->qp_count, reply.qps,
		       reply.qp_count * sizeof(*reply.qps));
		context->qp_count += reply.qp_count;
		if (reply.next_index <= question.first_index || reply.next_index >= MAX_QPS)
			return NULL;
		question.first_index = reply.next_index;
	}
}

static int by_process(const void *left, const void *right)
{
	const struct context *a = left, *b = right;

	return a->pid != b->pid ? a->pid - b->pid : (int)(a->number - b->number);
}

struct census census_take(pid_t only)
{
	struct census census = { .contexts = grown(NULL, 0, sizeof(*census.contexts)) };
	int patience = PATIENCE_MS;

	for (uint32_t number = 1; number < MAX_NODES; number++) {
		struct context context = { .number = number };
		int fd = dial(number, &context.pid);

		if (fd < 0)
			continue;
		context.trouble =
			!only || context.pid == only ? describe(fd, &context, patience) : gone;
		close(fd);
		if (context.trouble == gone) {
			free(context.qps);
			continue;
		}
		if (context.trouble == silent)
			patience = SHORT_PATIENCE_MS;
		census.contexts = grown(census.contexts, census.count, sizeof(context));
		census.contexts[census.count++] = context;
	}
	qsort(census.contexts, census.count, sizeof(*census.contexts), by_process);
	census.seconds = seconds_now();
	return census;
}

void census_free(struct census *census)
{
	for (size_t i = 0; i < census->count; i++)
		free(census->contexts[i].qps);
	free(census->contexts);
	*census = (struct census){ 0 };
}

const char *context_set_faults(const struct context *context, const char *setting)
{
	struct control_question question = { .command = CONTROL_FAULT };
	const char *trouble = gone;
	pid_t pid;
	int fd;

	if (context->trouble)
		return context->trouble;
	fd = dial(context->number, &pid);
	if (fd < 0)
		return gone;
	snprintf(question.setting, sizeof(question.setting), "%s", setting);
	if (pid == context->pid)
		trouble = ask(fd, &question, PATIENCE_MS);
	close(fd);
	return trouble ?: reply.refusal[0] ? reply.refusal : NULL;
}

static int by_number(const void *number, const void *qp)
{
	return (int)(*(const uint32_t *)number - ((const struct qp_summary *)qp)->number);
}

const struct qp_summary *context_find_qp(const struct context *context, uint32_t number)
{
	if (!context || !context->qp_count)
		return NULL;
	return bsearch(&number, context->qps, context->qp_count, sizeof(*context->qps), by_number);
}

pid_t parse_pid(const char *text)
{
	char *end;
	long value = strtol(text, &end, 10);

	return *end || value < 1 || value > INT_MAX ? 0 : (pid_t)value;
}
