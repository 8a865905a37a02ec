// SPDX-License-Identifier: BSD-2-Clause
/*
 * Under memcheck: bytes that have arrived are defined, the rest stay as they were, and sending
 * undefined bytes is no error. The peer runs without valgrind, and so would copy by itself.
 *
 *   peers_defined PEERS-NETWORK-NAMESPACE
 */
#include <fcntl.h>
#include <sched.h>
#include <valgrind/memcheck.h>

#include "tests/soft/rig.h"

#define MEMORY 65536

static const uint32_t lengths[] = { 8, 100, 40000 };

static void undefine(const struct end *end)
{
	(void)VALGRIND_MAKE_MEM_UNDEFINED(end->memory, MEMORY);
}

static void expect_defined(const struct end *end, uint32_t length)
{
	static uint8_t bits[MEMORY];

	MUST(VALGRIND_GET_VBITS(end->memory, bits, MEMORY) == 1);
	MUST(is_all(bits, length, 0) && is_all(bits + length, MEMORY - length, 0xff));
}

/* Such bytes are copied by the library itself, into a ring or a packet. */
static void send_undefined_inline(const struct connection *conn)
{
	struct ibv_sge sge = { (uintptr_t)conn->end->memory, 8, 0 };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED };

	undefine(conn->end);
	post_receive(conn, 0, 8);
	MUST(!ibv_post_send(conn->qp, &wr, &bad));
	MUST(!next_completion(conn->end).status && !next_completion(conn->end).status);
}

/* Each kind of work in turn, with a barrier before and after. */
static void take_turns(int socket, bool shared, bool checked, bool requester)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct connection conn;
	struct end end;

	end_open(&end, MEMORY, shared);
	/* The rig connects to end.gid. */
	socket_send(socket, &end.gid, sizeof(end.gid));
	socket_receive(socket, &end.gid, sizeof(end.gid));
	conn = connect_over(&end, socket, 4);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths) * ARRAY_SIZE(opcodes); i++) {
		enum ibv_wr_opcode opcode = opcodes[i % ARRAY_SIZE(opcodes)];
		bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		uint32_t length =
			atomic ? 8 : lengths[i / ARRAY_SIZE(opcodes) % ARRAY_SIZE(lengths)];
		bool arrives = atomic || requester == (opcode == IBV_WR_RDMA_READ);

		undefine(&end);
		if (!requester && opcode == IBV_WR_SEND)
			post_receive(&conn, 0, MEMORY);
		socket_barrier(socket);
		if (requester)
			succeed(&conn, opcode, 0, length);
		socket_barrier(socket);
		if (!requester && opcode == IBV_WR_SEND)
			MUST(!next_completion(&end).status);
		if (checked)
			expect_defined(&end, arrives ? length : 0);
	}
	send_undefined_inline(&conn);
	socket_barrier(socket);
	end_close(&end);
}

static void run_side(int socket, bool checked)
{
	for (int i = 0; i < 4; i++)
		take_turns(socket, i & 1, checked, i / 2 == checked);
}

static void start_peer(int socket, void *argument)
{
	char **argv = argument;

	MUST(!setns(open(argv[1], O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
	MUST(dup2(socket, STDIN_FILENO) == STDIN_FILENO);
	MUST(!execl(argv[0], argv[0], NULL));
}

int main(int argc, char **argv)
{
	struct child peer;

	if (argc == 1) {
		run_side(STDIN_FILENO, false);
		return 0;
	}
	peer = child_start(start_peer, argv);
	run_side(peer.socket, true);
	child_finish(peer);
	return 0;
}
