// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdlib.h>

#include "providers/soft/queues/recv_queue.h"
#include "util/sge.h"

int recv_queue_init(struct recv_queue *rq, uint32_t depth, uint32_t max_sge, uint32_t pd)
{
	rq->max_sge = max(max_sge, 1);
	rq->stride = sizeof(struct recv_wqe) + rq->max_sge * sizeof(struct ibv_sge);
	rq->mask = round_up_pow2(depth) - 1;
	rq->depth = depth;
	rq->pd = pd;
	rq->wqes = calloc(rq->mask + 1, rq->stride);
	return rq->wqes ? 0 : anyverbs_fail(ENOMEM, "no memory for %u receives", depth);
}

int recv_queue_resize(struct recv_queue *rq, uint32_t depth)
{
	struct recv_queue resized = *rq;
	int error;

	if (depth < rq->tail - rq->head)
		return anyverbs_fail(EINVAL, "max_wr is %u, but the SRQ holds %u receives", depth,
				     rq->tail - rq->head);
	error = recv_queue_init(&resized, depth, rq->max_sge, rq->pd);
	if (error)
		return error;
	for (uint32_t i = rq->head; i != rq->tail; i++)
		memcpy(recv_wqe_at(&resized, i), recv_wqe_at(rq, i), rq->stride);
	free(rq->wqes);
	*rq = resized;
	return 0;
}

static void srq_limit_reached(struct srq *srq)
{
	srq->queue.limit = 0;
	hca_raise_event(srq->member.lane->hca,
			(struct ibv_async_event){ .element.srq = &srq->base.ibv,
						  .event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
}

bool recv_queue_take(struct recv_queue *rq, struct recv_wqe *copy)
{
	const struct recv_wqe *wqe = recv_wqe_at(rq, rq->head);

	if (rq->head == rq->tail)
		return false;
	rq->head++;
	copy->wr_id = wqe->wr_id;
	copy->num_sge = wqe->num_sge;
	sge_copy(copy->sges, wqe->sges, wqe->num_sge);
	if (unlikely(rq->tail - rq->head < rq->limit))
		srq_limit_reached(container_of(rq, struct srq, queue));
	return true;
}
