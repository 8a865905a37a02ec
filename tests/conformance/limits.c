// SPDX-License-Identifier: BSD-2-Clause
/* Creating queues: what is granted, each limit, and one past it. */
#include "harness/suite.h"

static struct ibv_qp_init_attr smallest_qp(void)
{
	struct ibv_cq *cq = KEEP(ibv_create_cq(near->context, 8, NULL, NULL, 0));

	return (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = qp_type()
	};
}

TEST(cq_fields, ALONE)
{
	struct ibv_comp_channel *channel = KEEP(ibv_create_comp_channel(near->context));
	int last_vector = near->context->num_comp_vectors - 1;
	struct ibv_cq *cq = KEEP(ibv_create_cq(near->context, 100, &plan, channel, last_vector));
	struct ibv_wc wc;

	MUST(cq->context == near->context && channel->context == near->context);
	MUST(cq->cq_context == &plan && cq->channel == channel);
	MUST(cq->cqe >= 100);
	EQUAL(ibv_poll_cq(cq, 1, &wc), 0);
	REFUSED(try_destroy(near, channel), EBUSY, "CQ|completion queue");
}

TEST(cq_size, ALONE)
{
	struct ibv_context *context = near->context;

	REFUSED_NULL(ibv_create_cq(context, near->device.max_cqe + 1, NULL, NULL, 0), EINVAL,
		     "cqe");
	REFUSED_NULL(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL, "cqe");
	REFUSED_NULL(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL, "cqe");
	REFUSED_NULL(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL,
		     "vector");
	MUST(KEEP(ibv_create_cq(context, 1, NULL, NULL, 0))->cqe >= 1);
}

TEST(largest_cq, ALONE)
{
	int size = near->device.max_cqe;

	MUST(KEEP(ibv_create_cq(near->context, size, NULL, NULL, 0))->cqe >= size);
}

TEST(cq_in_use, ALONE)
{
	struct qp qp = qp_new(near);

	REFUSED(try_destroy(near, qp.send_cq), EBUSY, "QP|queue pair");
	REFUSED(try_destroy(near, qp.recv_cq), EBUSY, "QP|queue pair");
	OK(try_destroy(near, qp.ibv));
	OK(try_destroy(near, qp.send_cq));
}

TEST(qp_fields, RC | UC | UD)
{
	struct ibv_qp_init_attr attr = smallest_qp(), queried;
	struct ibv_qp_attr state;
	struct ibv_qp *qp;

	attr.qp_context = &plan;
	attr.cap = (struct ibv_qp_cap){ 5, 9, 2, 3, 20 };
	attr.sq_sig_all = 1;
	qp = KEEP(ibv_create_qp(near->pd, &attr));
	MUST(attr.cap.max_send_wr >= 5 && attr.cap.max_recv_wr >= 9);
	MUST(attr.cap.max_send_sge >= 2 && attr.cap.max_recv_sge >= 3);
	MUST(attr.cap.max_inline_data >= 20);
	MUST(qp->context == near->context && qp->pd == near->pd && qp->qp_context == &plan);
	MUST(qp->send_cq == attr.send_cq && qp->recv_cq == attr.recv_cq && !qp->srq);
	MUST(qp->qp_type == qp_type() && qp->state == IBV_QPS_RESET);
	MUST(qp->qp_num < 1 << 24 && qp->qp_num != qp_new(far).number);
	MUST(is_iwarp() || qp->qp_num > 1);
	MUST(!ibv_qp_to_qp_ex(qp));
	OK(ibv_query_qp(qp, &state, IBV_QP_STATE | IBV_QP_CAP, &queried));
	MUST(is_iwarp() || state.qp_state == IBV_QPS_RESET);
	MUST(queried.qp_context == &plan && queried.send_cq == attr.send_cq);
	MUST(queried.qp_type == qp_type());
	MUST(queried.cap.max_send_wr >= 5 && queried.cap.max_recv_wr >= 9);
}

TEST(qp_one_past_each_limit, RC | UD)
{
	const struct ibv_qp_init_attr smallest = smallest_qp();
	struct ibv_qp_init_attr attr = smallest;

	attr.cap.max_recv_wr = near->device.max_qp_wr + 1;
	REFUSED_NULL(ibv_create_qp(near->pd, &attr), EINVAL, "max_recv_wr");
	attr = smallest;
	attr.cap.max_send_wr = near->device.max_qp_wr + 1;
	REFUSED_NULL(ibv_create_qp(near->pd, &attr), EINVAL, "max_send_wr");
	attr = smallest;
	attr.cap.max_inline_data = 1 << 20;
	REFUSED_NULL(ibv_create_qp(near->pd, &attr), EINVAL, "inline");
}

