// SPDX-License-Identifier: BSD-2-Clause
/* Receivers that are not ready, and peers that are absent or disagree. */
#include "harness/suite.h"

/* Codes for min_rnr_timer, and what they mean. */
#define RNR_TIMER_20_MS 22
#define RNR_TIMER_20_MS_IN_US 20480

/* Three tries of about 4 ms each. Only for a peer that will never answer. */
static void plan_to_give_up_soon(void)
{
	plan.timeout = 10;
	plan.retry_count = 2;
}

static void connect_by_hand(struct qp *a, struct qp *b)
{
	*a = qp_new(near);
	*b = qp_new(far);
	qp_advance(a, b, IBV_QPS_RTS);
	qp_advance(b, a, IBV_QPS_RTS);
}

static void expect_retries_exceeded(const struct qp *qp, struct work work)
{
	post(qp, unsignalled(work));
	expect_send(qp, work.wr.wr_id, IBV_WC_RETRY_EXC_ERR);
	expect_state(qp, IBV_QPS_ERR);
}

TEST(send_waits_for_a_receive, RC | XRC | IB)
{
	const size_t sizes[] = { 8, 70000 };
	struct qp a, b;

	connect_pair(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct buffer inbox = buffer_new(far, sizes[i]);

		post(&a, send_of(i, buffer_filled(near, sizes[i], 1)));
		expect_nothing(near, a.send_cq);
		post_recv(&b, i, inbox);
		/* The sender makes no call meanwhile: its device must try again by itself. */
		received(&b, i);
		expect_pattern(inbox, 1);
		sent(&a, i);
	}
}

TEST(write_with_immediate_waits_for_a_receive, RC | IB)
{
	struct buffer target = buffer_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	post(&a, with_immediate(write_of(1, buffer_filled(near, 8, 1), target), 5));
	expect_nothing(near, a.send_cq);
	post_recv(&b, 1, slice(target, 0, 0));
	sent(&a, 1);
	EQUAL(be32toh(received(&b, 1).imm_data), 5);
	expect_pattern(target, 1);
}

TEST(rnr_without_retries, RC | XRC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct work works[] = { send_of(1, source), send_of(2, source), send_of(3, source) };
	struct qp a, b;

	plan.rnr_retry = 0;
	connect_pair(&a, &b);
	post_recv(&b, 1, buffer_new(far, 8));
	OK(try_post_all(&a, works, 3));
	sent(&a, 1);
	expect_send(&a, 2, IBV_WC_RNR_RETRY_EXC_ERR);
	expect_send(&a, 3, IBV_WC_WR_FLUSH_ERR);
	expect_state(&a, IBV_QPS_ERR);
	received(&b, 1);
	expect_state(&b, IBV_QPS_RTS);
}

/* The receiver's timer and the sender's count set the least time. Load can only add to it. */
TEST(rnr_timer_and_count, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct buffer source = buffer_filled(near, 8, 1);
	uint64_t start;

	plan.rnr_retry = 3;
	plan.rnr_timer = 1;
	qp_advance(&a, &b, IBV_QPS_RTS);
	plan.rnr_retry = 0;
	plan.rnr_timer = RNR_TIMER_20_MS;
	qp_advance(&b, &a, IBV_QPS_RTS);
	start = now_us();
	perform(&a, send_of(1, source), IBV_WC_RNR_RETRY_EXC_ERR);
	/* A kernel's timer may be a tick early. */
	MUST(now_us() - start > 3 * RNR_TIMER_20_MS_IN_US * 3 / 4);
}

/* Seven tries at this timer would be over within a millisecond. */
TEST(rnr_count_of_seven_is_endless, RC | IB)
{
	struct qp a, b;

	plan.rnr_timer = 1;
	connect_pair(&a, &b);
	post(&a, send_of(1, buffer_filled(near, 8, 1)));
	expect_nothing(near, a.send_cq);
	expect_nothing(near, a.send_cq);
	post_recv(&b, 1, buffer_new(far, 8));
	sent(&a, 1);
}

