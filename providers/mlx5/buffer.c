// SPDX-License-Identifier: BSD-2-Clause
/*
 * The memory of a queue: its rings, and what we remember about each request. It has pages of its
 * own, since a child must not inherit pinned ones.
 */
#include <sys/mman.h>

#include "mlx5.h"

/* The kernel would refuse with EOPNOTSUPP, which does not say why. */
int mlx5_check_can_pin(struct ibv_context *context)
{
	if (anyverbs_device_limits(context)->device_cap_flags_ex & IBV_DEVICE_CC_DMA_BOUNCE)
		return anyverbs_fail(
			EOPNOTSUPP,
			"%s has IBV_DEVICE_CC_DMA_BOUNCE: it cannot reach the private memory of a "
			"confidential guest, and this provider allocates no other; "
			"ANYVERBS_DRIVER=system chooses the vendor's",
			context->device->name);
	return 0;
}

/* The memory is zero. */
int mlx5_buffer_alloc(struct mlx5_context *context, struct buffer *buffer, size_t length)
{
	int status = mlx5_check_can_pin(&context->base.ibv);

	if (status)
		return status;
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

void mlx5_buffer_free(struct buffer *buffer)
{
	anyverbs_dofork_range(buffer->base, buffer->length);
	munmap(buffer->base, buffer->length);
}
