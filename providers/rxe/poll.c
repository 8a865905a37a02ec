/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_poll_cq() and the extended polling interface. */
#include <string.h>

#include <rdma/ib_user_verbs.h>

#include "rxe.h"

#define SAME_PLACE(field) (offsetof(struct ibv_wc, field) == offsetof(struct ib_uverbs_wc, field))
_Static_assert(sizeof(struct ibv_wc) == sizeof(struct ib_uverbs_wc) && SAME_PLACE(status) &&
		       SAME_PLACE(wc_flags) && SAME_PLACE(dlid_path_bits),
	       "the kernel's entries are no longer struct ibv_wc");

/* Needs no lock; see struct rxe_cq. The producer index is read first, as it is ahead. */
static ALWAYS_INLINE bool cq_is_empty(struct rxe_cq *cq)
{
	uint32_t producer = ring_produced(cq->first_ring.shared);

	return producer == __atomic_load_n(&cq->empty_at, __ATOMIC_RELAXED);
}

static ALWAYS_INLINE void consume(struct rxe_cq *cq, const struct rxe_ring *ring, uint32_t consumer)
{
	/* First: once the kernel may reuse the slots, its index can wrap to the old empty_at. */
	__atomic_store_n(&cq->empty_at, consumer | cq->resized, __ATOMIC_RELAXED);
	ring_consume(ring, consumer);
}

/* The kernel passes on its own value for IBV_WC_WITH_INV, which here means something else. */
#define KERNEL_WC_WITH_INVALIDATE (1U << 2)

static ALWAYS_INLINE void translate_flags(struct ibv_wc *wc)
{
	if (wc->wc_flags & KERNEL_WC_WITH_INVALIDATE)
		wc->wc_flags ^= KERNEL_WC_WITH_INVALIDATE | IBV_WC_WITH_INV;
}

static NOINLINE int translate_and_explain(struct rxe_cq *cq, int count, struct ibv_wc *wc)
{
	for (int i = 0; i < count; i++)
		translate_flags(&wc[i]);
	return wc_cq_explain(&cq->common, wc, count);
}

/* Takes over the lock from its caller. */
static ALWAYS_INLINE int poll_and_unlock(struct rxe_cq *cq, int wanted, struct ibv_wc *wc)
{
	const struct rxe_ring ring = cq->ring;
	uint32_t consumer = ring.shared->consumer_index, producer = ring_produced(ring.shared);
	uint32_t failed = 0, flags = 0;
	int count = 0;

	for (; count < wanted && likely(consumer != producer);
	     consumer = ring_next(&ring, consumer)) {
		const struct ibv_wc *entry = ring_slot(&ring, consumer);

		failed |= entry->status;
		flags |= entry->wc_flags;
		memcpy(&wc[count++], entry, sizeof(*wc));
	}
	consume(cq, &ring, consumer);
	lock_release(&cq->common.lock);
	return unlikely(failed || flags & KERNEL_WC_WITH_INVALIDATE)
		       ? translate_and_explain(cq, count, wc)
		       : count;
}

/* Apart, so that an empty poll and a poll for one save no registers. */
static NOINLINE int poll_many(struct rxe_cq *cq, int wanted, struct ibv_wc *wc)
{
	lock_acquire(&cq->common.lock);
	return poll_and_unlock(cq, wanted, wc);
}

int rxe_poll_cq(struct ibv_cq *ibcq, int wanted, struct ibv_wc *wc)
{
	struct rxe_cq *cq = (struct rxe_cq *)ibcq;

	if (cq_is_empty(cq))
		return 0;
	if (wanted != 1 || unlikely(!lock_try(&cq->common.lock)))
		return poll_many(cq, wanted, wc);
	return poll_and_unlock(cq, 1, wc);
}

/* The program reads a completion in its slot, which is ours until it asks for the next. */
static ALWAYS_INLINE int load_current(struct rxe_cq *cq)
{
	uint32_t consumer = cq->ring.shared->consumer_index;
	struct ibv_wc *entry = ring_slot(&cq->ring, consumer);

	if (consumer == ring_produced(cq->ring.shared))
		return ENOENT;
	translate_flags(entry);
	wc_cq_set_current(&cq->common, entry);
	return 0;
}

static ALWAYS_INLINE void consume_current(struct rxe_cq *cq)
{
	if (cq->common.current)
		consume(cq, &cq->ring, ring_next(&cq->ring, cq->ring.shared->consumer_index));
	cq->common.current = NULL;
}

static NOINLINE int lock_and_poll(struct rxe_cq *cq)
{
	int error;

	lock_acquire(&cq->common.lock);
	error = load_current(cq);
	if (error)
		lock_release(&cq->common.lock);
	return error;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct rxe_cq *cq = (struct rxe_cq *)ex;

	if (unlikely(attr && attr->comp_mask))
		return wc_cq_refuse_attr(attr);
	return cq_is_empty(cq) ? ENOENT : lock_and_poll(cq);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct rxe_cq *cq = (struct rxe_cq *)ex;

	consume_current(cq);
	return load_current(cq);
}

static void end_poll(struct ibv_cq_ex *ex)
{
	struct rxe_cq *cq = (struct rxe_cq *)ex;

	consume_current(cq);
	lock_release(&cq->common.lock);
}

void rxe_init_polling(struct ibv_cq_ex *ex)
{
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
}
