// SPDX-License-Identifier: BSD-2-Clause
/* Making and destroying QPs, and attaching them to multicast groups. */
#include <stdlib.h>

#include "providers/soft/control/control.h"
#include "providers/soft/control/counters.h"
#include "providers/soft/format/roce_packet.h"
#include "providers/soft/hca/like.h"
#include "providers/soft/os/progress.h"
#include "providers/soft/verbs/port.h"
#include "providers/soft/verbs/verbs.h"

static uint32_t opcodes_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_XRC_SEND:
		return RC_OPCODES;
	case IBV_QPT_UC:
		return UC_OPCODES;
	case IBV_QPT_UD:
		return UD_OPCODES;
	default:
		return 0;
	}
}

static uint32_t absent_opcodes(const struct profile *profile)
{
	const struct ibv_device_attr *limits = &profile->device.orig_attr;

	return (limits->atomic_cap == IBV_ATOMIC_NONE ? ATOMIC_OPCODES : 0) |
	       (limits->max_mw ? 0 : OPCODE_BIT(BIND_MW)) |
	       (profile->has_placement ? 0 : OPCODE_BIT(FLUSH) | OPCODE_BIT(ATOMIC_WRITE));
}

static int check_type(const struct hca *hca, enum ibv_qp_type type)
{
	bool known = opcodes_of(type);

	if (known && (type == IBV_QPT_XRC_SEND || hca->profile->qp_types >> type & 1))
		return 0;
	return anyverbs_fail(EOPNOTSUPP, "%s has no QP of qp_type %s%s", hca_name(hca),
			     anyverbs_name(ANYVERBS_NAMES_QP_TYPE, type),
			     known ? profile_cite(hca->profile, "qp_types", 0).text : "");
}

static int make_queues(struct qp *qp, struct ibv_qp_cap *cap)
{
	struct responder *responder = &qp->responder;
	int error = send_queue_init(&qp->sq, cap);
	const struct profile *profile = to_hca(qp->base.ibv.context)->profile;

	cap->max_inline_data = min(cap->max_inline_data, profile->max_inline_data);
	qp->sq.max_inline = cap->max_inline_data;
	/* Some drivers leave it at 0, and reads work all the same. */
	qp->sq.max_sge_rd = min(qp->sq.max_sge, profile->device.orig_attr.max_sge_rd ?: MAX_SGES);
	if (error || qp->type == IBV_QPT_XRC_SEND)
		return error;
	if (qp->base.ibv.srq) {
		responder->rq = &((struct srq *)qp->base.ibv.srq)->queue;
	} else {
		responder->rq = &qp->own_rq;
		error = recv_queue_init(&qp->own_rq, max(cap->max_recv_wr, 1), cap->max_recv_sge,
					qp->pd);
		if (error)
			return error;
		cap->max_recv_wr = qp->own_rq.depth;
		cap->max_recv_sge = qp->own_rq.max_sge;
	}
	responder->cq = (struct cq *)qp->base.ibv.recv_cq;
	responder->wqe = malloc(responder->rq->stride);
	return responder->wqe ? 0 : anyverbs_fail(ENOMEM, "no memory for the QP");
}

static void free_queues(struct qp *qp)
{
	free(qp->sq.wqes);
	free(qp->own_rq.wqes);
	free(qp->responder.wqe);
	free(to_verbs_qp(qp)->batch.wqes);
}

static int join_queues(struct hca *hca, struct qp *qp)
{
	struct set_member *send_cq = &qp->send_cq->member;
	struct srq *srq = (struct srq *)qp->base.ibv.srq;
	int error = qp->responder.cq ? placement_join(hca, send_cq, &qp->responder.cq->member) : 0;

	return error ?: srq ? placement_join(hca, send_cq, &srq->member) : 0;
}

static int add_qp(struct hca *hca, struct qp *qp)
{
	int number = qp_number_find(hca);
	uint32_t index = qp_num_index(number);

	if (number < 0) {
		quota_put(hca, QUOTA_QP);
		return number;
	}
	hca->qps[index] = qp;
	qp->qpc.number = qp->base.ibv.qp_num = number;
	qp->responder.expected_psn = &hca->directory->qps[index].expected_psn;
	atomic_store_explicit(&hca->directory->qps[index].pd, qp->pd, memory_order_relaxed);
	qp->lane = qp->send_cq->member.lane;
	queue_set_add_qp(qp->send_cq->member.set, &qp->set_member);
	list_append(&hca->all_qps, &qp->member);
	if (qp->type != IBV_QPT_UD)
		return 0;
	hca->has_had_ud_qp = true;
	/* With no peer to reach, this cannot fail. */
	return qp_connect(qp, hca->links[0]);
}

static int open_gsi(struct hca *hca)
{
	if (hca->gsi_qp)
		return anyverbs_fail(EBUSY, "the context has a QP with source_qpn 1 already");
	return listen_to_other_hosts(hca);
}

