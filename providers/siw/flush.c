/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Requests that are posted after the program put their QP in the error state, which is how it
 * learns that a queue has drained. The kernel would never complete them, and only the kernel can
 * write to a CQ's ring. So they wait beside it, and come out when the ring is empty.
 */
#include <stdlib.h>

#include "siw.h"

static bool add_flushed(struct ibv_qp *qp, struct ibv_cq *ibcq, uint64_t wr_id,
			enum ibv_wc_opcode opcode)
{
	struct siw_cq *cq = (struct siw_cq *)ibcq;
	uint32_t size = cq->end - cq->slots;
	bool has_room;

	lock_acquire(&cq->common.lock);
	if (!cq->flushed)
		cq->flushed = calloc(size, sizeof(*cq->flushed));
	has_room = cq->flushed && cq->flushed_count < size;
	if (has_room) {
		cq->flushed[(cq->flushed_first + cq->flushed_count) % size] = (struct ibv_wc){
			.wr_id = wr_id,
			.status = IBV_WC_WR_FLUSH_ERR,
			.opcode = opcode,
			.qp_num = qp->qp_num,
		};
		__atomic_store_n(&cq->flushed_count, cq->flushed_count + 1, __ATOMIC_RELAXED);
	}
	lock_release(&cq->common.lock);
	return has_room;
}

static int refuse_flush(const char *verb, struct ibv_qp *qp)
{
	return anyverbs_set_error(
		verb, ENOMEM,
		"QP %u is in IBV_QPS_ERR, and its CQ has no room for another flushed request",
		qp->qp_num);
}

int siw_flush_sends(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	while (wr && add_flushed(qp, qp->send_cq, wr->wr_id, IBV_WC_SEND))
		wr = wr->next;
	if (!wr)
		return 0;
	*bad_wr = wr;
	return refuse_flush("ibv_post_send", qp);
}

int siw_flush_recvs(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	while (wr && add_flushed(qp, qp->recv_cq, wr->wr_id, IBV_WC_RECV))
		wr = wr->next;
	if (!wr)
		return 0;
	*bad_wr = wr;
	return refuse_flush("ibv_post_recv", qp);
}

bool siw_take_flushed(struct siw_cq *cq, struct ibv_wc *wc)
{
	if (!cq->flushed_count)
		return false;
	*wc = cq->flushed[cq->flushed_first];
	cq->flushed_first = (cq->flushed_first + 1) % (cq->end - cq->slots);
	__atomic_store_n(&cq->flushed_count, cq->flushed_count - 1, __ATOMIC_RELAXED);
	return true;
}
