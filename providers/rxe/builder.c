/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ibv_wr_*() interface. Requests are built in the ring's free slots, under the send lock, and
 * published together.
 */
#include "util/wr_builder.h"

#include "wqe.h"

static ALWAYS_INLINE struct rxe_qp *to_qp(struct ibv_qp_ex *ex)
{
	return (struct rxe_qp *)ex;
}

static ALWAYS_INLINE struct wr_batch *wr_batch_of(struct ibv_qp_ex *ex)
{
	return &to_qp(ex)->batch.common;
}

static COLD void refuse_request(struct rxe_qp *qp)
{
	wr_batch_fail(&qp->batch.common,
		      can_send(qp) ? refuse_send(qp, ANYVERBS_QUEUE_FULL, 0, qp->send_ring.mask)
				   : refuse_send(qp, ANYVERBS_WRONG_STATE, qp->base.ibv.state, 0));
}

static ALWAYS_INLINE void put_flush(struct rxe_qp *qp, struct rxe_send_wqe *wqe,
				    const struct wr_request *request)
{
	/* The member of rxe_send_wr.wr that came with Linux 6.2, which older headers lack. */
	const struct {
		uint64_t remote_addr;
		uint32_t length;
		uint32_t rkey;
		uint8_t type;
		uint8_t level;
	} flush = { request->remote_addr, request->flush_length, request->rkey, request->flush_type,
		    request->flush_level };

	memcpy(&wqe->wr.wr, &flush, sizeof(flush));
	set_lengths(&wqe->dma, request->flush_length, 0);
	if (unlikely(request->flush_length > MAX_MESSAGE_BYTES))
		wr_batch_fail(&qp->batch.common,
			      refuse_send(qp, ANYVERBS_MESSAGE_TOO_LONG, request->flush_length,
					  MAX_MESSAGE_BYTES));
}

/* A request that takes a data setter gets its lengths from that. */
static ALWAYS_INLINE void put_operands(struct rxe_qp *qp, struct rxe_send_wqe *wqe,
				       const struct wr_request *request)
{
	enum ibv_wr_opcode opcode = request->opcode;

	if (opcode_in(IMM_OR_RKEY_OPCODES, opcode))
		wqe->wr.ex.invalidate_rkey = request->imm_or_rkey;
	if (opcode_in(RETH_OPCODES | ATOMIC_OPCODES | FLUSH_ATOMIC_WRITE_OPCODES, opcode))
		wqe->iova = request->remote_addr;
	if (opcode_in(RETH_OPCODES | OPCODE_BIT(ATOMIC_WRITE), opcode)) {
		wqe->wr.wr.rdma.remote_addr = request->remote_addr;
		wqe->wr.wr.rdma.rkey = request->rkey;
	}

	if (opcode_in(ATOMIC_OPCODES, opcode)) {
		wqe->wr.wr.atomic.remote_addr = request->remote_addr;
		wqe->wr.wr.atomic.compare_add = request->compare_add;
		wqe->wr.wr.atomic.swap = request->swap;
		wqe->wr.wr.atomic.rkey = request->rkey;
	} else if (opcode == IBV_WR_ATOMIC_WRITE) {
		append_bytes(wqe->dma.inline_data, &request->compare_add, sizeof(uint64_t));
		set_lengths(&wqe->dma, sizeof(uint64_t), 0);
	} else if (opcode == IBV_WR_FLUSH) {
		put_flush(qp, wqe, request);
	} else if (opcode_in(LOCAL_OPCODES, opcode)) {
		if (opcode == IBV_WR_BIND_MW)
			set_bind(wqe, request->mw, request->rkey, request->bind_info);
		set_lengths(&wqe->dma, 0, 0);
	}
}

static ALWAYS_INLINE void wr_put_request(struct ibv_qp_ex *ex, const struct wr_request *request)
{
	struct rxe_qp *qp = to_qp(ex);
	struct rxe_batch *batch = &qp->batch;
	uint32_t next = ring_next(&qp->send_ring, batch->producer);
	struct rxe_send_wqe *wqe;

	if (unlikely(!can_send(qp) || ring_is_full(&qp->send_ring, next))) {
		refuse_request(qp);
		return;
	}
	wqe = ring_slot(&qp->send_ring, batch->producer);
	batch->wqe = wqe;
	batch->producer = next;

	wqe->wr.wr_id = ex->wr_id;
	wqe->wr.opcode = request->opcode;
	wqe->wr.send_flags = ex->wr_flags & ~IBV_SEND_INLINE;
	reset_wqe_state(wqe);
	put_operands(qp, wqe, request);
}

static ALWAYS_INLINE void wr_put_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num,
					 uint32_t qkey)
{
	struct rxe_qp *qp = to_qp(ex);

	wr_batch_fail(&qp->batch.common, set_ud_addr(qp, qp->batch.wqe, ah, qp_num, qkey));
}

static ALWAYS_INLINE void wr_put_sge_list(struct ibv_qp_ex *ex, size_t count,
					  const struct ibv_sge *list)
{
	struct rxe_qp *qp = to_qp(ex);

	wr_batch_fail(&qp->batch.common, set_sges(qp, qp->batch.wqe, list, count));
}

static ALWAYS_INLINE void wr_put_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
				     uint32_t length)
{
	wr_put_sge_list(ex, 1, &(struct ibv_sge){ .addr = addr, .length = length, .lkey = lkey });
}

static ALWAYS_INLINE uint8_t *wr_reserve_inline(struct ibv_qp_ex *ex, uint64_t length)
{
	struct rxe_qp *qp = to_qp(ex);
	int error = reserve_inline(qp, qp->batch.wqe, length);

	wr_batch_fail(&qp->batch.common, error);
	return error ? NULL : qp->batch.wqe->dma.inline_data;
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct rxe_qp *qp = to_qp(ex);

	lock_acquire(&qp->send_lock);
	wr_batch_start(&qp->batch.common);
	qp->batch.producer = qp->send_ring.shared->producer_index;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	lock_release(&to_qp(ex)->send_lock);
}

static COLD int abort_with_error(struct ibv_qp_ex *ex)
{
	int error = wr_batch_error(wr_batch_of(ex), ex);

	wr_abort(ex);
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct rxe_qp *qp = to_qp(ex);
	bool empty = wr_batch_is_empty(&qp->batch.common);

	if (!wr_batch_is_valid(&qp->batch.common))
		return abort_with_error(ex);
	ring_publish(&qp->send_ring, qp->batch.producer);
	lock_release(&qp->send_lock);
	return empty ? 0 : anyverbs_doorbell_ring_ex(&qp->doorbell);
}

void rxe_init_builder(struct rxe_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_ex *ex = &qp->base.ex;

	wr_builder_init(ex, attr, qp->opcodes);
	ex->wr_start = wr_start;
	ex->wr_abort = wr_abort;
	ex->wr_complete = wr_complete;
}
