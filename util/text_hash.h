/* SPDX-License-Identifier: BSD-2-Clause */
/* A 64-bit hash of numbers and strings, built up piece by piece. It resists no attacker. */
#ifndef UTIL_TEXT_HASH_H
#define UTIL_TEXT_HASH_H

#include <stdint.h>

static inline uint64_t hash_number(uint64_t hash, uint64_t number)
{
	hash = (hash + number + 1) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

static inline uint64_t hash_text(uint64_t hash, const char *text)
{
	for (; *text; text++)
		hash = hash_number(hash, (unsigned char)*text);
	return hash;
}

#endif
