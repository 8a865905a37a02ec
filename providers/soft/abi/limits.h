/* SPDX-License-Identifier: BSD-2-Clause */
/* How QP numbers are made up, and the sizes that shared layouts depend on. */
#ifndef SOFT_ABI_LIMITS_H
#define SOFT_ABI_LIMITS_H

#include <stdint.h>

/* Covers every layout in this folder but the control protocol, which has its own version. */
#define LAYOUT_VERSION 2

/* A QP's number is its context's number, which is unique on the host, then its index there. */
#define QP_INDEX_BITS 14
#define MAX_QPS (1 << QP_INDEX_BITS)
#define MAX_CONTEXTS (1 << (24 - QP_INDEX_BITS))

#define MAX_LANES 8

static inline uint32_t qp_num_of(uint32_t context_number, uint32_t index)
{
	return context_number << QP_INDEX_BITS | index;
}

static inline uint32_t qp_num_context(uint32_t qp_num)
{
	return qp_num >> QP_INDEX_BITS & (MAX_CONTEXTS - 1);
}

static inline uint32_t qp_num_index(uint32_t qp_num)
{
	return qp_num & (MAX_QPS - 1);
}

#endif
