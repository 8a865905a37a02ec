// SPDX-License-Identifier: BSD-2-Clause
/*
 * The ibv_wr_*() functions. They build straight into the ring, where the card does not look until
 * ibv_wr_complete() rings. A WQE is finished when the next begins, since its address and its data
 * may come in either order.
 */
#include "util/wr_builder.h"

#include "wqe.h"

static ALWAYS_INLINE struct mlx5_qp *from_ex(struct ibv_qp_ex *ex)
{
	return to_qp(&ex->qp_base);
}

static ALWAYS_INLINE struct wr_batch *wr_batch_of(struct ibv_qp_ex *ex)
{
	return &from_ex(ex)->batch.common;
}

static ALWAYS_INLINE void finish_latest(struct mlx5_qp *qp)
{
	struct batch *batch = &qp->batch;

	wqe_finish(&qp->sq, batch->ctrl, wqe_length(batch->ctrl, batch->end), batch->wr_id);
}

static COLD void refuse_request(struct mlx5_qp *qp)
{
	wr_batch_fail(&qp->batch.common, mlx5_refuse_no_room(qp));
}

static ALWAYS_INLINE void wr_put_request(struct ibv_qp_ex *ex, const struct wr_request *request)
{
	struct mlx5_qp *qp = from_ex(ex);
	struct batch *batch = &qp->batch;
	struct operation operation = operation_of(request->opcode);
	uint8_t *at;

	if (!operation.opcode)
		__builtin_unreachable();
	if (batch->ctrl)
		finish_latest(qp);
	if (unlikely(!sq_has_room(&qp->sq))) {
		refuse_request(qp);
		return;
	}
	batch->ctrl = wqe_begin(&qp->sq, operation.opcode, ex->wr_flags,
				operation.traits & HAS_INVALIDATE ? htobe32(request->imm_or_rkey)
								  : request->imm_or_rkey);
	batch->wr_id = ex->wr_id;

	at = (uint8_t *)(batch->ctrl + 1);
	if (operation.traits & (HAS_RADDR | HAS_ATOMIC))
		at = put_raddr_seg(at, request->remote_addr, request->rkey);
	else if (batch->common.addressing)
		at += sizeof(struct mlx5_wqe_av);
	if (operation.traits & HAS_ATOMIC)
		at = put_atomic_seg(at, operation.opcode, request->compare_add, request->swap);
	batch->end = at;
}

static ALWAYS_INLINE void wr_put_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num,
					 uint32_t qkey)
{
	if (likely(ah))
		put_av((uint8_t *)(from_ex(ex)->batch.ctrl + 1), ah, qp_num, qkey);
	else
		wr_batch_fail(wr_batch_of(ex),
			      anyverbs_refuse_send(&ex->qp_base, ANYVERBS_NO_AH, 0, 0));
}

static ALWAYS_INLINE uint8_t latest_traits(const struct mlx5_qp *qp)
{
	return qp->sq.operations[qp->batch.common.opcode].traits;
}

static ALWAYS_INLINE void wr_put_sge_list(struct ibv_qp_ex *ex, size_t count,
					  const struct ibv_sge *list)
{
	struct mlx5_qp *qp = from_ex(ex);
	uint8_t *at = qp->batch.end;
	int error =
		check_sge_count(qp, count) ?: put_sge_list(qp, &at, latest_traits(qp), list, count);

	wr_batch_fail(&qp->batch.common, error);
	qp->batch.end = at;
}

static NOINLINE void put_unusual_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
				     uint32_t length)
{
	wr_put_sge_list(ex, 1, &(struct ibv_sge){ .addr = addr, .length = length, .lkey = lkey });
}

static ALWAYS_INLINE void wr_put_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
				     uint32_t length)
{
	struct mlx5_qp *qp = from_ex(ex);

	if (likely(ordinary_length(length) && !(latest_traits(qp) & HAS_ATOMIC)))
		qp->batch.end = put_data_seg(qp->batch.end, length, lkey, addr);
	else
		put_unusual_sge(ex, lkey, addr, length);
}

static COLD void refuse_inline(struct mlx5_qp *qp, uint64_t length)
{
	wr_batch_fail(&qp->batch.common, check_inline(qp, qp->batch.common.opcode, length));
}

static ALWAYS_INLINE uint8_t *wr_reserve_inline(struct ibv_qp_ex *ex, uint64_t length)
{
	struct mlx5_qp *qp = from_ex(ex);
	uint8_t *at = qp->batch.end;

	if (unlikely(latest_traits(qp) & IS_RD_ATOMIC || length > qp->sq.max_inline)) {
		refuse_inline(qp, length);
		return NULL;
	}
	qp->batch.end = put_inline_header(at, length);
	return at + INLINE_HEADER_BYTES;
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct mlx5_qp *qp = from_ex(ex);

	lock_acquire(&qp->sq.lock);
	wr_batch_start(&qp->batch.common);
	qp->batch.first_posted = qp->sq.posted;
	qp->batch.first_wqebb = qp->sq.next_wqebb;
	qp->batch.ctrl = NULL;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct mlx5_qp *qp = from_ex(ex);

	qp->sq.posted = qp->batch.first_posted;
	qp->sq.next_wqebb = qp->batch.first_wqebb;
	lock_release(&qp->sq.lock);
}

static COLD int abort_with_error(struct ibv_qp_ex *ex)
{
	int error = wr_batch_error(wr_batch_of(ex), ex);

	wr_abort(ex);
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct mlx5_qp *qp = from_ex(ex);
	const struct mlx5_wqe_ctrl_seg *last = qp->batch.ctrl;
	bool alone = qp->sq.posted == qp->batch.first_posted;

	if (!wr_batch_is_valid(&qp->batch.common))
		return abort_with_error(ex);
	if (unlikely(!last)) {
		lock_release(&qp->sq.lock);
		return 0;
	}
	finish_latest(qp);
	return sq_ring_and_unlock(&qp->sq, last, alone ? wqe_length(last, qp->batch.end) : 0);
}

void mlx5_init_builder(struct mlx5_qp *qp, const struct ibv_qp_init_attr_ex *attr, uint32_t opcodes)
{
	struct ibv_qp_ex *ex = &qp->base.ex;

	wr_builder_init(ex, attr, opcodes);
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
}
