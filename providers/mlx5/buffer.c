// SPDX-License-Identifier: BSD-2-Clause
/*
 * The memory of a queue: its rings, a cache line for its doorbell record, and what we remember
 * about each request. It has pages of its own, since a child must not inherit pinned ones.
 */
#include <sys/mman.h>

#include "mlx5.h"

/* The memory is zero. */
int buffer_alloc(struct buffer *buffer, size_t length)
{
	int status;

	buffer->length = align_up(length, getpagesize());
	buffer->base = mmap(NULL, buffer->length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer->base == MAP_FAILED)
		return anyverbs_fail(errno, "cannot map %zu bytes for the queue: %m", length);
	status = anyverbs_dontfork_range(buffer->base, buffer->length);
	if (status)
		munmap(buffer->base, buffer->length);
	return status;
}

void buffer_free(struct buffer *buffer)
{
	anyverbs_dofork_range(buffer->base, buffer->length);
	munmap(buffer->base, buffer->length);
}
