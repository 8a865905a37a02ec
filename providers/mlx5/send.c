// SPDX-License-Identifier: BSD-2-Clause
/* ibv_post_send(), and the slow corners that it shares with the ibv_wr_*() functions. */
#include "wqe.h"

/* Whole blocks, so that the ring holds just what BlueFlame will write. */
void wqe_wrap(struct send_queue *sq, const uint8_t *end)
{
	memcpy(sq->ring, sq->ring_end, align_up(end - sq->ring_end, WQE_BLOCK));
}

/* Looks from the newest request back, where a signalled one is soon found if there is any. */
static bool any_signaled(const struct send_queue *sq)
{
	uint32_t sought = sq->posted;

	for (uint32_t back = 1; back <= sq->block_mask + 1; back++) {
		uint32_t block = (sq->next_block - back) & sq->block_mask;
		const struct wqe_control *control = (void *)(sq->ring + block * WQE_BLOCK);

		if (sq->slots[block].posted != sought)
			continue;
		if (control->flags & htobe32(WQE_SIGNALED))
			return true;
		if (sq->posted - --sought == sq->depth)
			break;
	}
	return false;
}

int refuse_no_room(struct mlx5_qp *qp)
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
	if (traits & HAS_IMMEDIATE)
		return wr->imm_data;
	return traits & HAS_INVALIDATE ? htobe32(wr->invalidate_rkey) : 0;
}

/* Writes the control segment and all else that comes before the data. */
static ALWAYS_INLINE uint8_t *put_headers(struct send_queue *sq, const struct ibv_send_wr *wr,
					  struct operation operation, struct wqe_control **control)
{
	uint8_t *at;

	*control =
		wqe_begin(sq, operation.opcode, wr->send_flags, immediate_of(wr, operation.traits));
	at = (uint8_t *)(*control + 1);
	if (operation.traits & HAS_REMOTE)
		return put_remote(at, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey);
	if (operation.traits & HAS_ADDRESS)
		return put_address(at, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (operation.traits & HAS_ATOMIC) {
		at = put_remote(at, wr->wr.atomic.remote_addr, wr->wr.atomic.rkey);
		return put_atomic(at, operation.opcode, wr->wr.atomic.compare_add,
				  wr->wr.atomic.swap);
	}
	return at;
}

static ALWAYS_INLINE int put_inline(struct mlx5_qp *qp, uint8_t **at, const struct ibv_send_wr *wr)
{
	uint64_t length = sge_total(wr->sg_list, wr->num_sge);
	int error = check_inline(qp, wr->opcode, length);

	if (error)
		return error;
	sge_gather(*at + INLINE_HEADER_BYTES, wr->sg_list, wr->num_sge);
	*at = put_inline_header(*at, length);
	return 0;
}

/* On success, @last and @end describe the new WQE. */
static ALWAYS_INLINE int queue_request(struct mlx5_qp *qp, const struct ibv_send_wr *wr,
				       struct wqe_control **last, uint8_t **end)
{
	struct send_queue *sq = &qp->sq;
	struct wqe_control *control;
	struct operation operation;
	uint8_t *at;
	int error;

	if (unlikely(!sq_has_room(sq)))
		return refuse_no_room(qp);
	if (unlikely((unsigned int)wr->opcode >= OPERATION_COUNT ||
		     !sq->operations[wr->opcode].opcode))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	operation = sq->operations[wr->opcode];
	if (operation.traits & HAS_ADDRESS && unlikely(!wr->wr.ud.ah))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_NO_AH, 0, 0);
	error = check_sge_count(qp, (unsigned int)wr->num_sge);
	if (error)
		return error;

	at = put_headers(sq, wr, operation, &control);
	if (wr->send_flags & IBV_SEND_INLINE)
		error = put_inline(qp, &at, wr);
	else
		error = put_sge_list(qp, &at, operation.traits, wr->sg_list, wr->num_sge);
	if (error)
		return error;
	wqe_finish(sq, control, at, wr->wr_id);
	*last = control;
	*end = at;
	return 0;
}

int mlx5_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct mlx5_qp *qp = to_qp(ibv);
	struct send_queue *sq = &qp->sq;
	struct wqe_control *last = NULL;
	unsigned int count = 0;
	uint8_t *end = NULL;
	int error = 0;

	lock_acquire(&sq->lock);
	for (; wr; wr = wr->next, count++) {
		error = queue_request(qp, wr, &last, &end);
		if (unlikely(error)) {
			*bad_wr = wr;
			break;
		}
	}
	if (likely(count))
		sq_ring(sq, last, end, count == 1);
	lock_release(&sq->lock);
	return error;
}
