// SPDX-License-Identifier: BSD-2-Clause
/*
 * Peers that deserve no trust: one that corrupts its rings, another release, another user.
 *
 *   untrusted [TEST [ROUNDS]]
 */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "providers/soft/abi/hello.h"
#include "providers/soft/abi/ring.h"
#include "tests/soft/rig.h"

#define GRANTED (128 << 10)
#define GUARD 4096
#define CANARY 0xc5

static long rounds = 500;

/* Returns whether both are there yet. */
static bool find_rings(struct ring *rings[2])
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	int count = 0;

	MUST(maps);
	while (count < 2 && fgets(line, sizeof(line), maps))
		if (strstr(line, "anyverbs-ring"))
			rings[count++] = (void *)(uintptr_t)strtoull(line, NULL, 16);
	fclose(maps);
	return count == 2;
}

static void mutate(void *memory, size_t size)
{
	static const uint32_t edges[] = {
		0,
		1,
		33,
		RING_MAX_PAYLOAD,
		GRANTED - 1,
		UINT32_MAX,
		UINT32_MAX - 1,
		RING_DATA_BYTES - 1,
	};

	if (random() % 2)
		((uint8_t *)memory)[random() % size] = random();
	else
		((uint32_t *)memory)[random() % (size / 4)] = edges[random() % ARRAY_SIZE(edges)];
}

/* Entries that are right but for a few bytes reach deeper than noise does. */
static void forge(struct ring *ring, struct packet model, const struct connection *link)
{
	const size_t body = sizeof(struct ring_entry) - offsetof(struct ring_entry, consumed);
	uint32_t psn = 1;

	for (uint32_t position = 1; position < 40; position++) {
		struct ring_entry entry = { .place = random() % 2 ? PLACE_INLINE : 0,
					    .packet = model };

		entry.packet.opcode = random() % 8 ? random() % 7 : random() % 16;
		entry.packet.length = entry.place || entry.packet.opcode > IBV_WR_RDMA_READ
					      ? 8
					      : random() % RING_MAX_PAYLOAD;
		entry.packet.psn = psn;
		entry.packet.reth.address = link->peer.address + random() % GRANTED / 8 * 8;
		entry.packet.reth.rkey = link->peer.rkey;
		entry.packet.reth.remaining = entry.packet.length;
		psn = psn_after(psn, entry.packet.length, IBV_MTU_4096);
		while (random() % 8 == 0)
			mutate((char *)&entry + offsetof(struct ring_entry, consumed), body);
		memcpy((char *)&ring->entries[position] + offsetof(struct ring_entry, consumed),
		       (char *)&entry + offsetof(struct ring_entry, consumed), body);
		atomic_store(&ring->entries[position].sequence, position + 1);
	}
}

static void corrupt_rings(int socket, void *argument)
{
	struct ring *rings[2], *own;
	struct connection link;
	struct end end;

	alarm(120);
	srandom(*(long *)argument);
	end_open(&end, GRANTED, false);
	link = connect_over(&end, socket, 16);
	succeed(&link, IBV_WR_SEND, 0, 8);
	/* The other side may put off making its ring until it sends, which is after we meet. */
	for (double limit = seconds_now() + 5; !find_rings(rings); usleep(100)) {
		if (seconds_now() < limit)
			continue;
		printf("round %ld has no second ring, and forges nothing\n", *(long *)argument);
		socket_barrier(socket);
		return;
	}
	/* Second mappings, since the library removes its own when the link breaks. */
	for (int i = 0; i < 2; i++)
		rings[i] = mremap(rings[i], 0, sizeof(struct ring), MREMAP_MAYMOVE);
	own = rings[!rings[0]->entries[0].sequence];
	socket_barrier(socket);
	forge(own, own->entries[0].packet, &link);
	for (int i = 0; i < 200; i++) {
		struct ring *ring = rings[random() % 2];

		if (i % 50 == 0)
			usleep(100);
		if (random() % 2)
			mutate(ring->entries, 16 * sizeof(struct ring_entry));
		else if (*(long *)argument % 2)
			mutate((char *)ring + random() % 4 * 2 * CACHE_LINE, 8);
	}
}

static void answer_for_ever(int socket, void *argument)
{
	struct end end;

	end_open(&end, GRANTED, false);
	connect_over(&end, socket, 4);
	pause();
}

