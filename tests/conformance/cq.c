// SPDX-License-Identifier: BSD-2-Clause
/* Completion queues: sharing, batches, resizing, overrun and the extended interface. */
#include <time.h>

#include "harness/suite.h"

/* Leaves the receives @first to @first + @count - 1 in the near end's CQ, or on their way. */
static void deliver(const struct qp *a, const struct qp *b, int first, int count)
{
	struct buffer inbox = buffer_new(near, 8), source = buffer_filled(far, 8, 1);

	for (int id = first; id < first + count; id++) {
		post_recv(a, id, inbox);
		succeed(b, send_of(id, source));
	}
}

TEST(poll_takes_no_more_than_asked, RC)
{
	struct ibv_wc wc[4] = { [3].wr_id = 999 };
	struct qp a, b;
	int next = 0;

	connect_pair(&a, &b);
	deliver(&a, &b, 0, 10);
	EQUAL(ibv_poll_cq(a.recv_cq, 0, wc), 0);
	while (next < 10) {
		int count;

		AWAIT((count = ibv_poll_cq(a.recv_cq, 3, wc)) != 0);
		MUST(count > 0 && count <= 3);
		for (int i = 0; i < count; i++)
			EQUAL(wc[i].wr_id, next++);
	}
	EQUAL(wc[3].wr_id, 999);
	EQUAL(ibv_poll_cq(a.recv_cq, 3, wc), 0);
}

TEST(shared_by_queues_and_qps, RC)
{
	enum {
		QPS = 3,
		EACH_WAY = 5
	};
	struct buffer here = buffer_filled(near, 16, 1), there = buffer_filled(far, 16, 2);
	struct ibv_cq *cq = cq_new(near, plan, NULL);
	uint64_t next[QPS][2] = { 0 };
	struct qp a[QPS], b[QPS];

	for (int i = 0; i < QPS; i++) {
		plan.send_cq = plan.recv_cq = cq;
		a[i] = qp_new(near);
		plan.send_cq = plan.recv_cq = NULL;
		b[i] = qp_new(far);
		qp_connect(&a[i], &b[i]);
	}
	for (int n = 0; n < QPS * EACH_WAY; n++) {
		post_recv(&a[n % QPS], n, slice(here, 8, 8));
		post_recv(&b[n % QPS], n, slice(there, 8, 8));
		post(&a[n % QPS], send_of(n, slice(here, 0, 8)));
		post(&b[n % QPS], send_of(n, slice(there, 0, 8)));
	}
	for (int n = 0; n < 2 * QPS * EACH_WAY; n++) {
		struct ibv_wc wc = next_completion(near, cq);

		EQUAL(wc.status, IBV_WC_SUCCESS);
		EQUAL(wc.qp_num, a[wc.wr_id % QPS].number);
		EQUAL(wc.wr_id / QPS, next[wc.wr_id % QPS][wc.opcode == IBV_WC_RECV]++);
	}
}

/* The destroyed QP's completions may stay or go; its neighbour's must stay, in order. */
TEST(destroying_a_qp_spares_other_completions, RC | IB)
{
	struct qp a[2], b[2];

	for (int i = 0; i < 2; i++) {
		b[i] = qp_new(far);
		plan.recv_cq = i ? a[0].recv_cq : NULL;
		a[i] = qp_new(near);
		qp_connect(&a[i], &b[i]);
	}
	for (int id = 0; id < 8; id++)
		deliver(&a[id % 2], &b[id % 2], id, 1);
	OK(try_destroy(near, a[0].ibv));
	for (uint64_t id = 1; id < 8;) {
		struct ibv_wc wc = next_completion(near, a[1].recv_cq);

		if (wc.qp_num == a[1].number) {
			EQUAL(wc.wr_id, id);
			id += 2;
		}
	}
}

TEST(holds_as_many_as_it_says, RC)
{
	struct qp a, b;

	plan.cq_size = 10;
	connect_pair(&a, &b);
	deliver(&a, &b, 0, a.recv_cq->cqe);
	for (int id = 0; id < a.recv_cq->cqe; id++)
		received(&a, id);
	expect_no_event(near, IBV_EVENT_CQ_ERR, a.recv_cq);
}

static void resize(struct ibv_cq *cq, int size)
{
	int error = ibv_resize_cq(cq, size);

	need("cq-resize", !is_unsupported(error));
	OK(error);
	MUST(cq->cqe >= size);
}

TEST(resize_keeps_completions, RC)
{
	struct qp a, b;

	plan.cq_size = 7;
	plan.cap.max_recv_wr = 64;
	connect_pair(&a, &b);
	/* The entries that are kept straddle the end of the old ring. */
	deliver(&a, &b, 0, 5);
	for (int id = 0; id < 5; id++)
		received(&a, id);
	deliver(&a, &b, 5, 6);
	resize(a.recv_cq, 50);
	deliver(&a, &b, 11, 40);
	for (int id = 5; id < 48; id++)
		received(&a, id);
	resize(a.recv_cq, 6);
	deliver(&a, &b, 51, 3);
	for (int id = 48; id < 54; id++)
		received(&a, id);
}

TEST(resize_out_of_range, RC | IB)
{
	struct qp a, b;

	connect_pair(&a, &b);
	resize(a.recv_cq, 100);
	deliver(&a, &b, 0, 20);
	REFUSED(ibv_resize_cq(a.recv_cq, near->device.max_cqe + 1), EINVAL, "cqe");
	REFUSED(ibv_resize_cq(a.recv_cq, 2), EINVAL, "hold|completions|entries");
	MUST(a.recv_cq->cqe >= 100);
	for (int id = 0; id < 20; id++)
		received(&a, id);
}

