// SPDX-License-Identifier: BSD-2-Clause
/* The agent: a second process that holds the far end and runs functions on request. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "runner.h"

/* Both processes run one executable, so a function is named by its distance from run_at(). */
struct request {
	intptr_t function;
	intptr_t build;
	size_t size;
};

static int agent_socket = -1;
static pid_t agent_pid;
bool in_agent;

extern char etext;

static intptr_t distance_to(intptr_t address)
{
	return address - (intptr_t)run_at;
}

static bool read_all(int fd, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = read(fd, (char *)data + done, size - done);

		if (count > 0)
			done += count;
		else if (!count || errno != EINTR)
			return false;
	}
	return true;
}

static bool write_both(int fd, void *head, size_t head_size, void *body, size_t body_size)
{
	struct iovec parts[] = { { head, head_size }, { body, body_size } };

	return TEMP_FAILURE_RETRY(writev(fd, parts, 2)) == (ssize_t)(head_size + body_size);
}

void run_at(struct end *end, void (*serve)(struct end *, void *), void *call, size_t size)
{
	struct request request = { distance_to((intptr_t)serve), distance_to((intptr_t)&etext),
				   size };
	int error = 0;

	if (end == near || agent_socket < 0) {
		serve(end, call);
		return;
	}
	if (!write_both(agent_socket, &request, sizeof(request), call, size) ||
	    !read_all(agent_socket, &error, sizeof(error)) || !read_all(agent_socket, call, size))
		give_up("the far end's process has ended");
	errno = error;
}

void agent_serve(int in, int out)
{
	char stack[STACK_MEMORY];
	struct request request;

	in_agent = true;
	memory_use_stack(stack);
	while (read_all(in, &request, sizeof(request))) {
		void (*serve)(struct end *, void *) =
			(void (*)(struct end *, void *))((intptr_t)run_at + request.function);
		void *call;
		int error;

		if (request.build != distance_to((intptr_t)&etext))
			give_up("the far end runs another build of this program");
		call = malloc(request.size);
		if (!call || !read_all(in, call, request.size))
			give_up("the far end got half a request");
		errno = 0;
		serve(far, call);
		error = errno;
		if (!write_both(out, &error, sizeof(error), call, request.size))
			give_up("the near end's process has ended");
		free(call);
	}
	exit(0);
}

static _Noreturn void exec_wrapped(int socket)
{
	char self[PATH_MAX] = "";
	char *script;

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 &&
	    asprintf(&script, "exec %s \"$0\" --agent", options.wrapper) > 0 &&
	    dup2(socket, STDIN_FILENO) >= 0 && dup2(socket, STDOUT_FILENO) >= 0)
		execl("/bin/sh", "sh", "-c", script, self, NULL);
	perror("cannot start the far end");
	_exit(1);
}

void agent_start(void)
{
	int sockets[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	fflush(NULL);
	agent_pid = fork();
	CHECK(agent_pid >= 0);
	if (!agent_pid) {
		close(sockets[0]);
		if (options.wrapper)
			exec_wrapped(sockets[1]);
		agent_serve(sockets[1], sockets[1]);
	}
	close(sockets[1]);
	agent_socket = sockets[0];
}

static int agent_wait(void)
{
	int status;

	close(agent_socket);
	agent_socket = -1;
	EQUAL(TEMP_FAILURE_RETRY(waitpid(agent_pid, &status, 0)), agent_pid);
	return status;
}

void agent_finish(void)
{
	if (agent_socket >= 0)
		EQUAL(agent_wait(), 0);
}

/* A wrapper may stand between us and the agent, so the agent signals itself. */
static void die(struct end *end, void *call)
{
	raise(SIGKILL);
}

void agent_kill(void)
{
	struct request request = { distance_to((intptr_t)die), distance_to((intptr_t)&etext), 1 };
	char byte = 0;

	CHECK(write_both(agent_socket, &request, sizeof(request), &byte, 1));
	CHECK(!read_all(agent_socket, &byte, 1));
	agent_wait();
	far->context = NULL;
}
