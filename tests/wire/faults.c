// SPDX-License-Identifier: BSD-2-Clause
/* Recovery from the faults that lose packets. All of this runs within a host too. */
#include <endian.h>

#include <infiniband/anyverbs.h>

#include "tests/conformance/harness/suite.h"
#include "tests/soft/inject.h"

#define NO_TIMEOUT 0
#define STREAM 256
/* So many requests at a stream's end are spared, since nothing could show their loss. */
#define TAIL 16

static struct qp a, b;

static void start(uint8_t timeout, uint8_t retries, const char *faults)
{
	plan.cap.max_send_wr = plan.cap.max_recv_wr = plan.cq_size = STREAM;
	plan.timeout = timeout;
	plan.retry_count = retries;
	connect_pair(&a, &b);
	inject_faults(a.number, faults);
}

TEST(a_later_request_shows_the_loss, RC | XRC)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 16);

	start(NO_TIMEOUT, 1, "lose=100%");
	post(&a, write_of(1, source, slice(target, 0, 8)));
	post(&a, write_of(2, source, slice(target, 8, 8)));
	expect_nothing(near, a.send_cq);
	expect_blank(target);
	inject_faults(a.number, "lose=0%");
	post(&a, read_of(3, buffer_new(near, 8), slice(target, 0, 8)));
	for (int id = 1; id <= 3; id++)
		sent(&a, id);
	expect_pattern(slice(target, 0, 8), 1);
	expect_pattern(slice(target, 8, 8), 1);
}

TEST(a_sequence_nak_uses_a_retry, RC)
{
	struct buffer source = buffer_new(near, 8), target = buffer_new(far, 8);

	start(NO_TIMEOUT, 0, "lose=100%");
	post(&a, write_of(1, source, target));
	inject_faults(a.number, "clear");
	post(&a, write_of(2, source, target));
	expect_send(&a, 1, IBV_WC_RETRY_EXC_ERR);
	expect_send(&a, 2, IBV_WC_WR_FLUSH_ERR);
}

/* Requests of every kind, of which each must be carried out once, in order. */
static void stream_without_timeouts(const char *faults)
{
	struct buffer source = buffer_filled(near, 3 * mtu_bytes(), 1);
	struct buffer target = buffer_new(far, source.length), counter = word_new(far, 0);
	struct buffer back = buffer_new(near, source.length), found = buffer_new(near, 8 * STREAM);
	static struct work works[STREAM];
	char setting[64];

	snprintf(setting, sizeof(setting), "%s,clear@%d", faults, STREAM - TAIL);
	start(NO_TIMEOUT, 7, setting);
	for (int i = 0; i < STREAM; i += 4) {
		post_recv(&b, i, buffer_new(far, 8));
		works[i] = with_immediate(send_of(i, slice(source, 0, 8)), i);
		works[i + 1] = unsignalled(write_of(i + 1, source, target));
		works[i + 2] = read_of(i + 2, back, target);
		works[i + 3] = add_of(i + 3, slice(found, 8 * i, 8), counter, 1);
	}
	OK(try_post_all(&a, works, STREAM));
	for (int i = 0; i < STREAM; i += 4) {
		sent(&a, i);
		sent(&a, i + 2);
		sent(&a, i + 3);
		EQUAL(be32toh(received(&b, i).imm_data), i);
		EQUAL(word_at(slice(found, 8 * i, 8)), i / 4);
	}
	expect_nothing(near, a.send_cq);
	expect_pattern(back, 1);
	EQUAL(word_at(counter), STREAM / 4);
}

TEST(a_stream_outlives_lost_requests, RC)
{
	stream_without_timeouts("lose=10%");
}

TEST(a_stream_outlives_lost_acks, RC)
{
	stream_without_timeouts("lose-ack=10%");
}

TEST(a_stream_outlives_both, RC)
{
	stream_without_timeouts("lose=5%,lose-ack=5%,seed=3");
}

TEST(without_acks_a_request_is_done_once_and_fails, RC | XRC)
{
	struct buffer counter = word_new(far, 0);

	start(6, 1, "lose-ack=100%");
	perform(&a, add_of(1, word_new(near, 0), counter, 1), IBV_WC_RETRY_EXC_ERR);
	AWAIT(word_at(counter));
	EQUAL(word_at(counter), 1);
}

TEST(a_request_completes_when_acks_come_again, RC)
{
	struct buffer counter = word_new(far, 5), found = word_new(near, 0);

	start(NO_TIMEOUT, 7, "lose-ack=100%");
	post(&a, add_of(1, found, counter, 1));
	AWAIT(word_at(counter) == 6);
	expect_nothing(near, a.send_cq);
	inject_faults(a.number, "clear");
	sent(&a, 1);
	EQUAL(word_at(found), 5);
	EQUAL(word_at(counter), 6);
}

/* The port goes down just after the first write has left, and before its ACK can have been read. */
TEST(no_ack_enters_a_port_that_is_down, RC)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 16);
	struct work works[] = { write_of(1, source, slice(target, 0, 8)),
				write_of(2, source, slice(target, 8, 8)) };

	need("another host", options.wrapper);
	start(6, 1, "port=down@2");
	OK(try_post_all(&a, works, 2));
	expect_send(&a, 1, IBV_WC_RETRY_EXC_ERR);
	MUST(strstr(anyverbs_qp_last_error(a.ibv), "the port is down"));
	AWAIT(holds(slice(target, 0, 8), 1, 0));
	expect_blank(slice(target, 8, 8));
}
