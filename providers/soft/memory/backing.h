/* SPDX-License-Identifier: BSD-2-Clause */
/* The memfds behind regions, which the directory lists for peers to map. All lanes are locked. */
#ifndef SOFT_MEMORY_BACKING_H
#define SOFT_MEMORY_BACKING_H

#include "providers/soft/memory/share.h"

/* What only the owner knows of an entry of directory->files. */
struct backing {
	int fd; /* O_PATH; -1 for a moved range */
	uint32_t users;
	uint64_t device;
	uint64_t inode;
};

/* Takes over @fd, and makes @key name its file. NULL means that peers do without. */
struct backing *backing_get(struct hca *hca, int fd, struct key *key);
/* Makes @key name the range that its pages have been moved to. */
struct backing *backing_get_moved(struct hca *hca, const struct registration *registration,
				  struct key *key);
/* Returns whether that was its last user. */
bool backing_put(struct hca *hca, struct backing *backing);

#endif
