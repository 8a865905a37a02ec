// SPDX-License-Identifier: BSD-2-Clause
/* Making, resizing and purging completion queues. */
#include <stdlib.h>
#include <sys/mman.h>

#include "cqe.h"

#define SUPPORTED_FIELDS (IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
#define SUPPORTED_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

/* The kernel's rule. The spare entry is for the marker that a resize leaves. */
static uint32_t entries_for(uint32_t cqe)
{
	return round_up_pow2((uint64_t)cqe + 1);
}

/*
 * Makes a ring whose first completion will have @first others before it. Every entry looks like
 * one of the lap before, so that the lap bit alone tells when it has been written.
 */
static int alloc_ring(struct buffer *buffer, uint32_t entries, uint32_t first, size_t extra)
{
	int status = buffer_alloc(buffer, entries * sizeof(struct cqe) + extra);

	for (uint32_t i = 0; !status && i < entries; i++) {
		uintptr_t cursor = cursor_at((struct cqe *)buffer->base, entries, first + i);

		cursor_entry(cursor)->kind_and_lap = CQE_UNUSED << 4 | (~cursor & LAP_BIT);
	}
	return status;
}

static void use_ring(struct mlx5_cq *cq, const struct buffer *buffer, uint32_t entries,
		     uint32_t consumed)
{
	cq->buffer = *buffer;
	cq->ring = (struct cqe *)buffer->base;
	cq->entries = entries;
	cq_advance(cq, consumed, cursor_at(cq->ring, entries, consumed));
}

int mlx5_create_cq(struct ibv_cq *ibv, const struct ibv_cq_init_attr_ex *attr)
{
	struct mlx5_context *context = to_context(ibv->context);
	struct mlx5_ib_create_cq request = { .cqe_size = sizeof(struct cqe) };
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
		status = alloc_ring(&buffer, entries, 0, CACHE_LINE);
	if (status)
		return status;
	use_ring(cq, &buffer, entries, 0);
	cq->record = (struct cq_record *)(cq->ring + entries);

	request.buf_addr = (uintptr_t)cq->ring;
	request.db_addr = (uintptr_t)cq->record;
	sized.cqe = entries - 1;
	status = anyverbs_cmd_create_cq(ibv, &sized, UDATA(request, reply));
	if (status) {
		buffer_free(&buffer);
		return status;
	}

	lock_init(&cq->lock, attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED ||
				     anyverbs_pd_is_single_threaded(attr->parent_domain));
	cq->number = reply.cqn;
	cq->qps = context->qps;
	/* The kernel ties every CQ to the context's first UAR. */
	cq->doorbell = (uint8_t *)context->pages[0] + UAR_CQ_DOORBELL;
	poll_set_functions(&cq->base.ex);
	return 0;
}

int mlx5_destroy_cq(struct ibv_cq *ibv)
{
	struct mlx5_cq *cq = to_cq(ibv);
	int status = anyverbs_cmd_destroy_cq(ibv);

	if (status)
		return status;
	buffer_free(&cq->buffer);
	while (cq->retired) {
		struct retired_ring *retired = cq->retired;

		cq->retired = retired->next;
		buffer_free(&retired->buffer);
		free(retired);
	}
	return 0;
}

static uintptr_t unread_at(const struct mlx5_cq *cq, uint32_t position)
{
	return cursor_at(cq->ring, cq->entries, cq->consumed + position);
}

static uint32_t count_unread(const struct mlx5_cq *cq)
{
	uint32_t count = 0;

	while (count < cq->entries && cursor_ready(unread_at(cq, count)))
		count++;
	after_lap_check();
	return count;
}

/* Gives the copy the lap bit of its new place. */
static void move_entry(uintptr_t to, const struct cqe *from)
{
	struct cqe *target = cursor_entry(to);

	memcpy(target, from, offsetof(struct cqe, kind_and_lap));
	__atomic_store_n(&target->kind_and_lap, (from->kind_and_lap & ~LAP_BIT) | (to & LAP_BIT),
			 __ATOMIC_RELEASE);
}

/*
 * The card has ended the old ring with a marker, and goes on counting in the new one. Moving what
 * is unread up by one closes the gap that the marker leaves.
 */
static void switch_rings(struct mlx5_cq *cq, const struct buffer *buffer, uint32_t entries)
{
	size_t old_bytes = cq->entries * sizeof(struct cqe);
	struct cqe *old_ring = cq->ring;
	uint32_t unread = count_unread(cq);
	uint32_t first = cq->consumed + 1;

	for (uint32_t i = 0; i < unread; i++) {
		const struct cqe *cqe = cursor_entry(unread_at(cq, i));

		if (cqe_kind(cqe) == CQE_RESIZED)
			break;
		move_entry(cursor_at((struct cqe *)buffer->base, entries, first + i), cqe);
	}
	use_ring(cq, buffer, entries, first);
	release_rewritten_completions(cq->record, first);
	/* Whole pages only: the first ring may share its last one with the record. */
	madvise(old_ring, old_bytes - old_bytes % getpagesize(), MADV_DONTNEED);
}

static int resize_locked(struct mlx5_cq *cq, uint32_t cqe, struct retired_ring *retired)
{
	struct mlx5_ib_resize_cq request = { .cqe_size = sizeof(struct cqe) };
	uint32_t entries = entries_for(cqe);
	uint32_t unread = count_unread(cq);
	struct buffer buffer;
	int status;

	if (unread > cqe)
		return anyverbs_fail(EINVAL, "cqe is %u, but the CQ holds %u completions", cqe,
				     unread);
	if (entries == cq->entries)
		return 0;
	status = alloc_ring(&buffer, entries, cq->consumed + 1, 0);
	if (status)
		return status;
	request.buf_addr = (uintptr_t)buffer.base;
	status = anyverbs_cmd_resize_cq(
		&cq->base.ibv, entries - 1,
		&(struct anyverbs_udata){ .in = &request, .in_size = sizeof(request) });
	if (status) {
		buffer_free(&buffer);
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
void cq_purge(struct mlx5_cq *cq, const struct mlx5_qp *qp)
{
	struct ibv_srq *srq = qp->base.ibv.srq;
	uint32_t removed = 0;

	lock_acquire(&cq->lock);
	for (uint32_t position = count_unread(cq); position--;) {
		const struct cqe *cqe = cursor_entry(unread_at(cq, position));

		if (cqe_qp(cq, cqe) == qp) {
			if (srq && !cqe_is_for_send(cqe))
				srq_retire(to_srq(srq), cqe);
			removed++;
		} else if (removed) {
			move_entry(unread_at(cq, position + removed), cqe);
		}
	}
	if (removed) {
		cq_advance(cq, cq->consumed + removed, unread_at(cq, removed));
		release_rewritten_completions(cq->record, cq->consumed);
	}
	lock_release(&cq->lock);
}