static void garbage_breaks_only_that_connection(void **state)
{
	struct child bystander = child_start(answer_for_ever, NULL);
	struct end end, granted, other;
	long delivered = 0, broken = 0;
	struct connection to_bystander;

	end_open(&end, GRANTED + 2 * GUARD, false);
	memset(end.memory, CANARY, end.size);
	/* The corrupting peer's PD has the middle alone. */
	granted = end;
	granted.pd = ibv_alloc_pd(end.context);
	granted.memory += GUARD;
	granted.mr = ibv_reg_mr(granted.pd, granted.memory, GRANTED, ALL_ACCESS);
	other = end;
	other.cq = ibv_create_cq(end.context, 16, NULL, NULL, 0);
	to_bystander = connect_over(&other, bystander.socket, 4);

	for (long seed = 0; seed < rounds; seed++) {
		struct child child = child_start(corrupt_rings, &seed);
		struct connection link = connect_over(&granted, child.socket, 64);
		struct ibv_wc wc;
		int status;

		for (int i = 0; i < 48; i++)
			post_receive(&link, (size_t)i * 1024, RING_MAX_PAYLOAD);
		assert_int_equal(next_completion(&granted).status, IBV_WC_SUCCESS);
		socket_barrier(child.socket);
		for (int i = 0; i < 12; i++)
			post_work(&link, i % 2 ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_SEND, 0, 8);
		while (!waitpid(child.pid, &status, WNOHANG))
			if (ibv_poll_cq(granted.cq, 1, &wc) > 0)
				delivered += !wc.status && wc.opcode & IBV_WC_RECV;
		close(child.socket);
		assert_int_equal(status, 0);
		broken += strstr(anyverbs_qp_last_error(link.qp), "refused") ||
			  strstr(anyverbs_qp_last_error(link.qp), "malformed");
		assert_false(ibv_destroy_qp(link.qp));
		succeed(&to_bystander, IBV_WR_ATOMIC_FETCH_AND_ADD, GUARD, 8);
		assert_int_equal(*(uint64_t *)granted.memory, seed);
		assert_true(is_all(end.memory, GUARD, CANARY));
		assert_true(is_all(granted.memory + GRANTED, GUARD, CANARY));
	}
	print_message("%ld forged messages were taken, and %ld connections broke\n", delivered,
		      broken);
	assert_true(delivered && broken);
	child_kill(bystander);
	end_close(&end);
}

/* Returns the socket. */
static int send_hello(uint32_t qp_num, struct hello hello, int passed_fd)
{
	struct unix_address address = unix_address(CONTEXT_SOCKET, qp_num_context(qp_num));
	int fd = unix_connect(SOCK_SEQPACKET, &address);

	MUST(fd >= 0 && unix_send(fd, &hello, sizeof(hello), &passed_fd, 1, 0) > 0);
	return fd;
}

/* Whether the context answers a peer that brings such a ring. */
static bool is_admitted(uint32_t qp_num, uint32_t as_context, size_t ring_size, int seals)
{
	struct hello hello = { HELLO_MAGIC, LAYOUT_VERSION, as_context, 0, 0 };
	int ring = memfd_create("forged", MFD_ALLOW_SEALING), fd;
	bool admitted;

	MUST(!ftruncate(ring, (off_t)ring_size) && !fcntl(ring, F_ADD_SEALS, seals));
	fd = send_hello(qp_num, hello, ring);
	admitted = recv(fd, &hello, sizeof(hello), 0) > 0;
	close(fd);
	close(ring);
	return admitted;
}

static void ring_that_could_fault_is_refused(void **state)
{
	struct end end;
	uint32_t qp_num;

	end_open(&end, 4096, false);
	qp_num = qp_make(&end, IBV_QPT_RC, 1)->qp_num;
	assert_false(is_admitted(qp_num, 0, sizeof(struct ring), 0));
	assert_false(is_admitted(qp_num, 0, 4096, F_SEAL_SHRINK));
	assert_false(is_admitted(qp_num, MAX_CONTEXTS, sizeof(struct ring), F_SEAL_SHRINK));
	assert_true(is_admitted(qp_num, 0, sizeof(struct ring), F_SEAL_SHRINK));
	end_close(&end);
}

