/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lock of a provider's queue. Free, it costs one atomic exchange and no call. It costs no
 * atomic at all when the program has promised that one thread at a time uses the queue.
 */
#ifndef UTIL_LOCK_H
#define UTIL_LOCK_H

#include <sched.h>
#include <stdbool.h>

#include "util/compiler.h"

/* All zeros is a free lock for many threads. */
struct lock {
	uint32_t held;
	bool single_threaded;
};

static inline void lock_init(struct lock *lock, bool single_threaded)
{
	*lock = (struct lock){ .single_threaded = single_threaded };
}

/* Acquires; pairs with the store in lock_release(). */
static ALWAYS_INLINE bool lock_try(struct lock *lock)
{
	return unlikely(lock->single_threaded) ||
	       !__atomic_exchange_n(&lock->held, 1, __ATOMIC_ACQUIRE);
}

/* Returns once the lock has been seen free. Its holder may be off the processor, so it yields. */
static inline void lock_wait(struct lock *lock)
{
	for (unsigned int spins = 0; __atomic_load_n(&lock->held, __ATOMIC_RELAXED); spins++) {
		if (spins < 128)
			cpu_relax();
		else
			sched_yield();
	}
}

static COLD __attribute__((unused)) void lock_acquire_contended(struct lock *lock)
{
	do
		lock_wait(lock);
	while (!lock_try(lock));
}

static ALWAYS_INLINE void lock_acquire(struct lock *lock)
{
	if (unlikely(!lock_try(lock)))
		lock_acquire_contended(lock);
}

static ALWAYS_INLINE void lock_release(struct lock *lock)
{
	__atomic_store_n(&lock->held, 0, __ATOMIC_RELEASE);
}

#endif
