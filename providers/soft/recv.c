// SPDX-License-Identifier: BSD-2-Clause
/* Receive queues, a QP's own and shared ones. */
#include <stdlib.h>

#include "providers/soft/local/xrc.h"
#include "util/refusal.h"
#include "util/sge.h"

int recv_queue_init(struct recv_queue *queue, uint32_t depth, uint32_t max_sge, uint32_t pd)
{
	queue->max_sge = max(max_sge, 1);
	queue->stride = sizeof(struct recv_wqe) + queue->max_sge * sizeof(struct ibv_sge);
	queue->mask = round_up_pow2(depth) - 1;
	queue->depth = depth;
	queue->pd = pd;
	queue->wqes = calloc(queue->mask + 1, queue->stride);
	return queue->wqes ? 0 : anyverbs_fail(ENOMEM, "no memory for %u receives", depth);
}

/* Returns the first request that was not posted. */
static ALWAYS_INLINE struct ibv_recv_wr *append(struct recv_queue *queue, struct ibv_recv_wr *wr,
						struct refusal *refusal)
{
	for (; wr; wr = wr->next) {
		struct recv_wqe *wqe = recv_wqe_at(queue, queue->tail);

		if (!recv_fits(wr->num_sge, queue->max_sge,
			       queue->tail - queue->freed >= queue->depth, queue->depth, refusal))
			break;
		wqe->wr_id = wr->wr_id;
		wqe->num_sge = wr->num_sge;
		sge_copy(wqe->sges, wr->sg_list, wr->num_sge);
		queue->tail++;
	}
	return wr;
}

/* One request of one piece, with no call and so no stack frame. */
static ALWAYS_INLINE bool append_simple(struct recv_queue *queue, const struct ibv_recv_wr *wr)
{
	uint32_t tail = queue->tail;
	struct recv_wqe *wqe = recv_wqe_at(queue, tail);

	if (unlikely(!wr || wr->next || wr->num_sge != 1 || tail - queue->freed >= queue->depth))
		return false;
	wqe->wr_id = wr->wr_id;
	wqe->num_sge = 1;
	wqe->sges[0] = *wr->sg_list;
	queue->tail = tail + 1;
	return true;
}

/* @seat is NULL if the lock has yet to be taken. */
static NOINLINE int post_chain(struct ibv_qp *ibv, struct ibv_recv_wr *wr,
			       struct ibv_recv_wr **bad_wr, struct seat *seat)
{
	struct refusal refusal = { ANYVERBS_NO_QUEUE, 0, 0 };
	struct qp *qp = (struct qp *)ibv;

	if (!seat)
		biased_lock_slow(&qp->node->lock);

	if (unlikely(qp->state == IBV_QPS_RESET) && qp->rq == &qp->own_rq)
		refusal = (struct refusal){ ANYVERBS_WRONG_STATE, IBV_QPS_RESET, 0 };
	else if (likely(qp->rq == &qp->own_rq))
		wr = append(&qp->own_rq, wr, &refusal);
	if (unlikely(qp->state == IBV_QPS_ERR))
		recv_flush(qp);
	biased_unlock(&qp->node->lock, seat);
	return refuse_recv_from(wr, bad_wr, ibv, &refusal);
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;
	struct seat *seat = biased_enter(&qp->node->lock);

	/* A QP with no queue of its own has one of depth 0 here. */
	if (unlikely(!seat || qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR ||
		     !append_simple(&qp->own_rq, wr)))
		return post_chain(ibv, wr, bad_wr, seat);
	biased_leave(seat);
	return 0;
}

int post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct node *node = to_node(ibv->context);
	struct seat *seat = biased_lock(&node->lock);
	struct refusal refusal;

	wr = append(&((struct srq *)ibv)->queue, wr, &refusal);
	biased_unlock(&node->lock, seat);
	return refuse_srq_recv_from(wr, bad_wr, ibv, &refusal);
}

static void flush_one(struct qp *qp, const struct recv_wqe *wqe)
{
	recv_report(qp, wqe->wr_id, IBV_WC_WR_FLUSH_ERR, 0);
	cq_commit(qp->recv_cq, true);
}

void recv_flush(struct qp *qp)
{
	if (qp->arrival.has_wqe)
		flush_one(qp, qp->arrival.wqe);
	qp->arrival.has_wqe = false;
	qp->arrival.active = false;
	while (qp->own_rq.head != qp->own_rq.tail)
		flush_one(qp, recv_wqe_at(&qp->own_rq, qp->own_rq.head++));
}

void srq_check_limit(struct node *node, struct recv_queue *queue)
{
	if (queue->tail - queue->head >= queue->limit)
		return;
	queue->limit = 0;
	raise_event(node, (struct ibv_async_event){ .element.srq = queue->srq,
						    .event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
}

int srq_create(struct ibv_srq *ibv, struct ibv_srq_init_attr_ex *attr)
{
	struct recv_queue *queue = &((struct srq *)ibv)->queue;
	struct node *node = to_node(ibv->context);
	struct seat *seat;
	int error;

	if (attr->srq_type != IBV_SRQT_BASIC && attr->srq_type != IBV_SRQT_XRC)
		return anyverbs_fail(EOPNOTSUPP, "soft0 has no SRQ of type %s",
				     anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, attr->srq_type));
	error = recv_queue_init(queue, attr->attr.max_wr, attr->attr.max_sge, pd_number(ibv->pd));
	if (error)
		return error;
	queue->srq = ibv;
	attr->attr.max_sge = queue->max_sge;
	seat = node_enter(node);
	error = quota_take(node, QUOTA_SRQ);
	if (!error && attr->srq_type == IBV_SRQT_XRC) {
		error = xrc_srq_add(node, (struct srq *)ibv);
		node->counts[QUOTA_SRQ] -= !!error;
	}
	node_leave(node, seat);
	if (error)
		free(queue->wqes);
	return error;
}

static int resize(struct recv_queue *queue, uint32_t depth)
{
	struct recv_queue resized = *queue;
	int error;

	if (depth < queue->tail - queue->head)
		return anyverbs_fail(EINVAL, "max_wr is %u, but the SRQ holds %u receives", depth,
				     queue->tail - queue->head);
	error = recv_queue_init(&resized, depth, queue->max_sge, queue->pd);
	if (error)
		return error;
	for (uint32_t i = queue->head; i != queue->tail; i++)
		memcpy(recv_wqe_at(&resized, i), recv_wqe_at(queue, i), queue->stride);
	free(queue->wqes);
	*queue = resized;
	return 0;
}

int srq_modify(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct recv_queue *queue = &((struct srq *)ibv)->queue;
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);
	int error = mask & IBV_SRQ_MAX_WR ? resize(queue, attr->max_wr) : 0;

	if (!error && mask & IBV_SRQ_LIMIT)
		queue->limit = attr->srq_limit;
	node_leave(node, seat);
	return error;
}

int srq_query(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	const struct recv_queue *queue = &((struct srq *)ibv)->queue;
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);

	*attr = (struct ibv_srq_attr){ queue->depth, queue->max_sge, queue->limit };
	node_leave(node, seat);
	return 0;
}

int srq_destroy(struct ibv_srq *ibv)
{
	struct node *node = to_node(ibv->context);
	struct seat *seat = node_enter(node);

	if (((struct srq *)ibv)->base.type == IBV_SRQT_XRC)
		xrc_srq_remove(node, (struct srq *)ibv);
	node->counts[QUOTA_SRQ]--;
	node_leave(node, seat);
	free(((struct srq *)ibv)->queue.wqes);
	return 0;
}
