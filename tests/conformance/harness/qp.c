// SPDX-License-Identifier: BSD-2-Clause
/* Makes queue pairs as the plan says, and connects them by hand. */
#include <fcntl.h>

#include "runner.h"
#include "tests/harness/setup.h"

_Thread_local struct plan plan;

void plan_reset(void)
{
	plan = (struct plan){
		.cap = { .max_send_wr = 32,
			 .max_recv_wr = 32,
			 .max_send_sge = 4,
			 .max_recv_sge = 4,
			 .max_inline_data = 64 },
		.cq_size = 127,
		.post_wr = options.post_wr,
		.access = full_access() & ~IBV_ACCESS_LOCAL_WRITE,
		.mtu = transport ? min(near->port.active_mtu, far->port.active_mtu)
				 : near->port.active_mtu,
		/* Any test that sends more than a few packets also wraps its sequence numbers. */
		.send_psn = 0xfffffa,
		.recv_psn = 0xfffffa,
		/* Half a second a try, so that a loaded machine does not look like a dead peer. */
		.timeout = 17,
		.retry_count = 7,
		.rnr_retry = RNR_FOREVER,
		.rnr_timer = 14,
		.reads = min(near->device.max_qp_rd_atom, 4),
	};
}

enum ibv_qp_type qp_type(void)
{
	return transport == UC ? IBV_QPT_UC : transport == UD ? IBV_QPT_UD : IBV_QPT_RC;
}

size_t mtu_bytes(void)
{
	return (size_t)128 << plan.mtu;
}

/* No attribute advertises UC or UD, so ask for such a QP. */
void need_transport(void)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = qp_type() };

	if (transport == XRC) {
		need("xrc", near->device.device_cap_flags & IBV_DEVICE_XRC);
	} else if (transport == UC || transport == UD) {
		attr.send_cq = attr.recv_cq = KEEP(ibv_create_cq(near->context, 2, NULL, NULL, 0));
		OK(try_destroy(near, KEEP_OR_SKIP(transport == UC ? "uc" : "ud",
						  ibv_create_qp(near->pd, &attr))));
		OK(try_destroy(near, attr.send_cq));
	}
}

struct ibv_ah_attr path_between(const struct end *from, const struct end *to)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = to->gid, .sgid_index = from->gid_index, .hop_limit = 64 },
		.dlid = to->port.lid,
		.is_global = 1,
		.port_num = options.port,
	};
}

REMOTE(struct ibv_ah *, ah_new, struct ibv_ah_attr, path)
{
	return KEEP(ibv_create_ah(end->pd, &path));
}

REMOTE(struct ibv_cq *, cq_new, struct plan, how, struct ibv_comp_channel *, channel)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = how.cq_size,
		.cq_context = end,
		.channel = channel,
		.comp_vector = how.comp_vector,
		.comp_mask = how.cq_parent_domain ? IBV_CQ_INIT_ATTR_MASK_PD : 0,
		.parent_domain = how.cq_parent_domain,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM |
			    IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL |
			    IBV_WC_EX_WITH_DLID_PATH_BITS,
	};

	if (options.poll_ex || how.cq_parent_domain)
		return ibv_cq_ex_to_cq(KEEP(ibv_create_cq_ex(end->context, &attr)));
	return KEEP(ibv_create_cq(end->context, how.cq_size, end, channel, how.comp_vector));
}

REMOTE(struct ibv_xrcd *, xrcd_new, int, fd)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = fd,
		.oflags = O_CREAT,
	};

	return KEEP(ibv_open_xrcd(end->context, &attr));
}

REMOTE(struct ibv_srq *, srq_new, struct plan, how, struct ibv_pd *, pd, struct ibv_xrcd *, xrcd,
       struct ibv_cq *, cq)
{
	struct ibv_srq_init_attr basic = { .attr = { how.cap.max_recv_wr, how.cap.max_recv_sge,
						     0 } };
	struct ibv_srq_init_attr_ex attr = {
		.attr = basic.attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = pd,
		.xrcd = xrcd,
		.cq = cq,
	};

	return KEEP(xrcd ? ibv_create_srq_ex(end->context, &attr) : ibv_create_srq(pd, &basic));
}

static void add_srq(struct qp *qp, const struct plan *how)
{
	qp->srq = how->srq ? how->srq : srq_new(end_of(*qp), *how, how->pd, how->xrcd, qp->recv_cq);
	if (how->xrcd)
		OK(ibv_get_srq_num(qp->srq, &qp->srq_number));
}

static uint64_t usual_send_ops(const struct end *end, enum ibv_qp_type type)
{
	uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

	if (type == IBV_QPT_UD)
		return ops;
	ops |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_UC)
		return ops;
	if (end->context->device->transport_type == IBV_TRANSPORT_IWARP)
		ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE;
	if (end->device.atomic_cap != IBV_ATOMIC_NONE)
		ops |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	return ops | IBV_QP_EX_WITH_RDMA_READ;
}

