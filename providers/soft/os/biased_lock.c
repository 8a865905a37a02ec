// SPDX-License-Identifier: BSD-2-Clause
/* The biased lock's slow side: the mutex, time slices, and granting and revoking the bias. */
#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/os/biased_lock.h"
#include "providers/soft/os/clock.h"
#include "providers/soft/os/tsan.h"

/* Revoking takes microseconds, so a thread earns the bias only by a long run alone. */
#define STREAK_FOR_BIAS 256
/* A bias that ends within a slice has cost more than it saved, so the next takes twice the run. */
#define MAX_STREAK_SHIFT 6
#define SPIN_CYCLES 2048
#define SLICE_CYCLES 100000
/* Each look at the holder's progress costs it a cache miss, so they come ever further apart. */
#define FIRST_LOOK_CYCLES 512
#define IDLE_LOOK_CYCLES 1024
#define LAST_LOOK_CYCLES 8192

/* What a call adds to its thread's count if it made progress. Any other adds 1. */
#define PROGRESS (1U << 16)

/*
 * What threads without the bias are doing, whichever lock they do it under: two threads that share
 * two locks then take turns at both, and do not swap them at each call. A collision does no harm.
 */
static struct activity {
	_Alignas(2 * CACHE_LINE) atomic_uint calls;
	atomic_bool inside;
} activities[32];

static ALWAYS_INLINE struct activity *activity_of(const void *thread)
{
	return &activities[(uint64_t)(uintptr_t)thread * 0x9e3779b97f4a7c15 >> 59];
}

void biased_init(struct biased_lock *lock, bool may_bias)
{
	*lock = (struct biased_lock){
		.bias = &lock->none,
		.may_bias =
			may_bias && !tsan_must_be_told() &&
			!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0),
	};
}

/* Raw calls, which are no cancellation points. */
static void futex_wait(atomic_uint *word, unsigned int value, long nanoseconds)
{
	struct timespec time = { .tv_nsec = nanoseconds };
	int saved = errno;

	syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &time);
	errno = saved;
}

static void futex_wake(atomic_uint *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
}

/* What the mutex holds while this thread has it. */
static ALWAYS_INLINE unsigned int holder_id(void)
{
	return (unsigned int)((uintptr_t)thread_pointer() >> 6) | 1;
}

static ALWAYS_INLINE bool mutex_try(struct biased_lock *lock)
{
	unsigned int nobody = 0;

	/* Acquire: pairs with mutex_unlock(). */
	if (!atomic_compare_exchange_strong_explicit(&lock->mutex, &nobody, holder_id(),
						     memory_order_acquire, memory_order_relaxed))
		return false;
	if (unlikely(tsan_must_be_told()))
		tsan_acquire(&lock->mutex);
	return true;
}

static NOINLINE bool mutex_wait(struct biased_lock *lock, uint64_t spin_cycles, uint64_t deadline)
{
	bool taken = false;

	/* The holder may be waiting for this very thread to have left. */
	if (atomic_exchange(&lock->revoking, 0))
		futex_wake(&lock->revoking);
	for (uint64_t start = cycles_now(); cycles_now() - start < spin_cycles; cpu_relax())
		if (!atomic_load_explicit(&lock->mutex, memory_order_relaxed) && mutex_try(lock))
			return true;
	atomic_fetch_add(&lock->sleepers, 1);
	/* mutex_unlock() has no fence, so it can miss a sleeper that has only just come. */
	for (long nap = 100 * MICROSECOND; !(taken = mutex_try(lock)) && clock_now() < deadline;
	     nap = min(2 * nap, (long)(100 * MILLISECOND)))
		futex_wait(&lock->mutex, atomic_load(&lock->mutex) | 1, nap);
	atomic_fetch_sub(&lock->sleepers, 1);
	return taken;
}

static ALWAYS_INLINE void mutex_lock(struct biased_lock *lock, uint64_t spin_cycles)
{
	/* A poller would take it again before a sleeper has woken, for ever. */
	if (unlikely(atomic_load_explicit(&lock->sleepers, memory_order_relaxed)))
		sched_yield();
	if (unlikely(!mutex_try(lock)))
		mutex_wait(lock, spin_cycles, NEVER);
}

static ALWAYS_INLINE void mutex_unlock(struct biased_lock *lock)
{
	if (unlikely(tsan_must_be_told()))
		tsan_release(&lock->mutex);
	/* Release: pairs with mutex_try(). */
	atomic_store_explicit(&lock->mutex, 0, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(atomic_load_explicit(&lock->sleepers, memory_order_relaxed)))
		futex_wake(&lock->mutex);
}

/* With the mutex held. Returns whether the thread that had the bias was outside by @deadline. */
static NOINLINE bool revoke_bias(struct biased_lock *lock, uint64_t deadline)
{
	struct bias_slot *slot = atomic_exchange(&lock->bias, &lock->none);
	int saved = errno;

	if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)) {
		/* A seccomp filter has come since. No store stays in a buffer for this long. */
		lock->may_bias = false;
		futex_wait(&lock->mutex, holder_id(), 10 * MILLISECOND);
	}
	errno = saved;
	for (int i = 0; atomic_load_explicit(&slot->inside, memory_order_acquire); i++) {
		if (i < 32) {
			cpu_relax();
			continue;
		}
		if (clock_now() >= deadline) {
			/* The next holder of the mutex must wait for it too. */
			atomic_store(&lock->bias, slot);
			return false;
		}
		/*
		 * The thread may need this very processor. Its leaving wakes nobody, but it is
		 * soon back, and mutex_wait() then does.
		 */
		atomic_store(&lock->revoking, 1);
		if (atomic_load(&slot->inside))
			futex_wait(&lock->revoking, 1, 16000L << min(i - 32, 6));
		atomic_store(&lock->revoking, 0);
	}
	return true;
}

