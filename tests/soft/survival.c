// SPDX-License-Identifier: BSD-2-Clause
/* Peers that are killed or stopped, forked children, and what is left behind. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/soft/rig.h"

#define MEMORY (1 << 20)
#define KILL_ROUNDS 6

struct scenario {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	bool shared;
	uint8_t *visible; /* the victim's memory, which we can still read when it is dead */
};

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	MUST(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void assert_nothing_left(int descriptors)
{
	assert_int_equal(count_lines("/proc/net/unix", "anyverbs"), 0);
	assert_int_equal(count_lines("/proc/self/maps", "memfd:"), 0);
	assert_int_equal(count_descriptors(), descriptors);
}

static void *kill_soon(void *argument)
{
	usleep(random() % 4000);
	kill(*(pid_t *)argument, SIGKILL);
	return NULL;
}

static void be_target(int socket, void *argument)
{
	const struct scenario *scenario = argument;
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, scenario->shared);
	if (scenario->visible) {
		end.memory = scenario->visible;
		end.mr = ibv_reg_mr(end.pd, end.memory, MEMORY, ALL_ACCESS);
	}
	memset(end.memory, 0x5a, MEMORY);
	conn = connect_over(&end, socket, 16);
	for (size_t i = 0; scenario->opcode == IBV_WR_SEND; i++) {
		post_receive(&conn, i % 2 * MEMORY / 2, scenario->length);
		next_completion(&end);
	}
	pause();
}

/* Sends and writes take turns between two buffers, so the last success is never overwritten. */
static void outlive_target(struct scenario *scenario)
{
	struct child child = child_start(be_target, scenario);
	bool fetch = scenario->opcode != IBV_WR_SEND && scenario->opcode != IBV_WR_RDMA_WRITE;
	size_t count = 0, offset;
	pthread_t killer;
	struct ibv_wc wc;
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, false);
	conn = connect_over(&end, child.socket, 16);
	pthread_create(&killer, NULL, kill_soon, &child.pid);
	for (;; count++) {
		offset = count % 2 * MEMORY / 2;
		memset(end.memory + offset, fetch ? 0 : (uint8_t)count, scenario->length);
		post_work(&conn, scenario->opcode, offset, scenario->length);
		wc = next_completion(&end);
		if (wc.status)
			break;
		if (scenario->opcode == IBV_WR_RDMA_READ)
			assert_true(is_all(end.memory + offset, scenario->length, 0x5a));
	}
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	assert_non_null(strstr(anyverbs_qp_last_error(conn.qp), "gone"));
	pthread_join(killer, NULL);
	child_kill(child);
	if (count-- && !fetch && scenario->visible)
		assert_true(is_all(scenario->visible + count % 2 * MEMORY / 2, scenario->length,
				   (uint8_t)count));
	end_close(&end);
}

static void killed_target(void **state)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };
	uint8_t *visible =
		mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int descriptors = count_descriptors();

	for (size_t i = 0; i < ARRAY_SIZE(opcodes) * 4 * KILL_ROUNDS; i++) {
		struct scenario scenario = { opcodes[i / 4 % 4], 8, i & 1, i & 1 ? NULL : visible };

		if (i & 2 && scenario.opcode != IBV_WR_ATOMIC_FETCH_AND_ADD)
			scenario.length = 400000;
		outlive_target(&scenario);
	}
	munmap(visible, MEMORY);
	assert_nothing_left(descriptors);
}

static void be_sender(int socket, void *argument)
{
	const struct scenario *scenario = argument;
	struct connection conn;
	struct end end;

	end_open(&end, scenario->length, false);
	conn = connect_over(&end, socket, 16);
	for (uint8_t count = 0;; count++) {
		memset(end.memory, count, scenario->shared ? 1 : scenario->length);
		post_work(&conn, scenario->opcode, 0, scenario->length);
		if (next_completion(&end).status)
			pause();
	}
}

/* The survivor only receives, so hardware would leave it waiting. */
static void killed_sender(void **state)
{
	int descriptors = count_descriptors();

	for (int round = 0; round < 4; round++) {
		struct scenario scenario = { IBV_WR_SEND, round % 2 ? 8 : 400000, false, NULL };
		struct child child = child_start(be_sender, &scenario);
		pthread_t killer;
		struct ibv_wc wc;
		struct connection conn;
		struct end end;

		end_open(&end, MEMORY, false);
		conn = connect_over(&end, child.socket, 16);
		pthread_create(&killer, NULL, kill_soon, &child.pid);
		for (uint8_t count = 0;; count++) {
			post_receive(&conn, 0, MEMORY);
			wc = next_completion(&end);
			if (wc.status)
				break;
			assert_int_equal(wc.byte_len, scenario.length);
			assert_true(is_all(end.memory, scenario.length, count));
		}
		assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		assert_non_null(strstr(anyverbs_qp_last_error(conn.qp), "died"));
		pthread_join(killer, NULL);
		child_kill(child);
		end_close(&end);
	}
	assert_nothing_left(descriptors);
}

