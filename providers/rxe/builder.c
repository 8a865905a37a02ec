/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ibv_wr_*() interface. Requests are built in the ring's free slots, under the send lock, and
 * published together. The first error spoils the batch, and ibv_wr_complete() reports it.
 */
#include "wqe.h"

static struct rxe_qp *to_qp(struct ibv_qp_ex *ex)
{
	return (struct rxe_qp *)ex;
}

static void spoil_if(struct rxe_qp *qp, int error)
{
	if (unlikely(error))
		qp->batch = (struct rxe_batch){ .error = error };
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct rxe_qp *qp = to_qp(ex);

	lock_acquire(&qp->send_lock);
	qp->batch = (struct rxe_batch){ .producer = qp->send_ring.shared->producer_index };
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	lock_release(&to_qp(ex)->send_lock);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct rxe_qp *qp = to_qp(ex);
	int error = qp->batch.error;
	bool any = qp->batch.wqe;

	if (unlikely(qp->batch.lacks_address))
		error = refuse(qp, ANYVERBS_NO_AH, 0, 0);
	if (likely(!error))
		ring_publish(&qp->send_ring, qp->batch.producer);
	lock_release(&qp->send_lock);

	if (unlikely(error))
		return errno = error;
	return any ? anyverbs_doorbell_ring(&qp->doorbell) : 0;
}

static COLD int refuse_request(struct rxe_qp *qp, enum ibv_wr_opcode opcode)
{
	if (qp->batch.error)
		return qp->batch.error;
	if (qp->batch.lacks_address)
		return refuse(qp, ANYVERBS_NO_AH, 0, 0);
	if (!can_send(qp))
		return refuse(qp, ANYVERBS_WRONG_STATE, qp->base.ibv.state, 0);
	if (!is_among(qp->opcodes, opcode))
		return refuse(qp, ANYVERBS_BAD_OPCODE, opcode, 0);
	return refuse(qp, ANYVERBS_QUEUE_FULL, 0, qp->send_ring.mask);
}

/* Opens a request with no data. Returns NULL if the batch is spoilt. */
static ALWAYS_INLINE struct rxe_send_wqe *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct rxe_qp *qp = to_qp(ex);
	struct rxe_batch *batch = &qp->batch;
	uint32_t next = ring_next(&qp->send_ring, batch->producer);
	struct rxe_send_wqe *wqe;

	if (unlikely(batch->error || batch->lacks_address || !can_send(qp) ||
		     !is_among(qp->opcodes, opcode) || ring_is_full(&qp->send_ring, next))) {
		spoil_if(qp, refuse_request(qp, opcode));
		return NULL;
	}
	wqe = ring_slot(&qp->send_ring, batch->producer);
	batch->wqe = wqe;
	batch->producer = next;
	batch->lacks_address = is_among(SEND_OPCODES, opcode) && ex->qp_base.qp_type == IBV_QPT_UD;

	wqe->wr.wr_id = ex->wr_id;
	wqe->wr.opcode = opcode;
	wqe->wr.send_flags = ex->wr_flags & ~IBV_SEND_INLINE;
	clear_progress(wqe);
	set_lengths(&wqe->dma, 0, 0);
	return wqe;
}

/* @word is an immediate or a key to invalidate, which share their place. */
static ALWAYS_INLINE void begin_with_word(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
					  uint32_t word)
{
	struct rxe_send_wqe *wqe = begin(ex, opcode);

	if (likely(wqe))
		wqe->wr.ex.invalidate_rkey = word;
}

static ALWAYS_INLINE struct rxe_send_wqe *begin_rdma(struct ibv_qp_ex *ex,
						     enum ibv_wr_opcode opcode, uint32_t rkey,
						     uint64_t remote_addr, __be32 immediate)
{
	struct rxe_send_wqe *wqe = begin(ex, opcode);

	if (unlikely(!wqe))
		return NULL;
	wqe->wr.ex.imm_data = immediate;
	wqe->wr.wr.rdma.remote_addr = remote_addr;
	wqe->wr.wr.rdma.rkey = rkey;
	wqe->iova = remote_addr;
	return wqe;
}

