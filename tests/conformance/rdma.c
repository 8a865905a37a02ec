// SPDX-License-Identifier: BSD-2-Clause
/* One-sided work: writes, reads and atomics, and the order between operations. */
#include "harness/suite.h"

/* Only on a reliable InfiniBand connection does a write's completion mean that it has landed. */
static void expect_written(struct buffer target, unsigned int seed)
{
	if (transport == UC || is_iwarp())
		AWAIT(holds(target, seed, 0));
	expect_pattern(target, seed);
}

TEST(write_sizes, RC | UC | XRC)
{
	const size_t mtu = mtu_bytes();
	const size_t sizes[] = { 1, 7, 8, 65, mtu - 1, mtu, mtu + 1, 4 * mtu, 40001 };
	struct buffer source = buffer_new(near, 40001), target = buffer_new(far, 40100);
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 99, target);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct buffer part = slice(target, 13, sizes[i]);

		note("%zu bytes", sizes[i]);
		fill(source, i + 1);
		EQUAL(succeed(&a, write_of(i, slice(source, 0, sizes[i]), part)).opcode,
		      IBV_WC_RDMA_WRITE);
		expect_written(part, i + 1);
		expect_blank(slice(target, 0, 13));
		expect_blank(slice(part, sizes[i], 64));
	}
	expect_nothing(far, b.recv_cq);
}

TEST(read_sizes, RC | XRC)
{
	const size_t mtu = mtu_bytes();
	const size_t sizes[] = { 1, 7, 8, 65, mtu - 1, mtu, mtu + 1, 4 * mtu, 40001 };
	struct buffer source = buffer_filled(far, 40100, 1), target = buffer_new(near, 40100);
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct buffer part = slice(target, 5, sizes[i]);
		struct ibv_wc wc;

		note("%zu bytes", sizes[i]);
		wc = succeed(&a, read_of(i, part, slice(source, i, sizes[i])));
		EQUAL(wc.opcode, IBV_WC_RDMA_READ);
		EQUAL(wc.byte_len, sizes[i]);
		expect_part(part, 1, i);
		expect_blank(slice(part, sizes[i], 64));
	}
	expect_blank(slice(target, 0, 5));
	expect_pattern(source, 1);
}

/* Neither key nor address is checked when there is nothing to move. */
TEST(zero_length_write, RC | UC | XRC | IB)
{
	struct qp a, b;

	connect_pair(&a, &b);
	succeed(&a, write_of(1, buffer_new(near, 0), (struct buffer){ .rkey = 0xbad00 }));
	expect_delivery(&a, &b);
}

TEST(zero_length_read, RC | IB)
{
	struct qp a, b;

	connect_pair(&a, &b);
	EQUAL(succeed(&a, read_of(1, buffer_new(near, 0), (struct buffer){ 0 })).byte_len, 0);
	expect_delivery(&a, &b);
}

TEST(write_with_immediate, RC | UC | XRC | IB)
{
	const size_t sizes[] = { 0, 8, 3000, 30000 };
	struct buffer source = buffer_new(near, 30000), target = buffer_new(far, 30000);
	struct buffer inbox = buffer_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct work work = write_of(i, slice(source, 0, sizes[i]), target);
		struct ibv_wc wc;

		note("%zu bytes", sizes[i]);
		fill(source, i + 1);
		post_recv(&b, i, slice(inbox, 0, i % 2 * 8));
		EQUAL(succeed(&a, with_immediate(work, 0xa1b2c300 + i)).opcode, IBV_WC_RDMA_WRITE);
		wc = received(&b, i);
		EQUAL(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		MUST(wc.wc_flags & IBV_WC_WITH_IMM);
		EQUAL(be32toh(wc.imm_data), 0xa1b2c300 + i);
		EQUAL(wc.byte_len, sizes[i]);
		expect_pattern(slice(target, 0, sizes[i]), i + 1);
	}
	expect_blank(inbox);
}

TEST(inline_write, RC | UC)
{
	struct buffer source = memory_new(near, 60, MEMORY_STACK), target = buffer_new(far, 60);
	struct qp a, b;

	connect_pair(&a, &b);
	fill(source, 1);
	post(&a, with_flags(write_of(1, source, target), IBV_SEND_INLINE));
	fill(source, 2);
	sent(&a, 1);
	expect_written(target, 1);
}

