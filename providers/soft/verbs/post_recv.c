// SPDX-License-Identifier: BSD-2-Clause
/* ibv_post_recv() and ibv_post_srq_recv(). */
#include "providers/soft/verbs/verbs.h"
#include "util/refusal.h"
#include "util/sge.h"

/* The usual request, with no call and so no stack frame. */
static ALWAYS_INLINE bool append_simple(struct recv_queue *queue, const struct ibv_recv_wr *wr)
{
	uint32_t tail = queue->tail;
	struct recv_wqe *wqe = recv_wqe_at(queue, tail);

	if (unlikely(wr->num_sge != 1 || tail - queue->freed >= queue->depth))
		return false;
	wqe->wr_id = wr->wr_id;
	wqe->num_sge = 1;
	wqe->sges[0] = *wr->sg_list;
	queue->tail = tail + 1;
	return true;
}

static ALWAYS_INLINE bool append_one(struct recv_queue *queue, const struct ibv_recv_wr *wr)
{
	return likely(wr && !wr->next && append_simple(queue, wr));
}

/* Returns the first request that was not posted. */
static ALWAYS_INLINE struct ibv_recv_wr *
append_list(struct recv_queue *queue, struct ibv_recv_wr *wr, struct refusal *refusal)
{
	while (wr && append_simple(queue, wr))
		wr = wr->next;
	for (; wr; wr = wr->next) {
		struct recv_wqe *wqe = recv_wqe_at(queue, queue->tail);

		if (!recv_fits(wr->num_sge, queue->max_sge,
			       queue->tail - queue->freed >= queue->depth, queue->depth, refusal)) {
			if (refusal->why == ANYVERBS_QUEUE_FULL)
				refusal->value = queue->freed;
			break;
		}
		wqe->wr_id = wr->wr_id;
		wqe->num_sge = wr->num_sge;
		sge_copy(wqe->sges, wr->sg_list, wr->num_sge);
		queue->tail++;
	}
	return wr;
}

/* Posts the list and releases the lock. */
static NOINLINE int post_recv_list(struct qp *qp, struct ibv_recv_wr *wr,
				   struct ibv_recv_wr **bad_wr, struct bias_slot *slot)
{
	struct refusal refusal = { ANYVERBS_NO_QUEUE, 0, 0 };
	bool has_queue = qp->own_rq.depth;

	if (unlikely(qp->qpc.state == IBV_QPS_RESET) && has_queue)
		refusal = (struct refusal){ ANYVERBS_WRONG_STATE, IBV_QPS_RESET, 0 };
	else if (likely(has_queue))
		wr = append_list(&qp->own_rq, wr, &refusal);
	if (unlikely(qp->qpc.state == IBV_QPS_ERR))
		qp_flush_receives(qp);
	lane_unlock(qp->lane, slot);
	return refuse_recv_from(wr, bad_wr, &qp->base.ibv, &refusal);
}

static ALWAYS_INLINE bool takes_receives(const struct qp *qp)
{
	unsigned int state = atomic_load_explicit(&qp->qpc.state, memory_order_relaxed);

	return state != IBV_QPS_RESET && state != IBV_QPS_ERR;
}

static NOINLINE int post_recv_unbiased(struct qp *qp, struct ibv_recv_wr *wr,
				       struct ibv_recv_wr **bad_wr)
{
	qp_lock_slow(qp);
	if (unlikely(!takes_receives(qp) || !append_one(&qp->own_rq, wr)))
		return post_recv_list(qp, wr, bad_wr, NULL);
	lane_unlock(qp->lane, NULL);
	return 0;
}

int soft_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;
	struct bias_slot *slot = qp_try_lock(qp);

	if (unlikely(!slot))
		return post_recv_unbiased(qp, wr, bad_wr);
	if (unlikely(!takes_receives(qp) || !append_one(&qp->own_rq, wr)))
		return post_recv_list(qp, wr, bad_wr, slot);
	biased_leave(slot);
	return 0;
}

/* @slot is NULL if the lock has yet to be taken. Releases it. */
static NOINLINE int post_srq_list(struct srq *srq, struct ibv_recv_wr *wr,
				  struct ibv_recv_wr **bad_wr, struct bias_slot *slot)
{
	struct refusal refusal;

	if (unlikely(!slot))
		member_lock_slow(&srq->member);
	wr = append_list(&srq->queue, wr, &refusal);
	lane_unlock(srq->member.lane, slot);
	return refuse_srq_recv_from(wr, bad_wr, &srq->base.ibv, &refusal);
}

int soft_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct srq *srq = (struct srq *)ibv;
	struct bias_slot *slot = member_try_lock(&srq->member);

	if (unlikely(!slot || !append_one(&srq->queue, wr)))
		return post_srq_list(srq, wr, bad_wr, slot);
	biased_leave(slot);
	return 0;
}
