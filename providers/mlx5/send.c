// SPDX-License-Identifier: BSD-2-Clause
/* ibv_post_send(), and the slow paths that it shares with the ibv_wr_*() functions. */
#include "wqe.h"

/* Looks from the newest request back, where a signalled one is soon found if there is any. */
static bool any_signaled(const struct send_queue *sq)
{
	uint32_t sought = sq->posted;

	for (uint32_t back = 1; back <= sq->wqebb_mask + 1; back++) {
		uint32_t wqebb = (sq->next_wqebb - back) & sq->wqebb_mask;
		const struct mlx5_wqe_ctrl_seg *ctrl =
			(void *)(sq->ring + wqebb * MLX5_SEND_WQE_BB);

		if (sq->slots[wqebb].posted != sought)
			continue;
		if (ctrl->fm_ce_se & htobe32(MLX5_WQE_CTRL_CQ_UPDATE))
			return true;
		if (sq->posted - --sought == sq->depth)
			break;
	}
	return false;
}

int mlx5_refuse_no_room(struct mlx5_qp *qp)
{
	const struct send_queue *sq = &qp->sq;
	struct ibv_qp *ibv = &qp->base.ibv;

	if (sq->depth && !sq->limit)
		return anyverbs_refuse_send(ibv, ANYVERBS_WRONG_STATE, ibv->state, 0);
	if (sq->depth && !any_signaled(sq))
		return anyverbs_refuse_send(ibv, ANYVERBS_ONLY_UNSIGNALED, 0, sq->depth);
	return anyverbs_refuse_send(ibv, ANYVERBS_QUEUE_FULL, 0, sq->depth);
}

static ALWAYS_INLINE __be32 immediate_of(const struct ibv_send_wr *wr, uint8_t traits)
{
	if (traits & HAS_IMM)
		return wr->imm_data;
	return traits & HAS_INVALIDATE ? htobe32(wr->invalidate_rkey) : 0;
}

/* Writes the control segment and all else that comes before the data. */
static ALWAYS_INLINE uint8_t *put_headers(struct send_queue *sq, const struct ibv_send_wr *wr,
					  struct operation operation,
					  struct mlx5_wqe_ctrl_seg **ctrl)
{
	uint8_t *at;

	*ctrl = wqe_begin(sq, operation.opcode, wr->send_flags, immediate_of(wr, operation.traits));
	at = (uint8_t *)(*ctrl + 1);
	if (operation.traits & HAS_RADDR)
		return put_raddr_seg(at, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey);
	if (operation.traits & HAS_AV)
		return put_av(at, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (operation.traits & HAS_ATOMIC) {
		at = put_raddr_seg(at, wr->wr.atomic.remote_addr, wr->wr.atomic.rkey);
		return put_atomic_seg(at, operation.opcode, wr->wr.atomic.compare_add,
				      wr->wr.atomic.swap);
	}
	return at;
}

static ALWAYS_INLINE int put_inline(struct mlx5_qp *qp, uint8_t **at, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *list = wr->sg_list;
	uint64_t length = wr->num_sge == 1 ? list->length : sge_total(list, wr->num_sge);
	uint8_t *bytes = *at + INLINE_HEADER_BYTES;
	int error = check_inline(qp, wr->opcode, length);

	if (error)
		return error;
	*at = put_inline_header(*at, length);
	if (wr->num_sge == 1)
		append_bytes(bytes, (void *)(uintptr_t)list->addr, length);
	else
		sge_gather(bytes, list, wr->num_sge);
	return 0;
}

/* Builds and finishes any request's WQE, at @last, or refuses it. */
static ALWAYS_INLINE int queue_request(struct mlx5_qp *qp, const struct ibv_send_wr *wr,
				       struct mlx5_wqe_ctrl_seg **last, uint32_t *bytes)
{
	struct send_queue *sq = &qp->sq;
	struct mlx5_wqe_ctrl_seg *ctrl;
	struct operation operation;
	uint8_t *at;
	int error;

	if (unlikely(!sq_has_room(sq)))
		return mlx5_refuse_no_room(qp);
	if (unlikely((unsigned int)wr->opcode >= OPERATION_COUNT ||
		     !sq->operations[wr->opcode].opcode))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	operation = sq->operations[wr->opcode];
	if (operation.traits & HAS_AV && unlikely(!wr->wr.ud.ah))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_NO_AH, 0, 0);
	error = check_sge_count(qp, (unsigned int)wr->num_sge);
	if (error)
		return error;

	at = put_headers(sq, wr, operation, &ctrl);
	if (wr->send_flags & IBV_SEND_INLINE)
		error = put_inline(qp, &at, wr);
	else
		error = put_sge_list(qp, &at, operation.traits, wr->sg_list, wr->num_sge);
	if (error)
		return error;
	*last = ctrl;
	*bytes = wqe_length(ctrl, at);
	wqe_finish(sq, ctrl, *bytes, wr->wr_id);
	return 0;
}

/* Every connected QP is granted this much, since it fits one WQEBB beside an raddr segment. */
#define SHORT_INLINE_BYTES (MLX5_SEND_WQE_BB - 2 * MLX5_SEND_WQE_DS - INLINE_HEADER_BYTES)

