// SPDX-License-Identifier: BSD-2-Clause
/*
 * The ibv_wr_*() functions. They build straight into the ring, where the card does not look until
 * ibv_wr_complete() rings. A WQE is finished when the next begins, since its address and its data
 * may come in either order. After the first error the rest of a batch does nothing.
 */
#include "wqe.h"

static struct mlx5_qp *from_ex(struct ibv_qp_ex *ex)
{
	return to_qp(&ex->qp_base);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct mlx5_qp *qp = from_ex(ex);

	lock_acquire(&qp->sq.lock);
	qp->batch.first_posted = qp->sq.posted;
	qp->batch.first_block = qp->sq.next_block;
	qp->batch.error = 0;
	qp->batch.control = NULL;
}

static ALWAYS_INLINE void fail(struct batch *batch, int error)
{
	if (unlikely(error)) {
		batch->error = error;
		batch->control = NULL;
	}
}

/* False if it lacks its address, or the batch has failed. */
static ALWAYS_INLINE bool finish_latest(struct mlx5_qp *qp)
{
	struct batch *batch = &qp->batch;

	if (!batch->control)
		return !batch->error;
	if (unlikely(batch->needs_address))
		return false;
	wqe_finish(&qp->sq, batch->control, wqe_length(batch->control, batch->end), batch->wr_id);
	return true;
}

/* After finish_latest() said no. */
static COLD void refuse_latest(struct mlx5_qp *qp)
{
	if (!qp->batch.error)
		fail(&qp->batch, anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_NO_AH, 0, 0));
}

static COLD void refuse_operation(struct mlx5_qp *qp, enum ibv_wr_opcode opcode)
{
	if (qp->sq.operations[opcode].opcode)
		fail(&qp->batch, refuse_no_room(qp));
	else
		fail(&qp->batch,
		     anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_BAD_OPCODE, opcode, 0));
}

/* Returns where the segments after the control segment go, or NULL after an error. */
static ALWAYS_INLINE uint8_t *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				    __be32 immediate)
{
	struct mlx5_qp *qp = from_ex(ex);
	struct batch *batch = &qp->batch;
	struct operation operation;

	if (unlikely(!finish_latest(qp))) {
		refuse_latest(qp);
		return NULL;
	}
	operation = qp->sq.operations[opcode];
	if (unlikely(!operation.opcode || !sq_has_room(&qp->sq))) {
		refuse_operation(qp, opcode);
		return NULL;
	}
	batch->control = wqe_begin(&qp->sq, operation.opcode, ex->wr_flags, immediate);
	batch->wr_id = ex->wr_id;
	batch->opcode = opcode;
	batch->needs_address = operation.traits & HAS_ADDRESS;
	return (uint8_t *)(batch->control + 1);
}

static ALWAYS_INLINE void expect_data(struct ibv_qp_ex *ex, uint8_t *at)
{
	from_ex(ex)->batch.data = from_ex(ex)->batch.end = at;
}

static ALWAYS_INLINE void begin_send(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				     __be32 immediate)
{
	uint8_t *at = begin(ex, opcode, immediate);

	if (at)
		expect_data(ex, from_ex(ex)->batch.needs_address ? at + sizeof(struct wqe_address)
								 : at);
}

static ALWAYS_INLINE void begin_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode,
				       __be32 immediate, uint32_t rkey, uint64_t address)
{
	uint8_t *at = begin(ex, opcode, immediate);

	if (at)
		expect_data(ex, put_remote(at, address, rkey));
}

static void begin_atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
			 uint64_t address, uint64_t first, uint64_t swap)
{
	uint8_t *at = begin(ex, opcode, 0);

	if (at)
		expect_data(ex, put_atomic(put_remote(at, address, rkey),
					   from_ex(ex)->sq.operations[opcode].opcode, first, swap));
}