/* A device may grant more entries than max_sge, which is what every kind of QP can have. */
TEST(qp_too_many_entries, RC | UD)
{
	const struct ibv_qp_init_attr smallest = smallest_qp();
	struct ibv_qp_init_attr attr = smallest;

	attr.cap.max_send_sge = near->device.max_sge * 4;
	REFUSED_NULL(ibv_create_qp(near->pd, &attr), EINVAL, "max_send_sge");
	attr = smallest;
	attr.cap.max_recv_sge = near->device.max_sge * 4;
	REFUSED_NULL(ibv_create_qp(near->pd, &attr), EINVAL, "max_recv_sge");
}

TEST(qp_at_each_limit, ALONE)
{
	const struct ibv_qp_init_attr smallest = smallest_qp();
	struct ibv_qp_init_attr attr = smallest;

	attr.cap.max_send_sge = attr.cap.max_recv_sge = near->device.max_sge;
	KEEP(ibv_create_qp(near->pd, &attr));
	attr = smallest;
	attr.cap.max_recv_wr = near->device.max_qp_wr;
	KEEP(ibv_create_qp(near->pd, &attr));
	MUST(attr.cap.max_recv_wr >= (uint32_t)near->device.max_qp_wr);
}

TEST(qp_of_unknown_type, ALONE)
{
	struct ibv_qp_init_attr attr = smallest_qp();

	attr.qp_type = 77;
	REFUSED_NULL(ibv_create_qp(near->pd, &attr), ANY_ERROR, "type");
}

/* Programs find the limit by doubling, and then rely on all of it. */
TEST(largest_inline, RC)
{
	struct ibv_qp_init_attr attr = smallest_qp();
	struct buffer source, target;
	struct ibv_qp *probe;
	struct qp a, b;

	for (uint32_t size = plan.cap.max_inline_data; size <= 1 << 16; size *= 2) {
		attr.cap = plan.cap;
		attr.cap.max_inline_data = size;
		probe = ibv_create_qp(near->pd, &attr);
		if (!probe)
			break;
		plan.cap.max_inline_data = size;
		OK(ibv_destroy_qp(probe));
	}
	connect_pair(&a, &b);
	source = buffer_filled(near, a.cap.max_inline_data, 1);
	target = buffer_new(far, source.length);
	post_recv(&b, 1, target);
	succeed(&a, with_flags(send_of(1, source), IBV_SEND_INLINE));
	EQUAL(received(&b, 1).byte_len, source.length);
	expect_pattern(target, 1);
}

TEST(srq_size, SRQ)
{
	struct ibv_srq_init_attr attr = { .attr = { near->device.max_srq_wr + 1, 1, 0 } };

	REFUSED_NULL(ibv_create_srq(near->pd, &attr), EINVAL, "max_wr");
	attr.attr = (struct ibv_srq_attr){ 1, near->device.max_srq_sge + 1, 0 };
	REFUSED_NULL(ibv_create_srq(near->pd, &attr), EINVAL, "max_sge");
	attr.attr = (struct ibv_srq_attr){ 1, near->device.max_srq_sge, 0 };
	KEEP(ibv_create_srq(near->pd, &attr));
	attr.attr = (struct ibv_srq_attr){ near->device.max_srq_wr, 1, 0 };
	KEEP(ibv_create_srq(near->pd, &attr));
}

/* @depth is the member of @attr that the step into @state sets, and @limit its largest value. */
static void expect_depth_limit(enum ibv_qp_state state, struct ibv_qp_attr *attr, uint8_t *depth,
			       int limit)
{
	struct qp a = qp_new(near), b = qp_new(far);
	int mask = qp_step_attributes(&a, &b, state, attr);

	qp_advance(&a, &b, state - 1);
	*depth = limit + 1;
	if (limit < UINT8_MAX)
		REFUSED(ibv_modify_qp(a.ibv, attr, mask), EINVAL, "rd_atom");
	*depth = min(limit, UINT8_MAX);
	OK(ibv_modify_qp(a.ibv, attr, mask));
}

TEST(responder_depth, RC | IB)
{
	struct ibv_qp_attr attr;

	expect_depth_limit(IBV_QPS_RTR, &attr, &attr.max_dest_rd_atomic,
			   near->device.max_qp_rd_atom);
}

TEST(initiator_depth, RC | IB)
{
	struct ibv_qp_attr attr;

	expect_depth_limit(IBV_QPS_RTS, &attr, &attr.max_rd_atomic,
			   near->device.max_qp_init_rd_atom);
}

TEST(many_connections, RC)
{
	struct buffer source = buffer_filled(near, 24 * 8, 1), target = buffer_new(far, 24 * 8);
	struct qp a[24], b[24];

	for (size_t i = 0; i < ARRAY_SIZE(a); i++) {
		connect_pair(&a[i], &b[i]);
		post_recv(&b[i], i, slice(target, i * 8, 8));
	}
	for (size_t i = ARRAY_SIZE(a); i--;)
		post(&a[i], send_of(i, slice(source, i * 8, 8)));
	for (size_t i = 0; i < ARRAY_SIZE(a); i++) {
		sent(&a[i], i);
		received(&b[i], i);
	}
	expect_pattern(target, 1);
}
