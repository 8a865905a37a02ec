// SPDX-License-Identifier: BSD-2-Clause
/* What strikes in the middle of a long message. Stopping a process holds the message there. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "tests/soft/inject.h"
#include "tests/soft/rig.h"

#define LENGTH (2 << 20)
/* Not a multiple of any packet's size, so that a byte in the wrong place shows. */
#define PERIOD 251

static void fill(const struct end *end)
{
	for (size_t i = 0; i < end->size; i++)
		end->memory[i] = i % PERIOD;
}

static bool is_filled(const struct end *end)
{
	for (size_t i = 0; i < end->size; i++)
		if (end->memory[i] != i % PERIOD)
			return false;
	return true;
}

struct side {
	enum ibv_wr_opcode opcode;
	bool requests;
	int socket; /* to the other side */
};

static void run_side(int socket, void *argument)
{
	const struct side *side = argument;
	bool source = side->requests != (side->opcode == IBV_WR_RDMA_READ);
	struct connection conn;
	struct end end;

	/* Else the requester would copy all of a read or write by itself. */
	setenv("ANYVERBS_SOFT_DIRECT", "off", 1);
	end_open(&end, LENGTH, false);
	if (source)
		fill(&end);
	conn = connect_over(&end, side->socket, 4);
	if (!side->requests && side->opcode == IBV_WR_SEND)
		post_receive(&conn, 0, LENGTH);
	socket_send(socket, &conn.qp->qp_num, sizeof(conn.qp->qp_num));
	if (side->requests) {
		socket_barrier(socket);
		socket_barrier(socket);
		post_work(&conn, side->opcode, 0, LENGTH);
		socket_barrier(socket);
	}
	if (side->requests || side->opcode == IBV_WR_SEND)
		MUST(next_completion(&end).status == IBV_WC_SUCCESS);
	socket_barrier(side->socket);
	MUST(is_filled(&end));
}

static void stop(struct child child)
{
	MUST(!kill(child.pid, SIGSTOP) && waitpid(child.pid, NULL, WUNTRACED) == child.pid);
}

/* The port comes up before its next request can leave, so no retries run out on a slow machine. */
static void flap_mid_message(enum ibv_wr_opcode opcode, bool at_requester)
{
	struct child requester, responder;
	uint32_t requester_qp, responder_qp;
	int sockets[2];

	MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	requester = child_start(run_side, &(struct side){ opcode, true, sockets[0] });
	responder = child_start(run_side, &(struct side){ opcode, false, sockets[1] });
	close(sockets[0]);
	close(sockets[1]);
	socket_receive(requester.socket, &requester_qp, sizeof(requester_qp));
	socket_receive(responder.socket, &responder_qp, sizeof(responder_qp));
	socket_barrier(requester.socket);
	stop(responder);
	socket_barrier(requester.socket);
	socket_barrier(requester.socket);
	/* The ring is full of the message's first part. */
	if (at_requester) {
		inject_faults(requester_qp, "port=down,port=up@50ms");
		kill(responder.pid, SIGCONT);
	} else {
		stop(requester);
		kill(responder.pid, SIGCONT);
		inject_faults(responder_qp, "port=down,port=up@50ms");
		kill(requester.pid, SIGCONT);
	}
	child_finish(requester);
	child_finish(responder);
}

static void a_message_survives_either_port_flapping(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(opcodes); i++)
		flap_mid_message(opcodes[i / 2], i % 2);
}

/* A timer of the context stands for all that needs its lane, such as a peer on another host. */
static void long_copies_let_other_work_in(void **state)
{
	enum {
		SIZE = 16 << 20,
		WRITES = 64
	};
	struct ibv_send_wr writes[WRITES], *bad;
	struct connection conn;
	struct ibv_qp *target;
	struct ibv_sge sge;
	struct end end;
	char fault[32];

	end_open(&end, 2 * SIZE, *state);
	conn = (struct connection){ &end,
				    qp_make(&end, IBV_QPT_RC, WRITES),
				    { .rkey = end.mr->rkey,
				      .address = (uintptr_t)end.memory + SIZE } };
	target = qp_make(&end, IBV_QPT_RC, 1);
	qp_connect(&end, conn.qp, target->qp_num);
	qp_connect(&end, target, conn.qp->qp_num);
	memset(end.memory, 1, SIZE);
	succeed(&conn, IBV_WR_RDMA_WRITE, 0, SIZE);
	memset(end.memory, 2, SIZE);
	succeed(&conn, IBV_WR_RDMA_WRITE, 0, SIZE - 1);
	assert_true(is_all(end.memory + SIZE, SIZE - 1, 2) && end.memory[2 * SIZE - 1] == 1);

	sge = (struct ibv_sge){ (uintptr_t)end.memory, SIZE, end.mr->lkey };
	for (int i = 0; i < WRITES; i++)
		writes[i] =
			(struct ibv_send_wr){ .next = i + 1 < WRITES ? &writes[i + 1] : NULL,
					      .sg_list = &sge,
					      .num_sge = 1,
					      .opcode = IBV_WR_RDMA_WRITE,
					      .wr.rdma = { conn.peer.address, conn.peer.rkey } };
	writes[WRITES - 1].send_flags = IBV_SEND_SIGNALED;
	snprintf(fault, sizeof(fault), "qp=%u@2ms", conn.qp->qp_num);
	inject_faults(conn.qp->qp_num, fault);
	assert_int_equal(ibv_post_send(conn.qp, writes, &bad), 0);
	assert_int_equal(next_completion(&end).status, IBV_WC_WR_FLUSH_ERR);
	end_close(&end);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_message_survives_either_port_flapping),
		cmocka_unit_test_prestate(long_copies_let_other_work_in, NULL),
		cmocka_unit_test_prestate(long_copies_let_other_work_in, "in shared memory"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
