/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * ANYVERBS_SOFT_SHARE_MEMORY: moves regions' pages to one memfd of the process, which peers map.
 * Pages move only while no other region covers them, so no lane and no peer is using them then.
 */
#ifndef SOFT_MEMORY_SHARE_H
#define SOFT_MEMORY_SHARE_H

#include "providers/soft/hca/hca.h"
#include "providers/soft/memory/interval_tree.h"

/* The bytes of a region of any context that has the setting. */
struct registration {
	struct interval bytes;
	const struct moved_range *moved; /* which of them peers can map, or NULL */
	unsigned int slot;		 /* of that range, below MAX_MOVED_RANGES */
};

/* Reads the setting. Returns 0 or a negative errno; either way, share_close() must follow. */
int share_open(struct hca *hca);
void share_close(struct hca *hca);
/* For peers. -1 if this context moves nothing. */
int share_file(const struct hca *hca);

/*
 * Comes before a region's key is published, and gives NULL if the setting is off. The pages are
 * left alone unless @wanted. Returns 0 or a negative errno. No lane may be locked.
 */
int share_register(struct hca *hca, const void *address, size_t length, bool wanted,
		   struct registration **registration);
/* Comes once no peer uses the key, also with no lane locked. It ignores NULL. */
void share_deregister(struct hca *hca, struct registration *registration);

#endif
