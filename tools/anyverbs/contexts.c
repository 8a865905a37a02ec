// SPDX-License-Identifier: BSD-2-Clause
/* The tool's end of soft0's control sockets. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "providers/soft/abi/limits.h"
#include "util/unix_socket.h"

#include "contexts.h"

#define TIMEOUT_MS 3000
/* After one silence the wait is shorter, so that a frozen job does not cost that for each rank. */
#define SHORT_TIMEOUT_MS 200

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
static int connect_to_context(uint32_t number, pid_t *pid)
{
	struct unix_address address = unix_address(CONTROL_SOCKET, number);
	int fd = unix_connect(SOCK_SEQPACKET | SOCK_NONBLOCK, &address);
	struct ucred owner;

	if (fd < 0 && fd != -ECONNREFUSED && fd != -EAGAIN && fd != -EPROTOTYPE)
		err(EXIT_FAILURE, "cannot make a Unix socket");
	if (fd < 0)
		return -1;
	if (unix_peer_credentials(fd, &owner) || owner.uid != geteuid()) {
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
	snprintf(context->summary.program, sizeof(context->summary.program), "%.*s",
		 (int)(end - name - 1), name + 1);
	return !strncmp(end, ") T", 3);
}

#define TERMINATE(array) ((array)[sizeof(array) - 1] = '\0')

/* Fills reply and returns NULL, or returns the trouble. */
static const char *transact(int fd, struct control_request *request, int timeout)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	ssize_t length;
	int ready;

	request->header = (struct control_header){ CONTROL_MAGIC, CONTROL_VERSION };
	if (send(fd, request, sizeof(*request), MSG_NOSIGNAL) < 0)
		return gone;
	do
		ready = poll(&readable, 1, timeout);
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
	TERMINATE(reply.summary.device);
	TERMINATE(reply.summary.program);
	TERMINATE(reply.summary.faults);
	for (uint32_t i = 0; i < reply.qp_count; i++)
		TERMINATE(reply.qps[i].last_error);
	return NULL;
}

static const char *describe(int fd, struct context *context, int timeout)
{
	struct control_request request = { .command = CONTROL_DESCRIBE };

	if (is_stopped(context))
		return "it is stopped";
	for (;;) {
		const char *trouble = transact(fd, &request, timeout);

		if (trouble)
			return trouble;
		if (!request.first_index)
			context->summary = reply.summary;
		context->qps = grown(context->qps, context->qp_count + reply.qp_count,
				     sizeof(*context->qps));
		memcpy(context->qps + context->qp_count, reply.qps,
		       reply.qp_count * sizeof(*reply.qps));
		context->qp_count += reply.qp_count;
		if (reply.next_index <= request.first_index || reply.next_index >= MAX_QPS)
			return NULL;
		request.first_index = reply.next_index;
	}
}

static int by_process(const void *left, const void *right)
{
	const struct context *a = left, *b = right;

	if (a->host != b->host)
		return (int)(a->host - b->host);
	return a->pid != b->pid ? a->pid - b->pid : (int)(a->number - b->number);
}

static void add_host(struct snapshot *snapshot, unsigned int host, pid_t only, int *timeout)
{
	hosts_visit(host);
	for (uint32_t number = 1; number < MAX_CONTEXTS; number++) {
		struct context context = { .host = host, .number = number };
		int fd = connect_to_context(number, &context.pid);

		if (fd < 0)
			continue;
		context.trouble =
			!only || context.pid == only ? describe(fd, &context, *timeout) : gone;
		close(fd);
		if (context.trouble == gone) {
			free(context.qps);
			continue;
		}
		if (context.trouble == silent)
			*timeout = SHORT_TIMEOUT_MS;
		snapshot->contexts = grown(snapshot->contexts, snapshot->count, sizeof(context));
		snapshot->contexts[snapshot->count++] = context;
	}
}

struct snapshot snapshot_take(pid_t only, const struct host_set *hosts)
{
	struct snapshot snapshot = { .contexts = grown(NULL, 0, sizeof(*snapshot.contexts)) };
	int timeout = TIMEOUT_MS;

	if (!hosts_count())
		add_host(&snapshot, 0, only, &timeout);
	for (unsigned int host = 1; host <= hosts_count(); host++)
		if (!hosts || hosts->has[host])
			add_host(&snapshot, host, only, &timeout);
	qsort(snapshot.contexts, snapshot.count, sizeof(*snapshot.contexts), by_process);
	snapshot.seconds = seconds_now();
	return snapshot;
}

const char *snapshot_scope(void)
{
	return hosts_count() ? "on these hosts" : "in this network namespace";
}

void snapshot_free(struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->count; i++)
		free(snapshot->contexts[i].qps);
	free(snapshot->contexts);
	*snapshot = (struct snapshot){ 0 };
}

const char *context_send_faults(const struct context *context, enum control_command command,
				const char *setting)
{
	struct control_request request = { .command = command };
	const char *trouble = gone;
	pid_t pid;
	int fd;

	if (context->trouble)
		return context->trouble;
	hosts_visit(context->host);
	fd = connect_to_context(context->number, &pid);
	if (fd < 0)
		return gone;
	snprintf(request.setting, sizeof(request.setting), "%s", setting);
	if (pid == context->pid)
		trouble = transact(fd, &request, TIMEOUT_MS);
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
