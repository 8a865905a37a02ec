/* SPDX-License-Identifier: BSD-2-Clause */
/* What is mapped at a range of memory that is being registered. Nothing here needs a lock. */
#ifndef SOFT_MEMORY_RANGE_H
#define SOFT_MEMORY_RANGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range_info {
	bool present; /* no other process, and no full disk, can make an access to it fault */
	int fd;	      /* O_PATH, if all of it is in one memfd that peers can map; else -1 */
	uint64_t offset;
};

/* 0 if the range can be registered, else a negative errno. Only with @share does it give an fd. */
int range_inspect(const void *address, size_t length, bool write, bool share,
		  struct range_info *info);
/* The same for a mapping that we have made of @fd. */
void range_of_file(int fd, uint64_t offset, bool share, struct range_info *info);

#endif
