/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finding completions in a CQ's ring.
 *
 * The card marks each CQE with an owner bit, which it inverts each time that it wraps around. A
 * cursor is a CQE's address with the owner bit that we expect in its lowest bit, so one load gives
 * both.
 */
#ifndef MLX5_CQE_H
#define MLX5_CQE_H

#include "mlx5.h"

static ALWAYS_INLINE struct mlx5_cqe64 *cursor_cqe(uintptr_t cursor)
{
	return (struct mlx5_cqe64 *)(cursor & ~(uintptr_t)MLX5_CQE_OWNER_MASK);
}

/* For the completion that has @count others before it. */
static ALWAYS_INLINE uintptr_t cursor_at(struct mlx5_cqe64 *ring, uint32_t entries, uint32_t count)
{
	return (uintptr_t)&ring[count & (entries - 1)] | !!(count & entries);
}

static ALWAYS_INLINE bool cursor_ready(uintptr_t cursor)
{
	const uint8_t *last_byte = (const uint8_t *)(cursor | (sizeof(struct mlx5_cqe64) - 1));

	return !((__atomic_load_n(last_byte, __ATOMIC_ACQUIRE) ^ cursor) & MLX5_CQE_OWNER_MASK);
}

/* Under the CQ's lock. Others read both fields without it, to peek and to arm. */
static ALWAYS_INLINE void cq_advance(struct mlx5_cq *cq, uint32_t cons_index, uintptr_t cursor)
{
	__atomic_store_n(&cq->cons_index, cons_index, __ATOMIC_RELAXED);
	__atomic_store_n(&cq->cursor, cursor, __ATOMIC_RELEASE);
}

static ALWAYS_INLINE enum mlx5_cqe_opcode cqe_opcode(const struct mlx5_cqe64 *cqe)
{
	return cqe->op_own >> 4;
}

static ALWAYS_INLINE bool cqe_is_req(const struct mlx5_cqe64 *cqe)
{
	return cqe_opcode(cqe) == MLX5_CQE_REQ || cqe_opcode(cqe) == MLX5_CQE_REQ_ERR;
}

/* NULL only if the card reports on a QP that it was told is gone. */
static ALWAYS_INLINE struct mlx5_qp *cqe_qp(const struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe)
{
	return cq->qps[be32toh(cqe->srqn_uidx) & (MAX_QPS_PER_CONTEXT - 1)];
}

/* Puts the entry that @cqe is about back on the free list, and returns its wr_id. */
static ALWAYS_INLINE uint64_t srq_retire(struct mlx5_srq *srq, const struct mlx5_cqe64 *cqe)
{
	uint16_t index = be16toh(cqe->wqe_counter) & srq->depth;
	uint64_t wr_id = srq->wr_ids[index];

	lock_acquire(&srq->lock);
	srq_wqe(srq, srq->tail)->next_wqe_index = htobe16(index);
	srq->tail = index;
	lock_release(&srq->lock);
	return wr_id;
}

#endif
