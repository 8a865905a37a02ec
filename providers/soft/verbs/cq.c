// SPDX-License-Identifier: BSD-2-Clause
/* Making, resizing and destroying completion queues. */
#include <stdlib.h>

#include "providers/soft/verbs/verbs.h"

#define TIMESTAMP_FLAGS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

static void fail_qps_after_overrun(struct lane *lane, struct timer *timer)
{
	struct cq *cq = container_of(timer, struct cq, overrun_timer);
	struct qp *qp;

	list_for_each(qp, &cq->member.set->qps, set_member) {
		if ((qp->send_cq != cq && qp->responder.cq != cq) ||
		    qp->qpc.state == IBV_QPS_RESET || qp->qpc.state == IBV_QPS_ERR)
			continue;
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_FATAL_ERR,
				  "its CQ overran: more than %u completions (cqe) were not polled",
				  cq->depth);
		qp_raise_event(qp, IBV_EVENT_QP_FATAL);
		qp_fail(qp);
	}
}

static void free_entries(struct cq *cq)
{
	free(cq->entries);
	free(cq->timestamps);
	free(cq->index);
}

int soft_create_cq(struct ibv_cq *ibv, const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_init_attr_ex common = *attr;
	struct hca *hca = to_hca(ibv->context);
	/* Every device rounds up, and programs lean on the slack. */
	uint32_t depth = min(round_up_pow2(attr->cqe + 1) - 1, (uint64_t)hca_limits(hca)->max_cqe);
	struct cq *cq = (struct cq *)ibv;
	int error;

	common.wc_flags &= ~(uint64_t)TIMESTAMP_FLAGS;
	common.flags &= ~IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	error = wc_cq_init(&cq->base, &common)
			?: cq_reallocate(cq, depth, attr->wc_flags & TIMESTAMP_FLAGS);
	if (error)
		return error;
	cq->ignore_overrun = attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->member.move = cq_move;
	timer_init(&cq->overrun_timer, fail_qps_after_overrun);
	install_extended_polling(cq);

	hca_lock(hca);
	error = quota_take(hca, QUOTA_CQ);
	if (!error) {
		error = placement_add(hca, &cq->member);
		if (error)
			quota_put(hca, QUOTA_CQ);
	}
	hca_unlock(hca);
	if (error)
		free_entries(cq);
	return error;
}

int soft_resize_cq(struct ibv_cq *ibv, int depth)
{
	struct hca *hca = to_hca(ibv->context);
	struct cq *cq = (struct cq *)ibv;
	int error;

	hca_lock(hca);
	if ((uint32_t)depth < cq_count(cq))
		error = anyverbs_fail(EINVAL, "cqe is %d, but the CQ holds %u completions", depth,
				      cq_count(cq));
	else
		error = cq_reallocate(cq, depth, cq->timestamps);
	hca_unlock(hca);
	return error;
}

int soft_destroy_cq(struct ibv_cq *ibv)
{
	struct hca *hca = to_hca(ibv->context);
	struct cq *cq = (struct cq *)ibv;

	hca_lock(hca);
	cq_set_arming(cq, CQ_UNARMED);
	timer_stop(&cq->overrun_timer);
	queue_set_remove(&cq->member);
	quota_put(hca, QUOTA_CQ);
	hca_unlock(hca);
	free_entries(cq);
	return 0;
}
