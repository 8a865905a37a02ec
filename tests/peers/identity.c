// SPDX-License-Identifier: BSD-2-Clause
/* Bytes reach the program that registered the memory and no other, whatever becomes of its ids. */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/peers/peers.h"

#define STRANGERS_BYTE 0x77

static struct child target, stranger;
static uint8_t *region;
static bool peer_pid_is_own;

/* As gVisor's long did. */
int getsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen)
{
	int result = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);

	if (!result && peer_pid_is_own && level == SOL_SOCKET && optname == SO_PEERCRED)
		((struct ucred *)optval)->pid = getpid();
	return result;
}

/* Has memory of its own where the region was, between two barriers. */
static void be_stranger(int socket, void *memory)
{
	memset(memory, STRANGERS_BYTE, MEMORY);
	socket_barrier(socket);
	socket_barrier(socket);
	MUST(is_all(memory, MEMORY, STRANGERS_BYTE));
}

/* Far from where the kernel or a sanitizer maps anything. */
static void *map_fixed(void)
{
	void *address = (void *)0x30000000;

	MUST(mmap(address, MEMORY, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == address);
	return address;
}

int be_successor(int socket)
{
	be_stranger(socket, map_fixed());
	return 0;
}

static void exec_when_told(int socket, void *argument)
{
	struct end end;

	end_open_at(&end, map_fixed(), MEMORY);
	connect_over(&end, socket, 4);
	socket_barrier(socket);
	MUST(dup2(socket, STDIN_FILENO) == STDIN_FILENO);
	MUST(!execl("/proc/self/exe", "peers", "successor", NULL));
}

static void let_target_exec(pid_t task)
{
	socket_barrier(target.socket);
	socket_barrier(target.socket);
	stranger = target;
}

/* The stranger comes when the requester has made its checks, and has yet to enter the kernel. */
static void meet_stranger(enum ibv_wr_opcode opcode, void (*arrange)(pid_t task))
{
	struct connection conn;
	struct end end;

	kernel_copies = 0;
	end_open(&end, MEMORY, false);
	conn = connect_over(&end, target.socket, 4);
	write_until(&conn, has_copied_by_kernel);
	before_copy = arrange;
	post_work(&conn, opcode, 0, MEMORY);
	MUST(!before_copy && next_completion(&end).status == IBV_WC_RETRY_EXC_ERR);
	MUST(is_all(end.memory, MEMORY, 0));
	socket_barrier(stranger.socket);
	child_finish(stranger);
	end_close(&end);
}

static void successor_is_not_reached(void **state)
{
	target = child_start(exec_when_told, NULL);
	meet_stranger(IBV_WR_RDMA_WRITE, let_target_exec);
	target = child_start(exec_when_told, NULL);
	meet_stranger(IBV_WR_RDMA_READ, let_target_exec);
}

static void serve_region(int socket, void *memory)
{
	struct end end;

	end_open_at(&end, memory, MEMORY);
	connect_over(&end, socket, 4);
	socket_barrier(socket);
}

/* Becomes the stranger, with the id that it is told: a twin of the target but for the context. */
static void fork_with_id(int socket, void *argument)
{
	FILE *last = MUST(fopen("/proc/sys/kernel/ns_last_pid", "we"));
	pid_t wanted, pid;
	int status;

	socket_receive(socket, &wanted, sizeof(wanted));
	MUST(fprintf(last, "%d", wanted - 1) > 0 && !fclose(last));
	pid = fork();
	if (pid) {
		MUST(waitpid(pid, &status, 0) == pid && !status);
		return;
	}
	MUST(getpid() == wanted);
	be_stranger(socket, region);
}

static void give_id_away(pid_t task)
{
	child_kill(target);
	/* A thread's id is freed a moment after its process can be waited for. */
	for (double deadline = seconds_now() + 60; !kill(task, 0); sched_yield())
		MUST(seconds_now() < deadline);
	socket_send(stranger.socket, &task, sizeof(task));
	socket_barrier(stranger.socket);
}

static void reuse_ids(int socket, void *argument)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

	MUST(!mount("proc", "/proc", "proc", 0, NULL));
	region = map_file(-1, MEMORY);
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		stranger = child_start(fork_with_id, NULL);
		target = child_start(serve_region, region);
		meet_stranger(opcodes[i], give_id_away);
	}
}

static void reuse_ids_in_a_namespace(int socket, void *argument)
{
	MUST(!unshare(CLONE_NEWPID | CLONE_NEWNS));
	in_child(reuse_ids, NULL);
}

static void process_with_a_reused_id_is_not_reached(void **state)
{
	in_child(reuse_ids_in_a_namespace, NULL);
}

static void expect_writes(int socket, void *shared)
{
	struct end end;

	MUST(!munmap(region, MEMORY));
	MUST(mmap(region, MEMORY, READ_WRITE,
		  MAP_FIXED | (shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS),
		  shared ? sealed_memfd(MEMORY) : -1, 0) == region);
	end_open_at(&end, region, MEMORY);
	connect_over(&end, socket, 4);
	socket_barrier(socket);
	MUST(is_all(region, 100, 1));
}