TEST(peer_never_ready, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct buffer source = buffer_filled(near, 8, 1), inbox = buffer_new(far, 8);
	struct work works[] = { send_of(1, source), send_of(2, source) };
	uint64_t start;

	plan_to_give_up_soon();
	plan.timeout = 12;
	qp_advance(&b, &a, IBV_QPS_INIT);
	post_recv(&b, 1, inbox);
	qp_advance(&a, &b, IBV_QPS_RTS);
	start = now_us();
	OK(try_post_all(&a, works, 2));
	expect_send(&a, 1, IBV_WC_RETRY_EXC_ERR);
	/* Each of the two retries follows a wait of 4.096 us << timeout. */
	MUST(now_us() - start > 2 * (4U << plan.timeout) * 3 / 4);
	expect_send(&a, 2, IBV_WC_WR_FLUSH_ERR);
	expect_blank(inbox);
}

TEST(peer_ready_late, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 16);

	plan.timeout = 16;
	qp_advance(&b, &a, IBV_QPS_INIT);
	post_recv(&b, 2, slice(target, 8, 8));
	qp_advance(&a, &b, IBV_QPS_RTS);
	post(&a, write_of(1, source, target));
	post(&a, send_of(2, source));
	expect_nothing(near, a.send_cq);
	expect_blank(target);
	qp_advance(&b, &a, IBV_QPS_RTR);
	received(&b, 2);
	expect_pattern(slice(target, 0, 8), 1);
	sent(&a, 1);
	sent(&a, 2);
}

/* IBV_QPS_UNKNOWN stands for destroyed. */
static void expect_peer_missed(enum ibv_wr_opcode opcode, enum ibv_qp_state fate)
{
	struct buffer local = buffer_filled(near, 8, 1), remote = buffer_new(far, 8);
	struct qp a, b;

	note("opcode %d", opcode);
	plan_to_give_up_soon();
	connect_by_hand(&a, &b);
	post_recv(&b, 1, remote);
	if (fate == IBV_QPS_UNKNOWN)
		OK(try_destroy(far, b.ibv));
	else
		qp_force(&b, fate);
	expect_retries_exceeded(&a, rdma_of(opcode, 1, local, remote));
	expect_blank(remote);
	expect_pattern(local, 1);
}

static void expect_peer_missed_by_each_operation(enum ibv_qp_state fate)
{
	expect_peer_missed(IBV_WR_SEND, fate);
	expect_peer_missed(IBV_WR_RDMA_WRITE, fate);
	expect_peer_missed(IBV_WR_RDMA_READ, fate);
}

TEST(peer_destroyed, RC | IB)
{
	expect_peer_missed_by_each_operation(IBV_QPS_UNKNOWN);
}

TEST(peer_in_error, RC | IB)
{
	expect_peer_missed_by_each_operation(IBV_QPS_ERR);
}

TEST(peer_reset, RC | IB)
{
	expect_peer_missed_by_each_operation(IBV_QPS_RESET);
}

/* A path that a provider has opened for one-sided work must close with the QP. */
TEST(peer_destroyed_after_traffic, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	plan.timeout = 15;
	plan.retry_count = 3;
	connect_by_hand(&a, &b);
	succeed(&a, write_of(1, source, target));
	OK(try_destroy(far, b.ibv));
	fill(source, 2);
	expect_retries_exceeded(&a, write_of(2, source, target));
	expect_pattern(target, 1);
}

/* iWARP learns of it from TCP, and InfiniBand by trying. Later requests must end too. */
TEST(sends_to_a_lost_peer_end, RC)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct qp a, b;

	plan_to_give_up_soon();
	connect_pair(&a, &b);
	post_recv(&a, 9, source);
	OK(try_destroy(far, b.ibv));
	if (!is_iwarp())
		expect_retries_exceeded(&a, send_of(1, source));
	expect_recv(&a, 9, IBV_WC_WR_FLUSH_ERR);
	for (int id = 2; id <= 4; id++)
		perform(&a, send_of(id, source), IBV_WC_WR_FLUSH_ERR);
}