TEST(write_gathers, RC | UC)
{
	struct buffer from[] = { buffer_filled(near, 5000, 1), buffer_filled(near, 3, 2),
				 buffer_filled(near, 777, 3) };
	struct buffer target = buffer_new(far, 5780);
	struct qp a, b;

	connect_pair(&a, &b);
	succeed(&a, with_pieces(write_of(1, from[0], target), from, 3));
	expect_written(slice(target, 5003, 777), 3);
	expect_written(slice(target, 5000, 3), 2);
	expect_written(slice(target, 0, 5000), 1);
}

TEST(read_scatters, RC)
{
	struct buffer to[] = { buffer_new(near, 5000), buffer_new(near, 3), buffer_new(near, 777) };
	struct qp a, b;

	need("read-scatter", near->device.max_sge_rd >= 3);
	connect_pair(&a, &b);
	EQUAL(succeed(&a, with_pieces(read_of(1, to[0], buffer_filled(far, 5780, 1)), to, 3))
		      .byte_len,
	      5780);
	expect_part(to[0], 1, 0);
	expect_part(to[1], 1, 5000);
	expect_part(to[2], 1, 5003);
}

static void move_between(const struct qp *a, const struct qp *b, struct buffer local,
			 struct buffer remote)
{
	fill(local, 1);
	post_recv(b, 1, remote);
	succeed(a, send_of(1, local));
	received(b, 1);
	expect_pattern(remote, 1);
	fill(local, 2);
	succeed(a, write_of(2, local, remote));
	expect_written(remote, 2);
	fill(remote, 3);
	succeed(a, read_of(3, local, remote));
	expect_pattern(local, 3);
}

TEST(each_kind_of_memory, RC)
{
	const size_t sizes[] = { 9, 5000, 140000 };
	struct qp a, b;

	connect_pair(&a, &b);
	for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
		/* Each kind meets itself or a kind of the other family, private or shared. */
		enum memory_kind other = kind % 2 ? kind : (kind + 3) % MEMORY_KINDS;
		struct buffer local =
			registered(memory_new(near, 140000, other), near->pd, full_access());
		struct buffer remote =
			registered(memory_new(far, 140000, kind), far->pd, full_access());

		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
			note("%zu bytes, %s to %s", sizes[i], memory_names[other],
			     memory_names[kind]);
			move_between(&a, &b, slice(local, 0, sizes[i]), slice(remote, 0, sizes[i]));
		}
	}
}

TEST(megabytes, RC)
{
	const size_t size = (2 << 20) + 12345;
	struct qp a, b;

	connect_pair(&a, &b);
	move_between(&a, &b, buffer_new(near, size), buffer_new(far, size));
}

/* After the post, neither end calls the library until the last byte shows; by then all have. */
TEST(write_lands_unattended_with_its_last_byte_last, RC | UC)
{
	const size_t size = transport == UC ? 30000 : 300000;
	struct buffer source = buffer_new(far, size), target = buffer_new(near, size);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int round = 1; round <= 4; round++) {
		fill(target, 0);
		fill(source, round);
		post(&b, write_of(round, source, target));
		AWAIT(holds(slice(target, size - 1, 1), round, size - 1));
		expect_pattern(target, round);
		sent(&b, round);
	}
}

/* A write is placed once: what the target stores afterwards stays. */
TEST(write_lands_once, RC)
{
	struct buffer source = buffer_filled(near, 64, 1), target = buffer_new(far, 64);
	struct qp a, b;

	connect_pair(&a, &b);
	post(&a, write_of(1, source, target));
	AWAIT(holds(target, 1, 0));
	fill(target, 2);
	sent(&a, 1);
	expect_delivery(&a, &b);
	expect_pattern(target, 2);
}

TEST(more_reads_than_the_depth, RC)
{
	struct buffer source = buffer_filled(far, 30 * 1500, 1),
		      target = buffer_new(near, 30 * 1500);
	struct work works[30];
	struct qp a, b;

	plan.reads = 2;
	connect_pair(&a, &b);
	for (int i = 0; i < 30; i++)
		works[i] = read_of(i, slice(target, i * 1500, 1500), slice(source, i * 1500, 1500));
	OK(try_post_all(&a, works, 30));
	for (int i = 0; i < 30; i++)
		sent(&a, i);
	expect_pattern(target, 1);
}

