/* SPDX-License-Identifier: BSD-2-Clause */
/* The Internet checksum of RFC 1071. */
#ifndef UTIL_CHECKSUM_H
#define UTIL_CHECKSUM_H

#include <endian.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Adds a piece to @sum, which starts at 0. Only the last piece may have an odd size. The sum is
 * in host order, so a 16-bit number, such as a pseudo-header's length, may be added with '+'.
 */
static inline uint64_t checksum_add(uint64_t sum, const void *piece, size_t size)
{
	const uint8_t *bytes = piece;

	for (size_t i = 0; i + 1 < size; i += 2)
		sum += bytes[i] << 8 | bytes[i + 1];
	return size % 2 ? sum + (bytes[size - 1] << 8) : sum;
}

/* The checksum field, in network order. */
static inline uint16_t checksum_fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htobe16((uint16_t)~sum);
}

/* In network order. It is 0 over a header whose checksum field is right. */
static inline uint16_t internet_checksum(const void *bytes, size_t size)
{
	return checksum_fold(checksum_add(0, bytes, size));
}

#endif
