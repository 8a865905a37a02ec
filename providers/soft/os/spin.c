// SPDX-License-Identifier: BSD-2-Clause
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/os/spin.h"

/* About what a sleep and its wake-up cost. */
#define EARNED ((int64_t)(20 * MICROSECOND))
#define REPAID ((int64_t)SPIN_LIMIT / 64)
#define MOST_CREDIT (8 * (int64_t)SPIN_LIMIT)
/* A thread that was stopped for an hour has not spun for an hour. */
#define MOST_LOST MILLISECOND
#define BETWEEN_YIELDS (2 * MICROSECOND)
/* Less than the scheduler's shortest time slice. */
#define LONG_YIELD (500 * MICROSECOND)

/* A yield that finds no other thread to run is quicker than this. Sandboxes make any call slow. */
static uint64_t lone_yield_limit(void)
{
	static atomic_uint known;
	uint64_t limit = atomic_load_explicit(&known, memory_order_relaxed), call = MILLISECOND;

	if (limit)
		return limit;
	for (int i = 0; i < 8; i++) {
		uint64_t start = clock_now(), took;

		syscall(SYS_getpid);
		took = clock_now() - start;
		call = min(call, took);
	}
	limit = MICROSECOND + 2 * call;
	atomic_store_explicit(&known, limit, memory_order_relaxed);
	return limit;
}

enum yield_outcome yield_processor(uint64_t *now)
{
	uint64_t before = *now;

	sched_yield();
	*now = clock_now();
	if (*now - before < lone_yield_limit())
		return YIELD_ALONE;
	return *now - before < LONG_YIELD ? YIELD_SHARED : YIELD_LOST;
}

bool spin_begin(struct spin *spin)
{
	if (spin->credit < 0) {
		spin->credit += REPAID;
		return false;
	}
	spin->began = spin->now = spin->yielded_at = clock_now();
	return true;
}

bool spin_again(struct spin *spin)
{
	spin->now = clock_now();
	if (spin->now - spin->began >= SPIN_LIMIT)
		return false;
	if (!spin->crowded && spin->now - spin->yielded_at < BETWEEN_YIELDS) {
		cpu_relax();
		return true;
	}
	spin->crowded = yield_processor(&spin->now) == YIELD_SHARED;
	spin->yielded_at = spin->now;
	return true;
}

void spin_end(struct spin *spin, bool found)
{
	uint64_t spent = spin->now - spin->began;

	/* After a yield to a thread that kept the processor, a wake-up would have been sooner. */
	if (found && spent < 2 * SPIN_LIMIT)
		spin->credit = min(spin->credit + EARNED, MOST_CREDIT);
	else
		spin->credit -= (int64_t)min(spent, MOST_LOST);
}

void spin_forfeit(struct spin *spin)
{
	spin->credit = -(int64_t)MOST_LOST;
}
