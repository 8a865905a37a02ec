// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>

#include "providers/soft/transport/qp.h"

#define ENDLESS_RNR_RETRY 7

uint64_t retry_timeout(const struct retry *retry, unsigned int least)
{
	return retry->timeout ? UINT64_C(4096) << max(retry->timeout, least) : NEVER;
}

/* 10 us, then two steps to each doubling; 0 is the longest. */
uint64_t retry_rnr_delay(unsigned int code)
{
	code = code % 32 ?: 32;
	if (code == 1)
		return 10 * MICROSECOND;
	return (code & 1 ? 15 : 10) * MICROSECOND << code / 2;
}

struct anyverbs_text retry_cause(uint32_t response, uint32_t psn)
{
	static const char *const causes[] = {
		[RESPONSE_NO_QP] = "that QP is gone, or never existed",
		[RESPONSE_OTHER_PEER] =
			"that QP has another type, or another dest_qp_num than ours",
		[RESPONSE_PORT_DOWN] = "the port is down",
		[RESPONSE_LOST] = "nothing came back, and the cause is not known",
		[RESPONSE_NO_PROCESS] = "that QP is gone: no process on this host has its number",
		[RESPONSE_CLOSED] = "that QP is gone: its process has closed the device or exited",
		[RESPONSE_NO_LID] = "no port has that LID; dlid must be the lid of the peer's port",
		[RESPONSE_WRONG_GID] = "grh.dgid and dlid are not those of one port, or of a group",
	};
	enum response_code code = response_code(response);
	struct anyverbs_text text;

	if (code == RESPONSE_WRONG_STATE)
		snprintf(text.text, sizeof(text.text), "that QP is in %s",
			 anyverbs_name(ANYVERBS_NAMES_QP_STATE, response_detail(response)));
	else if (code == RESPONSE_WRONG_PSN)
		snprintf(text.text, sizeof(text.text),
			 "it expects PSN %u and got %u; its rq_psn must equal our sq_psn",
			 response_detail(response), psn);
	else
		snprintf(text.text, sizeof(text.text), "%s",
			 code < ARRAY_SIZE(causes) && causes[code] ? causes[code]
								   : causes[RESPONSE_LOST]);
	return text;
}

bool retry_after_timeout(struct qp *qp, const char *cause)
{
	struct retry *retry = &qp->requester.retry;

	if (retry->tries++ < retry->retry_cnt)
		return true;
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_RETRY_EXC_ERR,
			  "%s did not answer %u attempts (retry_cnt %u, timeout %u): %s",
			  qp_peer_text(qp).text, retry->tries, retry->retry_cnt, retry->timeout,
			  cause);
	requester_fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
	return false;
}

bool retry_after_rnr_nak(struct qp *qp)
{
	struct retry *retry = &qp->requester.retry;

	retry->tries = 0;
	if (retry->rnr_retry == ENDLESS_RNR_RETRY || retry->rnr_tries++ < retry->rnr_retry)
		return true;
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_RNR_RETRY_EXC_ERR,
			  "%s had no receive posted in %u attempts; rnr_retry is %u, and 7 would "
			  "wait for ever",
			  qp_peer_text(qp).text, retry->rnr_tries, retry->rnr_retry);
	requester_fail_oldest(qp, IBV_WC_RNR_RETRY_EXC_ERR);
	return false;
}
