// SPDX-License-Identifier: BSD-2-Clause
/* The QP state machine: transitions, attributes, posting in each state, flushing and reuse. */
#include "harness/suite.h"

TEST(attributes_read_back, RC | UC | UD | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct ibv_qp_attr attr;

	plan.send_psn = 0x123456;
	plan.recv_psn = 0x654321;
	plan.retry_count = 5;
	plan.rnr_retry = 3;
	plan.mtu = IBV_MTU_512;
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		qp_advance(&a, &b, state);
		EQUAL(a.ibv->state, state);
		EQUAL(qp_query(&a).qp_state, state);
	}
	attr = qp_query(&a);
	EQUAL(attr.port_num, options.port);
	EQUAL(attr.sq_psn, plan.send_psn);
	if (transport == UD) {
		EQUAL(attr.qkey, QKEY);
		return;
	}
	EQUAL(attr.rq_psn, plan.recv_psn);
	EQUAL(attr.path_mtu, IBV_MTU_512);
	EQUAL(attr.dest_qp_num, b.number);
	MUST(attr.ah_attr.is_global && !memcmp(attr.ah_attr.grh.dgid.raw, far->gid.raw, 16));
	MUST(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE);
	if (transport == UC)
		return;
	EQUAL(attr.timeout, plan.timeout);
	EQUAL(attr.retry_cnt, 5);
	EQUAL(attr.rnr_retry, 3);
	EQUAL(attr.min_rnr_timer, plan.rnr_timer);
	EQUAL(attr.max_rd_atomic, plan.reads);
	EQUAL(attr.max_dest_rd_atomic, plan.reads);
}

TEST(no_step_can_be_skipped, RC | UC | UD | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct ibv_qp_attr attr;
	int mask;

	mask = qp_step_attributes(&a, &b, IBV_QPS_RTR, &attr);
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "RESET");
	qp_advance(&a, &b, IBV_QPS_INIT);
	mask = qp_step_attributes(&a, &b, IBV_QPS_RTS, &attr);
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "INIT");
	qp_advance(&a, &b, IBV_QPS_RTS);
	mask = qp_step_attributes(&a, &b, IBV_QPS_INIT, &attr);
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "RTS");
	EQUAL(a.ibv->state, IBV_QPS_RTS);
	qp_force(&a, IBV_QPS_ERR);
	attr.qp_state = IBV_QPS_RTS;
	REFUSED(ibv_modify_qp(a.ibv, &attr, IBV_QP_STATE), EINVAL, "ERR");
}

static const char *const attribute_names[] = {
	"STATE",     "CUR_STATE",  "EN_SQD",   "ACCESS_FLAGS",	"PKEY_INDEX", "PORT",
	"QKEY",	     "IBV_QP_AV",  "PATH_MTU", "TIMEOUT",	"RETRY_CNT",  "RNR_RETRY",
	"RQ_PSN",    "MAX_QP_RD",  "ALT_PATH", "MIN_RNR_TIMER", "SQ_PSN",     "MAX_DEST_RD",
	"MIG_STATE", "IBV_QP_CAP", "DEST_QPN",
};

TEST(each_required_attribute, RC | UC | UD | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr;
		int mask = qp_step_attributes(&a, &b, state, &attr);

		for (size_t bit = 1; bit < ARRAY_SIZE(attribute_names); bit++) {
			note("to state %d without %s", state, attribute_names[bit]);
			if (mask & 1 << bit)
				REFUSED(ibv_modify_qp(a.ibv, &attr, mask & ~(1 << bit)), EINVAL,
					attribute_names[bit]);
		}
		EQUAL(qp_query(&a).qp_state, state - 1);
		OK(ibv_modify_qp(a.ibv, &attr, mask));
	}
}

TEST(attribute_out_of_place, RC | UC | UD | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct ibv_qp_attr attr;
	int mask = qp_step_attributes(&a, &b, IBV_QPS_INIT, &attr);

	REFUSED(ibv_modify_qp(a.ibv, &attr, mask | IBV_QP_SQ_PSN), EINVAL, "SQ_PSN");
	if (transport != UD)
		REFUSED(ibv_modify_qp(a.ibv, &attr, mask | IBV_QP_QKEY), EINVAL, "QKEY");
	qp_advance(&a, &b, IBV_QPS_RTS);
	attr.qp_state = IBV_QPS_RTS;
	REFUSED(ibv_modify_qp(a.ibv, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN), EINVAL, "RQ_PSN");
}

TEST(bad_values_change_nothing, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct ibv_qp_attr attr, good;
	int mask = qp_step_attributes(&a, &b, IBV_QPS_INIT, &attr);

	attr.port_num = near->device.phys_port_cnt + 1;
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "port");
	qp_advance(&a, &b, IBV_QPS_INIT);
	mask = qp_step_attributes(&a, &b, IBV_QPS_RTR, &good);
	attr = good;
	attr.path_mtu = IBV_MTU_4096 + 1;
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "mtu");
	attr = good;
	attr.ah_attr.grh.sgid_index = 250;
	REFUSED(ibv_modify_qp(a.ibv, &attr, mask), ANY_ERROR, "gid");
	if (near->port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		attr = good;
		attr.ah_attr.is_global = 0;
		REFUSED(ibv_modify_qp(a.ibv, &attr, mask), EINVAL, "is_global|GRH");
	}
	EQUAL(qp_query(&a).qp_state, IBV_QPS_INIT);
	qp_advance(&a, &b, IBV_QPS_RTS);
	qp_advance(&b, &a, IBV_QPS_RTS);
	expect_delivery(&a, &b);
}

