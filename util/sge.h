/* SPDX-License-Identifier: BSD-2-Clause */
/* Scatter/gather lists and inline data, for providers that fill mapped queues. */
#ifndef UTIL_SGE_H
#define UTIL_SGE_H

#include <string.h>

#include <infiniband/verbs.h>

#include "util/compiler.h"

/* The longest message that InfiniBand and iWARP can describe. */
#define MAX_MESSAGE_BYTES (UINT64_C(1) << 31)

static inline uint64_t sge_total(const struct ibv_sge *list, size_t count)
{
	uint64_t total = 0;

	for (size_t i = 0; i < count; i++)
		total += list[i].length;
	return total;
}

/* Copies the list itself. An empty one may be NULL. */
static inline void sge_copy(void *target, const struct ibv_sge *list, size_t count)
{
	if (count == 1)
		memcpy(target, list, sizeof(*list));
	else if (count)
		memcpy(target, list, count * sizeof(*list));
}

/* Returns the end of what it wrote. Empty data may be NULL. */
static inline uint8_t *append_bytes(uint8_t *target, const void *source, size_t length)
{
	if (length)
		memcpy(target, source, length);
	return target + length;
}

/* Copies the bytes that the list describes. */
static inline void sge_gather(uint8_t *target, const struct ibv_sge *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		target = append_bytes(target, (void *)(uintptr_t)list[i].addr, list[i].length);
}

#endif
