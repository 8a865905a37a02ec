// SPDX-License-Identifier: BSD-2-Clause
/* Shared receive queues. */
#include "harness/suite.h"

/* Two connections whose near ends share an SRQ. */
static struct qp a[2], b[2];

static void connect_two(void)
{
	b[0] = qp_new(far);
	b[1] = qp_new(far);
	plan.with_srq = true;
	a[0] = qp_new(near);
	plan.srq = a[0].srq;
	a[1] = qp_new(near);
	qp_connect(&a[0], &b[0]);
	qp_connect(&a[1], &b[1]);
}

static void post_receives(int first, int count)
{
	struct buffer inbox = inbox_new(near, 8);

	for (int id = first; id < first + count; id++)
		post_recv(&a[0], id, inbox);
}

static void consume(int first, int count)
{
	struct buffer source = buffer_filled(far, 8, 1);

	for (int id = first; id < first + count; id++) {
		succeed(&b[id % 2], send_of(id, source));
		received(&a[id % 2], id);
	}
}

TEST(fields, SRQ)
{
	struct ibv_srq_init_attr init = { .srq_context = &plan, .attr = { 10, 2, 0 } };
	struct ibv_pd *pd = pd_new(near);
	struct ibv_srq *srq = KEEP(ibv_create_srq(pd, &init));
	struct ibv_srq_attr attr;

	MUST(srq->context == near->context && srq->pd == pd && srq->srq_context == &plan);
	MUST(init.attr.max_wr >= 10 && init.attr.max_sge >= 2);
	OK(ibv_query_srq(srq, &attr));
	MUST(attr.max_wr >= 10 && attr.max_sge >= 2);
	EQUAL(attr.srq_limit, 0);
	REFUSED(try_destroy(near, pd), EBUSY, "SRQ|shared");
	plan.srq = srq;
	MUST(qp_new(near).ibv->srq == srq);
	REFUSED(try_destroy(near, srq), EBUSY, "QP|queue pair");
}

TEST(qps_take_turns, RC | UD | SRQ)
{
	plan.cap.max_recv_wr = 7;
	connect_two();
	for (int first = 0; first < 35; first += 7) {
		post_receives(first, 7);
		consume(first, 7);
	}
	expect_delivery(&b[1], &a[1]);
}

TEST(long_messages_do_not_mix, RC | SRQ)
{
	struct buffer inboxes[] = { buffer_new(near, 90000), buffer_new(near, 90000) };
	uint64_t ids[2];

	connect_two();
	for (int i = 0; i < 2; i++)
		post_recv(&a[0], i, inboxes[i]);
	for (int i = 0; i < 2; i++)
		post(&b[i], send_of(i, buffer_filled(far, 90000, i + 1)));
	for (int i = 0; i < 2; i++) {
		struct ibv_wc wc = next_completion(near, a[i].recv_cq);

		MUST(wc.status == IBV_WC_SUCCESS && wc.wr_id < 2);
		ids[i] = wc.wr_id;
		expect_pattern(inboxes[ids[i]], i + 1);
	}
	MUST(ids[0] != ids[1]);
}

TEST(own_receive_queue_is_closed, RC | SRQ)
{
	struct buffer inbox = buffer_new(near, 8);
	struct qp direct;

	connect_two();
	direct = a[0];
	direct.srq = NULL;
	REFUSED(try_post_recv(&direct, 1, &inbox, 1), EINVAL, "SRQ|shared");
}

TEST(too_many_entries, SRQ)
{
	struct ibv_srq_init_attr init = { .attr = { 4, 2, 0 } };
	struct ibv_srq *srq = KEEP(ibv_create_srq(near->pd, &init));
	struct ibv_sge many[256] = { 0 };
	struct ibv_recv_wr wr = { 1, NULL, many, init.attr.max_sge + 1 }, *bad = NULL;

	REFUSED(ibv_post_srq_recv(srq, &wr, &bad), EINVAL, "sge");
	MUST(bad == &wr);
}

TEST(empty_queue_makes_the_sender_wait, RC | SRQ | IB)
{
	connect_two();
	post(&b[1], send_of(1, buffer_filled(far, 8, 1)));
	expect_nothing(far, b[1].send_cq);
	post_receives(1, 1);
	sent(&b[1], 1);
	received(&a[1], 1);
}

