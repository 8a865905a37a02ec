/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A mutex that costs the thread which uses it most no atomic instruction. A locked instruction
 * after a store to a ring would wait for that cache line to arrive, on every message.
 *
 * The favoured thread raises a flag and checks that it is still favoured. Any other thread takes
 * the mutex, ends the favour, and uses membarrier() to supply the fence that the first left out.
 */
#ifndef SOFT_BIASED_LOCK_H
#define SOFT_BIASED_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "util/compiler.h"

/* A seat is its thread's for good, so a thread that lost the favour disturbs no other's flag. */
struct seat {
	void *_Atomic thread;
	atomic_bool inside;
};

struct biased_lock {
	struct seat *_Atomic favoured; /* &nobody when no thread is */
	struct seat nobody;
	struct seat seats[16];
	pthread_mutex_t mutex;
	atomic_uint waiting;
	atomic_uint napping; /* a futex: the holder waits for the favoured thread to leave */

	void *latest;	     /* the thread that last took the mutex, */
	unsigned int streak; /* and how often in a row */
	bool may_favour;
};

void biased_init(struct biased_lock *lock);
void biased_lock_slow(struct biased_lock *lock);
void biased_unlock_slow(struct biased_lock *lock);

/* For a thread that only visits: it never gains the favour. */
void biased_borrow(struct biased_lock *lock);
void biased_return(struct biased_lock *lock);

/* Returns the caller's seat with the lock held, or NULL if the caller is not favoured. */
static ALWAYS_INLINE struct seat *biased_enter(struct biased_lock *lock)
{
	struct seat *seat = atomic_load_explicit(&lock->favoured, memory_order_relaxed);

	if (unlikely(atomic_load_explicit(&seat->thread, memory_order_relaxed) !=
		     __builtin_thread_pointer()))
		return NULL;
	atomic_store_explicit(&seat->inside, true, memory_order_relaxed);
	/* Pairs with membarrier() in end_favour(). */
	atomic_signal_fence(memory_order_seq_cst);
	/* Acquire: pairs with the release in favour(). */
	if (likely(atomic_load_explicit(&lock->favoured, memory_order_acquire) == seat))
		return seat;
	atomic_store_explicit(&seat->inside, false, memory_order_release);
	return NULL;
}

static ALWAYS_INLINE void biased_leave(struct seat *seat)
{
	/* Release: pairs with the acquire in end_favour(). */
	atomic_store_explicit(&seat->inside, false, memory_order_release);
}

/* The result is for biased_unlock(). */
static ALWAYS_INLINE struct seat *biased_lock(struct biased_lock *lock)
{
	struct seat *seat = biased_enter(lock);

	if (unlikely(!seat))
		biased_lock_slow(lock);
	return seat;
}

static ALWAYS_INLINE void biased_unlock(struct biased_lock *lock, struct seat *seat)
{
	if (likely(seat))
		biased_leave(seat);
	else
		biased_unlock_slow(lock);
}

#endif
