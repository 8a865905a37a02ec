/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A queue that the kernel maps for us. Its indices are stored masked, and one slot stays empty so
 * that equal indices mean an empty ring. Each side writes only its own index, under its own lock.
 */
#ifndef RXE_RING_H
#define RXE_RING_H

#include <netinet/in.h>
#include <stdbool.h>

#include <rdma/rdma_user_rxe.h>

#include "util/compiler.h"

struct rxe_ring {
	struct rxe_queue_buf *shared; /* NULL when there is no such queue */
	uint32_t mask;		      /* also how many entries fit */
	uint32_t stride;
	size_t mapped_bytes;
};

static ALWAYS_INLINE void *ring_slot(const struct rxe_ring *ring, uint32_t index)
{
	/* The kernel gives a ring's size in 32 bits, so this cannot overflow. */
	uint32_t offset = index * ring->stride;

	return ring->shared->data + offset;
}

static ALWAYS_INLINE uint32_t ring_next(const struct rxe_ring *ring, uint32_t index)
{
	return (index + 1) & ring->mask;
}

/* Acquires: pairs with the kernel's release of the index, once it is done with the slots. */
static ALWAYS_INLINE bool ring_is_full(const struct rxe_ring *ring, uint32_t next)
{
	return next == __atomic_load_n(&ring->shared->consumer_index, __ATOMIC_ACQUIRE);
}

/* Releases: pairs with the kernel's acquire of the index, before it reads the slots. */
static ALWAYS_INLINE void ring_publish(struct rxe_ring *ring, uint32_t producer)
{
	__atomic_store_n(&ring->shared->producer_index, producer, __ATOMIC_RELEASE);
}

/* A producer's working copy, which stays in registers while it writes to slots. */
struct rxe_cursor {
	struct rxe_ring ring;
	uint32_t index;
};

static ALWAYS_INLINE struct rxe_cursor cursor_open(const struct rxe_ring *ring)
{
	return (struct rxe_cursor){ *ring, ring->shared->producer_index };
}

static ALWAYS_INLINE bool cursor_at_end(const struct rxe_cursor *cursor)
{
	return ring_is_full(&cursor->ring, ring_next(&cursor->ring, cursor->index));
}

static ALWAYS_INLINE void *cursor_slot(const struct rxe_cursor *cursor)
{
	return ring_slot(&cursor->ring, cursor->index);
}

static ALWAYS_INLINE void cursor_advance(struct rxe_cursor *cursor)
{
	cursor->index = ring_next(&cursor->ring, cursor->index);
}

static ALWAYS_INLINE void cursor_publish(struct rxe_cursor *cursor)
{
	ring_publish(&cursor->ring, cursor->index);
}

/* Acquire and release again, for a ring that the kernel fills. */
static ALWAYS_INLINE uint32_t ring_produced(const struct rxe_queue_buf *shared)
{
	return __atomic_load_n(&shared->producer_index, __ATOMIC_ACQUIRE);
}

static ALWAYS_INLINE void ring_consume(const struct rxe_ring *ring, uint32_t consumer)
{
	__atomic_store_n(&ring->shared->consumer_index, consumer, __ATOMIC_RELEASE);
}

#endif
