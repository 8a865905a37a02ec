/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Ordering between this processor and the card.
 *
 * Rings and doorbell records are ordinary coherent memory, which x86-64 keeps in order by itself;
 * on aarch64 the card sits in the outer shareable domain, beyond the reach of C11's atomics. UAR
 * pages are write-combining, and neither processor orders those without being told.
 */
#ifndef MLX5_BARRIER_H
#define MLX5_BARRIER_H

#include "hardware.h"
#include "util/compiler.h"

#if defined(__x86_64__)
#define ORDER_STORES ""
#define ORDER_LOADS ""
#define DRAIN_STORES "sfence"
#elif defined(__aarch64__)
#define ORDER_STORES "dmb oshst"
#define ORDER_LOADS "dmb oshld"
#define DRAIN_STORES "dsb st"
#else
#error "the mlx5 provider has barriers only for x86-64 and aarch64"
#endif

/* NOLINTNEXTLINE(bugprone-macro-parentheses): asm takes only a bare string. */
#define barrier(instruction) __asm__ volatile(instruction ::: "memory")

/* WQEs, then the doorbell record that announces them. Pairs with the card's read of that. */
static ALWAYS_INLINE void publish_wqes(__be32 *dbrec, uint32_t count)
{
	barrier(ORDER_STORES);
	__atomic_store_n(dbrec, htobe32(count), __ATOMIC_RELEASE);
}

/* A CQE's op_own, then the rest of it. Pairs with the card writing that byte last. */
static ALWAYS_INLINE void after_owner_check(void)
{
	barrier(ORDER_LOADS);
}

/* Our reads of completions, then the doorbell record that lets the card overwrite them. */
static ALWAYS_INLINE void update_cons_index(struct cq_dbrec *dbrec, uint32_t cons_index)
{
	barrier(ORDER_LOADS);
	__atomic_store_n(&dbrec->set_ci, htobe32(cons_index & MASK_24_BITS), __ATOMIC_RELEASE);
}

/* The same, after we have also written to them. */
static ALWAYS_INLINE void update_cons_index_after_writes(struct cq_dbrec *dbrec,
							 uint32_t cons_index)
{
	barrier(ORDER_STORES);
	update_cons_index(dbrec, cons_index);
}

/* The doorbell record, then the doorbell that sends the card to read it. */
static ALWAYS_INLINE void before_doorbell(void)
{
	barrier(DRAIN_STORES);
}

/*
 * Empties the write-combining buffer. Otherwise the doorbell could linger there, or be overtaken
 * by that of the next thread to take the lock.
 */
static ALWAYS_INLINE void after_doorbell(void)
{
	barrier(DRAIN_STORES);
}

/* The card needs both words in one access. */
static ALWAYS_INLINE void write_doorbell(void *doorbell, const void *words)
{
	uint64_t value;

	__builtin_memcpy(&value, words, sizeof(value));
	__atomic_store_n((volatile uint64_t *)doorbell, value, __ATOMIC_RELAXED);
}

/* In rising order and each byte once, which memcpy() does not promise. */
static ALWAYS_INLINE void write_wqebb(void *target, const void *wqebb)
{
	typedef uint64_t ds __attribute__((vector_size(MLX5_SEND_WQE_DS), may_alias));
	const ds *from = wqebb;
	ds first = from[0], second = from[1], third = from[2], fourth = from[3];
	volatile ds *to = target;

	to[0] = first;
	to[1] = second;
	to[2] = third;
	to[3] = fourth;
}

#endif
