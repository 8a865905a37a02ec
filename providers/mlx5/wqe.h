/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Building WQEs, for both ways to post. Each put_*() writes at @at and returns where it ended. The
 * caller holds the queue's lock.
 */
#ifndef MLX5_WQE_H
#define MLX5_WQE_H

#include "mlx5.h"
#include "util/sge.h"

static ALWAYS_INLINE uint8_t *put_data_seg(uint8_t *at, uint32_t length, uint32_t lkey,
					   uint64_t address)
{
	struct mlx5_wqe_data_seg *segment = (struct mlx5_wqe_data_seg *)at;

	segment->byte_count = htobe32(length);
	segment->lkey = htobe32(lkey);
	segment->addr = htobe64(address);
	return at + sizeof(*segment);
}

/* True unless it is empty, which a segment cannot say, or has the bit that marks inline data. */
static ALWAYS_INLINE bool ordinary_length(uint32_t length)
{
	return (int32_t)length > 0;
}

/* A length above DATA_SEG_MAX_BYTES is cut to that. */
static ALWAYS_INLINE uint8_t *put_sge(uint8_t *at, const struct ibv_sge *sge)
{
	if (likely(ordinary_length(sge->length)))
		return put_data_seg(at, sge->length, sge->lkey, sge->addr);
	return sge->length ? put_data_seg(at, 0, sge->lkey, sge->addr) : at;
}

static ALWAYS_INLINE uint8_t *put_raddr_seg(uint8_t *at, uint64_t address, uint32_t rkey)
{
	*(struct mlx5_wqe_raddr_seg *)at =
		(struct mlx5_wqe_raddr_seg){ .raddr = htobe64(address), .rkey = htobe32(rkey) };
	return at + sizeof(struct mlx5_wqe_raddr_seg);
}

/* An addition has only @first. */
static ALWAYS_INLINE uint8_t *put_atomic_seg(uint8_t *at, uint8_t opcode, uint64_t first,
					     uint64_t swap)
{
	struct mlx5_wqe_atomic_seg *segment = (struct mlx5_wqe_atomic_seg *)at;

	segment->swap_add = htobe64(opcode == MLX5_OPCODE_ATOMIC_CS ? swap : first);
	segment->compare = opcode == MLX5_OPCODE_ATOMIC_CS ? htobe64(first) : 0;
	return at + sizeof(*segment);
}

static ALWAYS_INLINE uint8_t *put_av(uint8_t *at, struct ibv_ah *ah, uint32_t qp, uint32_t qkey)
{
	struct mlx5_wqe_av *segment = (struct mlx5_wqe_av *)at;

	*segment = to_ah(ah)->av;
	segment->qkey = htobe32(qkey);
	segment->dqp_dct = htobe32(qp | MLX5_EXTENDED_UD_AV);
	return at + sizeof(*segment);
}

/* The caller copies the @length bytes to @at + INLINE_HEADER_BYTES. No bytes make no segment. */
static ALWAYS_INLINE uint8_t *put_inline_header(uint8_t *at, uint32_t length)
{
	if (!length)
		return at;
	*(__be32 *)at = htobe32(length | MLX5_INLINE_SEG);
	return at + align_up(INLINE_HEADER_BYTES + length, MLX5_SEND_WQE_DS);
}

/* Pairs with the release store in retire_send(). */
static ALWAYS_INLINE bool sq_has_room(const struct send_queue *sq)
{
	return sq->posted - __atomic_load_n(&sq->completed, __ATOMIC_ACQUIRE) < sq->limit;
}

static ALWAYS_INLINE struct mlx5_wqe_ctrl_seg *wqe_begin(struct send_queue *sq, uint8_t opcode,
							 unsigned int send_flags, __be32 immediate)
{
	uint32_t wqebb = sq->next_wqebb;
	struct mlx5_wqe_ctrl_seg *ctrl =
		(void *)(sq->ring + (wqebb & sq->wqebb_mask) * MLX5_SEND_WQE_BB);

	ctrl->opmod_idx_opcode = htobe32(wqebb << 8 | opcode);
	ctrl->fm_ce_se = sq->fm_ce_se[send_flags & WQE_SEND_FLAGS];
	ctrl->imm = immediate;
	return ctrl;
}

