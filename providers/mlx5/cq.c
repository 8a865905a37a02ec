// SPDX-License-Identifier: BSD-2-Clause
/* Making, resizing and purging completion queues. */
#include <stdlib.h>
#include <sys/mman.h>

#include "cqe.h"

#define SUPPORTED_FIELDS (IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
#define SUPPORTED_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

/* The kernel's rule. The spare entry is for the RESIZE_CQ CQE. */
static uint32_t entries_for(uint32_t cqe)
{
	return round_up_pow2((uint64_t)cqe + 1);
}

/*
 * Makes a ring whose first completion will have @first others before it. Every CQE has the owner
 * bit of the pass before, so that this bit alone tells when it has been written.
 */
static int alloc_ring(struct mlx5_cq *cq, struct buffer *buffer, uint32_t entries, uint32_t first)
{
	int status = mlx5_buffer_alloc(to_context(cq->base.ibv.context), buffer,
				       entries * sizeof(struct mlx5_cqe64));

	for (uint32_t i = 0; !status && i < entries; i++) {
		uintptr_t cursor = cursor_at((struct mlx5_cqe64 *)buffer->base, entries, first + i);

		cursor_cqe(cursor)->op_own =
			MLX5_CQE_INVALID << 4 | (~cursor & MLX5_CQE_OWNER_MASK);
	}
	return status;
}

static void use_ring(struct mlx5_cq *cq, const struct buffer *buffer, uint32_t entries,
		     uint32_t cons_index)
{
	cq->buffer = *buffer;
	cq->ring = (struct mlx5_cqe64 *)buffer->base;
	cq->entries = entries;
	cq_advance(cq, cons_index, cursor_at(cq->ring, entries, cons_index));
}

int mlx5_create_cq(struct ibv_cq *ibv, const struct ibv_cq_init_attr_ex *attr)
{
	struct mlx5_context *context = to_context(ibv->context);
	struct mlx5_ib_create_cq request = { .cqe_size = sizeof(struct mlx5_cqe64) };
	struct ibv_cq_init_attr_ex sized = *attr;
	uint32_t entries = entries_for(attr->cqe);
	struct mlx5_ib_create_cq_resp reply;
	struct mlx5_cq *cq = to_cq(ibv);
	struct buffer buffer;
	int status;

	status = anyverbs_check_flags("wc_flags", ANYVERBS_NAMES_CQ_WC_FLAGS, attr->wc_flags,
				      SUPPORTED_FIELDS);
	if (!status)
		status = anyverbs_check_flags("flags", ANYVERBS_NAMES_CQ_FLAGS, attr->flags,
					      SUPPORTED_FLAGS);
	if (!status)
		status = alloc_ring(cq, &buffer, entries, 0);
	if (status)
		return status;
	use_ring(cq, &buffer, entries, 0);
	status = mlx5_dbrec_alloc(context, &cq->db);
	cq->dbrec = cq->db.addr;

	request.buf_addr = (uintptr_t)cq->ring;
	request.db_addr = (uintptr_t)cq->dbrec;
	sized.cqe = entries - 1;
	if (!status)
		status = anyverbs_cmd_create_cq(ibv, &sized, UDATA(request, reply));
	if (status) {
		mlx5_dbrec_free(context, &cq->db);
		mlx5_buffer_free(&buffer);
		return status;
	}

	lock_init(&cq->lock, attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED ||
				     anyverbs_pd_is_single_threaded(attr->parent_domain));
	cq->cqn = reply.cqn;
	cq->qps = context->qps;
	/* The kernel ties every CQ to the context's first UAR. */
	cq->doorbell = (uint8_t *)context->uar_pages[0] + MLX5_CQ_DOORBELL;
	mlx5_init_polling(&cq->base.ex);
	return 0;
}

int mlx5_destroy_cq(struct ibv_cq *ibv)
{
	struct mlx5_cq *cq = to_cq(ibv);
	int status = anyverbs_cmd_destroy_cq(ibv);

	if (status)
		return status;
	mlx5_dbrec_free(to_context(ibv->context), &cq->db);
	mlx5_buffer_free(&cq->buffer);
	while (cq->retired) {
		struct retired_ring *retired = cq->retired;

		cq->retired = retired->next;
		mlx5_buffer_free(&retired->buffer);
		free(retired);
	}
	return 0;
}

static uintptr_t unread_at(const struct mlx5_cq *cq, uint32_t position)
{
	return cursor_at(cq->ring, cq->entries, cq->cons_index + position);
}