/* Leaves .ibv NULL if the device refuses the QP itself. */
static REMOTE(struct qp, qp_make, struct plan, how, enum ibv_qp_type, type)
{
	struct qp qp = { .side = end - ends, .post_wr = how.post_wr };
	struct ibv_qp_init_attr_ex attr = { .qp_type = type, .sq_sig_all = how.signal_all };

	how.pd = how.pd ? how.pd : end->pd;
	if (how.with_channel)
		qp.channel = KEEP(ibv_create_comp_channel(end->context));
	qp.send_cq = how.send_cq ? how.send_cq : cq_new(end, how, qp.channel);
	qp.recv_cq = how.recv_cq ? how.recv_cq : cq_new(end, how, qp.channel);
	if (type == IBV_QPT_XRC_RECV) {
		attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
		attr.xrcd = how.xrcd = how.xrcd ? how.xrcd : xrcd_new(end, -1);
		add_srq(&qp, &how);
	} else {
		attr.comp_mask = IBV_QP_INIT_ATTR_PD;
		attr.pd = how.pd;
		attr.cap = how.cap;
		attr.send_cq = qp.send_cq;
		if (type == IBV_QPT_XRC_SEND) {
			attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
		} else {
			if (how.with_srq || how.srq)
				add_srq(&qp, &how);
			attr.recv_cq = qp.recv_cq;
			attr.srq = qp.srq;
		}
		if (how.post_wr) {
			attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
			attr.send_ops_flags = usual_send_ops(end, type) | how.more_send_ops;
		}
	}
	qp.ibv = ibv_create_qp_ex(end->context, &attr);
	if (qp.ibv) {
		qp.number = KEEP(qp.ibv)->qp_num;
		qp.cap = attr.cap;
	} else if (!how.post_wr || !is_unsupported(errno)) {
		give_up_on("ibv_create_qp_ex", errno);
	}
	return qp;
}

static enum ibv_qp_type type_at(const struct end *end)
{
	if (transport == XRC)
		return end == near ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV;
	return qp_type();
}

struct qp qp_new(struct end *end)
{
	struct qp qp = qp_make(end, plan, type_at(end));

	need(plan.more_send_ops ? plan.more_capability : "post-wr", qp.ibv);
	return qp;
}

int qp_step_attributes(const struct qp *qp, const struct qp *peer, enum ibv_qp_state state,
		       struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = options.port,
		.qkey = QKEY,
		.qp_access_flags =
			transport == UC ? plan.access & IBV_ACCESS_REMOTE_WRITE : plan.access,
		.ah_attr = path_between(end_of(*qp), end_of(*peer)),
		.path_mtu = plan.mtu,
		.dest_qp_num = peer->number,
		.rq_psn = plan.recv_psn,
		.sq_psn = plan.send_psn,
		.max_dest_rd_atomic = plan.reads,
		.max_rd_atomic = plan.reads,
		.min_rnr_timer = plan.rnr_timer,
		.timeout = plan.timeout,
		.retry_cnt = plan.retry_count,
		.rnr_retry = plan.rnr_retry,
	};
	return setup_mask(type_at(end_of(*qp)), state);
}

REMOTE(int, try_modify, struct ibv_qp *, qp, struct ibv_qp_attr, attr, int, mask)
{
	return ibv_modify_qp(qp, &attr, mask);
}

static REMOTE(int, advance_at, struct ibv_qp *, qp, struct ibv_qp_attr, attr, int, mask)
{
	if (qp->state < attr.qp_state)
		OK(ibv_modify_qp(qp, &attr, mask));
	return 0;
}

void qp_advance(struct qp *qp, const struct qp *peer, enum ibv_qp_state state)
{
	for (enum ibv_qp_state step = IBV_QPS_INIT; step <= state; step++) {
		struct ibv_qp_attr attr;
		int mask = qp_step_attributes(qp, peer, step, &attr);

		advance_at(end_of(*qp), qp->ibv, attr, mask);
	}
	qp->peer_number = peer->number;
	qp->peer_srq_number = peer->srq_number;
	if (transport == UD && !qp->ah)
		qp->ah = ah_new(end_of(*qp), path_between(end_of(*qp), end_of(*peer)));
}

void qp_connect(struct qp *a, struct qp *b)
{
	if (transport == RC && options.cm_address.ss_family && a->side != b->side) {
		cm_connect(a, b);
	} else {
		qp_advance(a, b, IBV_QPS_RTS);
		qp_advance(b, a, IBV_QPS_RTS);
	}
}

void connect_pair(struct qp *a, struct qp *b)
{
	*a = qp_new(near);
	*b = qp_new(far);
	qp_connect(a, b);
}

void qp_force(const struct qp *qp, enum ibv_qp_state state)
{
	OK(try_modify(end_of(*qp), qp->ibv, (struct ibv_qp_attr){ .qp_state = state },
		      IBV_QP_STATE));
}

static REMOTE(struct ibv_qp_attr, query_at, struct ibv_qp *, qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = { 0 };

	/* Every attribute up to the destination's number. */
	OK(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
	return attr;
}

struct ibv_qp_attr qp_query(const struct qp *qp)
{
	return query_at(end_of(*qp), qp->ibv);
}

void(expect_state)(const struct qp *qp, enum ibv_qp_state state)
{
	uint64_t until = deadline();

	while (qp_query(qp).qp_state != state)
		if (!keep_waiting(until))
			give_up("the QP's state is %d, not %d", qp_query(qp).qp_state, state);
}
