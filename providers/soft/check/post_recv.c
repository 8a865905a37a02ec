// SPDX-License-Identifier: BSD-2-Clause
/* Remembering where receives were posted. */
#include <stdlib.h>

#include "providers/soft/check/checker.h"

/* For the receives that are about to be added. Without memory, findings lack this stack. */
static void note_receives(struct receive_stacks *stacks, const struct recv_queue *queue,
			  const struct ibv_recv_wr *wr, const struct backtrace *here)
{
	if (!stacks->posted || stacks->mask != queue->mask) {
		free(stacks->posted);
		stacks->posted = calloc((size_t)queue->mask + 1, sizeof(const struct backtrace *));
		stacks->mask = queue->mask;
	}
	for (uint32_t i = queue->tail; stacks->posted && wr && i - queue->freed < queue->depth;
	     i++, wr = wr->next)
		stacks->posted[i & stacks->mask] = here;
}

int check_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct checked_qp *checked = to_checked_qp(ibv);
	struct qp *qp = &checked->verbs.qp;

	if (checked->tracked) {
		const struct backtrace *here = backtrace_save();
		struct bias_slot *slot = qp_lock(qp);

		note_receives(&checked->receives, &qp->own_rq, wr, here);
		lane_unlock(qp->lane, slot);
	}
	return soft_post_recv(ibv, wr, bad_wr);
}

int check_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct checked_srq *checked = (struct checked_srq *)ibv;
	const struct backtrace *here = backtrace_save();
	struct bias_slot *slot = member_lock(&checked->srq.member);

	note_receives(&checked->receives, &checked->srq.queue, wr, here);
	lane_unlock(checked->srq.member.lane, slot);
	return soft_post_srq_recv(ibv, wr, bad_wr);
}

const struct backtrace *receive_stack(const struct responder *responder, uint32_t position)
{
	const struct receive_stacks *stacks =
		responder->type == IBV_QPT_XRC_RECV || responder->handle->srq
			? &container_of(responder->rq, struct checked_srq, srq.queue)->receives
			: &to_checked_qp(responder->handle)->receives;

	return stacks->posted ? stacks->posted[position & stacks->mask] : NULL;
}
