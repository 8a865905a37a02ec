/* SPDX-License-Identifier: BSD-2-Clause */
/* Why a receive was not posted, for code that serves the queue of a QP and of an SRQ alike. */
#ifndef UTIL_REFUSAL_H
#define UTIL_REFUSAL_H

#include <infiniband/provider.h>

#include "util/compiler.h"

struct refusal {
	enum anyverbs_refusal why;
	uint32_t value;
	uint32_t limit;
};

static ALWAYS_INLINE bool recv_fits(uint32_t num_sge, uint32_t max_sge, bool full, uint32_t depth,
				    struct refusal *refusal)
{
	if (likely(num_sge <= max_sge && !full))
		return true;
	if (num_sge > max_sge)
		*refusal = (struct refusal){ ANYVERBS_TOO_MANY_SGES, num_sge, max_sge };
	else
		*refusal = (struct refusal){ ANYVERBS_QUEUE_FULL, 0, depth };
	return false;
}

/* Each gives a post's result: @wr is the first request that was left, or NULL. */

static inline int refuse_recv_from(struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
				   struct ibv_qp *qp, const struct refusal *refusal)
{
	if (likely(!wr))
		return 0;
	*bad_wr = wr;
	return anyverbs_refuse_recv(qp, refusal->why, refusal->value, refusal->limit);
}

static inline int refuse_srq_recv_from(struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr,
				       struct ibv_srq *srq, const struct refusal *refusal)
{
	if (likely(!wr))
		return 0;
	*bad_wr = wr;
	return anyverbs_refuse_srq_recv(srq, refusal->why, refusal->value, refusal->limit);
}

#endif
