/* SPDX-License-Identifier: BSD-2-Clause */
/* Header fields of 1 to 8 bytes in network order. Each call moves *@at past its field. */
#ifndef SOFT_FORMAT_BIG_ENDIAN_H
#define SOFT_FORMAT_BIG_ENDIAN_H

#include <endian.h>
#include <string.h>

#include "util/compiler.h"

static ALWAYS_INLINE void put_be(uint8_t **at, uint64_t value, size_t size)
{
	value = htobe64(value << (64 - 8 * size));
	*at = mempcpy(*at, &value, size);
}

static ALWAYS_INLINE uint64_t get_be(uint8_t **at, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, *at, size);
	*at += size;
	return be64toh(value) >> (64 - 8 * size);
}

#endif
