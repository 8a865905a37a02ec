/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The parts of a work queue entry, for both posting interfaces. Slots are not cleared: these set
 * every field that the kernel reads, or that it changed in the slot's last use. Those that can
 * refuse return 0 or a positive errno, with the reason set.
 */
#ifndef RXE_WQE_H
#define RXE_WQE_H

#include "util/sge.h"

#include "rxe.h"

static ALWAYS_INLINE bool opcode_in(uint32_t opcodes, uint32_t opcode)
{
	return opcode < 32 && opcodes >> opcode & 1;
}

/* The kernel would leave a request that came too early in the ring, and send it later. */
static ALWAYS_INLINE bool can_send(const struct rxe_qp *qp)
{
	return qp->base.ibv.state >= IBV_QPS_RTS;
}

static inline int refuse_send(struct rxe_qp *qp, enum anyverbs_refusal why, uint64_t value,
			      uint64_t limit)
{
	return anyverbs_refuse_send(&qp->base.ibv, why, value, limit);
}

static ALWAYS_INLINE void set_lengths(struct rxe_dma_info *dma, uint32_t length, uint32_t num_sge)
{
	dma->length = length;
	dma->resid = length;
	dma->cur_sge = 0;
	dma->num_sge = num_sge;
	dma->sge_offset = 0;
}

static ALWAYS_INLINE void reset_wqe_state(struct rxe_send_wqe *wqe)
{
	wqe->status = 0;
	wqe->state = 0;
	wqe->has_rd_atomic = 0;
}

static inline int set_sges(struct rxe_qp *qp, struct rxe_send_wqe *wqe, const struct ibv_sge *list,
			   size_t count)
{
	uint64_t length;

	if (unlikely(count > qp->max_send_sge))
		return refuse_send(qp, ANYVERBS_TOO_MANY_SGES, count, qp->max_send_sge);
	length = sge_total(list, count);
	if (unlikely(length > MAX_MESSAGE_BYTES))
		return refuse_send(qp, ANYVERBS_MESSAGE_TOO_LONG, length, MAX_MESSAGE_BYTES);
	if (opcode_in(ATOMIC_OPCODES, wqe->wr.opcode) && unlikely(length < sizeof(uint64_t)))
		return refuse_send(qp, ANYVERBS_BAD_ATOMIC, wqe->iova, length);
	sge_copy(wqe->dma.sge, list, count);
	set_lengths(&wqe->dma, length, count);
	return 0;
}

/* On success, the caller copies @length bytes to dma.inline_data. */
static inline int reserve_inline(struct rxe_qp *qp, struct rxe_send_wqe *wqe, uint64_t length)
{
	if (unlikely(!opcode_in(INLINE_OPCODES, wqe->wr.opcode)))
		return refuse_send(qp, ANYVERBS_BAD_INLINE, wqe->wr.opcode, 0);
	if (unlikely(length > qp->max_inline))
		return refuse_send(qp, ANYVERBS_INLINE_TOO_LONG, length, qp->max_inline);
	wqe->wr.send_flags |= IBV_SEND_INLINE;
	set_lengths(&wqe->dma, length, 0);
	return 0;
}

static inline int set_ud_addr(struct rxe_qp *qp, struct rxe_send_wqe *wqe, struct ibv_ah *ah,
			      uint32_t remote_qpn, uint32_t remote_qkey)
{
	if (unlikely(!ah))
		return refuse_send(qp, ANYVERBS_NO_AH, 0, 0);
	wqe->wr.wr.ud.remote_qpn = remote_qpn;
	wqe->wr.wr.ud.remote_qkey = remote_qkey;
	wqe->wr.wr.ud.ah_num = ((struct rxe_ah *)ah)->number;
	return 0;
}

static inline void set_bind(struct rxe_send_wqe *wqe, const struct ibv_mw *mw, uint32_t rkey,
			    const struct ibv_mw_bind_info *info)
{
	wqe->wr.wr.mw.addr = info->addr;
	wqe->wr.wr.mw.length = info->length;
	/* A bind of no length takes a window off its region, and names none. */
	wqe->wr.wr.mw.mr_lkey = info->length && info->mr ? info->mr->lkey : 0;
	wqe->wr.wr.mw.mw_rkey = mw->rkey;
	wqe->wr.wr.mw.rkey = rkey;
	wqe->wr.wr.mw.access = info->mw_access_flags;
}

#endif
