// SPDX-License-Identifier: BSD-2-Clause
/* Atomic write and flush, which only the ibv_wr_ functions can post. */
#include "harness/suite.h"

static struct qp a, b;

static struct ibv_qp_ex *start_request(void)
{
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(a.ibv));

	ibv_wr_start(qp);
	qp->wr_id = 7;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void connect_for(uint64_t operation, const char *capability)
{
	plan.post_wr = true;
	plan.more_send_ops = operation;
	plan.more_capability = capability;
	connect_pair(&a, &b);
}

static int try_atomic_write(struct buffer word, uint64_t value)
{
	struct ibv_qp_ex *qp = start_request();

	ibv_wr_atomic_write(qp, word.rkey, word.address, &value);
	return ibv_wr_complete(qp);
}

TEST(atomic_write, RC)
{
	struct buffer word = word_new(far, 0);

	connect_for(IBV_QP_EX_WITH_ATOMIC_WRITE, "atomic-write");
	post(&a, write_of(1, word_new(near, 1), word));
	OK(try_atomic_write(word, 0x0123456789abcdef));
	sent(&a, 1);
	EQUAL(sent(&a, 7).opcode, IBV_WC_ATOMIC_WRITE);
	EQUAL(word_at(word), 0x0123456789abcdef);
}

TEST(atomic_write_needs_the_right, RC)
{
	struct buffer word = registered(word_new(far, 5), far->pd, IBV_ACCESS_REMOTE_READ);

	connect_for(IBV_QP_EX_WITH_ATOMIC_WRITE, "atomic-write");
	OK(try_atomic_write(word, 6));
	expect_send(&a, 7, IBV_WC_REM_ACCESS_ERR);
	EQUAL(word_at(word), 5);
}

TEST(atomic_write_must_be_aligned, RC)
{
	struct buffer room = buffer_new(far, 32);

	connect_for(IBV_QP_EX_WITH_ATOMIC_WRITE, "atomic-write");
	if (!try_atomic_write(slice(room, 4 + -room.address % 8, 8), 6))
		expect_send(&a, 7, IBV_WC_REM_INV_REQ_ERR);
	expect_blank(room);
}

static struct buffer connect_for_flush(unsigned int region_rights)
{
	plan.access |= IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT;
	connect_for(IBV_QP_EX_WITH_FLUSH, "flush");
	return registered(memory_new(far, 9000, options.memory), far->pd,
			  full_access() | region_rights);
}

static void post_flush(struct buffer range, uint8_t type, uint8_t level)
{
	struct ibv_qp_ex *qp = start_request();

	ibv_wr_flush(qp, range.rkey, range.address, range.length, type, level);
	OK(ibv_wr_complete(qp));
}

TEST(flush_follows_a_write, RC)
{
	struct buffer target = connect_for_flush(IBV_ACCESS_FLUSH_GLOBAL);

	for (int level = IBV_FLUSH_RANGE; level <= IBV_FLUSH_MR; level++) {
		post(&a, unsignalled(write_of(1, buffer_filled(near, 9000, level + 1), target)));
		post_flush(target, IBV_FLUSH_GLOBAL, level);
		EQUAL(sent(&a, 7).opcode, IBV_WC_FLUSH);
		expect_pattern(target, level + 1);
	}
}

TEST(flush_needs_the_right, RC)
{
	post_flush(connect_for_flush(IBV_ACCESS_FLUSH_GLOBAL), IBV_FLUSH_PERSISTENT,
		   IBV_FLUSH_RANGE);
	expect_send(&a, 7, IBV_WC_REM_ACCESS_ERR);
}

TEST(flush_beyond_the_region, RC)
{
	post_flush(slice(connect_for_flush(IBV_ACCESS_FLUSH_GLOBAL), 1, 9000), IBV_FLUSH_GLOBAL,
		   IBV_FLUSH_RANGE);
	expect_send(&a, 7, IBV_WC_REM_ACCESS_ERR);
}