static void init_qp(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	qp->type = qp->responder.type = attr->qp_type;
	qp->pd = qp->responder.pd = pd_number(qp->base.ibv.pd);
	qp->send_cq = (struct cq *)qp->base.ibv.send_cq;
	qp->forced_flags = attr->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	qp->block_own_multicast = attr->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	qp->responder.qpc = &qp->qpc;
	qp->responder.opcodes = qp->opcodes & ~LOCAL_OPCODES;
	qp->responder.ops = &qp_responder_ops;
	qp->responder.handle = &qp->base.ibv;
	requester_init(&qp->requester);
	/* Until IBV_QP_PORT names its port, a batch of ibv_wr_*() is refused for its state. */
	qp->sq.max_message = UINT32_MAX;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		install_builder(qp, attr);
}

int soft_create_qp(struct ibv_qp *ibv, struct ibv_qp_init_attr_ex *attr)
{
	bool gsi = attr->qp_type == IBV_QPT_UD && attr->create_flags & IBV_QP_CREATE_SOURCE_QPN &&
		   attr->source_qpn == GSI_QP_NUM;
	struct hca *hca = to_hca(ibv->context);
	struct qp *qp = (struct qp *)ibv;
	int error;

	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return xrc_qp_create(to_verbs_qp(qp), attr->xrcd);
	/* QP 1 stands for the kernel's, which is there whatever types a program may have. */
	error = gsi ? 0 : check_type(hca, attr->qp_type);
	if (error)
		return error;
	qp->opcodes = opcodes_of(attr->qp_type) & ~absent_opcodes(hca->profile);
	error = anyverbs_check_flags(
		"create_flags", ANYVERBS_NAMES_QP_CREATE_FLAGS, attr->create_flags,
		IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | (gsi ? IBV_QP_CREATE_SOURCE_QPN : 0));
	error = error
			?: anyverbs_check_flags("send_ops_flags", ANYVERBS_NAMES_SEND_OPS,
						attr->send_ops_flags,
						wr_send_ops_flags(qp->opcodes));
	if (error)
		return error;
	init_qp(qp, attr);
	error = make_queues(qp, &attr->cap);

	hca_lock(hca);
	error = error ?: hca_check_owner(hca) ?: gsi ? open_gsi(hca) : 0;
	error = error ?: join_queues(hca, qp) ?: quota_take(hca, QUOTA_QP) ?: add_qp(hca, qp);
	if (!error && !gsi)
		qp->requester.reporting = progress_mark(PROGRESS_MADE_QP);
	if (!error && gsi) {
		hca->gsi_qp = qp;
		faults_clear(&context_of(hca)->faults);
	}
	hca_unlock(hca);
	if (error)
		free_queues(qp);
	return error;
}

int soft_destroy_qp(struct ibv_qp *ibv)
{
	struct hca *hca = to_hca(ibv->context);
	struct qp *qp = (struct qp *)ibv;

	if (qp->type == IBV_QPT_XRC_RECV)
		return xrc_qp_destroy(to_verbs_qp(qp));
	hca_lock(hca);
	counters_keep(qp);
	qp_reset(qp);
	context_wait_for_peers(hca, ibv->qp_num, 0, "ibv_destroy_qp");
	qp_disconnect(qp);
	traffic_add(&context_of(hca)->destroyed_qps, qp);
	hca->qps[qp_num_index(ibv->qp_num)] = NULL;
	if (hca->gsi_qp == qp)
		hca->gsi_qp = NULL;
	list_remove(&qp->member);
	queue_set_remove_qp(qp->send_cq->member.set, &qp->set_member);
	quota_put(hca, QUOTA_QP);
	hca_unlock(hca);
	free_queues(qp);
	return 0;
}

static void detach_from_links(struct hca *hca, struct qp *qp, const union ibv_gid *gid)
{
	struct link *link;

	for_each_link(link, hca) {
		if (link->ops->detach_mcast)
			link->ops->detach_mcast(link, qp, gid);
	}
}

int soft_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct hca *hca = to_hca(qp->context);
	struct link *link;
	int error;

	hca_lock(hca);
	error = hca_check_owner(hca)
			?: port_check_group(hca, ((struct qp *)qp)->path.port_num, gid, lid);
	for_each_link(link, hca) {
		if (!error && link->ops->attach_mcast)
			error = link->ops->attach_mcast(link, (struct qp *)qp, gid);
	}
	if (error)
		detach_from_links(hca, (struct qp *)qp, gid);
	hca_unlock(hca);
	return error;
}

int soft_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct hca *hca = to_hca(qp->context);

	hca_lock(hca);
	detach_from_links(hca, (struct qp *)qp, gid);
	hca_unlock(hca);
	return 0;
}
