// SPDX-License-Identifier: BSD-2-Clause
/* The ibv_wr_*() interface. A batch is put together aside, and posted whole or not at all. */
#include <stdlib.h>

#include "providers/soft/wqe.h"

static struct send_wqe *staged(const struct qp *qp, uint32_t index)
{
	return (struct send_wqe *)(qp->batch.wqes + (size_t)index * qp->sq.stride);
}

static int grow(struct qp *qp)
{
	struct batch *batch = &qp->batch;
	uint32_t capacity = min(2 * batch->capacity + 1, qp->sq.depth);
	char *wqes;

	if (batch->count == qp->sq.depth)
		return refuse(qp, ANYVERBS_QUEUE_FULL, 0, qp->sq.depth);
	wqes = realloc(batch->wqes, (size_t)capacity * qp->sq.stride);
	if (!wqes)
		return anyverbs_set_error("ibv_wr_complete", ENOMEM,
					  "no memory for a batch of %u requests", capacity);
	batch->wqes = wqes;
	batch->capacity = capacity;
	return 0;
}

/* A new request, or NULL once the batch has failed. */
static struct send_wqe *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t immediate)
{
	struct qp *qp = (struct qp *)ex;
	struct batch *batch = &qp->batch;
	struct send_wqe *wqe;

	if (unlikely(batch->count == batch->capacity) && !batch->error)
		batch->error = grow(qp);
	if (unlikely(batch->error))
		return NULL;
	wqe = staged(qp, batch->count++);
	memset(wqe, 0, sizeof(*wqe));
	wqe->immediate = immediate;
	batch->error = wqe_begin(qp, wqe, ex->wr_id, opcode, ex->wr_flags);
	return batch->error ? NULL : wqe;
}

/* The request that a setter applies to, or NULL. */
static struct send_wqe *current(struct qp *qp)
{
	if (unlikely(!qp->batch.count) && !qp->batch.error)
		qp->batch.error =
			anyverbs_set_error("ibv_wr_complete", EINVAL,
					   "an ibv_wr_set_*() call came before any request");
	return qp->batch.error ? NULL : staged(qp, qp->batch.count - 1);
}

static struct send_wqe *begin_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				     uint64_t address, uint32_t immediate)
{
	struct send_wqe *wqe = begin(ex, opcode, immediate);

	if (wqe)
		wqe_set_remote(wqe, rkey, address);
	return wqe;
}

static void begin_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
			 uint64_t address, uint64_t first, uint64_t second)
{
	struct send_wqe *wqe = begin_remote(ex, opcode, rkey, address, 0);

	if (!wqe)
		return;
	wqe->remote.operands[0] = first;
	wqe->remote.operands[1] = second;
	wqe->length = opcode == IBV_WR_ATOMIC_WRITE ? 8 : 0;
}

static void wr_compare_swap(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t compare,
			    uint64_t swap)
{
	begin_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare, swap);
}

static void wr_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, const void *data)
{
	uint64_t value;

	memcpy(&value, data, sizeof(value));
	begin_atomic(ex, IBV_WR_ATOMIC_WRITE, rkey, address, value, 0);
}

static void wr_flush(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, size_t length,
		     uint8_t type, uint8_t level)
{
	struct send_wqe *wqe = begin_remote(ex, IBV_WR_FLUSH, rkey, address, type | level << 8);
	struct qp *qp = (struct qp *)ex;

	if (wqe && length > MAX_MESSAGE)
		qp->batch.error = refuse(qp, ANYVERBS_MESSAGE_TOO_LONG, length, MAX_MESSAGE);
	else if (wqe)
		wqe->length = length;
}

static void wr_bind(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		    const struct ibv_mw_bind_info *info)
{
	struct send_wqe *wqe = begin(ex, IBV_WR_BIND_MW, 0);

	if (wqe)
		((struct qp *)ex)->batch.error = wqe_set_bind(wqe, mw, IBV_MW_TYPE_2, rkey, info);
}

static void wr_invalidate(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_LOCAL_INV, rkey);
}

