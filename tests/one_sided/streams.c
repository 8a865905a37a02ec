// SPDX-License-Identifier: BSD-2-Clause
/*
 * Streams of one-sided work on the private memory of a target that makes no call. Writes that are
 * posted while it is stopped are sure to be placed in batches.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/soft/rig.h"

/* Each is whole pages of any size. The target unmaps the second, once it is registered. */
#define PART ((size_t)65536)
#define HOLE PART
#define SIZE (2 * PART)
#define DEPTH 128

static struct child target;
static struct end end;
static struct connection conns[2];
/* What the target should hold. */
static uint8_t model[PART];

static void run_target(int socket, void *argument)
{
	end_open(&end, SIZE, false);
	for (int i = 0; i < 2; i++)
		connect_over(&end, socket, DEPTH);
	/* As good as unmapped, and no later mapping can take its place. */
	MUST(!mprotect(end.memory + HOLE, PART, PROT_NONE));
	socket_barrier(socket);
	socket_barrier(socket);
	socket_send(socket, end.memory, PART);
}

static int start(void **state)
{
	target = child_start(run_target, NULL);
	end_open(&end, SIZE, false);
	for (int i = 0; i < 2; i++)
		conns[i] = connect_over(&end, target.socket, DEPTH);
	socket_barrier(target.socket);
	/* A QP's first request is never part of a batch. */
	for (int i = 0; i < 2; i++)
		succeed(&conns[i], IBV_WR_RDMA_WRITE, 0, 8);
	for (size_t i = 0; i < SIZE; i++)
		end.memory[i] = 1 + (i * 2654435761U >> 16) % 255;
	memset(model, 0, PART);
	return 0;
}

static int start_ring_only(void **state)
{
	setenv("ANYVERBS_SOFT_DIRECT", "off", 1);
	start(state);
	return unsetenv("ANYVERBS_SOFT_DIRECT");
}

static int finish(void **state)
{
	static uint8_t held[PART];

	kill(target.pid, SIGCONT);
	socket_barrier(target.socket);
	socket_receive(target.socket, held, PART);
	child_finish(target);
	end_close(&end);
	assert_memory_equal(held, model, PART);
	return 0;
}

static void stop_target(void)
{
	int status;

	assert_false(kill(target.pid, SIGSTOP));
	assert_int_equal(waitpid(target.pid, &status, WUNTRACED), target.pid);
}

/* From our @source to the target's @offset. */
static void post_write(struct connection conn, size_t source, size_t offset, uint32_t length)
{
	conn.peer.address += (uint64_t)offset - source;
	post_work(&conn, IBV_WR_RDMA_WRITE, source, length);
}

static void post_good_write(struct connection conn, size_t source, size_t offset, uint32_t length)
{
	memcpy(model + offset, end.memory + source, length);
	post_write(conn, source, offset, length);
}

static void expect_successes(int count)
{
	while (count--)
		assert_int_equal(next_completion(&end).status, IBV_WC_SUCCESS);
}

/* Payloads lie in the entry or in the data area, which wraps, and the writes overlap. */
static void batches_land_in_order(void **state)
{
	static const uint32_t lengths[] = { 8, 1, 0, 16, 17, 64, 100, 4096, 4097, 20000, 40000 };

	for (size_t round = 0; round < 2 * ARRAY_SIZE(lengths); round++) {
		stop_target();
		for (size_t i = 0; i < DEPTH; i++) {
			uint32_t length =
				lengths[(round / 2 + round % 2 * i / 3) % ARRAY_SIZE(lengths)];

			post_good_write(conns[0], 31 * i + round, 997 * round + 5 * i, length);
		}
		assert_false(kill(target.pid, SIGCONT));
		expect_successes(DEPTH);
	}
}

/* The first QP's sixth write is bad. Those of the second, in the same batch, must not notice. */
static void check_failure(struct connection bad, size_t offset, uint32_t bad_length)
{
	uint32_t length = min(bad_length, 100);
	enum ibv_wc_status statuses[10];
	int count = 0;

	/* Its bytes may land in part, so they are the same as those that are there. */
	memset(end.memory + PART, 0, PART);
	stop_target();
	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++) {
		if (i < 5)
			post_good_write(conns[0], i, 256 * i, length);
		else if (i == 5)
			post_write(bad, PART, offset, bad_length);
		else
			post_write(conns[0], i, 256 * i, length);
		post_good_write(conns[1], i, 8192 + 256 * i, length);
	}
	assert_false(kill(target.pid, SIGCONT));
	for (size_t i = 0; i < 2 * ARRAY_SIZE(statuses); i++) {
		struct ibv_wc wc = next_completion(&end);

		if (wc.qp_num == conns[0].qp->qp_num)
			statuses[count++] = wc.status;
		else
			assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
	assert_int_equal(count, ARRAY_SIZE(statuses));
	for (int i = 0; i < count; i++)
		assert_int_equal(statuses[i], i < 5    ? IBV_WC_SUCCESS
					      : i == 5 ? IBV_WC_REM_ACCESS_ERR
						       : IBV_WC_WR_FLUSH_ERR);
}

