/* SPDX-License-Identifier: BSD-2-Clause */
/* When a reliable QP tries again, and when it gives up. */
#ifndef SOFT_TRANSPORT_RETRY_H
#define SOFT_TRANSPORT_RETRY_H

#include <stdbool.h>
#include <stdint.h>

#include <infiniband/anyverbs.h>

struct qp;

struct retry {
	/* The QP's attributes. */
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	/* Both count failures since the last success. */
	uint8_t tries;
	uint8_t rnr_tries;
};

static inline void retry_reset(struct retry *retry)
{
	retry->tries = retry->rnr_tries = 0;
}

/* The local ACK timeout, or NEVER. A link may need a @least timeout, in the same encoding. */
uint64_t retry_timeout(const struct retry *retry, unsigned int least);
/* The time that an RNR NAK's timer field stands for. */
uint64_t retry_rnr_delay(unsigned int code);
/* Why a packet with @psn drew @response, which is one that hardware would not send. */
struct anyverbs_text retry_cause(uint32_t response, uint32_t psn);

/* Each uses up a retry. When none is left, it fails the oldest request and returns false. */
bool retry_after_timeout(struct qp *qp, const char *cause);
bool retry_after_rnr_nak(struct qp *qp);

#endif