static void begin_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
			 uint64_t remote_addr, uint64_t compare_add, uint64_t swap)
{
	struct rxe_send_wqe *wqe = begin(ex, opcode);

	if (unlikely(!wqe))
		return;
	wqe->wr.wr.atomic.remote_addr = remote_addr;
	wqe->wr.wr.atomic.compare_add = compare_add;
	wqe->wr.wr.atomic.swap = swap;
	wqe->wr.wr.atomic.rkey = rkey;
	wqe->iova = remote_addr;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	begin(ex, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	begin_with_word(ex, IBV_WR_SEND_WITH_IMM, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin_with_word(ex, IBV_WR_SEND_WITH_INV, rkey);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin_with_word(ex, IBV_WR_LOCAL_INV, rkey);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr)
{
	begin_rdma(ex, IBV_WR_RDMA_READ, rkey, remote_addr, 0);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr)
{
	begin_rdma(ex, IBV_WR_RDMA_WRITE, rkey, remote_addr, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
			      __be32 immediate)
{
	begin_rdma(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr, immediate);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
			      uint64_t compare, uint64_t swap)
{
	begin_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, remote_addr, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
				uint64_t add)
{
	begin_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, remote_addr, add, 0);
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr,
			    const void *value)
{
	struct rxe_send_wqe *wqe = begin_rdma(ex, IBV_WR_ATOMIC_WRITE, rkey, remote_addr, 0);

	if (unlikely(!wqe))
		return;
	append_bytes(wqe->dma.inline_data, value, sizeof(uint64_t));
	set_lengths(&wqe->dma, sizeof(uint64_t), 0);
}

static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t remote_addr, size_t length,
		     uint8_t type, uint8_t level)
{
	/* The member of rxe_send_wr.wr that came with Linux 6.2, which older headers lack. */
	const struct {
		uint64_t remote_addr;
		uint32_t length;
		uint32_t rkey;
		uint8_t type;
		uint8_t level;
	} flush = { remote_addr, length, rkey, type, level };
	struct rxe_send_wqe *wqe = begin(ex, IBV_WR_FLUSH);

	if (unlikely(!wqe))
		return;
	memcpy(&wqe->wr.wr, &flush, sizeof(flush));
	wqe->iova = remote_addr;
	set_lengths(&wqe->dma, length, 0);
	if (unlikely(length > MAX_MESSAGE_BYTES))
		spoil_if(to_qp(ex),
			 refuse(to_qp(ex), ANYVERBS_MESSAGE_TOO_LONG, length, MAX_MESSAGE_BYTES));
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct rxe_send_wqe *wqe = begin(ex, IBV_WR_BIND_MW);

	if (likely(wqe))
		set_bind(wqe, mw, rkey, info);
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t remote_qpn,
			   uint32_t remote_qkey)
{
	struct rxe_qp *qp = to_qp(ex);

	/* On other QPs, the address would overwrite the request's target. */
	if (unlikely(!qp->batch.wqe || ex->qp_base.qp_type != IBV_QPT_UD))
		return;
	qp->batch.lacks_address = false;
	spoil_if(qp, set_address(qp, qp->batch.wqe, ah, remote_qpn, remote_qkey));
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct rxe_qp *qp = to_qp(ex);

	if (likely(qp->batch.wqe))
		spoil_if(qp, set_sges(qp, qp->batch.wqe, list, count));
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr, uint32_t length)
{
	struct rxe_qp *qp = to_qp(ex);
	const struct ibv_sge sge = { .addr = addr, .length = length, .lkey = lkey };

	if (likely(qp->batch.wqe))
		spoil_if(qp, set_sges(qp, qp->batch.wqe, &sge, 1));
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	struct rxe_qp *qp = to_qp(ex);
	uint64_t length = 0;
	uint8_t *end;

	if (unlikely(!qp->batch.wqe))
		return;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(length, list[i].length, &length))
			length = UINT64_MAX;
	spoil_if(qp, reserve_inline(qp, qp->batch.wqe, length));
	if (unlikely(!qp->batch.wqe))
		return;
	end = qp->batch.wqe->dma.inline_data;
	for (size_t i = 0; i < count; i++)
		end = append_bytes(end, list[i].addr, list[i].length);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = addr, .length = length });
}

void rxe_init_builder(struct ibv_qp_ex *ex)
{
	ex->wr_start = wr_start;
	ex->wr_abort = wr_abort;
	ex->wr_complete = wr_complete;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_local_inv = wr_local_inv;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_atomic_write = wr_atomic_write;
	ex->wr_flush = wr_flush;
	ex->wr_bind_mw = wr_bind_mw;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
}
