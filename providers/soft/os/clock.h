/* SPDX-License-Identifier: BSD-2-Clause */
/* Time, in nanoseconds unless a name says cycles. */
#ifndef SOFT_OS_CLOCK_H
#define SOFT_OS_CLOCK_H

#include <time.h>

#include "util/compiler.h"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

static inline uint64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

/* For waits of microseconds, where a factor of three does no harm. */
static ALWAYS_INLINE uint64_t cycles_now(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#else
	return 2 * clock_now();
#endif
}

#endif