/* With one receive and no retries, exactly one of two senders is told that it succeeded. */
TEST(last_receive_goes_to_one_sender, RC | SRQ | IB)
{
	struct buffer source = buffer_filled(far, 8, 1);
	enum ibv_wc_status statuses[2];

	plan.rnr_retry = 0;
	connect_two();
	post_receives(1, 1);
	for (int i = 0; i < 2; i++)
		post(&b[i], send_of(1, source));
	for (int i = 0; i < 2; i++)
		statuses[i] = next_completion(far, b[i].send_cq).status;
	EQUAL(min(statuses[0], statuses[1]), IBV_WC_SUCCESS);
	EQUAL(max(statuses[0], statuses[1]), IBV_WC_RNR_RETRY_EXC_ERR);
	received(&a[statuses[1] == IBV_WC_SUCCESS], 1);
}

TEST(limit_event, RC | SRQ)
{
	struct ibv_srq_attr attr = { .srq_limit = 4 };

	connect_two();
	for (int first = 0; first < 16; first += 8) {
		post_receives(first, 8);
		attr.srq_limit = 4;
		OK(ibv_modify_srq(a[0].srq, &attr, IBV_SRQ_LIMIT));
		OK(ibv_query_srq(a[0].srq, &attr));
		EQUAL(attr.srq_limit, 4);
		consume(first, 4);
		expect_no_event(near, IBV_EVENT_SRQ_LIMIT_REACHED, a[0].srq);
		consume(first + 4, 1);
		expect_event(near, IBV_EVENT_SRQ_LIMIT_REACHED, a[0].srq);
		OK(ibv_query_srq(a[0].srq, &attr));
		EQUAL(attr.srq_limit, 0);
		consume(first + 5, 3);
	}
	expect_no_event(near, IBV_EVENT_SRQ_LIMIT_REACHED, a[0].srq);
}

TEST(limit_above_the_size, SRQ)
{
	struct ibv_srq_init_attr init = { .attr = { 4, 1, 0 } };
	struct ibv_srq *srq = KEEP(ibv_create_srq(near->pd, &init));
	struct ibv_srq_attr attr = { .srq_limit = init.attr.max_wr * 4 };

	REFUSED(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), EINVAL, "limit");
}

TEST(failed_qp_leaves_the_receives, RC | UD | SRQ)
{
	connect_two();
	post_receives(1, 1);
	qp_force(&a[0], IBV_QPS_ERR);
	expect_nothing(near, a[0].recv_cq);
	consume(1, 1);
}

TEST(last_wqe_event, RC | UD | SRQ | IB)
{
	connect_two();
	qp_force(&a[0], IBV_QPS_ERR);
	expect_event(near, IBV_EVENT_QP_LAST_WQE_REACHED, a[0].ibv);
	expect_no_event(near, IBV_EVENT_QP_LAST_WQE_REACHED, a[1].ibv);
}

TEST(resize_keeps_receives, RC | SRQ)
{
	struct ibv_srq_attr attr = { .max_wr = 40 };

	need("srq-resize", near->device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE);
	plan.cap.max_recv_wr = 7;
	connect_two();
	post_receives(0, 5);
	consume(0, 5);
	post_receives(5, 6);
	OK(ibv_modify_srq(a[0].srq, &attr, IBV_SRQ_MAX_WR));
	post_receives(11, 34);
	attr.max_wr = 2;
	REFUSED(ibv_modify_srq(a[0].srq, &attr, IBV_SRQ_MAX_WR), EINVAL, "max_wr|hold");
	consume(5, 40);
}

TEST(buffers_belong_to_the_queues_domain, RC | SRQ | IB)
{
	struct ibv_srq_init_attr init = { .attr = { 4, 1, 0 } };
	struct ibv_pd *pd = pd_new(near);
	struct buffer inbox = registered(memory_new(near, 8, options.memory), pd, full_access());

	b[0] = qp_new(far);
	plan.srq = KEEP(ibv_create_srq(pd, &init));
	a[0] = qp_new(near);
	qp_connect(&a[0], &b[0]);
	post_recv(&a[0], 1, inbox);
	succeed(&b[0], send_of(1, buffer_filled(far, 8, 1)));
	received(&a[0], 1);
	expect_pattern(inbox, 1);
}
