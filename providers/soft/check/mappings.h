/* SPDX-License-Identifier: BSD-2-Clause */
/* Learning that registered pages have been unmapped, replaced or discarded. For the process. */
#ifndef SOFT_CHECK_MAPPINGS_H
#define SOFT_CHECK_MAPPINGS_H

#include <stdatomic.h>
#include <stdint.h>

#include "util/list.h"

struct page_range {
	uintptr_t start;
	uintptr_t end;
};

static inline bool ranges_overlap(struct page_range one, struct page_range other)
{
	return one.start < other.end && other.start < one.end;
}

/* All zeros is a range that is not watched. */
struct mapping_watch {
	struct list member;
	unsigned int generation;
	struct page_range range;
	bool marked; /* see marks.h; else the kernel tells of its gaps */
	bool shared;
	atomic_bool has_gaps;
	uint8_t *gaps; /* unless it is marked, a bit for each page that has gone */
};

/* For each context. The caller excludes other openings, closings and fork(). */
unsigned int mappings_open(void);
void mappings_close(unsigned int opened);
/* The program has no thread left, so ours must end. */
void mappings_stop(void);

/* Waits until each munmap() that has begun is known. */
void mappings_settle(void);

/* Returns whether each loss of its pages is sure to be found. @shared is as MAP_SHARED. */
bool mapping_watch(struct mapping_watch *watch, const void *address, size_t length, bool shared);
void mapping_unwatch(struct mapping_watch *watch);
/* For part of its range. Pages that are still unmapped are found even without a watch. */
bool mapping_is_stale(struct mapping_watch *watch, const void *address, size_t length);

#endif
