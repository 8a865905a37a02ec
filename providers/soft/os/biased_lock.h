/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A mutex that costs the thread which uses it most no atomic instruction. A locked instruction
 * after a store to a ring would wait for that cache line to arrive, on every message.
 *
 * The thread that has the bias raises a flag and checks that it still has it. Any other thread
 * takes the mutex, revokes the bias, and uses membarrier() to supply the fence that the first left
 * out.
 *
 * Threads that all want the mutex get it in time slices. Passing it on after each call would move
 * all that it guards between their caches each time.
 */
#ifndef SOFT_OS_BIASED_LOCK_H
#define SOFT_OS_BIASED_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/compiler.h"

/* A slot is its thread's for good, so a thread that lost the bias disturbs no other's flag. */
struct bias_slot {
	void *_Atomic thread;
	atomic_bool inside;
};

struct biased_lock {
	struct bias_slot *_Atomic bias; /* &none when no thread has it */
	struct bias_slot none;
	struct bias_slot slots[16];
	bool may_bias;
	unsigned int streak; /* how often in a row the slice's thread has had the mutex */
	unsigned int streak_shift;
	uint64_t granted_at; /* in cycles, until the next thread takes the mutex */

	_Alignas(CACHE_LINE) atomic_uint mutex; /* a futex: 0, or an odd number for its holder */
	atomic_uint sleepers;			/* on the mutex */
	atomic_uint spinners;			/* waiting for a time slice */
	atomic_uint revoking; /* a futex: the holder waits for the biased thread to leave */
	void *_Atomic slice;  /* the thread whose time slice it is, or NULL */
};

void biased_init(struct biased_lock *lock, bool may_bias);

/* For a thread that biased_enter() has turned away. It may earn the bias. */
void biased_lock_slow(struct biased_lock *lock);
/* A holder that has made no @progress cannot keep its time slice. */
void biased_unlock_slow(struct biased_lock *lock, bool progress);

/* For a thread that comes now and then: it waits for no time slice, and earns no bias. */
void biased_lock_unbiased(struct biased_lock *lock);
void biased_unlock_unbiased(struct biased_lock *lock);

/* As biased_lock_unbiased(), but returns false if @deadline comes first. */
bool biased_lock_until(struct biased_lock *lock, uint64_t deadline);
/* For a signal handler: whether it has interrupted the holder. */
bool biased_is_held_by_caller(const struct biased_lock *lock);

/* Returns the caller's slot with the lock held, or NULL if the caller lacks the bias. */
static ALWAYS_INLINE struct bias_slot *biased_enter(struct biased_lock *lock)
{
	struct bias_slot *slot = atomic_load_explicit(&lock->bias, memory_order_relaxed);

	if (unlikely(atomic_load_explicit(&slot->thread, memory_order_relaxed) != thread_pointer()))
		return NULL;
	atomic_store_explicit(&slot->inside, true, memory_order_relaxed);
	/* Pairs with membarrier() in revoke_bias(). */
	atomic_signal_fence(memory_order_seq_cst);
	/* Acquire: pairs with the release in grant_bias(). */
	if (likely(atomic_load_explicit(&lock->bias, memory_order_acquire) == slot))
		return slot;
	atomic_store_explicit(&slot->inside, false, memory_order_release);
	return NULL;
}

static ALWAYS_INLINE void biased_leave(struct bias_slot *slot)
{
	/* Release: pairs with the acquire in revoke_bias(). */
	atomic_store_explicit(&slot->inside, false, memory_order_release);
}

/* @slot is what biased_enter() gave. */
static ALWAYS_INLINE void biased_unlock(struct biased_lock *lock, struct bias_slot *slot,
					bool progress)
{
	if (likely(slot))
		biased_leave(slot);
	else
		biased_unlock_slow(lock, progress);
}

#endif
