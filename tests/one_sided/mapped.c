// SPDX-License-Identifier: BSD-2-Clause
/*
 * Writes with immediate data into a file, which the responder maps for itself. The program's own
 * mapping has no rights meanwhile, so bytes that the kernel placed there would fail.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/soft/rig.h"

#define SIZE ((size_t)65536)
#define DEPTH 64

static struct end source, target;
static struct connection sender, receiver;
static const char *file_name;
static uint8_t model[SIZE];

struct write {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

/* @number is its immediate data, and chooses its bytes. */
static void prepare(struct write *write, uint32_t number, size_t offset, uint32_t length)
{
	write->sge = (struct ibv_sge){ (uintptr_t)source.memory + number, length, source.mr->lkey };
	write->wr = (struct ibv_send_wr){
		.sg_list = &write->sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED,
		.imm_data = number,
		.wr.rdma = { (uintptr_t)target.memory + offset, target.mr->rkey },
	};
}

static void post(struct write *writes, size_t count, bool as_list)
{
	struct ibv_send_wr *bad;

	for (size_t i = 0; as_list && i + 1 < count; i++)
		writes[i].wr.next = &writes[i + 1].wr;
	for (size_t i = 0; i < (as_list ? 1 : count); i++)
		assert_false(ibv_post_send(sender.qp, &writes[i].wr, &bad));
}

static void expect_arrival(const struct write *write, uint64_t wr_id)
{
	struct ibv_wc wc = next_completion(&target);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM);
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.imm_data, write->wr.imm_data);
	assert_int_equal(wc.byte_len, write->sge.length);
	assert_int_equal(wc.qp_num, receiver.qp->qp_num);
	assert_int_equal(next_completion(&source).status, IBV_WC_SUCCESS);
	memcpy(model + (write->wr.wr.rdma.remote_addr - (uintptr_t)target.memory),
	       source.memory + write->wr.imm_data, write->sge.length);
}

static void expect_model(void)
{
	assert_false(mprotect(target.memory, SIZE, PROT_READ));
	assert_memory_equal(target.memory, model, SIZE);
	assert_false(mprotect(target.memory, SIZE, PROT_NONE));
}

static void connect_ends(void)
{
	struct write first;

	end_open(&source, SIZE, false);
	for (size_t i = 0; i < SIZE; i++)
		source.memory[i] = 1 + i % 251;
	memset(model, 0, SIZE);
	sender = (struct connection){ .end = &source, .qp = qp_make(&source, IBV_QPT_RC, DEPTH) };
	receiver = (struct connection){ .end = &target, .qp = qp_make(&target, IBV_QPT_RC, DEPTH) };
	qp_connect(&source, sender.qp, receiver.qp->qp_num);
	qp_connect(&target, receiver.qp, sender.qp->qp_num);
	/* A QP's first request takes the general path. */
	post_receive(&receiver, 0, 0);
	prepare(&first, 0, 0, 8);
	post(&first, 1, false);
	expect_arrival(&first, 0);
	assert_false(mprotect(target.memory, SIZE, PROT_NONE));
}

static int start_memfd(void **state)
{
	file_name = "memfd:rig";
	end_open(&target, SIZE, true);
	connect_ends();
	return 0;
}

static int start_moved(void **state)
{
	file_name = "anyverbs-moved";
	setenv("ANYVERBS_SOFT_SHARE_MEMORY", "on", 1);
	end_open(&target, SIZE, false);
	unsetenv("ANYVERBS_SOFT_SHARE_MEMORY");
	connect_ends();
	return 0;
}

/* Only the program's own mapping of its file outlasts the region. */
static int finish(void **state)
{
	expect_model();
	end_close(&source);
	assert_false(ibv_dereg_mr(target.mr));
	assert_int_equal(count_lines("/proc/self/maps", file_name),
			 !strcmp(file_name, "memfd:rig"));
	end_close(&target);
	return 0;
}

/* Payloads lie in the entry or in the data area, and the writes overlap. */
static void streams_land_in_order(void **state)
{
	static const uint32_t lengths[] = { 8, 1, 0, 16, 17, 100, 4096, 4097, 32768 };
	struct write writes[DEPTH];

	if (!count_lines("/proc/self/maps", file_name)) {
		print_message("this process cannot move pages; ANYVERBS_LOG=debug says why\n");
		skip();
	}
	for (size_t round = 0; round < 4 * ARRAY_SIZE(lengths); round++) {
		for (size_t i = 0; i < DEPTH; i++) {
			prepare(&writes[i], 31 * i + round, 97 * round + 5 * i,
				lengths[(round / 4 + round % 2 * i / 3) % ARRAY_SIZE(lengths)]);
			post_receive(&receiver, i, 0);
		}
		post(writes, DEPTH, round & 2);
		for (size_t i = 0; i < DEPTH; i++)
			expect_arrival(&writes[i], i);
		expect_model();
	}
}

/* The requester then sends again what it had kept of each. */
static void no_byte_lands_before_its_receive(void **state)
{
	struct write writes[8];
	struct ibv_wc wc;

	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		prepare(&writes[i], 100 + i, 64 + 16 * i, 8);
	post(writes, ARRAY_SIZE(writes), true);
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
		usleep(2000);
		assert_int_equal(ibv_poll_cq(target.cq, 1, &wc), 0);
		expect_model();
		post_receive(&receiver, i, 0);
		expect_arrival(&writes[i], i);
	}
}

static void check_failure(uint32_t rkey, size_t offset)
{
	struct write writes[8];
	const size_t bad = 4;

	for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
		prepare(&writes[i], 100 + i, i == bad ? offset : 64 + 16 * i, 8);
		post_receive(&receiver, i, 0);
	}
	writes[bad].wr.wr.rdma.rkey = rkey;
	post(writes, ARRAY_SIZE(writes), true);
	for (size_t i = 0; i < bad; i++)
		expect_arrival(&writes[i], i);
	assert_int_equal(next_completion(&source).status, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(next_completion(&target).status, IBV_WC_LOC_ACCESS_ERR);
}

static void a_wrong_key_ends_a_stream(void **state)
{
	check_failure(target.mr->rkey ^ 1, 4096);
}

static void the_end_of_the_region_ends_a_stream(void **state)
{
	check_failure(target.mr->rkey, SIZE - 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(streams_land_in_order, start_memfd, finish),
		cmocka_unit_test_setup_teardown(streams_land_in_order, start_moved, finish),
		cmocka_unit_test_setup_teardown(no_byte_lands_before_its_receive, start_memfd,
						finish),
		cmocka_unit_test_setup_teardown(a_wrong_key_ends_a_stream, start_memfd, finish),
		cmocka_unit_test_setup_teardown(the_end_of_the_region_ends_a_stream, start_memfd,
						finish),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
