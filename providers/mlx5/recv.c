// SPDX-License-Identifier: BSD-2-Clause
/* Posting receives. They have a doorbell record, which the card reads when a message comes. */
#include "wqe.h"

/* Fills an entry from @at to @end, or up to an invalid lkey that ends its list. */
static ALWAYS_INLINE void put_receive(uint8_t *at, const uint8_t *end, const struct ibv_recv_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;

	for (int left = wr->num_sge; left; left--)
		at = put_sge(at, sge++);
	if (at < end)
		put_data_seg(at, 0, MLX5_INVALID_LKEY, 0);
}

static COLD int refuse_receive(struct mlx5_qp *qp, const struct ibv_recv_wr *wr)
{
	const struct recv_queue *rq = &qp->rq;
	struct ibv_qp *ibv = &qp->base.ibv;

	if (ibv->srq)
		return anyverbs_refuse_recv(ibv, ANYVERBS_NO_QUEUE, 0, 0);
	if (rq->depth && !rq->limit)
		return anyverbs_refuse_recv(ibv, ANYVERBS_WRONG_STATE, IBV_QPS_RESET, 0);
	if (rq->depth && (unsigned int)wr->num_sge > rq->max_sge)
		return anyverbs_refuse_recv(ibv, ANYVERBS_TOO_MANY_SGES, wr->num_sge, rq->max_sge);
	return anyverbs_refuse_recv(ibv, ANYVERBS_QUEUE_FULL,
				    __atomic_load_n(&rq->completed, __ATOMIC_RELAXED), rq->depth);
}

int mlx5_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct recv_queue *rq = &to_qp(ibv)->rq;
	uint32_t posted;
	int error = 0;

	lock_acquire(&rq->lock);
	for (posted = rq->posted; wr; wr = wr->next, posted++) {
		uint32_t index = posted & rq->mask;
		uint8_t *entry = rq->ring + index * rq->stride;

		/* Pairs with the release store in retire_receive(). */
		if (unlikely(posted - __atomic_load_n(&rq->completed, __ATOMIC_ACQUIRE) >=
				     rq->limit ||
			     (unsigned int)wr->num_sge > rq->max_sge)) {
			*bad_wr = wr;
			error = refuse_receive(to_qp(ibv), wr);
			break;
		}
		rq->wr_ids[index] = wr->wr_id;
		put_receive(entry, entry + rq->stride, wr);
	}
	rq->posted = posted;
	publish_wqes(rq->dbrec, (uint16_t)posted);
	lock_release(&rq->lock);
	return error;
}

static COLD int refuse_shared_receive(struct mlx5_srq *srq, const struct ibv_recv_wr *wr)
{
	if ((unsigned int)wr->num_sge > srq->max_sge)
		return anyverbs_refuse_srq_recv(&srq->base.ibv, ANYVERBS_TOO_MANY_SGES, wr->num_sge,
						srq->max_sge);
	return anyverbs_refuse_srq_recv(&srq->base.ibv, ANYVERBS_QUEUE_FULL, 0, srq->depth);
}

int mlx5_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct mlx5_srq *srq = to_srq(ibv);
	int error = 0;

	lock_acquire(&srq->lock);
	for (; wr; wr = wr->next) {
		struct mlx5_wqe_srq_next_seg *link = srq_wqe(srq, srq->head);

		if (unlikely(srq->head == srq->tail || (unsigned int)wr->num_sge > srq->max_sge)) {
			*bad_wr = wr;
			error = refuse_shared_receive(srq, wr);
			break;
		}
		srq->wr_ids[srq->head] = wr->wr_id;
		srq->head = be16toh(link->next_wqe_index);
		srq->posted++;
		put_receive((uint8_t *)(link + 1), (uint8_t *)link + srq->stride, wr);
	}
	publish_wqes(srq->dbrec, srq->posted);
	lock_release(&srq->lock);
	return error;
}