static void stop(struct child child)
{
	int status;

	assert_false(kill(child.pid, SIGSTOP));
	assert_int_equal(waitpid(child.pid, &status, WUNTRACED), child.pid);
}

/* Far more than a ring holds, so they would wait for ever if they waited. */
static void send_datagrams(struct end *end, uint32_t qp_num)
{
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1, .grh.dgid = end->gid };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_qp *qp = qp_make(end, IBV_QPT_UD, 4);

	qp_connect(end, qp, 0);
	wr.wr.ud.ah = ibv_create_ah(end->pd, &address);
	wr.wr.ud.remote_qpn = qp_num;
	for (int i = 0; i < 2000; i++) {
		assert_false(ibv_post_send(qp, &wr, &bad));
		assert_int_equal(next_completion(end).qp_num, qp->qp_num);
	}
}

static void stopped_peer_stalls_only_its_own(void **state)
{
	struct scenario scenario = { IBV_WR_SEND, 400000, false, NULL };
	struct child stopped = child_start(be_target, &scenario);
	struct child running = child_start(be_target, &scenario);
	struct connection to_stopped, to_running;
	struct ibv_wc wc;
	struct end end;

	end_open(&end, MEMORY, false);
	to_stopped = connect_over(&end, stopped.socket, 16);
	to_running = connect_over(&end, running.socket, 16);
	stop(stopped);
	for (int i = 0; i < 4; i++)
		post_work(&to_stopped, IBV_WR_SEND, 0, scenario.length);
	for (int i = 0; i < 20; i++) {
		post_work(&to_running, IBV_WR_SEND, 0, scenario.length);
		wc = next_completion(&end);
		assert_true(!wc.status && wc.qp_num == to_running.qp->qp_num);
	}
	send_datagrams(&end, to_stopped.peer.qp_num);
	assert_false(kill(stopped.pid, SIGCONT));
	for (int i = 0; i < 4; i++) {
		wc = next_completion(&end);
		assert_true(!wc.status && wc.qp_num == to_stopped.qp->qp_num);
	}
	child_kill(stopped);
	child_kill(running);
	end_close(&end);
}

struct deregistration {
	struct ibv_mr *mr;
	int done[2];
};

static void *deregister(void *argument)
{
	struct deregistration *job = argument;

	MUST(!ibv_dereg_mr(job->mr));
	MUST(write(job->done[1], "", 1) == 1);
	return NULL;
}

/* Returns false if the writer happened to stop between two copies. */
static bool deregister_under_a_writer(int release_signal)
{
	struct scenario scenario = { IBV_WR_RDMA_WRITE, 16 << 20, true, NULL };
	struct child child = child_start(be_sender, &scenario);
	int said[2], error_fd = dup(STDERR_FILENO);
	char message[256] = "", expected[64];
	struct deregistration job;
	struct pollfd waits[2];
	pthread_t thread;
	struct end end;

	end_open(&end, scenario.length, true);
	connect_over(&end, child.socket, 16);
	while (__atomic_load_n(end.memory, __ATOMIC_RELAXED) < 3)
		usleep(1000);
	stop(child);
	job.mr = end.mr;
	MUST(!pipe(said) && !pipe(job.done));
	dup2(said[1], STDERR_FILENO);
	pthread_create(&thread, NULL, deregister, &job);
	waits[0] = (struct pollfd){ .fd = said[0], .events = POLLIN };
	waits[1] = (struct pollfd){ .fd = job.done[0], .events = POLLIN };
	poll(waits, 2, 60000);
	dup2(error_fd, STDERR_FILENO);
	if (!waits[1].revents) {
		assert_true(waits[0].revents && read(said[0], message, sizeof(message) - 1) > 0);
		snprintf(expected, sizeof(expected), "ibv_dereg_mr is waiting for process %d,",
			 child.pid);
		assert_non_null(strstr(message, expected));
		/* The rest of the context goes on working. */
		assert_false(ibv_dealloc_pd(ibv_alloc_pd(end.context)));
		assert_int_equal(poll(&waits[1], 1, 0), 0);
	}
	kill(child.pid, release_signal);
	pthread_join(thread, NULL);
	memset(end.memory, 0xee, end.size);
	usleep(50000);
	assert_true(is_all(end.memory, end.size, 0xee));
	child_kill(child);
	end_close(&end);
	for (int i = 0; i < 2; i++) {
		close(said[i]);
		close(job.done[i]);
	}
	close(error_fd);
	return message[0];
}

