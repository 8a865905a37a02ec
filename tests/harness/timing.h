/* SPDX-License-Identifier: BSD-2-Clause */
/* The time, for deadlines and measurements. */
#ifndef TESTS_HARNESS_TIMING_H
#define TESTS_HARNESS_TIMING_H

#include <stdlib.h>
#include <time.h>

static inline double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline int compare_doubles(const void *a, const void *b)
{
	double left = *(const double *)a, right = *(const double *)b;

	return (left > right) - (left < right);
}

/* Leaves @values sorted. */
static inline double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

#endif