/* The requester has memory of its own at the region's address. */
static void mistaken_pid_does_not_reach_the_requester(void **state)
{
	region = map_file(-1, MEMORY);
	peer_pid_is_own = true;
	for (int shared = 0; shared < 2; shared++) {
		struct child child = child_start(expect_writes, shared ? &child : NULL);
		struct connection conn;
		struct end end;

		end_open(&end, MEMORY, false);
		conn = connect_over(&end, child.socket, 4);
		memset(end.memory, 1, MEMORY);
		for (int i = 0; i < 100; i++)
			succeed(&conn, IBV_WR_RDMA_WRITE, i, 1);
		assert_true(is_all(region, MEMORY, 0));
		socket_barrier(child.socket);
		child_finish(child);
		end_close(&end);
	}
	peer_pid_is_own = false;
}

static void exchange_sends(struct end *end, int socket, bool first)
{
	struct connection conn = { .end = end, .qp = qp_make(end, IBV_QPT_RC, 4) };

	socket_send(socket, &conn.qp->qp_num, sizeof(conn.qp->qp_num));
	socket_receive(socket, &conn.peer.qp_num, sizeof(conn.peer.qp_num));
	if (!first)
		socket_barrier(socket);
	qp_connect(end, conn.qp, conn.peer.qp_num);
	if (first)
		socket_barrier(socket);
	post_receive(&conn, 0, 8);
	post_work(&conn, IBV_WR_SEND, 8, 8);
	MUST(!next_completion(end).status && !next_completion(end).status);
	socket_barrier(socket);
}

struct daemon {
	uid_t uid; /* which it takes once the device is open */
	bool first;
	bool own_pids;
	int socket;
};

static void open_and_drop(int socket, void *argument)
{
	const struct daemon *daemon = argument;
	struct end end;

	end_open(&end, MEMORY, false);
	MUST(!setuid(daemon->uid));
	exchange_sends(&end, daemon->socket, daemon->first);
}

static void be_daemon(int socket, void *argument)
{
	MUST(!((struct daemon *)argument)->own_pids || !unshare(CLONE_NEWPID));
	in_child(open_and_drop, argument);
}

static void peers_may_change_user(void **state)
{
	const uid_t others[] = { 0, 4242, 4243 };

	if (!can_change_user())
		skip();
	for (size_t i = 0; i < 4 * ARRAY_SIZE(others); i++) {
		struct daemon one = { 4242, i & 1, i & 2, -1 };
		struct daemon other = { others[i / 4], !one.first, one.own_pids, -1 };
		struct child child;
		int sockets[2];

		assert_false(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
		one.socket = sockets[0];
		other.socket = sockets[1];
		child = child_start(be_daemon, &one);
		in_child(be_daemon, &other);
		child_finish(child);
		close(sockets[0]);
		close(sockets[1]);
	}
}

static void *outlive_main_thread(void *argument)
{
	int socket = (int)(intptr_t)argument;
	struct end end;

	for (double deadline = seconds_now() + 60; !count_lines("/proc/self/status", "zombie");)
		MUST(seconds_now() < deadline);
	end_open(&end, MEMORY, false);
	connect_over(&end, socket, 4);
	socket_barrier(socket);
	_exit(!is_all(end.memory, 8, 1));
}

static void end_main_thread(int socket, void *argument)
{
	pthread_t thread;

	MUST(!pthread_create(&thread, NULL, outlive_main_thread, (void *)(intptr_t)socket));
	syscall(SYS_exit, 0);
}

static void target_without_a_main_thread_is_reached(void **state)
{
	struct child child = child_start(end_main_thread, NULL);
	struct connection conn;
	struct end end;

	kernel_copies = 0;
	end_open(&end, MEMORY, false);
	memset(end.memory, 1, 8);
	conn = connect_over(&end, child.socket, 4);
	write_until(&conn, has_copied_by_kernel);
	socket_barrier(child.socket);
	child_finish(child);
	end_close(&end);
}

static int count_service_threads(void)
{
	DIR *folder = MUST(opendir("/proc/self/task"));
	const struct dirent *entry;
	char path[300];
	int count = 0;

	while ((entry = readdir(folder))) {
		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);
		count += entry->d_name[0] != '.' && count_lines(path, "anyverbs-");
	}
	closedir(folder);
	return count;
}

static void open_on_one_processor(int socket, void *argument)
{
	cpu_set_t one;
	struct end end;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	/* A new thread of this policy does not preempt its maker. */
	MUST(!sched_setaffinity(0, sizeof(one), &one) &&
	     !sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 }));
	for (int i = 1; i <= 20; i++) {
		end_open(&end, 4096, false);
		MUST(count_service_threads() == i);
	}
}

/*
 * A thread that is starting holds the lock of AddressSanitizer's allocator, which a fork() just
 * after ibv_open_device() would leave locked in the child. The thread names itself after that.
 */
static void open_returns_once_its_thread_has_started(void **state)
{
	in_child(open_on_one_processor, NULL);
}

int identity_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(successor_is_not_reached),
		cmocka_unit_test(process_with_a_reused_id_is_not_reached),
		cmocka_unit_test(mistaken_pid_does_not_reach_the_requester),
		cmocka_unit_test(peers_may_change_user),
		cmocka_unit_test(target_without_a_main_thread_is_reached),
		cmocka_unit_test(open_returns_once_its_thread_has_started),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
