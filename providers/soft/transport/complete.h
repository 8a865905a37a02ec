/* SPDX-License-Identifier: BSD-2-Clause */
/* The end of a send request, inline because every link does it for every message. */
#ifndef SOFT_TRANSPORT_COMPLETE_H
#define SOFT_TRANSPORT_COMPLETE_H

#include "providers/soft/transport/qp.h"

extern const uint8_t wc_opcodes[IBV_WR_ATOMIC_WRITE + 1];

/* Adds the completion of @wqe, the request before @done. */
static ALWAYS_INLINE void requester_report(struct qp *qp, const struct send_wqe *wqe, uint32_t done,
					   enum ibv_wc_status status)
{
	struct cqe *entry = cq_reserve(qp->send_cq);
	struct send_queue *sq = &qp->sq;

	entry->wc = (struct ibv_wc){
		.wr_id = wqe->wr_id,
		.status = status,
		.opcode = wc_opcodes[wqe->opcode],
		.byte_len = wqe->length,
		.qp_num = qp->base.ibv.qp_num,
	};
	entry->freed = &sq->freed;
	entry->slots = done - sq->reported;
	sq->reported = done;
	cq_commit(qp->send_cq, status);
}

/* Takes the oldest request off the send queue. */
static ALWAYS_INLINE void requester_retire(struct qp *qp, enum ibv_wc_status status)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done++);

	if (status || wqe->flags & IBV_SEND_SIGNALED)
		requester_report(qp, wqe, qp->sq.done, status);
}

/*
 * The oldest @count requests have succeeded, and that is at least one. Unless transmitting, the
 * link then calls requester_resume().
 */
static ALWAYS_INLINE void requester_complete_run(struct qp *qp, uint32_t count)
{
	uint32_t done = qp->sq.done, end = done + count;

	qp->sq.done = end;
	qp->requester.messages += count;
	retry_reset(&qp->requester.retry);
	do {
		const struct send_wqe *wqe = send_wqe_at(&qp->sq, done++);

		qp->requester.bytes += wqe->length;
		if (wqe->flags & IBV_SEND_SIGNALED)
			requester_report(qp, wqe, done, IBV_WC_SUCCESS);
	} while (done != end);
}

static ALWAYS_INLINE void requester_complete(struct qp *qp)
{
	requester_complete_run(qp, 1);
}

/* A completion may be what a fence, a local operation or a drain was waiting for. */
static ALWAYS_INLINE void requester_resume(struct qp *qp)
{
	if (unlikely(qp->sq.next != qp->sq.tail || qp->requester.watched) &&
	    (qp->sq.done == qp->sq.next || qp->requester.reporting))
		requester_run(qp);
}

/* All of the request at sq.next has gone. */
static ALWAYS_INLINE void requester_advance(struct qp *qp)
{
	qp->sq.next++;
	qp->requester.offset = qp->requester.copied = 0;
}

/* For bytes that no ring or window paces. After false the QP is paused, and will run again. */
static ALWAYS_INLINE bool requester_spend(struct qp *qp, uint32_t bytes)
{
	if (likely(bytes < qp->requester.budget)) {
		qp->requester.budget -= bytes;
		return true;
	}
	qp->requester.budget = 0;
	if (qp->sq.next != qp->sq.tail)
		requester_pause(qp, RESPONSE_ACK, 0);
	return false;
}

#endif