TEST(send_before_rts_is_refused, RC | UC | UD | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct buffer source = buffer_filled(near, 8, 1);

	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		note("state %d", state);
		qp_advance(&a, &b, state);
		REFUSED(try_post(&a, send_of(state, source)), EINVAL, "RESET|INIT|RTR|RTS");
	}
	/* What was refused must not go out later. */
	qp_advance(&b, &a, IBV_QPS_RTS);
	qp_advance(&a, &b, IBV_QPS_RTS);
	expect_delivery(&a, &b);
}

TEST(send_before_connecting_is_refused, RC)
{
	struct qp a = qp_new(near), b = qp_new(far);

	REFUSED(try_post(&a, send_of(1, buffer_filled(near, 8, 1))), EINVAL, "RESET|RTS|connect");
	qp_connect(&a, &b);
	expect_delivery(&a, &b);
}

TEST(receive_in_reset_is_refused, RC | UD | IB)
{
	struct qp a = qp_new(near);
	struct buffer inbox = inbox_new(near, 8);

	REFUSED(try_post_recv(&a, 1, &inbox, 1), EINVAL, "RESET");
}

TEST(receive_posted_in_init_and_served_in_rtr, RC | UC | UD | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);
	struct buffer inbox = inbox_new(far, 8);

	qp_advance(&b, &a, IBV_QPS_INIT);
	post_recv(&b, 1, inbox);
	qp_advance(&b, &a, IBV_QPS_RTR);
	qp_advance(&a, &b, IBV_QPS_RTS);
	succeed(&a, send_of(1, buffer_filled(near, 8, 1)));
	received(&b, 1);
	expect_pattern(payload(inbox), 1);
	EQUAL(qp_query(&b).qp_state, IBV_QPS_RTR);
}

TEST(communication_established_event, RC | UC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);

	qp_advance(&b, &a, IBV_QPS_RTR);
	qp_advance(&a, &b, IBV_QPS_RTS);
	expect_no_event(far, IBV_EVENT_COMM_EST, b.ibv);
	expect_delivery(&a, &b);
	expect_event(far, IBV_EVENT_COMM_EST, b.ibv);
	expect_delivery(&a, &b);
	expect_no_event(far, IBV_EVENT_COMM_EST, b.ibv);
}

TEST(communication_established_by_a_write, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);

	qp_advance(&b, &a, IBV_QPS_RTR);
	qp_advance(&a, &b, IBV_QPS_RTS);
	succeed(&a, write_of(1, buffer_filled(near, 8, 1), buffer_new(far, 8)));
	expect_event(far, IBV_EVENT_COMM_EST, b.ibv);
}

TEST(receives_flush_in_order, RC | UC | UD)
{
	struct buffer inbox = inbox_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int id = 0; id < 20; id++)
		post_recv(&b, id, inbox);
	qp_force(&b, IBV_QPS_ERR);
	for (int id = 0; id < 20; id++)
		expect_recv(&b, id, IBV_WC_WR_FLUSH_ERR);
	expect_nothing(far, b.recv_cq);
	expect_blank(inbox);
}

/* Requests in error complete whether or not they were signalled. */
TEST(sends_flush_in_order, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	for (int id = 0; id < 20; id++)
		post(&a, id % 2 ? send_of(id, source) : unsignalled(send_of(id, source)));
	qp_force(&a, IBV_QPS_ERR);
	for (int id = 0; id < 20; id++)
		expect_send(&a, id, IBV_WC_WR_FLUSH_ERR);
	expect_nothing(near, a.send_cq);
}

/* A message that was flushed while it waited for a receive must not arrive after all. */
TEST(flushed_send_is_withdrawn, RC | IB)
{
	struct buffer inbox = inbox_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	post(&a, send_of(1, buffer_filled(near, 8, 1)));
	expect_nothing(near, a.send_cq);
	qp_force(&a, IBV_QPS_ERR);
	expect_send(&a, 1, IBV_WC_WR_FLUSH_ERR);
	/* Lets a last try that is under way meet the empty queue. */
	expect_nothing(far, b.recv_cq);
	post_recv(&b, 1, inbox);
	expect_nothing(far, b.recv_cq);
	expect_blank(inbox);
}

TEST(send_posted_in_error_is_flushed, RC | UC | UD)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct qp a, b;

	connect_pair(&a, &b);
	qp_force(&a, IBV_QPS_ERR);
	perform(&a, send_of(1, source), IBV_WC_WR_FLUSH_ERR);
	perform(&a, unsignalled(send_of(2, source)), IBV_WC_WR_FLUSH_ERR);
}