TEST(fetch_and_add, RC | XRC | ATOMICS)
{
	struct buffer counter = word_new(far, 0x01020304fffffffe), result = word_new(near, 0);
	struct ibv_wc wc;
	struct qp a, b;

	connect_pair(&a, &b);
	wc = succeed(&a, add_of(1, result, counter, 3));
	EQUAL(wc.opcode, IBV_WC_FETCH_ADD);
	EQUAL(wc.byte_len, 8);
	EQUAL(word_at(result), 0x01020304fffffffe);
	EQUAL(word_at(counter), 0x0102030500000001);
	succeed(&a, add_of(2, result, counter, -0x0102030500000002));
	EQUAL(word_at(counter), UINT64_MAX);
}

TEST(compare_and_swap, RC | XRC | ATOMICS)
{
	const uint64_t first = 0x1122334455667788, second = 0x8070605040302010;
	struct buffer word = word_new(far, first), result = word_new(near, 0);
	struct qp a, b;

	connect_pair(&a, &b);
	EQUAL(succeed(&a, swap_of(1, result, word, first ^ 1ULL << 63, 5)).opcode,
	      IBV_WC_COMP_SWAP);
	EQUAL(word_at(result), first);
	EQUAL(word_at(word), first);
	EQUAL(succeed(&a, swap_of(2, result, word, first, second)).byte_len, 8);
	EQUAL(word_at(result), first);
	EQUAL(word_at(word), second);
}

TEST(atomics_in_each_kind_of_memory, RC | ATOMICS)
{
	struct buffer result = word_new(near, 0);
	struct qp a, b;

	connect_pair(&a, &b);
	for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
		struct buffer room = registered(memory_new(far, 32, kind), far->pd, full_access());
		struct buffer word = slice(room, 8 + -room.address % 8, 8);
		uint64_t before = word_at(word);

		note("%s", memory_names[kind]);
		succeed(&a, add_of(1, result, word, 0x1234));
		EQUAL(word_at(result), before);
		EQUAL(word_at(word), before + 0x1234);
		expect_blank(slice(word, 8, 8));
	}
}

TEST(atomics_of_two_connections_interleave, RC | ATOMICS)
{
	enum {
		EACH_QP = 30
	};
	struct buffer counter = word_new(far, 0), results = buffer_new(near, 2 * EACH_QP * 8);
	uint64_t seen = 0;
	struct qp a[2], b[2];

	connect_pair(&a[0], &b[0]);
	connect_pair(&a[1], &b[1]);
	for (int i = 0; i < 2 * EACH_QP; i++)
		post(&a[i % 2], add_of(i, slice(results, i * 8, 8), counter, 1));
	for (int i = 0; i < 2 * EACH_QP; i++) {
		sent(&a[i % 2], i);
		seen |= UINT64_C(1) << word_at(slice(results, i * 8, 8)) % 64;
	}
	EQUAL(seen, (UINT64_C(1) << 2 * EACH_QP) - 1);
	EQUAL(word_at(counter), 2 * EACH_QP);
}

TEST(send_follows_write, RC | UC)
{
	const size_t size = transport == UC ? 30000 : 300000;
	struct buffer source = buffer_filled(near, size, 1), target = buffer_new(far, size);
	struct work works[] = { unsignalled(write_of(1, source, target)),
				send_of(2, slice(source, 0, 8)) };
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 2, buffer_new(far, 8));
	OK(try_post_all(&a, works, 2));
	received(&b, 2);
	expect_pattern(target, 1);
	sent(&a, 2);
}