static void deregistration_waits_for_a_stopped_writer(void **state)
{
	for (int tries = 0; !deregister_under_a_writer(SIGCONT); tries++)
		assert_true(tries < 30);
	for (int tries = 0; !deregister_under_a_writer(SIGKILL); tries++)
		assert_true(tries < 30);
}

static void meddle_and_reopen(int socket, void *argument)
{
	const struct connection *inherited = argument;
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_SEND };
	struct connection conn;
	struct ibv_wc wc;
	struct end end;

	MUST(ibv_post_send(inherited->qp, &wr, &bad) == EPERM);
	MUST(strstr(anyverbs_last_error(), "fork"));
	MUST(!ibv_alloc_pd(inherited->end->context) && errno == EPERM);
	MUST(ibv_poll_cq(inherited->end->cq, 1, &wc) >= 0);
	MUST(!ibv_destroy_qp(inherited->qp) && !ibv_dereg_mr(inherited->end->mr));
	memset(inherited->end->memory, 0, MEMORY);
	end_close(inherited->end);

	end_open(&end, MEMORY, false);
	conn = connect_over(&end, socket, 4);
	for (int i = 0; i < 10; i++)
		succeed(&conn, IBV_WR_RDMA_READ, 0, 100);
	MUST(is_all(end.memory, 100, 7));
	end_close(&end);
}

static void forked_child_cannot_disturb(void **state)
{
	struct scenario scenario = { IBV_WR_SEND, 100, false, NULL };
	struct child peer = child_start(be_target, &scenario), child;
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, false);
	conn = connect_over(&end, peer.socket, 16);
	memset(end.memory, 7, MEMORY);
	post_work(&conn, IBV_WR_SEND, 0, 100);
	child = child_start(meddle_and_reopen, &conn);
	connect_over(&end, child.socket, 4);
	child_finish(child);
	assert_int_equal(next_completion(&end).status, IBV_WC_SUCCESS);
	succeed(&conn, IBV_WR_SEND, 0, 100);
	succeed(&conn, IBV_WR_RDMA_WRITE, 0, 100);
	child_kill(peer);
	end_close(&end);
}

static void fork_a_child(int socket, void *argument)
{
	struct end end;
	char byte;

	end_open(&end, MEMORY, false);
	connect_over(&end, socket, 4);
	if (fork())
		pause();
	socket_barrier(socket);
	/* Until the test closes its end. */
	MUST(read(socket, &byte, 1) <= 0);
}

static void child_does_not_hide_a_death(void **state)
{
	struct child child = child_start(fork_a_child, NULL);
	int keep = dup(child.socket);
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, false);
	conn = connect_over(&end, child.socket, 4);
	socket_barrier(child.socket);
	child_kill(child);
	post_work(&conn, IBV_WR_SEND, 0, 8);
	assert_int_equal(next_completion(&end).status, IBV_WC_RETRY_EXC_ERR);
	close(keep);
	end_close(&end);
}

/* Until the peer's directory has come, and its region, of a file with @name, is mapped. */
static void warm_up(const struct connection *conn, const char *name)
{
	int inherited = count_lines("/proc/self/maps", name);

	for (int i = 0; count_lines("/proc/self/maps", name) == inherited; i++) {
		MUST(i < 100000);
		succeed(conn, IBV_WR_RDMA_WRITE, 0, 8);
	}
}

static void write_without_the_kernel(int socket, void *argument)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
		/* For the lock, should the service thread hold it. */
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_yield, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, false);
	conn = connect_over(&end, socket, 4);
	warm_up(&conn, argument);
	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		    &(struct sock_fprog){ ARRAY_SIZE(rules), rules }));
	memset(end.memory, 9, 4096);
	for (int i = 0; i < 1000; i++) {
		succeed(&conn, IBV_WR_RDMA_WRITE, 0, 4096);
		succeed(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, 8192, 8);
		succeed(&conn, IBV_WR_RDMA_READ, 16384, 4096);
	}
	syscall(SYS_exit_group, 0);
}

static void expect_no_system_call(struct end *end, char *name)
{
	struct child child = child_start(write_without_the_kernel, name);

	connect_over(end, child.socket, 4);
	child_finish(child);
	assert_true(is_all(end->memory, 4096, 9));
	assert_int_equal(*(uint64_t *)(end->memory + 8192), 1000);
}

