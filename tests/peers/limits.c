// SPDX-License-Identifier: BSD-2-Clause
/* Processes that lack descriptors, receives, a call or /proc, or that may write no file. */
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/resource.h>

#include "providers/soft/abi/ring.h"
#include "tests/peers/peers.h"

#define DESCRIPTORS 64

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	MUST(!getrlimit(resource, &limit));
	limit.rlim_cur = value;
	MUST(!setrlimit(resource, &limit));
}

struct shortage {
	int spare;
	bool other_user;
};

/* It frees descriptors only once the library has said that it lacks them. */
static void accept_when_short(int socket, void *argument)
{
	const struct shortage *shortage = argument;
	int taken[DESCRIPTORS], count = 0, log[2], standard_error = dup(STDERR_FILENO);
	struct connection conn;
	char said[256] = "";
	struct end end;

	MUST(!pipe(log));
	end_open(&end, MEMORY, false);
	conn = (struct connection){ .end = &end, .qp = qp_make(&end, IBV_QPT_RC, 4) };
	socket_send(socket, &conn.qp->qp_num, sizeof(uint32_t));
	socket_receive(socket, &conn.peer.qp_num, sizeof(uint32_t));
	set_limit(RLIMIT_NOFILE, DESCRIPTORS);
	while ((taken[count] = dup(socket)) >= 0)
		count++;
	for (int i = 0; i < shortage->spare && count; i++)
		close(taken[--count]);
	dup2(log[1], STDERR_FILENO);
	socket_barrier(socket);
	poll(&(struct pollfd){ .fd = log[0], .events = POLLIN }, 1, 30000);
	dup2(standard_error, STDERR_FILENO);
	close(log[1]);
	MUST(read(log[0], said, sizeof(said) - 1) > 0 && strstr(said, "Too many open files"));
	while (count)
		close(taken[--count]);
	qp_connect(&end, conn.qp, conn.peer.qp_num);
	post_receive(&conn, 0, 8);
	socket_barrier(socket);
	MUST(next_completion(&end).status == IBV_WC_SUCCESS);
	socket_barrier(socket);
}

static void connect_to_short_peer(int socket, void *argument)
{
	struct child child = child_start(accept_when_short, argument);
	struct connection conn;
	struct end end;

	MUST(!((struct shortage *)argument)->other_user || !setuid(4242));
	end_open(&end, MEMORY, false);
	conn = (struct connection){ .end = &end, .qp = qp_make(&end, IBV_QPT_RC, 4) };
	socket_send(child.socket, &conn.qp->qp_num, sizeof(uint32_t));
	socket_receive(child.socket, &conn.peer.qp_num, sizeof(uint32_t));
	socket_barrier(child.socket);
	qp_connect(&end, conn.qp, conn.peer.qp_num);
	socket_barrier(child.socket);
	succeed(&conn, IBV_WR_SEND, 0, 8);
	socket_barrier(child.socket);
	child_finish(child);
}

/* One for the socket, one for the ring, and one to ask who holds another user's number. */
static void peer_waits_for_a_descriptor(void **state)
{
	in_child(connect_to_short_peer, &(struct shortage){ 0, false });
	in_child(connect_to_short_peer, &(struct shortage){ 1, false });
	if (!can_change_user())
		skip();
	in_child(connect_to_short_peer, &(struct shortage){ 2, true });
}

static void connect_ends(struct end *one, struct end *other, struct connection *there,
			 struct connection *back)
{
	*there = (struct connection){ one, qp_make(one, IBV_QPT_RC, 4), { 0 } };
	*back = (struct connection){ other, qp_make(other, IBV_QPT_RC, 4), { 0 } };
	there->peer =
		(struct qp_address){ back->qp->qp_num, other->mr->rkey, (uintptr_t)other->memory };
	qp_connect(one, there->qp, back->qp->qp_num);
	qp_connect(other, back->qp, there->qp->qp_num);
}

/* Each kind of work, between two ends of this process. */
static void work_between(struct end *one, struct end *other, void (*once_connected)(void))
{
	struct connection there, back;

	connect_ends(one, other, &there, &back);
	if (once_connected)
		once_connected();
	for (int i = 1; i < 10; i++) {
		memset(one->memory, i, MEMORY);
		succeed(&there, IBV_WR_RDMA_WRITE, 0, MEMORY);
		memset(one->memory, 0, MEMORY);
		succeed(&there, IBV_WR_RDMA_READ, 0, MEMORY);
		MUST(is_all(one->memory, MEMORY, i) && is_all(other->memory, MEMORY, i));
		succeed(&there, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
		post_receive(&back, 0, MEMORY);
		succeed(&there, IBV_WR_SEND, 0, MEMORY);
		MUST(!next_completion(other).status && is_all(other->memory, MEMORY, i));
	}
}

static void open_and_work(void (*once_connected)(void))
{
	struct end one, other;

	end_open(&one, MEMORY, false);
	end_open(&other, MEMORY, true);
	work_between(&one, &other, once_connected);
}

static void forbid_files(void)
{
	set_limit(RLIMIT_FSIZE, 0);
}

static void work_with_no_file_size(int socket, void *argument)
{
	struct ibv_qp_attr attr;
	struct ibv_buf *buffer;
	struct end end, other;
	struct ibv_qp *qp;

	setenv("ANYVERBS_SOFT_DIRECT", "off", 1);
	end_open(&end, MEMORY, false);
	end_open(&other, MEMORY, false);
	open_and_work(forbid_files);
	MUST(!ibv_alloc_buf(end.pd, 4096, &buffer) && errno == EFBIG);
	qp = qp_make(&end, IBV_QPT_RC, 1);
	attr = setup_attr(
		(struct ibv_ah_attr){ .is_global = 1, .port_num = 1, .grh.dgid = end.gid },
		qp_make(&other, IBV_QPT_RC, 1)->qp_num);
	attr.qp_state = IBV_QPS_INIT;
	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				   IBV_QP_MIN_RNR_TIMER) == EFBIG);
}

