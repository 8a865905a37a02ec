// SPDX-License-Identifier: BSD-2-Clause
/* The agent: a second process that holds the far end and runs functions on request. */
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "runner.h"

/* Both processes run one executable, so a function is named by its distance from run_at(). */
struct request {
	intptr_t function;
	intptr_t build;
	size_t side;
	size_t size;
};

/* Each thread of an agent has a socket, and serves one thread here. Thread 0 is the main one. */
static struct agent {
	pid_t pid;
	int threads;
	int sockets[MAX_AGENT_THREADS];
} agents[MAX_ENDS];

_Thread_local int agent_thread;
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

static bool send_request(const struct end *end, void (*serve)(struct end *, void *), void *call,
			 size_t size)
{
	struct request request = { distance_to((intptr_t)serve), distance_to((intptr_t)&etext),
				   end - ends, size };

	return write_both(agents[end - ends].sockets[agent_thread], &request, sizeof(request), call,
			  size);
}

void run_at(struct end *end, void (*serve)(struct end *, void *), void *call, size_t size)
{
	const struct agent *agent = &agents[end - ends];
	int error = 0;

	if (!agent->pid) {
		serve(end, call);
		return;
	}
	if (!send_request(end, serve, call, size) ||
	    !read_all(agent->sockets[agent_thread], &error, sizeof(error)) ||
	    !read_all(agent->sockets[agent_thread], call, size))
		give_up("the far end's process has ended");
	errno = error;
}

static void serve_requests(int in, int out)
{
	struct request request;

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
		serve(&ends[request.side], call);
		error = errno;
		if (!write_both(out, &error, sizeof(error), call, request.size))
			give_up("the near end's process has ended");
		free(call);
	}
}

void agent_serve(int in, int out)
{
	char stack[STACK_MEMORY];

	in_agent = true;
	memory_use_stack(stack);
	serve_requests(in, out);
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

static void hang_up(struct agent *agent, int threads_to_keep)
{
	while (agent->threads > threads_to_keep)
		close(agent->sockets[--agent->threads]);
}

/* The agent's own side of each socket. */
static struct agent served;
static pthread_t served_threads[MAX_AGENT_THREADS];

void agent_start(struct end *end, int threads)
{
	struct agent *agent = &agents[end - ends];

	for (int i = 0; i < threads; i++) {
		int sockets[2];

		OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
		agent->sockets[agent->threads++] = sockets[0];
		served.sockets[served.threads++] = sockets[1];
	}
	fflush(NULL);
	agent->pid = fork();
	MUST(agent->pid >= 0);
	if (!agent->pid) {
		for (int i = 0; i < MAX_ENDS; i++) {
			hang_up(&agents[i], 0);
			agents[i].pid = 0;
		}
		if (options.wrapper)
			exec_wrapped(served.sockets[0]);
		agent_serve(served.sockets[0], served.sockets[0]);
	}
	hang_up(&served, 0);
}

static void *serve_socket(void *socket)
{
	serve_requests(*(int *)socket, *(int *)socket);
	return NULL;
}

static REMOTE(int, run_threads, bool, start)
{
	for (int i = 1; i < served.threads; i++)
		OK(start ? pthread_create(&served_threads[i], NULL, serve_socket,
					  &served.sockets[i])
			 : pthread_join(served_threads[i], NULL));
	return 0;
}

void agent_start_threads(struct end *end)
{
	run_threads(end, true);
}

void agent_join_threads(struct end *end)
{
	hang_up(&agents[end - ends], 1);
	run_threads(end, false);
}

static int agent_wait(struct agent *agent)
{
	int status;

	hang_up(agent, 0);
	EQUAL(TEMP_FAILURE_RETRY(waitpid(agent->pid, &status, 0)), agent->pid);
	agent->pid = 0;
	return status;
}

void agent_finish(struct end *end)
{
	if (agents[end - ends].pid)
		EQUAL(agent_wait(&agents[end - ends]), 0);
}

/* A wrapper may stand between us and the agent, so the agent signals itself. */
static void die(struct end *end, void *call)
{
	raise(SIGKILL);
}

void agent_kill(struct end *end)
{
	struct agent *agent = &agents[end - ends];
	char byte = 0;

	MUST(send_request(end, die, &byte, 1));
	MUST(!read_all(agent->sockets[agent_thread], &byte, 1));
	agent_wait(agent);
	end->context = NULL;
}