static void wr_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_remote(ex, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void wr_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void wr_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, __be32 immediate)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, immediate);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	begin(ex, IBV_WR_SEND, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	begin(ex, IBV_WR_SEND_WITH_IMM, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin(ex, IBV_WR_SEND_WITH_INV, rkey);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_size, uint16_t mss)
{
	begin(ex, IBV_WR_TSO, 0);
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	struct qp *qp = (struct qp *)ex;
	struct send_wqe *wqe = current(qp);

	if (wqe && qp->type == IBV_QPT_UD)
		qp->batch.error = wqe_set_datagram(qp, wqe, ah, qp_num, qkey);
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srq_num)
{
	struct qp *qp = (struct qp *)ex;
	struct send_wqe *wqe = current(qp);

	if (wqe && qp->type == IBV_QPT_XRC_SEND && !opcode_in(wqe->opcode, LOCAL_OPCODES))
		wqe->remote.srq_num = srq_num;
}

static void wr_set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
	struct qp *qp = (struct qp *)ex;
	struct send_wqe *wqe = current(qp);
	uint64_t length = 0;
	uint8_t *end;

	if (!wqe)
		return;
	for (size_t i = 0; i < count; i++)
		length += min(list[i].length, UINT32_MAX);
	qp->batch.error = wqe_set_inline(qp, wqe, length);
	end = (uint8_t *)wqe->sges;
	for (size_t i = 0; i < count && !qp->batch.error; i++)
		end = append_bytes(end, list[i].addr, list[i].length);
}

static void wr_set_inline(struct ibv_qp_ex *ex, void *address, size_t length)
{
	wr_set_inline_list(ex, 1, &(struct ibv_data_buf){ address, length });
}

static void wr_set_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct qp *qp = (struct qp *)ex;
	struct send_wqe *wqe = current(qp);

	if (!wqe || !opcode_in(wqe->opcode, SEND_OPCODES | WRITE_OPCODES | FETCH_OPCODES))
		return;
	wqe->flags &= ~IBV_SEND_INLINE;
	qp->batch.error = wqe_set_list(qp, wqe, list, count);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	wr_set_list(ex, 1, &(struct ibv_sge){ address, length, lkey });
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct batch *batch = &((struct qp *)ex)->batch;

	lock_acquire(&batch->lock);
	batch->count = 0;
	batch->error = 0;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	lock_release(&((struct qp *)ex)->batch.lock);
}

/* Finds a request that was left without a part that it needs. */
static int check_whole(struct qp *qp)
{
	for (uint32_t i = 0; i < qp->batch.count; i++) {
		const struct send_wqe *wqe = staged(qp, i);

		if (qp->type == IBV_QPT_UD && !wqe->datagram.link)
			return refuse(qp, ANYVERBS_NO_AH, 0, 0);
		if (opcode_in(wqe->opcode, ATOMIC_OPCODES) && wqe->length != 8)
			return refuse(qp, ANYVERBS_BAD_ATOMIC, wqe->remote.address, wqe->length);
	}
	return 0;
}

static int post_batch(struct qp *qp)
{
	struct seat *seat = biased_lock(&qp->node->lock);
	int error = wqe_check_room(qp, qp->batch.count);

	for (uint32_t i = 0; i < qp->batch.count && !error; i++) {
		const struct send_wqe *wqe = staged(qp, i);
		size_t extra = wqe->flags & IBV_SEND_INLINE ? wqe->length
							    : wqe->num_sge * sizeof(struct ibv_sge);

		memcpy(send_wqe_at(&qp->sq, qp->sq.tail++), wqe, sizeof(*wqe) + extra);
	}
	send_run(qp);
	biased_unlock(&qp->node->lock, seat);
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct qp *qp = (struct qp *)ex;
	int error = qp->batch.error ?: check_whole(qp) ?: post_batch(qp);

	lock_release(&qp->batch.lock);
	if (error)
		errno = error;
	return error;
}

void builder_install(struct qp *qp)
{
	struct ibv_qp_ex *ex = &qp->base.ex;

	lock_init(&qp->batch.lock, anyverbs_pd_is_single_threaded(qp->base.ibv.pd));
	ex->wr_atomic_cmp_swp = wr_compare_swap;
	ex->wr_atomic_fetch_add = wr_fetch_add;
	ex->wr_atomic_write = wr_atomic_write;
	ex->wr_flush = wr_flush;
	ex->wr_bind_mw = wr_bind;
	ex->wr_local_inv = wr_invalidate;
	ex->wr_rdma_read = wr_read;
	ex->wr_rdma_write = wr_write;
	ex->wr_rdma_write_imm = wr_write_imm;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_send_tso = wr_send_tso;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_xrc_srqn = wr_set_xrc_srqn;
	ex->wr_set_inline_data = wr_set_inline;
	ex->wr_set_inline_data_list = wr_set_inline_list;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_list;
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
}
