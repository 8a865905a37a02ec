/* SPDX-License-Identifier: BSD-2-Clause */
/* The rule memlock-exceeded: what the kernel would have pinned for this process. No locks. */
#ifndef SOFT_CHECK_MEMLOCK_H
#define SOFT_CHECK_MEMLOCK_H

#include <sys/types.h>

#include <infiniband/provider.h>

/* One region's part. All zeros is none. */
struct memlock_charge {
	size_t pages;
	pid_t pid; /* a child starts from nothing */
};

/*
 * After a region has been registered by its address, or registered again. Memory that comes as a
 * descriptor or from the device does not count.
 */
void memlock_charge(struct memlock_charge *charge, const struct anyverbs_mr *mr);
void memlock_release(struct memlock_charge *charge);

#endif