/* Room for a ring, and not for a directory. */
static void work_with_small_files(int socket, void *argument)
{
	set_limit(RLIMIT_FSIZE, 1 << 20);
	open_and_work(NULL);
}

static void file_size_limit_raises_no_signal(void **state)
{
	in_child(work_with_small_files, NULL);
	in_child(work_with_no_file_size, NULL);
}

static void work_under_a_killing_filter(int socket, void *argument)
{
	setenv("ANYVERBS_SOFT_DIRECT", "off", 1);
	filter_call(SYS_process_vm_readv, SECCOMP_RET_KILL_PROCESS);
	filter_call(SYS_process_vm_writev, SECCOMP_RET_KILL_PROCESS);
	open_and_work(NULL);
}

static void without_direct_access_process_vm_is_never_called(void **state)
{
	in_child(work_under_a_killing_filter, NULL);
}

static void send_to_group(struct end *sender, struct end *member)
{
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct ibv_ah_attr path = { .is_global = 1, .port_num = 1, .grh.dgid = group };
	struct connection from = { sender, qp_make(sender, IBV_QPT_UD, 4), { 0 } };
	struct connection to = { member, qp_make(member, IBV_QPT_UD, 4), { 0 } };
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_SEND };

	qp_connect(sender, from.qp, 0);
	qp_connect(member, to.qp, 0);
	MUST(!ibv_attach_mcast(to.qp, &group, 0));
	post_receive(&to, 0, 64);
	wr.wr.ud.ah = MUST(ibv_create_ah(sender->pd, &path));
	wr.wr.ud.remote_qpn = 0xffffff;
	wr.wr.ud.remote_qkey = 1U << 31;
	MUST(!ibv_post_send(from.qp, &wr, &bad) && !next_completion(member).status);
}

static void work_without_proc(int socket, void *argument)
{
	struct end one, other;

	end_open(&one, MEMORY, false);
	end_open(&other, MEMORY, true);
	MUST(!chroot("/var/tmp") && !chdir("/"));
	one.mr = MUST(ibv_reg_mr(one.pd, one.memory, MEMORY, ALL_ACCESS));
	work_between(&one, &other, NULL);
	send_to_group(&one, &other);
	MUST(!mprotect(one.memory + MEMORY / 2, MEMORY / 2, PROT_READ));
	MUST(!ibv_reg_mr(one.pd, one.memory, MEMORY, ALL_ACCESS) && errno == EFAULT);
}

static void everything_works_after_chroot(void **state)
{
	in_child(work_without_proc, NULL);
}

/* Every second entry of the ring has last held the second packet of a long message. */
static void short_send_is_resent_from_its_start(void **state)
{
	struct connection there, back;
	struct end one, other;

	end_open(&one, MEMORY, false);
	end_open(&other, MEMORY, false);
	connect_ends(&one, &other, &there, &back);
	for (int i = 0; i < RING_ENTRIES; i++) {
		post_receive(&back, 0, MEMORY);
		succeed(&there, IBV_WR_SEND, 0, MEMORY);
		assert_false(next_completion(&other).status);
	}
	for (int i = 1; i <= 16; i++) {
		struct ibv_wc wc;

		memset(one.memory, i, 8);
		post_work(&there, IBV_WR_SEND, 0, 8);
		/* A control verb first takes what has arrived, which here finds no receive. */
		assert_false(ibv_dealloc_pd(ibv_alloc_pd(other.context)));
		post_receive(&back, 0, MEMORY);
		assert_false(next_completion(&one).status);
		wc = next_completion(&other);
		assert_true(!wc.status && wc.byte_len == 8 && is_all(other.memory, 8, i));
		/* That took two entries, so this makes the next begin at the other kind. */
		post_receive(&back, 0, MEMORY);
		succeed(&there, IBV_WR_SEND, 0, 8);
		assert_false(next_completion(&other).status);
	}
	end_close(&one);
	end_close(&other);
}

int limits_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(peer_waits_for_a_descriptor),
		cmocka_unit_test(file_size_limit_raises_no_signal),
		cmocka_unit_test(without_direct_access_process_vm_is_never_called),
		cmocka_unit_test(everything_works_after_chroot),
		cmocka_unit_test(short_send_is_resent_from_its_start),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
