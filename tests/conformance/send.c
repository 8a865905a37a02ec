// SPDX-License-Identifier: BSD-2-Clause
/* Sends and receives. */
#include "harness/suite.h"

#define EVERY (RC | UC | UD | XRC)

TEST(completion_fields, EVERY)
{
	const uint64_t send_id = 0xfedcba9876543210, recv_id = 0x8123456789abcdef;
	struct buffer inbox = inbox_new(far, 200);
	struct ibv_wc wc;
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, recv_id, inbox);
	EQUAL(succeed(&a, send_of(send_id, buffer_filled(near, 101, 1))).opcode, IBV_WC_SEND);
	wc = received(&b, recv_id);
	EQUAL(wc.opcode, IBV_WC_RECV);
	EQUAL(wc.byte_len, header_size() + 101);
	EQUAL(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV), 0);
	expect_pattern(slice(payload(inbox), 0, 101), 1);
	expect_blank(slice(payload(inbox), 101, 99));
	expect_nothing(far, b.recv_cq);
}

/* Around each power of two, where a provider changes its path or a packet ends. */
TEST(sizes, EVERY)
{
	size_t largest = transport == UD ? mtu_bytes() : transport == UC ? 1 << 15 : 1 << 18;
	struct buffer source = buffer_filled(near, largest, 1), inbox = inbox_new(far, largest + 1);
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t power = 2; power <= largest; power *= 2) {
		for (size_t size = power - 1; size <= min(power + 1, largest); size++) {
			note("%zu bytes", size);
			post_recv(&b, size, inbox);
			succeed(&a, send_of(size, slice(source, 0, size)));
			EQUAL(received(&b, size).byte_len, header_size() + size);
			expect_pattern(slice(payload(inbox), 0, size), 1);
			expect_blank(slice(payload(inbox), size, 1));
			fill(slice(payload(inbox), 0, size), 0);
		}
	}
}

TEST(every_small_size, RC)
{
	struct buffer source = buffer_filled(near, 300, 1), inbox = buffer_new(far, 300);
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t size = 1; size <= 130; size++) {
		struct work work = send_of(size, slice(source, size, size));

		note("%zu bytes", size);
		post_recv(&b, size, slice(inbox, 0, size));
		succeed(&a,
			with_flags(work, size <= a.cap.max_inline_data && size % 3 ? IBV_SEND_INLINE
										   : 0));
		EQUAL(received(&b, size).byte_len, size);
		expect_part(slice(inbox, 0, size), 1, size);
		expect_blank(slice(inbox, size, 8));
	}
}

TEST(zero_length, EVERY)
{
	struct buffer nothing = buffer_new(near, 0), inbox = inbox_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	succeed(&a, send_of(1, nothing));
	EQUAL(received(&b, 1).byte_len, header_size());
	expect_blank(payload(inbox));
}

TEST(receive_without_a_buffer, RC | UC)
{
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_recv(&b, 1, NULL, 0));
	succeed(&a, send_of(1, buffer_new(near, 0)));
	EQUAL(received(&b, 1).byte_len, 0);
}

TEST(immediate, EVERY | IB)
{
	const size_t sizes[] = { 0, 8, transport == UD ? 200 : 20000 };
	struct buffer source = buffer_filled(near, 20000, 1), inbox = inbox_new(far, 20000);
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		uint32_t value = i * 0x89abcdef;
		struct ibv_wc wc;

		post_recv(&b, i, inbox);
		wc = succeed(&a, with_immediate(send_of(i, slice(source, 0, sizes[i])), value));
		EQUAL(wc.opcode, IBV_WC_SEND);
		wc = received(&b, i);
		EQUAL(wc.opcode, IBV_WC_RECV);
		MUST(wc.wc_flags & IBV_WC_WITH_IMM);
		EQUAL(be32toh(wc.imm_data), value);
		EQUAL(wc.byte_len, header_size() + sizes[i]);
		expect_pattern(slice(payload(inbox), 0, sizes[i]), 1);
	}
}

/* Inline data needs no key, and is the program's again as soon as the call returns. */
TEST(inline_data, EVERY)
{
	struct buffer source = memory_new(near, plan.cap.max_inline_data, MEMORY_STACK);
	struct buffer inbox = inbox_new(far, source.length);
	struct qp a, b;

	connect_pair(&a, &b);
	fill(source, 1);
	post_recv(&b, 1, inbox);
	post(&a, with_flags(send_of(1, source), IBV_SEND_INLINE));
	fill(source, 2);
	sent(&a, 1);
	EQUAL(received(&b, 1).byte_len, inbox.length);
	expect_pattern(payload(inbox), 1);
}

