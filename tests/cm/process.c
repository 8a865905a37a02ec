/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager on soft0, in processes that do what daemons do. Each runs in a child. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "tests/cm/library.h"

#define NOBODY 65534
#define MANY_DESCRIPTORS 64

struct pair {
	struct rdma_cm_id *client;
	struct rdma_cm_id *server;
};

static struct rdma_cm_id *listener;

static struct pair finish_connecting(struct rdma_cm_id *client)
{
	struct rdma_cm_id *server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);

	MUST(!rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 9 }));
	MUST(!rdma_establish(await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE)));
	await(servers, RDMA_CM_EVENT_ESTABLISHED);
	return (struct pair){ client, server };
}

static struct pair connect_pair(void)
{
	struct rdma_cm_id *client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port_of(listener));

	MUST(!connect_bare(client));
	return finish_connecting(client);
}

static void end_pair(struct pair pair)
{
	drop(pair.client);
	drop(await(servers, RDMA_CM_EVENT_DISCONNECTED));
}

static void start(void)
{
	MUST(!open_channels(NULL));
	listener = new_listener(servers, RDMA_PS_TCP, LOOPBACK, 0);
}

static void run_in_child(void **state)
{
	pid_t child;

	fflush(NULL);
	child = fork();
	if (!child) {
		alarm(WAIT_MS / 1000);
		((void (*)(void)) * state)();
		exit(0);
	}
	assert_int_equal(exit_status(child), 0);
}

static void changes_user_and_root(void)
{
	struct pair before;

	start();
	before = connect_pair();
	MUST(!chroot(MUST(getenv("TMPDIR"))) && !chdir("/"));
	/* A user namespace may have only its root. */
	MUST(!setuid(NOBODY) || errno == EINVAL);
	end_pair(before);
	end_pair(connect_pair());
	drop(listener);
	start();
	end_pair(connect_pair());
	/* A leak checker would want /proc. */
	_exit(0);
}

static void has_no_standard_descriptors(void)
{
	for (int fd = 0; fd < 3; fd++)
		MUST(!close(fd));
	start();
	connect_pair();
	for (int fd = 0; fd < 3; fd++)
		MUST(fcntl(fd, F_GETFD) == -1);
}

static void closes_every_descriptor(void)
{
	struct rdma_cm_id *unconnected;
	struct rdma_cm_event *event;
	struct pair pair;
	eventfd_t count;

	start();
	pair = connect_pair();
	unconnected = new_client(clients, RDMA_PS_TCP, LOOPBACK, port_of(listener));
	for (int fd = 3; fd < MANY_DESCRIPTORS; fd++)
		close(fd);
	for (int fd = 3; fd < MANY_DESCRIPTORS; fd++)
		MUST(eventfd(fd, EFD_NONBLOCK) == fd);

	MUST(rdma_write_cm_event(listener, RDMA_CM_EVENT_USER, 0, 0) && errno == EBADF);
	MUST(connect_bare(unconnected) && strstr(anyverbs_last_error(), "has closed a descriptor"));
	/* The server may have seen the client's socket close. */
	while (!rdma_get_cm_event(servers, &event))
		rdma_ack_cm_event(event);
	MUST(errno == EBADF);
	drop(unconnected);
	drop(pair.client);
	drop(pair.server);
	drop(listener);
	close_channels(NULL);
	for (int fd = 3; fd < MANY_DESCRIPTORS; fd++)
		MUST(!eventfd_read(fd, &count) && count == (eventfd_t)fd);
}

/* The client gets the last one, and the listener has none to accept it with. */
static void runs_out_of_descriptors(void)
{
	struct rlimit few = { MANY_DESCRIPTORS, MANY_DESCRIPTORS };
	struct rdma_cm_id *client;
	int last = -1;

	start();
	client = new_client(clients, RDMA_PS_TCP, LOOPBACK, port_of(listener));
	MUST(!setrlimit(RLIMIT_NOFILE, &few));
	for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
		last = fd;
	MUST(!rdma_create_event_channel() && errno == EMFILE);
	MUST(connect_bare(client) && errno == EMFILE);
	MUST(!close(last) && !connect_bare(client));
	MUST(!is_readable(clients->fd, 150) && !close(last - 1));
	end_pair(finish_connecting(client));
	_exit(0);
}

static void has_more_addresses_than_gids(void)
{
	struct rdma_cm_id *client, *server;

	MUST(!unshare(CLONE_NEWNET));
	MUST(!system("(echo link set lo up; seq -f 'address add 10.0.0.%g/32 dev lo' 250;"
		     " seq -f 'address add 10.0.1.%g/32 dev lo' 50) | ip -batch -"));
	MUST(!open_channels(NULL));
	listener = new_listener(servers, RDMA_PS_TCP, "10.0.1.50", 0);
	client = new_client(clients, RDMA_PS_TCP, "10.0.1.50", port_of(listener));
	give_qp(client);
	MUST(!rdma_connect(client, NULL));
	server = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	MUST(!rdma_accept(server, NULL));
	await(clients, RDMA_CM_EVENT_ESTABLISHED);
	MUST(rdma_bind_addr(new_id(clients, RDMA_PS_TCP), at("10.0.1.51", 0)));
	_exit(0);
}

static void *connect_after_main(void *main_thread)
{
	MUST(!pthread_join(*(pthread_t *)main_thread, NULL));
	connect_pair();
	return NULL;
}

/* The library's thread must not keep the process. */
static _Noreturn void end_main_thread(void)
{
	static pthread_t main_thread;
	pthread_t thread;

	start();
	main_thread = pthread_self();
	MUST(!pthread_create(&thread, NULL, connect_after_main, &main_thread));
	MUST(!pthread_detach(thread));
	pthread_exit(NULL);
}

/* In a new program: a leak checker would miss what only cmocka's stack points to. */
static void ends_its_main_thread(void)
{
	MUST(!execl("/proc/self/exe", "cm_process", "end-main", NULL));
}

static void *exit_process(void *unused)
{
	exit(0);
}

static void exits_beside_a_busy_thread(void)
{
	pthread_t thread;

	start();
	end_pair(connect_pair());
	MUST(!pthread_create(&thread, NULL, exit_process, NULL) && !pthread_detach(thread));
	for (;;)
		rdma_destroy_id(new_id(clients, RDMA_PS_TCP));
}

#define IN_CHILD(function)                                    \
	{                                                     \
#function, run_in_child, NULL, NULL, function \
	}

/* With the argument "once" it makes one connection, for valgrind. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		IN_CHILD(changes_user_and_root),	IN_CHILD(has_no_standard_descriptors),
		IN_CHILD(closes_every_descriptor),	IN_CHILD(runs_out_of_descriptors),
		IN_CHILD(has_more_addresses_than_gids), IN_CHILD(ends_its_main_thread),
		IN_CHILD(exits_beside_a_busy_thread),
	};

	if (argc < 2)
		return cmocka_run_group_tests(tests, NULL, NULL);
	if (!strcmp(argv[1], "end-main"))
		end_main_thread();
	start();
	end_pair(connect_pair());
	drop(listener);
	return close_channels(NULL);
}