static void shared_memory_takes_no_system_call(void **state)
{
	struct end end, allocated;
	struct ibv_buf *buffer;

	end_open(&end, MEMORY, true);
	expect_no_system_call(&end, "memfd:rig");

	allocated = end;
	allocated.memory = ibv_alloc_buf(end.pd, MEMORY, &buffer);
	assert_non_null(allocated.memory);
	allocated.mr = ibv_reg_buf_mr(end.pd, buffer, allocated.memory, MEMORY, ALL_ACCESS);
	assert_non_null(allocated.mr);
	expect_no_system_call(&allocated, "memfd:anyverbs-buf");
	end_close(&end);
}

/* The peer's comes with the set-up's last descriptor, which is closed under the lanes' lock. */
static void wait_for_directory(const struct end *end)
{
	double deadline = seconds_now() + 60;

	while (count_lines("/proc/self/maps", "anyverbs-directory") < 2)
		MUST(seconds_now() < deadline);
	MUST(!ibv_dealloc_pd(ibv_alloc_pd(end->context)));
}

static void register_again_and_again(int socket, void *argument)
{
	struct connection conn;
	struct end end;
	int descriptors;

	end_open(&end, 4096, false);
	conn = connect_over(&end, socket, 4);
	/* With the peer's write, this shows that both rings have been accepted. */
	succeed(&conn, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 8);
	socket_barrier(socket);
	wait_for_directory(&end);
	descriptors = count_descriptors();
	for (int i = 0; i < 100; i++) {
		int fd = memfd_create("rig", MFD_CLOEXEC | MFD_ALLOW_SEALING);
		struct ibv_mr *mr;

		MUST(!ftruncate(fd, 4096) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
		mr = ibv_reg_dmabuf_mr(end.pd, 0, 4096, 0, fd, ALL_ACCESS);
		MUST(mr);
		close(fd);
		socket_send(socket, &mr->rkey, sizeof(mr->rkey));
		socket_barrier(socket);
		MUST(!ibv_dereg_mr(mr));
	}
	MUST(count_descriptors() == descriptors && !count_lines("/proc/self/maps", "memfd:rig"));
	socket_barrier(socket);
}

static void mappings_end_with_their_regions(void **state)
{
	struct child child = child_start(register_again_and_again, NULL);
	struct connection conn;
	struct end end;

	end_open(&end, 4096, false);
	conn = connect_over(&end, child.socket, 4);
	succeed(&conn, IBV_WR_RDMA_WRITE, 0, 8);
	socket_barrier(child.socket);
	conn.peer.address = 0;
	for (int i = 0; i < 100; i++) {
		socket_receive(child.socket, &conn.peer.rkey, sizeof(conn.peer.rkey));
		warm_up(&conn, "memfd:rig");
		socket_barrier(child.socket);
		for (int waits = 0; count_lines("/proc/self/maps", "memfd:rig"); waits++) {
			assert_true(waits < 60000);
			usleep(1000);
		}
	}
	socket_barrier(child.socket);
	child_finish(child);
	end_close(&end);
}

static void unmap_and_wait(int socket, void *argument)
{
	struct end end;

	end_open(&end, MEMORY, false);
	connect_over(&end, socket, 4);
	socket_barrier(socket);
	MUST(!mprotect(end.memory, MEMORY, PROT_NONE));
	socket_barrier(socket);
	socket_barrier(socket);
}

/* Nothing is pinned, so a peer can aim at memory that has gone. That must not kill its owner. */
static void lost_memory_is_an_error(void **state)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct child child = child_start(unmap_and_wait, NULL);
		struct connection conn;
		struct end end;

		end_open(&end, MEMORY, false);
		conn = connect_over(&end, child.socket, 4);
		succeed(&conn, opcodes[i], 0, 8);
		socket_barrier(child.socket);
		socket_barrier(child.socket);
		post_work(&conn, opcodes[i], 0, 8);
		assert_int_equal(next_completion(&end).status, IBV_WC_REM_ACCESS_ERR);
		socket_barrier(child.socket);
		child_finish(child);
		end_close(&end);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(killed_target),
		cmocka_unit_test(killed_sender),
		cmocka_unit_test(stopped_peer_stalls_only_its_own),
		cmocka_unit_test(deregistration_waits_for_a_stopped_writer),
		cmocka_unit_test(forked_child_cannot_disturb),
		cmocka_unit_test(child_does_not_hide_a_death),
		cmocka_unit_test(shared_memory_takes_no_system_call),
		cmocka_unit_test(mappings_end_with_their_regions),
		cmocka_unit_test(lost_memory_is_an_error),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