static void unmapped_memory_ends_a_batch(void **state)
{
	check_failure(conns[0], HOLE, 8);
}

static void an_unmapped_last_byte_ends_a_batch(void **state)
{
	check_failure(conns[0], HOLE - 99, 100);
}

static void an_unmapped_second_packet_ends_a_batch(void **state)
{
	check_failure(conns[0], HOLE - 40000, 60000);
}

static void a_wrong_key_ends_a_batch(void **state)
{
	struct connection bad = conns[0];

	bad.peer.rkey ^= 1;
	check_failure(bad, 4096, 8);
}

/* Long enough to be offered, and between its short writes are requests that go directly. */
static void a_stream_keeps_its_order(void **state)
{
	for (size_t round = 0; round < 200; round++) {
		size_t fetched = PART + 8 * round;
		struct connection reader = conns[0];

		for (size_t i = 0; i < DEPTH - 3; i++)
			post_good_write(conns[0], round + i, i % 16 * 8, 8);
		if (round % 8 == 7)
			post_good_write(conns[0], round, 8, 16384);
		else
			post_good_write(conns[0], round, 8, 200);
		post_good_write(conns[0], 3 * round, 12, 8);
		reader.peer.address -= fetched - 8;
		post_work(&reader, IBV_WR_RDMA_READ, fetched, 128);
		expect_successes(DEPTH);
		assert_memory_equal(end.memory + fetched, model + 8, 128);
	}
}

static void stream(int rounds)
{
	while (rounds--) {
		for (size_t i = 0; i < DEPTH; i++)
			post_good_write(conns[0], rounds + i, 8 * i, 8);
		expect_successes(DEPTH);
	}
}

static void a_stopped_target_holds_up_no_new_stream(void **state)
{
	struct iovec word = { model, 1 };

	/* The child has this array at the same address. */
	if (process_vm_readv(target.pid, &word, 1, &word, 1, 0) < 0) {
		print_message("the kernel does not let us reach a child's memory\n");
		skip();
	}
	/* Until the target's reply to our hello has been read, all work takes the ring. */
	while (count_lines("/proc/self/maps", "anyverbs-directory") < 2)
		usleep(1000);
	stream(40);
	stop_target();
	usleep(1000);
	stream(40);
}

static double target_cpu_seconds(void)
{
	struct timespec time;
	clockid_t clock;

	MUST(!clock_getcpuclockid(target.pid, &clock) && !clock_gettime(clock, &time));
	return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void the_target_sleeps_afterwards(void **state)
{
	double deadline = seconds_now() + 60, before;
	uint64_t additions = 1000;

	stream(20);
	for (uint64_t i = 0; i < additions; i++)
		succeed(&conns[1], IBV_WR_ATOMIC_FETCH_AND_ADD, 8192, 8);
	memcpy(model + 8192, &additions, 8);
	do {
		assert_true(seconds_now() < deadline);
		before = target_cpu_seconds();
		usleep(100000);
	} while (target_cpu_seconds() > before);
	/* It has asked for doorbells again. */
	succeed(&conns[1], IBV_WR_ATOMIC_FETCH_AND_ADD, 8192, 8);
	additions++;
	memcpy(model + 8192, &additions, 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(batches_land_in_order, start_ring_only, finish),
		cmocka_unit_test_setup_teardown(unmapped_memory_ends_a_batch, start_ring_only,
						finish),
		cmocka_unit_test_setup_teardown(an_unmapped_last_byte_ends_a_batch, start_ring_only,
						finish),
		cmocka_unit_test_setup_teardown(an_unmapped_second_packet_ends_a_batch,
						start_ring_only, finish),
		cmocka_unit_test_setup_teardown(a_wrong_key_ends_a_batch, start_ring_only, finish),
		cmocka_unit_test_setup_teardown(a_stream_keeps_its_order, start, finish),
		cmocka_unit_test_setup_teardown(a_stopped_target_holds_up_no_new_stream, start,
						finish),
		cmocka_unit_test_setup_teardown(the_target_sleeps_afterwards, start, finish),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