TEST(peer_killed, RC | IB | SEPARATE)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	plan.timeout = 15;
	plan.retry_count = 3;
	connect_by_hand(&a, &b);
	succeed(&a, write_of(1, source, target));
	post(&a, send_of(2, source));
	post_recv(&a, 3, source);
	agent_kill(far);
	expect_send(&a, 2, IBV_WC_RETRY_EXC_ERR);
	expect_recv(&a, 3, IBV_WC_WR_FLUSH_ERR);
}

TEST(unreliable_sender_does_not_miss_its_peer, UC)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	OK(try_destroy(far, b.ibv));
	succeed(&a, send_of(1, source));
	succeed(&a, write_of(2, source, target));
	expect_nothing(near, a.send_cq);
	expect_blank(target);
}

static void connect_with_psn(struct qp *a, struct qp *b, uint32_t first, uint32_t expected)
{
	plan.send_psn = first;
	plan.recv_psn = expected;
	connect_by_hand(a, b);
}

TEST(psn_ahead_of_the_receiver, RC | IB)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE };
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);

	plan_to_give_up_soon();
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct qp a, b;

		connect_with_psn(&a, &b, 2000, 1000);
		post_recv(&b, 1, target);
		expect_retries_exceeded(&a, rdma_of(opcodes[i], 1, source, target));
		expect_blank(target);
	}
}

/* The receiver takes it for a duplicate. What the sender makes of the answer is not specified. */
TEST(psn_behind_the_receiver, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);
	struct qp a, b;

	plan_to_give_up_soon();
	connect_with_psn(&a, &b, 1000, 2000);
	post_recv(&b, 1, target);
	post(&a, send_of(1, source));
	next_completion(near, a.send_cq);
	expect_nothing(far, b.recv_cq);
	expect_blank(target);
}

/* An unreliable receiver starts afresh with every message. */
TEST(psn_does_not_matter_without_acknowledgements, UC | UD)
{
	struct qp a, b;

	connect_with_psn(&a, &b, 2000, 1000);
	expect_delivery(&a, &b);
}

static void expect_mtu_mismatch(enum ibv_mtu sender, enum ibv_mtu receiver,
				enum ibv_wr_opcode opcode)
{
	struct buffer source = buffer_filled(near, 2048, 1), target = buffer_new(far, 2048);
	struct qp a = qp_new(near), b = qp_new(far);

	note("MTU codes %d to %d", sender, receiver);
	plan.mtu = sender;
	qp_advance(&a, &b, IBV_QPS_RTS);
	plan.mtu = receiver;
	qp_advance(&b, &a, IBV_QPS_RTS);
	/* A message that fits one packet of either size hides the mistake. */
	expect_delivery(&a, &b);
	post_recv(&b, 1, target);
	perform(&a, rdma_of(opcode, 1, source, target), IBV_WC_REM_INV_REQ_ERR);
}

TEST(mtu_mismatch_in_a_send, RC | IB)
{
	expect_mtu_mismatch(IBV_MTU_512, IBV_MTU_256, IBV_WR_SEND);
	expect_mtu_mismatch(IBV_MTU_256, IBV_MTU_512, IBV_WR_SEND);
}

TEST(mtu_mismatch_in_a_write, RC | IB)
{
	expect_mtu_mismatch(IBV_MTU_512, IBV_MTU_256, IBV_WR_RDMA_WRITE);
	expect_mtu_mismatch(IBV_MTU_256, IBV_MTU_512, IBV_WR_RDMA_WRITE);
}

TEST(each_mtu, RC | UC | IB)
{
	struct buffer source = buffer_filled(near, 9000, 1);

	for (; plan.mtu >= IBV_MTU_256; plan.mtu--) {
		struct buffer inbox = buffer_new(far, 9000);
		struct qp a, b;

		connect_by_hand(&a, &b);
		post_recv(&b, 1, inbox);
		succeed(&a, send_of(1, source));
		received(&b, 1);
		expect_pattern(inbox, 1);
	}
}
