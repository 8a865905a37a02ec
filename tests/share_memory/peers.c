// SPDX-License-Identifier: BSD-2-Clause
/* How peers reach what has moved. The requester moves nothing of its own. */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/share_memory/share_memory.h"

/* The owner's region leaves out this much at each end of its pages. */
#define EDGE ((size_t)64)
#define COUNTER (2 * PAGE)
#define ADDITIONS 2000

enum confinement {
	FREE,
	UNTRACEABLE, /* as under Yama, but /proc/PID/fd is closed as well */
	PID_NAMESPACE,
	UNMAPPED_USER, /* in a PID namespace, and every user looks the same from there */
};

struct role {
	void (*play)(int socket, int peer_socket);
	enum confinement confinement;
	int peer_socket;
	int socket; /* to the test */
};

static void map_own_user(uid_t uid)
{
	FILE *map = MUST(fopen("/proc/self/uid_map", "we"));

	fprintf(map, "0 %u 1\n", uid);
	MUST(!fclose(map));
}

static void play(int socket, void *argument)
{
	const struct role *role = argument;

	role->play(role->socket, role->peer_socket);
}

/* In a process group of its own. */
static void confine_and_play(int socket, void *argument)
{
	struct role *role = argument;
	uid_t uid = geteuid();

	role->socket = socket;
	MUST(!setpgid(0, 0));
	if (role->confinement == UNTRACEABLE)
		MUST(!prctl(PR_SET_DUMPABLE, 0));
	if (role->confinement < PID_NAMESPACE) {
		play(socket, role);
		return;
	}
	MUST(!unshare(CLONE_NEWUSER | CLONE_NEWPID));
	if (role->confinement == PID_NAMESPACE)
		map_own_user(uid);
	child_finish(child_start(play, role));
}

static struct end owner_end(void)
{
	uint8_t *pages = memset(new_pages(SIZE), 0, SIZE);
	struct end end;

	end_open(&end, 1, false);
	end.memory = pages + EDGE;
	end.mr = register_moved(end.pd, end.memory, SIZE - 2 * EDGE);
	return end;
}

static struct end requester_end(void)
{
	struct end end;

	MUST(!unsetenv(SETTING));
	end_open(&end, SIZE, false);
	return end;
}

static bool has_mapped(void)
{
	return count_lines("/proc/self/maps", MOVED_NAME);
}

/* The first requests take the ring. */
static void read_until_mapped(const struct connection *conn)
{
	double deadline = seconds_now() + 60;

	while (!has_mapped()) {
		MUST(seconds_now() < deadline);
		succeed(conn, IBV_WR_RDMA_READ, PAGE, 8);
	}
}

static uint64_t word_at(const struct end *end, size_t offset)
{
	return atomic_load((_Atomic uint64_t *)(end->memory + offset));
}

/* Writes 7s to the second page, and counts in the third. */
static void work_and_check(const struct connection *conn, int count)
{
	uint8_t *page = conn->end->memory + PAGE;

	memset(page, 7, PAGE);
	succeed(conn, IBV_WR_RDMA_WRITE, PAGE, PAGE);
	memset(page, 0, PAGE);
	succeed(conn, IBV_WR_RDMA_READ, PAGE, PAGE);
	MUST(is_all(page, PAGE, 7));
	for (int i = 0; i < count; i++) {
		succeed(conn, IBV_WR_ATOMIC_FETCH_AND_ADD, COUNTER, 8);
		MUST(word_at(conn->end, COUNTER) == (uint64_t)i);
	}
}

static void own(int socket, int peer_socket)
{
	struct end end = owner_end();

	connect_over(&end, peer_socket, 4);
	socket_barrier(peer_socket);
	deregister(end.mr);
	MUST(!is_moved(end.memory + PAGE));
	MUST(is_all(end.memory + PAGE, PAGE, 7) && word_at(&end, COUNTER) == 100);
}