/* Until this, a WQE that was begun can simply be dropped. */
static ALWAYS_INLINE void wqe_finish(struct send_queue *sq, struct mlx5_wqe_ctrl_seg *ctrl,
				     uint32_t bytes, uint64_t wr_id)
{
	struct send_slot *slot = &sq->slots[sq->next_wqebb & sq->wqebb_mask];
	const uint8_t *end = (uint8_t *)ctrl + bytes;

	slot->wr_id = wr_id;
	slot->posted = ++sq->posted;
	ctrl->qpn_ds = htobe32(sq->qpn_shifted | bytes / MLX5_SEND_WQE_DS);
	if (bytes <= MLX5_SEND_WQE_BB) {
		sq->next_wqebb++;
		return;
	}
	sq->next_wqebb += (bytes + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
	/* Whole WQEBBs, so that the ring holds just what BlueFlame will write. */
	for (size_t at = 0; unlikely(sq->ring_end + at < end); at += MLX5_SEND_WQE_BB)
		write_wqebb(sq->ring + at, sq->ring_end + at);
}

static ALWAYS_INLINE uint32_t wqe_length(const struct mlx5_wqe_ctrl_seg *ctrl, const uint8_t *end)
{
	return end - (const uint8_t *)ctrl;
}

/*
 * Rings for the WQE @last, and unlocks the register. @whole is its length if it came alone, else
 * zero. It then goes by BlueFlame, if it fits and is more than a control segment.
 */
static ALWAYS_INLINE void bfreg_ring(struct bfreg *bf, const struct mlx5_wqe_ctrl_seg *last,
				     uint32_t whole)
{
	uint8_t *buf = bf->buf;

	/* With no buffers there is no lock either, and so nothing may be written. */
	if (bf->buf_size)
		bf->buf = (uint8_t *)((uintptr_t)buf ^ bf->buf_size);
	if (whole > sizeof(*last) && whole <= bf->max_wqe_bytes) {
		write_wqebb(buf, last);
		for (uint32_t at = MLX5_SEND_WQE_BB; at < whole; at += MLX5_SEND_WQE_BB)
			write_wqebb(buf + at, (const uint8_t *)last + at);
	} else {
		write_doorbell(buf, last);
	}
	after_doorbell();
	lock_release(&bf->lock);
}

int mlx5_ring_busy_bfreg(struct send_queue *sq, const struct mlx5_wqe_ctrl_seg *last,
			 uint32_t whole) __attribute__((cold));

/* Ends a post that has finished at least one WQE. Returns 0, so that it can be jumped to. */
static ALWAYS_INLINE int sq_ring_and_unlock(struct send_queue *sq,
					    const struct mlx5_wqe_ctrl_seg *last, uint32_t whole)
{
	struct bfreg *bf = sq->bf;

	publish_wqes(sq->dbrec, sq->next_wqebb);
	before_doorbell();
	if (unlikely(!lock_try(&bf->lock)))
		return mlx5_ring_busy_bfreg(sq, last, whole);
	bfreg_ring(bf, last, whole);
	lock_release(&sq->lock);
	return 0;
}

/* Each of these that fails sets errno and the reason, and returns that errno. */
int mlx5_refuse_no_room(struct mlx5_qp *qp) __attribute__((cold));

static ALWAYS_INLINE int check_inline(struct mlx5_qp *qp, enum ibv_wr_opcode opcode,
				      uint64_t length)
{
	if (unlikely(qp->sq.operations[opcode].traits & IS_RD_ATOMIC))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_BAD_INLINE, opcode, 0);
	if (unlikely(length > qp->sq.max_inline))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_INLINE_TOO_LONG, length,
					    qp->sq.max_inline);
	return 0;
}

static ALWAYS_INLINE int check_sge_count(struct mlx5_qp *qp, uint64_t count)
{
	if (unlikely(count > qp->sq.max_sge))
		return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_TOO_MANY_SGES, count,
					    qp->sq.max_sge);
	return 0;
}

/* Writes a request's data segments at *@at, and advances that. @count is within the limit. */
static ALWAYS_INLINE int put_sge_list(struct mlx5_qp *qp, uint8_t **at, uint8_t traits,
				      const struct ibv_sge *list, size_t count)
{
	if (unlikely(traits & HAS_ATOMIC)) {
		const struct mlx5_wqe_raddr_seg *remote =
			(struct mlx5_wqe_raddr_seg *)(*at - 2 * MLX5_SEND_WQE_DS);

		if (count != 1 || list->length < sizeof(uint64_t))
			return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_BAD_ATOMIC,
						    be64toh(remote->raddr),
						    count ? list->length : 0);
		*at = put_data_seg(*at, sizeof(uint64_t), list->lkey, list->addr);
		return 0;
	}
	for (size_t i = 0; i < count; i++) {
		if (unlikely(!ordinary_length(list[i].length)) &&
		    list[i].length > DATA_SEG_MAX_BYTES)
			return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_MESSAGE_TOO_LONG,
						    sge_total(list, count), DATA_SEG_MAX_BYTES);
		*at = put_sge(*at, &list[i]);
	}
	return 0;
}

#endif
