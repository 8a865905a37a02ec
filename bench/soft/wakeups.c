// SPDX-License-Identifier: BSD-2-Clause
/* Round trips between two processes that sleep or yield while they wait. Each is the median. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/soft/rig.h"

#define TRIPS 2000
#define REQUEST_BYTES 64
/* Between requests, so that each finds the server asleep. */
#define PAUSE_US 200

struct way {
	const char *name;
	void (*open)(int socket);
	void (*send)(void);
	void (*receive)(void);
	int server_processor;
	bool requests; /* the figure is a whole round trip, after a pause; else half of one */
};

static bool is_server;
static int pipes[2][2], stream, poller;
static atomic_bool *servers_turn;
static char message[REQUEST_BYTES];
static struct ibv_comp_channel *channel;
static struct connection conn;
static struct end end;

static void pipe_send(void)
{
	MUST(write(pipes[is_server][1], message, 1) == 1);
}

static void pipe_receive(void)
{
	MUST(read(pipes[!is_server][0], message, 1) == 1);
}

static void yield_send(void)
{
	atomic_store(servers_turn, !is_server);
}

static void yield_receive(void)
{
	while (atomic_load(servers_turn) != is_server)
		sched_yield();
}

static void watch(int fd)
{
	poller = epoll_create1(EPOLL_CLOEXEC);
	MUST(!fcntl(fd, F_SETFL, O_NONBLOCK));
	MUST(!epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
}

static void sleep_in_epoll(void)
{
	struct epoll_event event;

	MUST(epoll_wait(poller, &event, 1, 10000) == 1);
}

static void tcp_open(int peer)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(address);

	MUST(fd >= 0);
	if (is_server) {
		MUST(!bind(fd, (void *)&address, size) && !listen(fd, 1));
		MUST(!getsockname(fd, (void *)&address, &size));
		socket_send(peer, &address, size);
		stream = accept(fd, NULL, NULL);
	} else {
		socket_receive(peer, &address, size);
		MUST(!connect(fd, (void *)&address, size));
		stream = fd;
	}
	MUST(!setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	watch(stream);
}

static void tcp_send(void)
{
	socket_send(stream, message, sizeof(message));
}

static void tcp_receive(void)
{
	sleep_in_epoll();
	socket_receive(stream, message, sizeof(message));
}

static void verbs_open(int peer)
{
	end_open(&end, 4096, false);
	channel = end_use_channel(&end);
	conn = connect_over(&end, peer, 16);
	for (int i = 0; i < 8; i++)
		post_receive(&conn, 0, REQUEST_BYTES);
	MUST(!ibv_req_notify_cq(end.cq, 0));
	watch(channel->fd);
}

static void verbs_send(void)
{
	post_work(&conn, IBV_WR_SEND, REQUEST_BYTES, REQUEST_BYTES);
}

/* The loop of ibv_get_cq_event(3), with one CQ for both queues and every send signalled. */
static void verbs_receive(void)
{
	for (bool received = false; !received;) {
		struct ibv_cq *cq;
		struct ibv_wc wc;
		void *unused;

		sleep_in_epoll();
		MUST(!ibv_get_cq_event(channel, &cq, &unused));
		ibv_ack_cq_events(cq, 1);
		MUST(!ibv_req_notify_cq(cq, 0));
		while (ibv_poll_cq(cq, 1, &wc) > 0) {
			MUST(wc.status == IBV_WC_SUCCESS);
			received |= wc.opcode == IBV_WC_RECV;
		}
	}
	post_receive(&conn, 0, REQUEST_BYTES);
}

static const struct way ways[] = {
	{ "pipe_us", NULL, pipe_send, pipe_receive, 1, false },
	{ "yield_us", NULL, yield_send, yield_receive, 0, false },
	{ "epoll_tcp_us", tcp_open, tcp_send, tcp_receive, 1, true },
	{ "epoll_verbs_us", verbs_open, verbs_send, verbs_receive, 1, true },
};

static void begin(const struct way *way, int socket)
{
	pin_to(is_server ? way->server_processor : 0);
	if (way->open)
		way->open(socket);
	socket_barrier(socket);
}

static void serve(int socket, void *argument)
{
	const struct way *way = argument;

	is_server = true;
	begin(way, socket);
	for (int i = 0; i < TRIPS; i++) {
		way->receive();
		way->send();
	}
	socket_barrier(socket);
}

static double measure(const struct way *way)
{
	struct child server = child_start(serve, (void *)way);
	static double trips[TRIPS];

	begin(way, server.socket);
	for (int i = 0; i < TRIPS; i++) {
		double start;

		if (way->requests)
			usleep(PAUSE_US);
		start = seconds_now();
		way->send();
		way->receive();
		trips[i] = seconds_now() - start;
	}
	socket_barrier(server.socket);
	child_finish(server);
	return median(trips, TRIPS) * 1e6 / (way->requests ? 1 : 2);
}

int main(int argc, char **argv)
{
	servers_turn = mmap(NULL, sizeof(*servers_turn), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(servers_turn != MAP_FAILED && !pipe(pipes[0]) && !pipe(pipes[1]));
	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(ways); i++) {
		if (strcmp(argv[1], ways[i].name) != 0)
			continue;
		printf("%s=%.3f\n", ways[i].name, measure(&ways[i]));
		return 0;
	}
	fputs("usage: soft_wakeups pipe_us|yield_us|epoll_tcp_us|epoll_verbs_us\n", stderr);
	return 2;
}