/* The receiver does not poll, yet the write and the read must find the message in place. */
TEST(write_and_read_follow_send, RC)
{
	const size_t sizes[] = { 16, 2000, 100000 };
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct buffer inbox = buffer_new(far, sizes[i]), back = buffer_new(near, sizes[i]);
		struct work works[] = { send_of(1, buffer_filled(near, sizes[i], 1)),
					write_of(2, buffer_filled(near, 8, 2), inbox),
					read_of(3, back, inbox) };

		note("%zu bytes", sizes[i]);
		post_recv(&b, 1, inbox);
		OK(try_post_all(&a, works, 3));
		for (int id = 1; id <= 3; id++)
			sent(&a, id);
		expect_pattern(slice(back, 0, 8), 2);
		expect_part(slice(back, 8, sizes[i] - 8), 1, 8);
		received(&b, 1);
		expect_pattern(slice(inbox, 0, 8), 2);
	}
}

TEST(write_waits_behind_a_send_that_waits, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	post(&a, send_of(1, source));
	post(&a, write_of(2, source, target));
	expect_nothing(near, a.send_cq);
	expect_blank(target);
	post_recv(&b, 1, buffer_new(far, 8));
	sent(&a, 1);
	sent(&a, 2);
	expect_pattern(target, 1);
}

TEST(later_write_wins, RC)
{
	struct buffer target = buffer_new(far, 100000);
	struct work works[] = { write_of(1, buffer_filled(near, 100000, 1), target),
				with_flags(write_of(2, buffer_filled(near, 8, 2),
						    slice(target, 99992, 8)),
					   IBV_SEND_INLINE) };
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_all(&a, works, 2));
	sent(&a, 1);
	sent(&a, 2);
	expect_delivery(&a, &b);
	expect_pattern(slice(target, 0, 99992), 1);
	expect_pattern(slice(target, 99992, 8), 2);
}

/* Each write overlaps the next, and only the order of them all gives the pattern. */
TEST(read_follows_a_stream_of_writes, RC)
{
	enum {
		WRITES = 200,
		LENGTH = 4 * WRITES
	};
	struct buffer target = buffer_new(far, LENGTH + 4), copy = buffer_new(near, LENGTH);
	struct buffer source = buffer_new(near, LENGTH), blank = buffer_new(near, 4);
	struct qp a, b;

	plan.cap.max_send_wr = 2 * WRITES;
	connect_pair(&a, &b);
	for (int round = 1; round <= 4; round++) {
		fill(source, round);
		for (int i = 0; i < WRITES; i++) {
			struct buffer pieces[] = { slice(source, 4 * i, 4), blank };

			post(&a, unsignalled(with_pieces(
					 write_of(1, blank, slice(target, 4 * i, 8)), pieces, 2)));
		}
		succeed(&a, read_of(2, copy, slice(target, 0, LENGTH)));
		expect_pattern(copy, round);
	}
}

TEST(atomic_and_read_follow_write, RC | ATOMICS)
{
	struct buffer word = word_new(far, 0), old = word_new(near, 0), last = word_new(near, 0);
	struct work works[] = { write_of(1, word_new(near, 40), word), add_of(2, old, word, 2),
				read_of(3, last, word) };
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_all(&a, works, 3));
	for (int id = 1; id <= 3; id++)
		sent(&a, id);
	EQUAL(word_at(old), 40);
	EQUAL(word_at(last), 42);
}

/* The fenced requests pass on what the read brings, and overwrite what it has read. */
TEST(fence_waits_for_a_read, RC)
{
	const size_t size = 60000;
	struct buffer remote = buffer_filled(far, size, 1), relay = buffer_new(near, size);
	struct buffer inbox = buffer_new(far, size);
	struct work works[] = { read_of(1, relay, remote),
				with_flags(send_of(2, relay), IBV_SEND_FENCE),
				write_of(3, buffer_filled(near, size, 2), remote) };
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 2, inbox);
	OK(try_post_all(&a, works, 3));
	for (int id = 1; id <= 3; id++)
		sent(&a, id);
	received(&b, 2);
	expect_pattern(inbox, 1);
	expect_written(remote, 2);
}

TEST(fence_waits_for_an_atomic, RC | ATOMICS)
{
	struct buffer relay = word_new(near, 0), copy = word_new(far, 0);
	struct work works[] = { unsignalled(add_of(1, relay, word_new(far, 42), 1)),
				with_flags(write_of(2, relay, copy), IBV_SEND_FENCE) };
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_all(&a, works, 2));
	sent(&a, 2);
	EQUAL(word_at(copy), 42);
}
