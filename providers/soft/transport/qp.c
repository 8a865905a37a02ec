// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>

#include "providers/soft/transport/qp.h"

void qp_raise_event(struct qp *qp, enum ibv_event_type type)
{
	hca_raise_event(qp_hca(qp), (struct ibv_async_event){ .element.qp = &qp->base.ibv,
							      .event_type = type });
}

struct anyverbs_text qp_peer_text(const struct qp *qp)
{
	struct anyverbs_text text;

	snprintf(text.text, sizeof(text.text), "QP %u at %.128s", qp->qpc.dest_qp_num,
		 path_text(qp_hca(qp), &qp->path).text);
	return text;
}

void qp_update(struct qp *qp)
{
	qp->post_fast = NULL;
	if (qp->link && qp->link->ops->update)
		qp->link->ops->update(qp);
}

void qp_flush_receives(struct qp *qp)
{
	struct recv_queue *rq = &qp->own_rq;

	responder_abort_message(&qp->responder);
	while (rq->head != rq->tail)
		responder_flush_receive(&qp->responder, recv_wqe_at(rq, rq->head++)->wr_id);
}

void qp_fail(struct qp *qp)
{
	bool fresh = qp->qpc.state != IBV_QPS_ERR;

	qp->qpc.state = IBV_QPS_ERR;
	qp_update(qp);
	requester_flush(qp);
	qp_flush_receives(qp);
	if (fresh && qp->base.ibv.srq)
		qp_raise_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void qp_responder_fail(struct responder *responder)
{
	qp_fail(container_of(responder, struct qp, responder));
}

static void qp_responder_established(struct responder *responder)
{
	qp_update(container_of(responder, struct qp, responder));
}

const struct responder_ops qp_responder_ops = {
	.fail = qp_responder_fail,
	.established = qp_responder_established,
};

int qp_connect(struct qp *qp, struct link *link)
{
	int error;

	memset(qp->link_data, 0, sizeof(qp->link_data));
	qp->link = link;
	error = link->ops->connect(qp);
	if (error)
		qp->link = NULL;
	return error;
}

void qp_disconnect(struct qp *qp)
{
	if (qp->link)
		qp->link->ops->disconnect(qp);
	qp->link = NULL;
	qp->post_fast = NULL;
}

void qp_reset(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	requester_reset(qp);
	if (qp->type != IBV_QPT_UD)
		qp_disconnect(qp);
	if (responder->rq && responder->rq->freed != responder->rq->head) {
		cq_purge(responder->cq, &responder->rq->freed, qp->qpc.number);
		responder->rq->freed += responder->has_wqe;
	}
	responder->has_wqe = responder->in_message = false;
	qp->own_rq.freed = qp->own_rq.head = qp->own_rq.tail = 0;
	qp_context_reset(&qp->qpc);
}

void qp_move(struct qp *qp, struct lane *lane)
{
	struct lane *from = qp->lane;

	lane_store(&qp->lane, lane);
	timer_move(&qp->requester.timer, lane);
	qp_update(qp);
	if (qp->link)
		qp->link->ops->move(qp, from);
}

void qp_context_modify(struct qp_context *qpc, _Atomic uint32_t *expected_psn,
		       const struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_ACCESS_FLAGS)
		qpc->access = attr->qp_access_flags;
	if (mask & IBV_QP_DEST_QPN)
		qpc->dest_qp_num = attr->dest_qp_num & QP_NUM_MASK;
	if (mask & IBV_QP_PATH_MTU)
		qpc->mtu = attr->path_mtu;
	if (mask & IBV_QP_MIN_RNR_TIMER)
		qpc->min_rnr_timer = attr->min_rnr_timer;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		qpc->max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IBV_QP_RQ_PSN)
		*expected_psn = attr->rq_psn;
}

void qp_context_reset(struct qp_context *qpc)
{
	qpc->state = IBV_QPS_RESET;
	qpc->established = false;
	qpc->dest_qp_num = 0;
}
