// SPDX-License-Identifier: BSD-2-Clause
/* The biased lock's slow side: the mutex, and giving and ending the favour. */
#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "providers/soft/biased_lock.h"

/* Ending a favour takes microseconds, so a thread earns one only by a long run alone. */
#define STREAK_FOR_FAVOUR 256

void biased_init(struct biased_lock *lock)
{
	*lock = (struct biased_lock){
		.favoured = &lock->nobody,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.may_favour =
			!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0),
	};
}

static void nap(long nanoseconds)
{
	struct timespec time = { .tv_nsec = nanoseconds };

	/* Not through libc, where it would be a cancellation point. */
	syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, NULL);
}

/* Leaving wakes nobody. But a thread that leaves is soon back, and take_mutex() then does. */
static void nap_until_it_is_back(struct biased_lock *lock, const struct seat *seat,
				 long nanoseconds)
{
	struct timespec time = { .tv_nsec = nanoseconds };

	atomic_store(&lock->napping, 1);
	if (atomic_load(&seat->inside))
		syscall(SYS_futex, &lock->napping, FUTEX_WAIT_PRIVATE, 1, &time);
	atomic_store(&lock->napping, 0);
}

/* With the mutex held. Returns once the thread that was favoured is outside. */
static void end_favour(struct biased_lock *lock)
{
	struct seat *seat = atomic_load_explicit(&lock->favoured, memory_order_relaxed);
	int saved = errno;

	if (seat == &lock->nobody)
		return;
	atomic_store(&lock->favoured, &lock->nobody);
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)) {
		/* A seccomp filter has come since. No store stays in a buffer for this long. */
		lock->may_favour = false;
		nap(10000000);
	}
	for (int i = 0; atomic_load_explicit(&seat->inside, memory_order_acquire); i++) {
		/* The thread may need this very processor, for longer than a switch to it takes. */
		if (i < 32)
			cpu_relax();
		else
			nap_until_it_is_back(lock, seat, 16000L << min(i - 32, 6));
	}
	errno = saved;
}

static void take_mutex(struct biased_lock *lock)
{
	/* A poller would take it again before a waiter has woken, for ever. */
	if (atomic_load_explicit(&lock->waiting, memory_order_relaxed))
		sched_yield();
	if (!pthread_mutex_trylock(&lock->mutex))
		return;
	atomic_fetch_add_explicit(&lock->waiting, 1, memory_order_relaxed);
	if (atomic_exchange(&lock->napping, 0))
		syscall(SYS_futex, &lock->napping, FUTEX_WAKE_PRIVATE, 1);
	pthread_mutex_lock(&lock->mutex);
	atomic_fetch_sub_explicit(&lock->waiting, 1, memory_order_relaxed);
}

void biased_lock_slow(struct biased_lock *lock)
{
	take_mutex(lock);
	end_favour(lock);
}

static void favour(struct biased_lock *lock, void *thread)
{
	for (size_t i = 0; i < ARRAY_SIZE(lock->seats); i++) {
		struct seat *seat = &lock->seats[i];
		void *holder = atomic_load_explicit(&seat->thread, memory_order_relaxed);

		if (holder && holder != thread)
			continue;
		atomic_store_explicit(&seat->thread, thread, memory_order_relaxed);
		atomic_store_explicit(&lock->favoured, seat, memory_order_release);
		return;
	}
}

void biased_unlock_slow(struct biased_lock *lock)
{
	void *self = __builtin_thread_pointer();

	lock->streak = lock->latest == self ? lock->streak + 1 : 0;
	lock->latest = self;
	if (lock->streak >= STREAK_FOR_FAVOUR && lock->may_favour &&
	    !atomic_load_explicit(&lock->waiting, memory_order_relaxed)) {
		lock->streak = 0;
		favour(lock, self);
	}
	pthread_mutex_unlock(&lock->mutex);
}

void biased_borrow(struct biased_lock *lock)
{
	take_mutex(lock);
	end_favour(lock);
	lock->streak = 0;
}

void biased_return(struct biased_lock *lock)
{
	pthread_mutex_unlock(&lock->mutex);
}
