/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a checked requester tells the responder how many reads and atomics a card could have had
 * outstanding with this one. The responder cannot count: it answers each before the next comes.
 */
#ifndef SOFT_ABI_CHECK_FETCHES_H
#define SOFT_ABI_CHECK_FETCHES_H

#include <stdint.h>

/* A fetch has no immediate data, so that field of a WQE and a packet has this and the count. */
#define FETCH_COUNT_MARK 0x52a70000U
#define FETCH_COUNT_MASK 0xffU

/* Between hosts there are four bits: those of the BTH in which a datagram has its SL. */
#define FETCH_CODES 16
#define FETCH_CODE_SHIFT 3

/* The least count that has @code. Each is one past a likely max_dest_rd_atomic. */
static inline uint32_t fetch_count_of(unsigned int code)
{
	static const uint8_t counts[FETCH_CODES] = { 1, 2,  3,	4,  5,	6,  7,	8,
						     9, 11, 13, 17, 25, 33, 49, 65 };

	return counts[code];
}

static inline unsigned int fetch_code_of(uint32_t count)
{
	unsigned int code = FETCH_CODES - 1;

	while (code && fetch_count_of(code) > count)
		code--;
	return code;
}

#endif
