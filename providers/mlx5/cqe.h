/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finding completions in a CQ's ring.
 *
 * The card marks each entry with the parity of the lap on which it wrote it. A cursor is an
 * entry's address with the parity that we expect in its lowest bit, so one load gives both.
 */
#ifndef MLX5_CQE_H
#define MLX5_CQE_H

#include "mlx5.h"

#define LAP_BIT 1

static ALWAYS_INLINE struct cqe *cursor_entry(uintptr_t cursor)
{
	return (struct cqe *)(cursor & ~(uintptr_t)LAP_BIT);
}

/* For the completion that has @count others before it. */
static ALWAYS_INLINE uintptr_t cursor_at(struct cqe *ring, uint32_t entries, uint32_t count)
{
	return (uintptr_t)&ring[count & (entries - 1)] | !!(count & entries);
}

static ALWAYS_INLINE bool cursor_ready(uintptr_t cursor)
{
	const uint8_t *last_byte = (const uint8_t *)(cursor | (sizeof(struct cqe) - 1));

	return !((__atomic_load_n(last_byte, __ATOMIC_ACQUIRE) ^ cursor) & LAP_BIT);
}

/* Under the CQ's lock. Others read both fields without it, to peek and to arm. */
static ALWAYS_INLINE void cq_advance(struct mlx5_cq *cq, uint32_t consumed, uintptr_t cursor)
{
	__atomic_store_n(&cq->consumed, consumed, __ATOMIC_RELAXED);
	__atomic_store_n(&cq->cursor, cursor, __ATOMIC_RELEASE);
}

static ALWAYS_INLINE enum cqe_kind cqe_kind(const struct cqe *cqe)
{
	return cqe->kind_and_lap >> 4;
}

static ALWAYS_INLINE bool cqe_is_for_send(const struct cqe *cqe)
{
	return cqe_kind(cqe) == CQE_SENT || cqe_kind(cqe) == CQE_SEND_FAILED;
}

/* NULL only if the card reports on a QP that it was told is gone. */
static ALWAYS_INLINE struct mlx5_qp *cqe_qp(const struct mlx5_cq *cq, const struct cqe *cqe)
{
	return cq->qps[be32toh(cqe->user_index) & (MAX_QPS_PER_CONTEXT - 1)];
}

/* Puts the entry that @cqe is about back on the free list, and returns its wr_id. */
static ALWAYS_INLINE uint64_t srq_retire(struct mlx5_srq *srq, const struct cqe *cqe)
{
	uint16_t index = be16toh(cqe->wqe_index) & srq->depth;
	uint64_t wr_id = srq->wr_ids[index];

	lock_acquire(&srq->lock);
	srq_entry(srq, srq->tail)->next = htobe16(index);
	srq->tail = index;
	lock_release(&srq->lock);
	return wr_id;
}

#endif