static ALWAYS_INLINE void lock_for_anyone(struct biased_lock *lock, uint64_t spin_cycles)
{
	mutex_lock(lock, spin_cycles);
	if (unlikely(atomic_load_explicit(&lock->bias, memory_order_relaxed) != &lock->none))
		revoke_bias(lock, NEVER);
}

/* Returns once @thread, whose slice it is, has stopped making progress or has had its time. */
static NOINLINE void wait_for_slice(struct biased_lock *lock, const void *thread)
{
	uint64_t start = cycles_now(), looked = start, gap = FIRST_LOOK_CYCLES;
	const struct activity *activity = activity_of(thread);
	unsigned int before, now = atomic_load_explicit(&activity->calls, memory_order_relaxed);

	atomic_fetch_add_explicit(&lock->spinners, 1, memory_order_relaxed);
	for (; looked - start < SLICE_CYCLES; gap = min(2 * gap, LAST_LOOK_CYCLES)) {
		while (cycles_now() - looked < gap)
			cpu_relax();
		looked = cycles_now();
		before = now;
		now = atomic_load_explicit(&activity->calls, memory_order_relaxed);
		if (now - before >= PROGRESS)
			continue;
		/* With no call finished, it may be in a long one, of this lock or another. */
		if (gap >= (now != before ? IDLE_LOOK_CYCLES : LAST_LOOK_CYCLES) ||
		    (now == before &&
		     !atomic_load_explicit(&activity->inside, memory_order_relaxed)))
			break;
	}
	atomic_fetch_sub_explicit(&lock->spinners, 1, memory_order_relaxed);
}

void biased_lock_slow(struct biased_lock *lock)
{
	void *slice = atomic_load_explicit(&lock->slice, memory_order_relaxed);
	bool new_slice = slice != thread_pointer();

	if (unlikely(new_slice)) {
		if (slice && atomic_load_explicit(&lock->bias, memory_order_relaxed) == &lock->none)
			wait_for_slice(lock, slice);
		atomic_store_explicit(&lock->slice, thread_pointer(), memory_order_relaxed);
	}
	atomic_store_explicit(&activity_of(thread_pointer())->inside, true, memory_order_relaxed);
	/* The last slice's thread is running, and may be in the middle of a call. */
	lock_for_anyone(lock, new_slice && slice ? LAST_LOOK_CYCLES : SPIN_CYCLES);
	lock->streak = new_slice ? 0 : lock->streak + 1;
	if (unlikely(lock->granted_at)) {
		bool brief = cycles_now() - lock->granted_at < 2 * SLICE_CYCLES;

		lock->streak_shift = brief ? min(lock->streak_shift + 1, MAX_STREAK_SHIFT) : 0;
		lock->granted_at = 0;
	}
}

static NOINLINE void grant_bias(struct biased_lock *lock)
{
	lock->streak = 0;
	if (!lock->may_bias || atomic_load_explicit(&lock->sleepers, memory_order_relaxed) ||
	    atomic_load_explicit(&lock->spinners, memory_order_relaxed) ||
	    atomic_load_explicit(&lock->slice, memory_order_relaxed) != thread_pointer())
		return;
	for (size_t i = 0; i < ARRAY_SIZE(lock->slots); i++) {
		struct bias_slot *slot = &lock->slots[i];
		void *holder = atomic_load_explicit(&slot->thread, memory_order_relaxed);

		if (holder && holder != thread_pointer())
			continue;
		lock->granted_at = cycles_now();
		atomic_store_explicit(&slot->thread, thread_pointer(), memory_order_relaxed);
		atomic_store_explicit(&lock->bias, slot, memory_order_release);
		return;
	}
}

void biased_unlock_slow(struct biased_lock *lock, bool progress)
{
	struct activity *activity = activity_of(thread_pointer());
	unsigned int calls = atomic_load_explicit(&activity->calls, memory_order_relaxed);

	atomic_store_explicit(&activity->calls, calls + (progress ? PROGRESS : 1),
			      memory_order_relaxed);
	atomic_store_explicit(&activity->inside, false, memory_order_relaxed);
	if (unlikely(lock->streak >> lock->streak_shift >= STREAK_FOR_BIAS))
		grant_bias(lock);
	mutex_unlock(lock);
}

void biased_lock_unbiased(struct biased_lock *lock)
{
	lock_for_anyone(lock, SPIN_CYCLES);
	lock->streak = 0;
	lock->granted_at = 0;
}

void biased_unlock_unbiased(struct biased_lock *lock)
{
	mutex_unlock(lock);
}

bool biased_lock_until(struct biased_lock *lock, uint64_t deadline)
{
	if (!mutex_wait(lock, SPIN_CYCLES, deadline))
		return false;
	if (atomic_load(&lock->bias) == &lock->none || revoke_bias(lock, deadline))
		return true;
	mutex_unlock(lock);
	return false;
}

bool biased_is_held_by_caller(const struct biased_lock *lock)
{
	for (size_t i = 0; i < ARRAY_SIZE(lock->slots); i++)
		if (atomic_load(&lock->slots[i].thread) == thread_pointer() &&
		    atomic_load(&lock->slots[i].inside))
			return true;
	return atomic_load(&lock->mutex) == holder_id();
}