/* The test stops the owner between the first two barriers, and continues it after the third. */
static void request_of_stopped(int socket, int peer_socket)
{
	struct connection conn;
	struct end end;

	deny_call(SYS_process_vm_readv);
	deny_call(SYS_process_vm_writev);
	end = requester_end();
	conn = connect_over(&end, peer_socket, 4);
	read_until_mapped(&conn);
	socket_barrier(socket);
	socket_barrier(socket);
	work_and_check(&conn, 100);
	socket_barrier(socket);
	socket_barrier(peer_socket);
}

static void request_as_stranger(int socket, int peer_socket)
{
	struct end end = requester_end();
	struct connection conn = connect_over(&end, peer_socket, 4);

	work_and_check(&conn, 100);
	MUST(!has_mapped());
	socket_barrier(peer_socket);
}

struct pair {
	struct child owner;
	struct child requester;
};

static struct pair pair_start(enum confinement confinement,
			      void (*owner)(int socket, int peer_socket),
			      void (*requester)(int socket, int peer_socket))
{
	struct pair pair;
	int sockets[2];

	MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
	pair.owner =
		child_start(confine_and_play, &(struct role){ owner, confinement, sockets[0], -1 });
	close(sockets[0]);
	pair.requester = child_start(confine_and_play,
				     &(struct role){ requester, confinement, sockets[1], -1 });
	close(sockets[1]);
	return pair;
}

static void pair_finish(struct pair pair)
{
	child_finish(pair.requester);
	child_finish(pair.owner);
}

/* Neither the owner nor the kernel can have done the work. */
static void reach_stopped_owner(enum confinement confinement)
{
	struct pair pair = pair_start(confinement, own, request_of_stopped);
	int status;

	socket_barrier(pair.requester.socket);
	MUST(!kill(-pair.owner.pid, SIGSTOP));
	MUST(waitpid(pair.owner.pid, &status, WUNTRACED) > 0 && WIFSTOPPED(status));
	socket_barrier(pair.requester.socket);
	socket_barrier(pair.requester.socket);
	MUST(!kill(-pair.owner.pid, SIGCONT));
	pair_finish(pair);
}

static void peer_works_alone(void)
{
	reach_stopped_owner(FREE);
}

static void peer_needs_no_right_to_trace(void)
{
	reach_stopped_owner(UNTRACEABLE);
}

static void peer_works_across_pid_namespaces(void)
{
	reach_stopped_owner(PID_NAMESPACE);
}

static void peer_of_unknown_user_gets_only_the_ring(void)
{
	pair_finish(pair_start(UNMAPPED_USER, own, request_as_stranger));
}

static void own_edges(int socket, int peer_socket)
{
	struct end end = owner_end();
	uint8_t *pages = end.memory - EDGE;

	connect_over(&end, peer_socket, 4);
	socket_barrier(peer_socket);
	MUST(is_all(pages, EDGE, 0) && is_all(pages + SIZE - EDGE, EDGE, 0));
	for (size_t i = 0; i < end.mr->length; i++)
		MUST(end.memory[i] == 1 + i % 251);
	deregister(end.mr);
	socket_barrier(peer_socket);
	socket_barrier(peer_socket);
}

/* Some requests lie in the moved pages, some outside, and some across each border. */
static void request_across_edges(int socket, int peer_socket)
{
	struct end end = requester_end();
	struct connection conn = connect_over(&end, peer_socket, 4);
	double deadline = seconds_now() + 60;
	size_t length = SIZE - 2 * EDGE;

	read_until_mapped(&conn);
	for (size_t i = 0; i < length; i++)
		end.memory[i] = 1 + i % 251;
	for (size_t at = 0; at < length; at += 1000)
		succeed(&conn, IBV_WR_RDMA_WRITE, at, min(1000, length - at));
	socket_barrier(peer_socket);
	socket_barrier(peer_socket);
	post_work(&conn, IBV_WR_RDMA_WRITE, PAGE, 8);
	MUST(next_completion(&end).status == IBV_WC_REM_ACCESS_ERR);
	while (has_mapped())
		MUST(seconds_now() < deadline);
	socket_barrier(peer_socket);
}