static void other_layout_is_refused_with_a_reason(void **state)
{
	struct hello newer = { HELLO_MAGIC, LAYOUT_VERSION + 1, 0, 0, 0 }, reply;
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0), fd;
	struct unix_address address = unix_address(CONTEXT_SOCKET, 0);
	struct connection link;
	struct end end;

	end_open(&end, 4096, false);
	link = (struct connection){ &end, qp_make(&end, IBV_QPT_RC, 1), { 0 } };
	fd = send_hello(link.qp->qp_num, newer, listener);
	assert_int_equal(recv(fd, &reply, sizeof(reply), 0), sizeof(reply));
	assert_int_equal(reply.version, LAYOUT_VERSION);
	assert_int_equal(recv(fd, &reply, sizeof(reply), 0), 0);
	close(fd);

	assert_false(bind(listener, &address.any, address.size) || listen(listener, 1));
	qp_connect(&end, link.qp, 5);
	fd = accept(listener, NULL, NULL);
	socket_send(fd, &newer, sizeof(newer));
	post_work(&link, IBV_WR_SEND, 0, 8);
	assert_int_equal(next_completion(&end).status, IBV_WC_RETRY_EXC_ERR);
	assert_non_null(strstr(anyverbs_qp_last_error(link.qp), "layout version"));
	close(fd);
	close(listener);
	end_close(&end);
}

static void as_another_user(int socket, void *argument)
{
	struct connection link, uninvited;
	struct end end;

	MUST(!setgid(4243) && !setuid(4243));
	end_open(&end, GRANTED, false);
	link = connect_over(&end, socket, 4);
	for (int i = 0; i < 50; i++) {
		memset(end.memory, i, GRANTED);
		succeed(&link, IBV_WR_RDMA_WRITE, 0, GRANTED);
		succeed(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
		memset(end.memory, 0, GRANTED);
		succeed(&link, IBV_WR_RDMA_READ, 0, GRANTED);
		MUST(end.memory[GRANTED - 1] == i);
	}
	/* It has its own directory, and neither the other's nor the other's shareable region. */
	MUST(count_lines("/proc/self/maps", "anyverbs-directory") == 1);
	MUST(!count_lines("/proc/self/maps", "memfd:rig"));
	MUST(!is_admitted(link.peer.qp_num, 0, sizeof(struct ring), F_SEAL_SHRINK));

	/* A valid key is no use on a QP that the owner did not connect to. */
	memset(end.memory, 0xff, GRANTED);
	uninvited = (struct connection){ &end, qp_make(&end, IBV_QPT_RC, 1), link.peer };
	qp_connect(&end, uninvited.qp, link.peer.qp_num);
	post_work(&uninvited, IBV_WR_RDMA_WRITE, 0, GRANTED);
	MUST(next_completion(&end).status == IBV_WC_RETRY_EXC_ERR);
	link.peer.address++;
	post_work(&link, IBV_WR_RDMA_WRITE, 0, GRANTED);
	MUST(next_completion(&end).status == IBV_WC_REM_ACCESS_ERR);
	socket_barrier(socket);
}

static void as_the_owner(int socket, void *argument)
{
	int other_user = *(int *)argument;
	struct end end;

	MUST(!setgid(4242) && !setuid(4242));
	end_open(&end, GRANTED, true);
	connect_over(&end, other_user, 4);
	socket_barrier(other_user);
	MUST(end.memory[GRANTED - 1] == 49 && end.memory[0] == 50);
}

static void try_a_second_user(int socket, void *argument)
{
	bool possible = !setuid(4243);

	socket_send(socket, &possible, sizeof(possible));
}

static void another_user_reaches_only_what_keys_grant(void **state)
{
	struct child other_user = child_start(try_a_second_user, NULL);
	bool possible;

	socket_receive(other_user.socket, &possible, sizeof(possible));
	child_finish(other_user);
	if (!possible) {
		print_message("two users take root\n");
		skip();
	}
	other_user = child_start(as_another_user, NULL);
	child_finish(child_start(as_the_owner, &other_user.socket));
	child_finish(other_user);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(garbage_breaks_only_that_connection),
		cmocka_unit_test(ring_that_could_fault_is_refused),
		cmocka_unit_test(other_layout_is_refused_with_a_reason),
		cmocka_unit_test(another_user_reaches_only_what_keys_grant),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	if (argc > 2)
		rounds = strtol(argv[2], NULL, 10);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
