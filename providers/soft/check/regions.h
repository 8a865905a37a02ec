/* SPDX-License-Identifier: BSD-2-Clause */
/* What the checker knows of regions, and the rules stale-mapping and deregistered-in-use. */
#ifndef SOFT_CHECK_REGIONS_H
#define SOFT_CHECK_REGIONS_H

#include "providers/soft/check/checker.h"
#include "providers/soft/check/mappings.h"
#include "providers/soft/check/memlock.h"

/* A place in a file that is mapped shared. */
struct file_position {
	uint64_t inode;	 /* or a System V segment's id, which may be 0 */
	uint64_t device; /* 0 for other memory */
	uint64_t origin; /* the address that offset 0 would have */
};

/* It outlives ibv_dereg_mr(), until another region has the key's slot. */
struct region {
	uint32_t key;
	bool pinned; /* a card would hold on to its pages */
	bool gone;
	const struct backtrace *registered;
	const struct backtrace *deregistered;
	struct file_position file;
	struct mapping_watch watch;
	struct memlock_charge charge;
};

void regions_adjust_ops(struct anyverbs_ops *ops);

/* The rest need a lane. */

/* Where the region of @key was registered, or NULL. */
const struct backtrace *region_stack(struct hca *hca, uint32_t key);
/*
 * Whether @sge names no pages that have gone. Otherwise it raises @finding, which has its QP and
 * its first stack, and no access through the key can kill the process any more. The key may be a
 * window's, under rkey_lock(). @use is such as "a receive".
 */
bool region_check_mapping(struct hca *hca, const struct ibv_sge *sge, const struct finding *finding,
			  const char *use);
/* Raises @finding, which is as above, if the key of @sge has been deregistered. */
void region_check_key(struct hca *hca, const struct ibv_sge *sge, const struct finding *finding,
		      const char *use);

#endif