/* From 1 to 32 bytes with no call: a piece from each end, which may overlap. */
static ALWAYS_INLINE void copy_short(uint8_t *to, const uint8_t *from, size_t length)
{
#define COPY_ENDS(size) \
	(memcpy(to, from, size), memcpy(to + length - (size), from + length - (size), size))
	if (length >= 16)
		COPY_ENDS(16);
	else if (length >= 8)
		COPY_ENDS(8);
	else if (length >= 4)
		COPY_ENDS(4);
	else if (length >= 2)
		COPY_ENDS(2);
	else
		*to = *from;
#undef COPY_ENDS
}

/*
 * Does what queue_request() would, for the usual request: valid, with one SGE, and one WQEBB long.
 * It makes no call, and leaves any other request alone.
 */
static ALWAYS_INLINE bool queue_short_request(struct send_queue *sq, const struct ibv_send_wr *wr,
					      struct mlx5_wqe_ctrl_seg **last, uint32_t *bytes)
{
	const bool is_inline = wr->send_flags & IBV_SEND_INLINE;
	const struct ibv_sge *sge = wr->sg_list;
	struct mlx5_wqe_ctrl_seg *ctrl;
	struct operation operation;
	uint32_t length;
	uint8_t *at;

	if (wr->num_sge != 1 || (unsigned int)wr->opcode >= OPERATION_COUNT)
		return false;
	operation = sq->operations[wr->opcode];
	if (!(operation.traits & FITS_ONE_WQEBB))
		return false;
	length = sge->length;
	if (is_inline ? length - 1 >= SHORT_INLINE_BYTES || operation.traits & IS_RD_ATOMIC
		      : !ordinary_length(length))
		return false;
	if (unlikely(!sq_has_room(sq)))
		return false;

	ctrl = wqe_begin(sq, operation.opcode, wr->send_flags,
			 operation.traits & HAS_IMM ? wr->imm_data : 0);
	at = (uint8_t *)(ctrl + 1);
	if (operation.traits & HAS_RADDR)
		at = put_raddr_seg(at, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey);
	if (is_inline) {
		copy_short(at + INLINE_HEADER_BYTES, (void *)(uintptr_t)sge->addr, length);
		at = put_inline_header(at, length);
	} else {
		at = put_data_seg(at, length, sge->lkey, sge->addr);
	}
	*last = ctrl;
	*bytes = wqe_length(ctrl, at);
	/* Lets the compiler drop all that deals with longer WQEs. */
	if (*bytes <= sizeof(*ctrl) || *bytes > MLX5_SEND_WQE_BB)
		__builtin_unreachable();
	wqe_finish(sq, ctrl, *bytes, wr->wr_id);
	return true;
}

/* This and the next take over the queue's lock. */
static NOINLINE int post_chain(struct mlx5_qp *qp, struct ibv_send_wr *wr,
			       struct ibv_send_wr **bad_wr)
{
	struct send_queue *sq = &qp->sq;
	const uint32_t posted = sq->posted;
	struct mlx5_wqe_ctrl_seg *last = NULL;
	uint32_t bytes = 0;
	int error = 0;

	for (; wr; wr = wr->next) {
		if (queue_short_request(sq, wr, &last, &bytes))
			continue;
		error = queue_request(qp, wr, &last, &bytes);
		if (error) {
			*bad_wr = wr;
			break;
		}
	}
	if (last)
		sq_ring_and_unlock(sq, last, sq->posted - posted == 1 ? bytes : 0);
	else
		lock_release(&sq->lock);
	return error;
}

static NOINLINE int post_one(struct mlx5_qp *qp, struct ibv_send_wr *wr,
			     struct ibv_send_wr **bad_wr)
{
	struct mlx5_wqe_ctrl_seg *ctrl = NULL;
	uint32_t bytes = 0;
	int error = queue_request(qp, wr, &ctrl, &bytes);

	if (likely(ctrl))
		return sq_ring_and_unlock(&qp->sq, ctrl, bytes);
	*bad_wr = wr;
	lock_release(&qp->sq.lock);
	return error;
}

int mlx5_ring_busy_bfreg(struct send_queue *sq, const struct mlx5_wqe_ctrl_seg *last,
			 uint32_t whole)
{
	lock_acquire(&sq->bf->lock);
	bfreg_ring(sq->bf, last, whole);
	lock_release(&sq->lock);
	return 0;
}

static COLD int post_to_busy_queue(struct mlx5_qp *qp, struct ibv_send_wr *wr,
				   struct ibv_send_wr **bad_wr)
{
	lock_acquire(&qp->sq.lock);
	return post_chain(qp, wr, bad_wr);
}

/* Anything unusual is a jump to another function, so that this one saves few registers. */
int mlx5_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct mlx5_qp *qp = to_qp(ibv);
	struct mlx5_wqe_ctrl_seg *ctrl;
	uint32_t bytes;

	if (unlikely(!lock_try(&qp->sq.lock)))
		return post_to_busy_queue(qp, wr, bad_wr);
	if (!wr || wr->next)
		return post_chain(qp, wr, bad_wr);
	if (!queue_short_request(&qp->sq, wr, &ctrl, &bytes))
		return post_one(qp, wr, bad_wr);
	return sq_ring_and_unlock(&qp->sq, ctrl, bytes);
}