TEST(inline_data_survives_a_wait, RC | IB)
{
	struct buffer source = memory_new(near, 48, MEMORY_HEAP), inbox = buffer_new(far, 48);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int id = 1; id <= 20; id++) {
		fill(source, id);
		post(&a, with_flags(send_of(id, source), IBV_SEND_INLINE));
	}
	for (int id = 1; id <= 20; id++) {
		post_recv(&b, id, inbox);
		received(&b, id);
		expect_pattern(inbox, id);
		sent(&a, id);
	}
}

TEST(inline_pieces, RC | UD)
{
	struct buffer source = buffer_filled(near, 60, 1), inbox = inbox_new(far, 60);
	struct buffer pieces[] = { slice(source, 30, 30), slice(source, 0, 1),
				   slice(source, 1, 29) };
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	succeed(&a, with_flags(with_pieces(send_of(1, source), pieces, 3), IBV_SEND_INLINE));
	EQUAL(received(&b, 1).byte_len, inbox.length);
	expect_part(slice(payload(inbox), 0, 30), 1, 30);
	expect_part(slice(payload(inbox), 30, 30), 1, 0);
}

/* The two lists break at different places, and each piece is a region of its own. */
static void scatter_and_gather(size_t unit)
{
	struct buffer from[] = { buffer_filled(near, 3 * unit, 1), buffer_filled(near, 1, 2),
				 buffer_filled(near, 5 * unit - 1, 3) };
	struct buffer to[] = { inbox_new(far, unit), buffer_new(far, 4 * unit),
			       buffer_new(far, 4 * unit), buffer_new(far, 8) };
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_recv(&b, 1, to, 4));
	succeed(&a, with_pieces(send_of(1, from[0]), from, 3));
	EQUAL(received(&b, 1).byte_len, header_size() + 8 * unit);
	expect_part(payload(to[0]), 1, 0);
	expect_part(slice(to[1], 0, 2 * unit), 1, unit);
	expect_part(slice(to[1], 2 * unit, 1), 2, 0);
	expect_part(slice(to[1], 2 * unit + 1, 2 * unit - 1), 3, 0);
	expect_part(slice(to[2], 0, 3 * unit), 3, 2 * unit - 1);
	expect_blank(slice(to[2], 3 * unit, unit));
	expect_blank(to[3]);
}

TEST(scatter_gather, EVERY)
{
	scatter_and_gather(3);
	scatter_and_gather(31);
	if (transport != UD)
		scatter_and_gather(1001);
	if (transport == RC)
		scatter_and_gather(40001);
}

TEST(empty_piece_in_a_list, RC)
{
	struct buffer source = buffer_filled(near, 16, 1), inbox = buffer_new(far, 16);
	struct buffer from[] = { slice(source, 0, 8), slice(source, 8, 0), slice(source, 8, 8) };
	struct buffer to[] = { slice(inbox, 0, 0), slice(inbox, 0, 16) };
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_post_recv(&b, 1, to, 2));
	succeed(&a, with_pieces(send_of(1, source), from, 3));
	EQUAL(received(&b, 1).byte_len, 16);
	expect_pattern(inbox, 1);
}

TEST(longest_lists, RC)
{
	int count = min(near->device.max_sge, 64);
	struct buffer source = buffer_filled(near, count * 5, 1),
		      inbox = buffer_new(near, count * 5);
	struct buffer relay = buffer_new(far, count * 5);
	struct ibv_sge from[64], to[64];
	struct work work = send_of(1, source);
	struct ibv_recv_wr recv = { 2, NULL, to, count }, *bad_recv;
	struct ibv_send_wr *wr, *bad;
	struct qp a, b;

	plan.cap.max_send_sge = plan.cap.max_recv_sge = count;
	connect_pair(&a, &b);
	for (int i = 0; i < count; i++) {
		from[i] = sge_of(slice(source, (count - 1 - i) * 5, 5));
		to[i] = sge_of(slice(inbox, (count - 1 - i) * 5, 5));
	}
	wr = chain(&a, &work, 1);
	wr->sg_list = from;
	wr->num_sge = count;
	post_recv(&b, 1, relay);
	OK(ibv_post_recv(a.ibv, &recv, &bad_recv));
	OK(ibv_post_send(a.ibv, wr, &bad));
	EQUAL(received(&b, 1).byte_len, relay.length);
	expect_part(slice(relay, 0, 5), 1, relay.length - 5);
	succeed(&b, send_of(2, relay));
	received(&a, 2);
	expect_pattern(inbox, 1);
}

