/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Building WQEs, for both ways to post. Each put_*() writes at @at and returns where it ended. The
 * caller holds the queue's lock.
 */
#ifndef MLX5_WQE_H
#define MLX5_WQE_H

#include "mlx5.h"
#include "util/sge.h"

static ALWAYS_INLINE uint8_t *put_data(uint8_t *at, uint32_t length, uint32_t lkey,
				       uint64_t address)
{
	struct wqe_data *segment = (struct wqe_data *)at;

	segment->length = htobe32(length);
	segment->lkey = htobe32(lkey);
	segment->address = htobe64(address);
	return at + sizeof(*segment);
}

/* True unless it is empty, which a segment cannot say, or has the bit that marks inline data. */
static ALWAYS_INLINE bool ordinary_length(uint32_t length)
{
	return (int32_t)length > 0;
}

/* A length above SEGMENT_MAX_BYTES is cut to that. */
static ALWAYS_INLINE uint8_t *put_sge(uint8_t *at, const struct ibv_sge *sge)
{
	if (likely(ordinary_length(sge->length)))
		return put_data(at, sge->length, sge->lkey, sge->addr);
	return sge->length ? put_data(at, 0, sge->lkey, sge->addr) : at;
}

static ALWAYS_INLINE uint8_t *put_remote(uint8_t *at, uint64_t address, uint32_t rkey)
{
	*(struct wqe_remote *)at =
		(struct wqe_remote){ .address = htobe64(address), .rkey = htobe32(rkey) };
	return at + sizeof(struct wqe_remote);
}

/* An addition has only @first. */
static ALWAYS_INLINE uint8_t *put_atomic(uint8_t *at, uint8_t opcode, uint64_t first, uint64_t swap)
{
	struct wqe_atomic *segment = (struct wqe_atomic *)at;

	segment->swap_or_add = htobe64(opcode == WQE_COMPARE_SWAP ? swap : first);
	segment->compare = opcode == WQE_COMPARE_SWAP ? htobe64(first) : 0;
	return at + sizeof(*segment);
}

static ALWAYS_INLINE uint8_t *put_address(uint8_t *at, struct ibv_ah *ah, uint32_t qp,
					  uint32_t qkey)
{
	struct wqe_address *segment = (struct wqe_address *)at;

	*segment = to_ah(ah)->address;
	segment->qkey = htobe32(qkey);
	segment->remote_qp = htobe32(qp | ADDRESS_LONG_FORM);
	return at + sizeof(*segment);
}

/* The caller copies the @length bytes to @at + INLINE_HEADER_BYTES. No bytes make no segment. */
static ALWAYS_INLINE uint8_t *put_inline_header(uint8_t *at, uint32_t length)
{
	if (!length)
		return at;
	*(__be32 *)at = htobe32(length | SEGMENT_INLINE);
	return at + align_up(INLINE_HEADER_BYTES + length, WQE_UNIT);
}

/* Pairs with the release store in retire_send(). */
static ALWAYS_INLINE bool sq_has_room(const struct send_queue *sq)
{
	return sq->posted - __atomic_load_n(&sq->completed, __ATOMIC_ACQUIRE) < sq->limit;
}

static ALWAYS_INLINE struct wqe_control *wqe_begin(struct send_queue *sq, uint8_t opcode,
						   unsigned int send_flags, __be32 immediate)
{
	uint32_t block = sq->next_block;
	struct wqe_control *control = (void *)(sq->ring + (block & sq->block_mask) * WQE_BLOCK);

	control->block_and_opcode = htobe32(block << 8 | opcode);
	control->flags = sq->flags[send_flags & WQE_SEND_FLAGS];
	control->immediate = immediate;
	return control;
}

/* Until this, a WQE that was begun can simply be dropped. */
static ALWAYS_INLINE void wqe_finish(struct send_queue *sq, struct wqe_control *control,
				     uint32_t bytes, uint64_t wr_id)
{
	struct send_slot *slot = &sq->slots[sq->next_block & sq->block_mask];
	const uint8_t *end = (uint8_t *)control + bytes;

	slot->wr_id = wr_id;
	slot->posted = ++sq->posted;
	control->qp_and_units = htobe32(sq->qp_number_shifted | bytes / WQE_UNIT);
	if (bytes <= WQE_BLOCK) {
		sq->next_block++;
		return;
	}
	sq->next_block += (bytes + WQE_BLOCK - 1) / WQE_BLOCK;
	/* Whole blocks, so that the ring holds just what BlueFlame will write. */
	for (size_t at = 0; unlikely(sq->ring_end + at < end); at += WQE_BLOCK)
		write_block(sq->ring + at, sq->ring_end + at);
}

static ALWAYS_INLINE uint32_t wqe_length(const struct wqe_control *control, const uint8_t *end)
{
	return end - (const uint8_t *)control;
}

/*
 * Rings for the WQE @last, and unlocks the register. @whole is its length if it came alone, else
 * zero. It then goes by BlueFlame, if it fits and is more than a control segment.
 */
static ALWAYS_INLINE void register_ring(struct send_register *reg, const struct wqe_control *last,
					uint32_t whole)
{
	uint8_t *half = reg->half;

	/* With no halves there is no lock either, and so nothing may be written. */
	if (reg->half_bytes)
		reg->half = (uint8_t *)((uintptr_t)half ^ reg->half_bytes);
	if (whole > sizeof(*last) && whole <= reg->blueflame_bytes) {
		write_block(half, last);
		for (uint32_t at = WQE_BLOCK; at < whole; at += WQE_BLOCK)
			write_block(half + at, (const uint8_t *)last + at);
	} else {
		write_doorbell(half, last);
	}
	after_doorbell();
	lock_release(&reg->lock);
}

int ring_busy_register(struct send_queue *sq, const struct wqe_control *last, uint32_t whole)
	__attribute__((cold));

/* Ends a post that has finished at least one WQE. Returns 0, so that it can be jumped to. */
static ALWAYS_INLINE int sq_ring_and_unlock(struct send_queue *sq, const struct wqe_control *last,
					    uint32_t whole)
{
	struct send_register *reg = sq->reg;

	publish_entries(sq->record, sq->next_block);
	before_doorbell();
	if (unlikely(!lock_try(&reg->lock)))
		return ring_busy_register(sq, last, whole);
	register_ring(reg, last, whole);
	lock_release(&sq->lock);
	return 0;
}

/* Each of these that fails sets errno and the reason, and returns that errno. */
int refuse_no_room(struct mlx5_qp *qp) __attribute__((cold));

static ALWAYS_INLINE int check_inline(struct mlx5_qp *qp, enum ibv_wr_opcode opcode,
				      uint64_t length)
{
	if (unlikely(qp->sq.operations[opcode].traits & FETCHES))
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
		const struct wqe_remote *remote = (struct wqe_remote *)(*at - 2 * WQE_UNIT);

		if (count != 1 || list->length < sizeof(uint64_t))
			return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_BAD_ATOMIC,
						    be64toh(remote->address),
						    count ? list->length : 0);
		*at = put_data(*at, sizeof(uint64_t), list->lkey, list->addr);
		return 0;
	}
	for (size_t i = 0; i < count; i++) {
		if (unlikely(!ordinary_length(list[i].length)) &&
		    list[i].length > SEGMENT_MAX_BYTES)
			return anyverbs_refuse_send(&qp->base.ibv, ANYVERBS_MESSAGE_TOO_LONG,
						    sge_total(list, count), SEGMENT_MAX_BYTES);
		*at = put_sge(*at, &list[i]);
	}
	return 0;
}

#endif