static uint32_t count_unread(const struct mlx5_cq *cq)
{
	uint32_t count = 0;

	while (count < cq->entries && cursor_ready(unread_at(cq, count)))
		count++;
	after_owner_check();
	return count;
}

/* Gives the copy the owner bit of its new place. */
static void move_cqe(uintptr_t to, const struct mlx5_cqe64 *from)
{
	struct mlx5_cqe64 *target = cursor_cqe(to);

	memcpy(target, from, offsetof(struct mlx5_cqe64, op_own));
	__atomic_store_n(&target->op_own,
			 (from->op_own & ~MLX5_CQE_OWNER_MASK) | (to & MLX5_CQE_OWNER_MASK),
			 __ATOMIC_RELEASE);
}

/*
 * The card has ended the old ring with a RESIZE_CQ CQE, and goes on counting in the new one. Moving
 * what is unread up by one closes the gap that this leaves.
 */
static void switch_rings(struct mlx5_cq *cq, const struct buffer *buffer, uint32_t entries)
{
	const struct buffer old = cq->buffer;
	uint32_t unread = count_unread(cq);
	uint32_t first = cq->cons_index + 1;

	for (uint32_t i = 0; i < unread; i++) {
		const struct mlx5_cqe64 *cqe = cursor_cqe(unread_at(cq, i));

		if (cqe_opcode(cqe) == MLX5_CQE_RESIZE_CQ)
			break;
		move_cqe(cursor_at((struct mlx5_cqe64 *)buffer->base, entries, first + i), cqe);
	}
	use_ring(cq, buffer, entries, first);
	update_cons_index_after_writes(cq->dbrec, first);
	madvise(old.base, old.length, MADV_DONTNEED);
}

static int resize_locked(struct mlx5_cq *cq, uint32_t cqe, struct retired_ring *retired)
{
	struct mlx5_ib_resize_cq request = { .cqe_size = sizeof(struct mlx5_cqe64) };
	uint32_t entries = entries_for(cqe);
	uint32_t unread = count_unread(cq);
	struct buffer buffer;
	int status;

	if (unread > cqe)
		return anyverbs_fail(EINVAL, "cqe is %u, but the CQ holds %u completions", cqe,
				     unread);
	if (entries == cq->entries)
		return 0;
	status = alloc_ring(cq, &buffer, entries, cq->cons_index + 1);
	if (status)
		return status;
	request.buf_addr = (uintptr_t)buffer.base;
	status = anyverbs_cmd_resize_cq(
		&cq->base.ibv, entries - 1,
		&(struct anyverbs_udata){ .in = &request, .in_size = sizeof(request) });
	if (status) {
		mlx5_buffer_free(&buffer);
		return status;
	}

	*retired = (struct retired_ring){ cq->retired, cq->buffer };
	cq->retired = retired;
	switch_rings(cq, &buffer, entries);
	return 0;
}

int mlx5_resize_cq(struct ibv_cq *ibv, int cqe)
{
	struct retired_ring *retired = malloc(sizeof(*retired));
	struct mlx5_cq *cq = to_cq(ibv);
	int status;

	if (!retired)
		return anyverbs_fail(ENOMEM, "out of memory");
	lock_acquire(&cq->lock);
	status = resize_locked(cq, cqe, retired);
	if (cq->retired != retired)
		free(retired);
	lock_release(&cq->lock);
	return status;
}

/*
 * Removes the completions of a QP that the card has stopped. The card may be adding others' all
 * the while, so the survivors move towards the newest, and the freed places count as consumed.
 */
void mlx5_cq_purge(struct mlx5_cq *cq, const struct mlx5_qp *qp)
{
	struct ibv_srq *srq = qp->base.ibv.srq;
	uint32_t removed = 0;

	lock_acquire(&cq->lock);
	for (uint32_t position = count_unread(cq); position--;) {
		const struct mlx5_cqe64 *cqe = cursor_cqe(unread_at(cq, position));

		if (cqe_qp(cq, cqe) == qp) {
			if (srq && !cqe_is_req(cqe))
				srq_retire(to_srq(srq), cqe);
			removed++;
		} else if (removed) {
			move_cqe(unread_at(cq, position + removed), cqe);
		}
	}
	if (removed) {
		cq_advance(cq, cq->cons_index + removed, unread_at(cq, removed));
		update_cons_index_after_writes(cq->dbrec, cq->cons_index);
	}
	lock_release(&cq->lock);
}