/* Many times round every queue, in batches of changing size, with mixed message sizes. */
TEST(stream_keeps_its_order, EVERY)
{
	const size_t longest = transport == UD ? 250 : transport == UC ? 2000 : 9000;
	const size_t slot = header_size() + longest;
	struct buffer source = buffer_filled(near, 2 * longest, 1),
		      slots = buffer_new(far, 13 * slot);
	struct work works[13];
	struct qp a, b;

	plan.cap.max_send_wr = plan.cap.max_recv_wr = 13;
	plan.cq_size = 15;
	connect_pair(&a, &b);
	for (int first = 0, count = 1; first < 150; first += count, count = count % 13 + 1) {
		for (int i = 0, id = first; i < count; i++, id++) {
			size_t size = id % 4 ? 1 + id % 90U : longest - id;

			post_recv(&b, id, slice(slots, i * slot, slot));
			works[i] = send_of(id, slice(source, id % 64, size));
		}
		OK(try_post_all(&a, works, count));
		for (int i = 0, id = first; i < count; i++, id++) {
			size_t size = works[i].sge[0].length;

			sent(&a, id);
			EQUAL(received(&b, id).byte_len, header_size() + size);
			expect_part(slice(slots, i * slot + header_size(), size), 1, id % 64);
		}
	}
}

/* Neither end may need the other to finish sending first. */
TEST(both_ways_at_once, RC)
{
	const size_t size = 100000;
	struct buffer sources[] = { buffer_filled(near, size, 1), buffer_filled(far, size, 2) };
	struct buffer inboxes[] = { buffer_new(near, size), buffer_new(far, size) };
	struct qp qps[2];

	connect_pair(&qps[0], &qps[1]);
	for (int i = 0; i < 8; i++)
		post_recv(&qps[i % 2], i / 2, inboxes[i % 2]);
	for (int i = 0; i < 8; i++)
		post(&qps[i % 2], send_of(i / 2, sources[i % 2]));
	for (int i = 0; i < 8; i++)
		sent(&qps[i % 2], i / 2);
	for (int i = 0; i < 8; i++)
		received(&qps[i % 2], i / 2);
	expect_pattern(inboxes[0], 2);
	expect_pattern(inboxes[1], 1);
}

/* Once a send has completed, its source is free, and the message outlives the sender's QP. */
TEST(completed_send_needs_nothing_more, RC | IB)
{
	const size_t sizes[] = { 8, 3000, 200000 };
	struct buffer source = buffer_new(near, 200000), inboxes[3];
	struct qp a, b;

	connect_pair(&a, &b);
	for (int i = 0; i < 3; i++) {
		inboxes[i] = buffer_new(far, sizes[i]);
		post_recv(&b, i, inboxes[i]);
	}
	for (int i = 0; i < 3; i++) {
		fill(source, i + 1);
		succeed(&a, send_of(i, slice(source, 0, sizes[i])));
	}
	fill(source, 0);
	OK(try_destroy(near, a.ibv));
	OK(try_destroy(near, source.mr));
	for (int i = 0; i < 3; i++) {
		received(&b, i);
		expect_pattern(inboxes[i], i + 1);
	}
}

/* An acknowledged message has been received, even if its QP fails before anyone polls. */
TEST(acknowledged_send_is_not_flushed, RC | IB)
{
	struct buffer inbox = buffer_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&b, 1, inbox);
	post_recv(&b, 2, inbox);
	succeed(&a, send_of(1, buffer_filled(near, 8, 1)));
	qp_force(&b, IBV_QPS_ERR);
	received(&b, 1);
	expect_recv(&b, 2, IBV_WC_WR_FLUSH_ERR);
	expect_pattern(inbox, 1);
}

TEST(unreliable_message_without_a_receive_is_lost, UC | UD)
{
	struct buffer source = buffer_filled(near, 24, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	succeed(&a, send_of(1, source));
	expect_nothing(far, b.recv_cq);
	expect_delivery(&a, &b);
}

TEST(gigabyte, RC | HUGE_MESSAGE)
{
	const size_t size = 1 << 30;
	struct buffer local = buffer_filled(near, size, 1), remote = buffer_new(far, size);
	struct qp a, b;

	need("1-GiB-messages", near->port.max_msg_sz >= size);
	connect_pair(&a, &b);
	post_recv(&b, 1, remote);
	succeed(&a, send_of(1, local));
	EQUAL(received(&b, 1).byte_len, size);
	expect_pattern(remote, 1);
	fill(local, 2);
	succeed(&a, write_of(2, local, remote));
	fill(local, 0);
	EQUAL(succeed(&a, read_of(3, local, remote)).byte_len, size);
	expect_pattern(local, 2);
}