static void peer_reaches_partial_pages_and_lets_go(void)
{
	pair_finish(pair_start(FREE, own_edges, request_across_edges));
}

/* Its second connection is to a context that takes the ring, so the responder does those. */
static void own_counter(int socket, int peer_socket)
{
	struct end end = owner_end(), ring_end;
	struct connection through_ring = { .end = &ring_end };
	struct ibv_qp *target = qp_make(&end, IBV_QPT_RC, 4);

	MUST(!setenv("ANYVERBS_SOFT_DIRECT", "off", 1));
	ring_end = requester_end();
	through_ring.qp = qp_make(&ring_end, IBV_QPT_RC, 4);
	through_ring.peer = (struct qp_address){ 0, end.mr->rkey, (uintptr_t)end.memory };
	qp_connect(&end, target, through_ring.qp->qp_num);
	qp_connect(&ring_end, through_ring.qp, target->qp_num);
	connect_over(&end, peer_socket, 4);
	socket_barrier(peer_socket);
	for (int i = 0; i < ADDITIONS; i++) {
		struct ibv_wc wc;

		post_work(&through_ring, IBV_WR_ATOMIC_FETCH_AND_ADD, COUNTER, 8);
		while (!ibv_poll_cq(ring_end.cq, 1, &wc))
			MUST(!ibv_poll_cq(end.cq, 1, &wc));
		MUST(!wc.status);
	}
	socket_send(peer_socket, "", 1);
	socket_receive(peer_socket, end.memory, 8);
	MUST(word_at(&end, COUNTER) == ADDITIONS + word_at(&end, 0));
}

static void add_meanwhile(int socket, int peer_socket)
{
	struct end end = requester_end();
	struct connection conn = connect_over(&end, peer_socket, 4);
	uint64_t count = 0;
	char done;

	read_until_mapped(&conn);
	socket_barrier(peer_socket);
	while (++count % 1024 || recv(peer_socket, &done, 1, MSG_DONTWAIT) < 0)
		succeed(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, COUNTER, 8);
	count--;
	socket_send(peer_socket, &count, sizeof(count));
}

static void peer_and_responder_add_atomically(void)
{
	pair_finish(pair_start(FREE, own_counter, add_meanwhile));
}

static void own_and_replace(int socket, int peer_socket)
{
	struct end end = owner_end();
	uint8_t *pages = end.memory - EDGE;

	connect_over(&end, peer_socket, 4);
	socket_barrier(peer_socket);
	MUST(mmap(pages, SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
	     pages);
	socket_barrier(peer_socket);
	socket_barrier(peer_socket);
	deregister(end.mr);
	MUST(is_all(pages, SIZE, 0) && nothing_is_moved());
}

static void request_of_replaced(int socket, int peer_socket)
{
	struct end end = requester_end();
	struct connection conn = connect_over(&end, peer_socket, 4);

	read_until_mapped(&conn);
	socket_barrier(peer_socket);
	socket_barrier(peer_socket);
	work_and_check(&conn, 1);
	socket_barrier(peer_socket);
}

/* As on a card, which has pinned them. */
static void peer_keeps_to_the_registered_pages(void)
{
	pair_finish(pair_start(FREE, own_and_replace, request_of_replaced));
}

const struct test peer_tests[] = {
	TEST(peer_works_alone),
	TEST(peer_needs_no_right_to_trace),
	TEST(peer_works_across_pid_namespaces),
	TEST(peer_of_unknown_user_gets_only_the_ring),
	TEST(peer_reaches_partial_pages_and_lets_go),
	TEST(peer_and_responder_add_atomically),
	TEST(peer_keeps_to_the_registered_pages),
	{ 0 },
};