TEST(receive_posted_in_error_is_flushed, RC | UD)
{
	struct buffer inbox = inbox_new(near, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	post_recv(&a, 1, inbox);
	qp_force(&a, IBV_QPS_ERR);
	for (int id = 1; id <= 3; id++) {
		expect_recv(&a, id, IBV_WC_WR_FLUSH_ERR);
		post_recv(&a, id + 1, inbox);
	}
}

TEST(reset_discards_requests_and_allows_reuse, RC | UC | UD | IB)
{
	struct buffer stale = inbox_new(far, 24);
	struct qp a = qp_new(near), b = qp_new(far);

	for (int round = 0; round < 3; round++) {
		note("round %d", round);
		plan.send_psn = plan.recv_psn = 1000 * round;
		qp_advance(&a, &b, IBV_QPS_RTS);
		qp_advance(&b, &a, IBV_QPS_RTS);
		expect_delivery(&a, &b);
		expect_delivery(&b, &a);
		post_recv(&b, 99, stale);
		qp_force(&a, IBV_QPS_RESET);
		qp_force(&b, IBV_QPS_RESET);
		EQUAL(qp_query(&b).qp_state, IBV_QPS_RESET);
	}
	expect_nothing(far, b.recv_cq);
	expect_blank(stale);
}

TEST(reuse_after_an_error_with_another_peer, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far), c = qp_new(far);
	struct buffer source = buffer_filled(near, 8, 1), target = buffer_new(far, 8);

	qp_advance(&a, &b, IBV_QPS_RTS);
	qp_advance(&b, &a, IBV_QPS_RTS);
	target.rkey ^= 0x5a5a00;
	perform(&a, write_of(1, source, target), IBV_WC_REM_ACCESS_ERR);
	qp_force(&a, IBV_QPS_RESET);
	qp_advance(&a, &c, IBV_QPS_RTS);
	qp_advance(&c, &a, IBV_QPS_RTS);
	expect_delivery(&a, &c);
	expect_delivery(&c, &a);
}

/* One end starts afresh, at the sequence numbers that the other has reached. */
TEST(one_end_resets_and_rejoins, RC | IB)
{
	struct qp a = qp_new(near), b = qp_new(far);

	plan.send_psn = plan.recv_psn = 100;
	qp_advance(&a, &b, IBV_QPS_RTS);
	qp_advance(&b, &a, IBV_QPS_RTS);
	expect_delivery(&a, &b);
	qp_force(&b, IBV_QPS_RESET);
	plan.recv_psn = 101;
	qp_advance(&b, &a, IBV_QPS_RTS);
	expect_delivery(&a, &b);
	expect_delivery(&b, &a);
}

TEST(connected_to_itself, RC | UC | UD | IB)
{
	struct qp a = qp_new(near);

	qp_advance(&a, &a, IBV_QPS_RTS);
	expect_delivery(&a, &a);
}

TEST(destroyed_with_work_outstanding, RC | IB)
{
	struct buffer source = buffer_filled(near, 8, 1);
	struct qp a, b, c, d;

	connect_pair(&a, &b);
	for (int id = 0; id < 8; id++) {
		post(&a, send_of(id, source));
		post_recv(&a, id, source);
	}
	OK(try_destroy(near, a.ibv));
	OK(try_destroy(near, a.send_cq));
	OK(try_destroy(near, source.mr));
	connect_pair(&c, &d);
	expect_delivery(&c, &d);
}

static void start_draining(const struct qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	int error = ibv_modify_qp(qp->ibv, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);

	/* A kernel driver that lacks this transition calls it invalid. */
	need("sq-drain", !is_unsupported(error) && error != EINVAL);
	OK(error);
}

TEST(drain_holds_new_requests, RC | UC | UD | IB)
{
	struct buffer inbox = inbox_new(far, 8);
	struct qp a, b;

	connect_pair(&a, &b);
	expect_delivery(&a, &b);
	start_draining(&a);
	expect_event(near, IBV_EVENT_SQ_DRAINED, a.ibv);
	EQUAL(qp_query(&a).qp_state, IBV_QPS_SQD);
	EQUAL(qp_query(&a).sq_draining, 0);
	post_recv(&b, 1, inbox);
	post(&a, send_of(1, buffer_filled(near, 8, 1)));
	expect_delivery(&b, &a);
	expect_nothing(far, b.recv_cq);
	qp_force(&a, IBV_QPS_RTS);
	sent(&a, 1);
	received(&b, 1);
	expect_pattern(payload(inbox), 1);
}

TEST(drain_waits_for_a_started_request, RC | IB)
{
	struct qp a, b;

	connect_pair(&a, &b);
	post(&a, send_of(1, buffer_filled(near, 8, 1)));
	expect_nothing(near, a.send_cq);
	start_draining(&a);
	expect_no_event(near, IBV_EVENT_SQ_DRAINED, a.ibv);
	EQUAL(qp_query(&a).sq_draining, 1);
	post_recv(&b, 1, inbox_new(far, 8));
	expect_event(near, IBV_EVENT_SQ_DRAINED, a.ibv);
	sent(&a, 1);
}
