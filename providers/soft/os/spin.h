/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Spinning before a sleep, for as long as that pays.
 *
 *	if (spin_begin(spin)) {
 *		while (!(found = look()) && spin_again(spin))
 *			;
 *		spin_end(spin, found);
 *	}
 *
 * A spin that finds its work in time earns credit, and one that does not loses the time that it
 * took. In debt there is no spinning, and each wait pays a little back. So spins that never pay
 * cost less than a microsecond for each wait.
 */
#ifndef SOFT_OS_SPIN_H
#define SOFT_OS_SPIN_H

#include <stdbool.h>

#include "providers/soft/os/clock.h"

/* The longest spin. It outlasts the wake-up of a peer that has gone to sleep. */
#define SPIN_LIMIT (50 * MICROSECOND)

/* It starts as zeros, and is for one thread at a time. */
struct spin {
	int64_t credit; /* in nanoseconds */
	uint64_t began;
	uint64_t now;	     /* as last seen */
	uint64_t yielded_at; /* or began */
	bool crowded;	     /* the last yield ran another thread */
};

/* Call it once for each wait. Returns whether to spin. */
bool spin_begin(struct spin *spin);
/* Returns false when the time is up. It yields, since the work may need this processor. */
bool spin_again(struct spin *spin);
void spin_end(struct spin *spin, bool found);
/* Spinning has done harm in some other way: there is none for many waits. */
void spin_forfeit(struct spin *spin);

enum yield_outcome {
	YIELD_ALONE,  /* no other thread wanted the processor */
	YIELD_SHARED, /* others ran, and soon gave it back */
	YIELD_LOST,   /* another kept it for a whole time slice */
};

/* *@now is the time, before and after. */
enum yield_outcome yield_processor(uint64_t *now);

#endif