static void overrun(struct qp *a, struct qp *b, bool by_receives)
{
	struct buffer here = buffer_new(near, 8), there = buffer_new(far, 8);

	*b = qp_new(far);
	plan.cq_size = 3;
	*a = qp_new(near);
	qp_connect(a, b);
	MUST(a->send_cq->cqe + 2 <= (int)a->cap.max_send_wr);
	for (int id = 0; by_receives && id < a->recv_cq->cqe + 2; id++)
		post_recv(a, id, here);
	/* Once the CQ has overrun, a post may fail. */
	for (int id = 0; id < a->send_cq->cqe + 2; id++)
		try_post(by_receives ? b : a,
			 by_receives ? send_of(id, there) : write_of(id, here, there));
	expect_event(near, IBV_EVENT_CQ_ERR, by_receives ? a->recv_cq : a->send_cq);
}

TEST(overrun_by_sends, RC)
{
	struct qp a, b;

	overrun(&a, &b, false);
}

TEST(overrun_by_receives, RC)
{
	struct qp a, b;

	overrun(&a, &b, true);
}

TEST(overrun_is_fatal_to_the_qp, RC | IB)
{
	struct qp a, b;

	overrun(&a, &b, false);
	expect_event(near, IBV_EVENT_QP_FATAL, a.ibv);
	expect_state(&a, IBV_QPS_ERR);
}

static struct ibv_cq_ex *connect_with_extended_cq(struct qp *a, struct qp *b, uint64_t wc_flags,
						  uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 32,
		.wc_flags = wc_flags,
		.comp_mask = flags ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0,
		.flags = flags,
	};
	bool wallclock = wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	struct ibv_cq_ex *cq = KEEP_OR_SKIP(wallclock ? "wallclock" : "poll-ex",
					    ibv_create_cq_ex(near->context, &attr));

	*b = qp_new(far);
	plan.recv_cq = ibv_cq_ex_to_cq(cq);
	*a = qp_new(near);
	qp_connect(a, b);
	return cq;
}

static void start_polling(struct ibv_cq_ex *cq)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int error;

	AWAIT((error = ibv_start_poll(cq, &attr)) != ENOENT);
	OK(error);
}

static void expect_batches(uint32_t flags)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct qp a, b;
	struct ibv_cq_ex *cq = connect_with_extended_cq(&a, &b, IBV_WC_EX_WITH_BYTE_LEN, flags);
	struct ibv_wc wc;
	uint64_t next = 0;

	EQUAL(ibv_start_poll(cq, &attr), ENOENT);
	deliver(&a, &b, 0, 11);
	/* Batches end both early and by running dry; ibv_poll_cq() takes its turn between them. */
	while (next < 11) {
		start_polling(cq);
		do {
			EQUAL(cq->status, IBV_WC_SUCCESS);
			EQUAL(cq->wr_id, next++);
			EQUAL(ibv_wc_read_opcode(cq), IBV_WC_RECV);
			EQUAL(ibv_wc_read_byte_len(cq), 8);
		} while (next != 3 && !ibv_next_poll(cq));
		ibv_end_poll(cq);
		if (ibv_poll_cq(a.recv_cq, 1, &wc))
			EQUAL(wc.wr_id, next++);
	}
	EQUAL(ibv_start_poll(cq, &attr), ENOENT);
}

TEST(extended_batches, RC)
{
	expect_batches(0);
}

TEST(extended_single_threaded, RC)
{
	expect_batches(IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
}

TEST(extended_unknown_requests, ALONE)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 4 };

	KEEP_OR_SKIP("poll-ex", ibv_create_cq_ex(near->context, &attr));
	attr.wc_flags = UINT64_C(1) << 40;
	REFUSED_NULL(ibv_create_cq_ex(near->context, &attr), ANY_ERROR, "wc_flags");
	attr.wc_flags = 0;
	attr.comp_mask = 1 << 20;
	REFUSED_NULL(ibv_create_cq_ex(near->context, &attr), ANY_ERROR, "comp_mask");
}

static uint64_t device_clock(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	OK(ibv_query_rt_values_ex(near->context, &values));
	return values.raw_clock.tv_sec * UINT64_C(1000000000) + values.raw_clock.tv_nsec;
}

TEST(timestamps, RC)
{
	struct ibv_device_attr_ex device = extended_attributes();
	struct ibv_cq_ex *cq;
	struct qp a, b;

	need("timestamps", device.completion_timestamp_mask);
	MUST(device.hca_core_clock);
	cq = connect_with_extended_cq(&a, &b, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0);
	for (int id = 0; id < 3; id++) {
		uint64_t before = device_clock(), stamp;

		deliver(&a, &b, id, 1);
		start_polling(cq);
		stamp = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
		MUST(before <= stamp && stamp <= device_clock());
	}
}

TEST(wallclock_timestamps, RC)
{
	struct ibv_cq_ex *cq;
	struct qp a, b;
	int64_t before = time(NULL), stamp;

	need("timestamps", extended_attributes().completion_timestamp_mask);
	cq = connect_with_extended_cq(&a, &b, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK, 0);
	deliver(&a, &b, 0, 1);
	start_polling(cq);
	stamp = ibv_wc_read_completion_wallclock_ns(cq) / 1000000000;
	ibv_end_poll(cq);
	MUST(before - 1 <= stamp && stamp <= time(NULL) + 1);
}
