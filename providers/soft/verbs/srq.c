// SPDX-License-Identifier: BSD-2-Clause
/* Shared receive queues. */
#include <stdlib.h>

#include "providers/soft/verbs/verbs.h"

static int add_srq(struct hca *hca, struct srq *srq)
{
	int error = placement_add(hca, &srq->member);

	if (error || srq->base.type != IBV_SRQT_XRC)
		return error;
	error = placement_join(hca, &((struct cq *)srq->base.cq)->member, &srq->member)
			?: placement_join(hca, &((struct xrcd *)srq->base.xrcd)->member, &srq->member)
			?: xrc_add_srq(hca, srq);
	if (error)
		queue_set_remove(&srq->member);
	return error;
}

int soft_create_srq(struct ibv_srq *ibv, struct ibv_srq_init_attr_ex *attr)
{
	struct hca *hca = to_hca(ibv->context);
	struct srq *srq = (struct srq *)ibv;
	int error;

	if (attr->srq_type != IBV_SRQT_BASIC && attr->srq_type != IBV_SRQT_XRC)
		return anyverbs_fail(EOPNOTSUPP, "%s has no SRQ of type %s", hca_name(hca),
				     anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, attr->srq_type));
	error = recv_queue_init(&srq->queue, attr->attr.max_wr, attr->attr.max_sge,
				pd_number(ibv->pd));
	if (error)
		return error;
	attr->attr.max_sge = srq->queue.max_sge;
	hca_lock(hca);
	error = quota_take(hca, QUOTA_SRQ);
	if (!error) {
		error = add_srq(hca, srq);
		if (error)
			quota_put(hca, QUOTA_SRQ);
	}
	hca_unlock(hca);
	if (error)
		free(srq->queue.wqes);
	return error;
}

int soft_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct recv_queue *queue = &((struct srq *)ibv)->queue;
	struct hca *hca = to_hca(ibv->context);
	int error;

	hca_lock(hca);
	error = mask & IBV_SRQ_MAX_WR ? recv_queue_resize(queue, attr->max_wr) : 0;
	if (!error && mask & IBV_SRQ_LIMIT)
		queue->limit = attr->srq_limit;
	hca_unlock(hca);
	return error;
}

int soft_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	const struct recv_queue *queue = &((struct srq *)ibv)->queue;
	struct hca *hca = to_hca(ibv->context);

	hca_lock(hca);
	*attr = (struct ibv_srq_attr){ queue->depth, queue->max_sge, queue->limit };
	hca_unlock(hca);
	return 0;
}

int soft_destroy_srq(struct ibv_srq *ibv)
{
	struct hca *hca = to_hca(ibv->context);
	struct srq *srq = (struct srq *)ibv;

	hca_lock(hca);
	if (srq->base.type == IBV_SRQT_XRC)
		xrc_remove_srq(hca, srq);
	queue_set_remove(&srq->member);
	quota_put(hca, QUOTA_SRQ);
	hca_unlock(hca);
	free(srq->queue.wqes);
	return 0;
}