static void wr_send(struct ibv_qp_ex *ex)
{
	begin_send(ex, IBV_WR_SEND, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	begin_send(ex, IBV_WR_SEND_WITH_IMM, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	begin_send(ex, IBV_WR_SEND_WITH_INV, htobe32(rkey));
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE, 0, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      __be32 immediate)
{
	begin_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, immediate, rkey, address);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	begin_remote(ex, IBV_WR_RDMA_READ, 0, rkey, address);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	begin_atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

static COLD void refuse_setter(struct batch *batch, const char *reason)
{
	if (!batch->error)
		fail(batch, anyverbs_set_error("ibv_wr_complete", EINVAL, "%s", reason));
}

/* False after an error. */
static ALWAYS_INLINE bool has_request(struct batch *batch)
{
	if (likely(batch->control))
		return true;
	refuse_setter(batch, "data or an address was set before any operation");
	return false;
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	struct batch *batch = &from_ex(ex)->batch;

	if (!has_request(batch))
		return;
	if (unlikely(ex->qp_base.qp_type != IBV_QPT_UD)) {
		refuse_setter(batch, "an address was set on a connected QP");
	} else if (likely(ah)) {
		put_address((uint8_t *)(batch->control + 1), ah, qp_num, qkey);
		batch->needs_address = false;
	}
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
	struct mlx5_qp *qp = from_ex(ex);
	struct batch *batch = &qp->batch;
	uint8_t *at = batch->data;

	if (!has_request(batch))
		return;
	fail(batch, check_sge_count(qp, count)
			    ?: put_sge_list(qp, &at, qp->sq.operations[batch->opcode].traits, list,
					    count));
	batch->end = at;
}

static NOINLINE void set_unusual_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address,
				     uint32_t length)
{
	wr_set_sge_list(ex, 1,
			&(struct ibv_sge){ .addr = address, .length = length, .lkey = lkey });
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct mlx5_qp *qp = from_ex(ex);
	struct batch *batch = &qp->batch;

	if (likely(batch->control && ordinary_length(length) &&
		   !(qp->sq.operations[batch->opcode].traits & HAS_ATOMIC)))
		batch->end = put_data(batch->data, length, lkey, address);
	else
		set_unusual_sge(ex, lkey, address, length);
}

/* Returns where @length bytes go, or NULL after an error. */
static ALWAYS_INLINE uint8_t *reserve_inline(struct mlx5_qp *qp, uint64_t length)
{
	struct batch *batch = &qp->batch;
	int error;

	if (!has_request(batch))
		return NULL;
	error = check_inline(qp, batch->opcode, length);
	fail(batch, error);
	if (error)
		return NULL;
	batch->end = put_inline_header(batch->data, length);
	return batch->data + INLINE_HEADER_BYTES;
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *bytes, size_t length)
{
	uint8_t *at = reserve_inline(from_ex(ex), length);

	if (at)
		append_bytes(at, bytes, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	uint64_t length = 0;
	uint8_t *at;

	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(length, list[i].length, &length))
			length = UINT64_MAX;
	at = reserve_inline(from_ex(ex), length);
	for (size_t i = 0; at && i < count; i++)
		at = append_bytes(at, list[i].addr, list[i].length);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct mlx5_qp *qp = from_ex(ex);

	qp->sq.posted = qp->batch.first_posted;
	qp->sq.next_block = qp->batch.first_block;
	lock_release(&qp->sq.lock);
}

static COLD int give_up(struct mlx5_qp *qp)
{
	int error;

	refuse_latest(qp);
	error = qp->batch.error;
	wr_abort(&qp->base.ex);
	errno = error;
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct mlx5_qp *qp = from_ex(ex);
	const struct wqe_control *last = qp->batch.control;
	bool alone = qp->sq.posted == qp->batch.first_posted;

	if (unlikely(!finish_latest(qp)))
		return give_up(qp);
	if (likely(last))
		return sq_ring_and_unlock(&qp->sq, last,
					  alone ? wqe_length(last, qp->batch.end) : 0);
	lock_release(&qp->sq.lock);
	return 0;
}

void builder_set_functions(struct ibv_qp_ex *ex)
{
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_rdma_write = wr_rdma_write;
	ex->wr_rdma_write_imm = wr_rdma_write_imm;
	ex->wr_rdma_read = wr_rdma_read;
	ex->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	ex->wr_atomic_fetch_add = wr_atomic_fetch_add;
	ex->wr_set_ud_addr = wr_set_ud_addr;
	ex->wr_set_sge = wr_set_sge;
	ex->wr_set_sge_list = wr_set_sge_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
}
