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

/* Covers from @size to twice @size bytes with two moves, which may overlap. */
static ALWAYS_INLINE void copy_both_ends(uint8_t *target, const uint8_t *source, size_t length,
					 size_t size)
{
	memcpy(target, source, size);
	memcpy(target + length - size, source + length - size, size);
}

/*
 * Returns the end of what it wrote. Empty data may be NULL. Inline data is short, and a call to
 * memcpy() would cost the caller more in saved registers than the copy does.
 */
static ALWAYS_INLINE uint8_t *append_bytes(uint8_t *target, const void *data, size_t length)
{
	const uint8_t *source = data;

	if (length > 16) {
		for (size_t done = 0; done < length - 16; done += 16)
			memcpy(target + done, source + done, 16);
		memcpy(target + length - 16, source + length - 16, 16);
	} else if (length >= 8) {
		copy_both_ends(target, source, length, 8);
	} else if (length >= 4) {
		copy_both_ends(target, source, length, 4);
	} else if (length >= 2) {
		copy_both_ends(target, source, length, 2);
	} else if (length) {
		*target = *source;
	}
	return target + length;
}

/* Copies the bytes that the list describes. */
static inline void sge_gather(uint8_t *target, const struct ibv_sge *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		target = append_bytes(target, (void *)(uintptr_t)list[i].addr, list[i].length);
}

#endif
