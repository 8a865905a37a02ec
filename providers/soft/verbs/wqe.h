/* SPDX-License-Identifier: BSD-2-Clause */
/* Filling a send request, for both posting interfaces. Each check returns 0 or a positive errno. */
#ifndef SOFT_VERBS_WQE_H
#define SOFT_VERBS_WQE_H

#include "providers/soft/verbs/verbs.h"
#include "util/sge.h"

static inline int refuse_send(struct qp *qp, enum anyverbs_refusal why, uint64_t value,
			      uint64_t limit)
{
	return anyverbs_refuse_send(&qp->base.ibv, why, value, limit);
}

/* Whether @count more requests can be posted now. */
int wqe_check_room(struct qp *qp, uint32_t count);
int wqe_refuse_read(struct qp *qp, size_t num_sge);
/* All that ibv_post_send() does to one request, for the checker, which posts it later. */
int wqe_fill_unposted(struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
		      enum ibv_mw_type window_type);

static inline int wqe_check_length(struct qp *qp, uint64_t length)
{
	if (unlikely(length > qp->sq.max_message))
		return refuse_send(qp, ANYVERBS_MESSAGE_TOO_LONG, length, qp->sq.max_message);
	return 0;
}

static inline void wqe_begin(struct qp *qp, struct send_wqe *wqe, uint64_t wr_id,
			     unsigned int opcode, unsigned int flags)
{
	wqe->wr_id = wr_id;
	wqe->opcode = opcode;
	wqe->flags = (flags & ~IBV_SEND_INLINE) | qp->forced_flags;
	wqe->num_sge = 0;
	wqe->status = IBV_WC_SUCCESS;
	wqe->length = 0;
}

static inline int wqe_set_list(struct qp *qp, struct send_wqe *wqe, const struct ibv_sge *list,
			       size_t count)
{
	uint64_t length;
	int error;

	if (unlikely(count > qp->sq.max_sge_rd)) {
		if (count > qp->sq.max_sge)
			return refuse_send(qp, ANYVERBS_TOO_MANY_SGES, count, qp->sq.max_sge);
		if (wqe->opcode == IBV_WR_RDMA_READ)
			return wqe_refuse_read(qp, count);
	}
	length = sge_total(list, count);
	error = wqe_check_length(qp, length);
	if (unlikely(error))
		return error;
	if (unlikely(length != 8 && opcode_in(wqe->opcode, ATOMIC_OPCODES)))
		return refuse_send(qp, ANYVERBS_BAD_ATOMIC, wqe->remote.address, length);
	sge_copy(wqe->sges, list, count);
	wqe->num_sge = count;
	wqe->length = length;
	return 0;
}

/* The caller then copies @length bytes to wqe->sges. */
static inline int wqe_set_inline(struct qp *qp, struct send_wqe *wqe, uint64_t length)
{
	if (unlikely(!opcode_in(wqe->opcode, PAYLOAD_OPCODES)))
		return refuse_send(qp, ANYVERBS_BAD_INLINE, wqe->opcode, 0);
	if (unlikely(length > qp->sq.max_inline))
		return refuse_send(qp, ANYVERBS_INLINE_TOO_LONG, length, qp->sq.max_inline);
	wqe->flags |= IBV_SEND_INLINE;
	wqe->length = length;
	return 0;
}

static inline void wqe_set_remote(struct send_wqe *wqe, uint32_t rkey, uint64_t address)
{
	wqe->remote.address = address;
	wqe->remote.rkey = rkey;
}

static inline int wqe_set_ud(struct qp *qp, struct send_wqe *wqe, struct ibv_ah *ibv,
			     uint32_t qp_num, uint32_t qkey)
{
	const struct ah *ah = (struct ah *)ibv;

	if (unlikely(!ah))
		return refuse_send(qp, ANYVERBS_NO_AH, 0, 0);
	wqe->ud.path = ah->path;
	wqe->ud.qp_num = qp_num & QP_NUM_MASK;
	wqe->ud.qkey = qkey;
	return 0;
}

int wqe_set_bind(struct send_wqe *wqe, struct ibv_mw *mw, enum ibv_mw_type type, uint32_t rkey,
		 const struct ibv_mw_bind_info *info);

#endif
