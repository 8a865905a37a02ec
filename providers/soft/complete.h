/* SPDX-License-Identifier: BSD-2-Clause */
/* The end of a request, inline because every link does it for every message. */
#ifndef SOFT_COMPLETE_H
#define SOFT_COMPLETE_H

#include <string.h>

#include "providers/soft/soft.h"

extern const uint8_t wc_opcodes[IBV_WR_ATOMIC_WRITE + 1];

/* Takes the oldest request off the send queue. */
static ALWAYS_INLINE void send_retire(struct qp *qp, enum ibv_wc_status status)
{
	struct send_queue *sq = &qp->sq;
	const struct send_wqe *wqe = send_wqe_at(sq, sq->done++);
	struct cq_entry *entry;

	if (!status && !(wqe->flags & IBV_SEND_SIGNALED))
		return;
	entry = cq_reserve(qp->send_cq);
	entry->wc = (struct ibv_wc){
		.wr_id = wqe->wr_id,
		.status = status,
		.opcode = wc_opcodes[wqe->opcode],
		.byte_len = wqe->length,
		.qp_num = qp->number,
	};
	entry->freed = &sq->freed;
	entry->slots = sq->done - sq->reported;
	sq->reported = sq->done;
	cq_commit(qp->send_cq, status);
}

/* The oldest request has succeeded. Unless transmitting, the link then calls send_resume(). */
static ALWAYS_INLINE void send_complete(struct qp *qp)
{
	qp->counters.sent_messages++;
	qp->counters.sent_bytes += send_wqe_at(&qp->sq, qp->sq.done)->length;
	qp->rnr_tries = 0;
	qp->tries = 0;
	send_retire(qp, IBV_WC_SUCCESS);
}

/* A completion may be what a fence, a local operation or a drain was waiting for. */
static ALWAYS_INLINE void send_resume(struct qp *qp)
{
	if (unlikely(qp->sq.next != qp->sq.tail || qp->draining) && qp->sq.done == qp->sq.next)
		send_run(qp);
}

/* All of the request at sq.next has gone. */
static ALWAYS_INLINE void send_advance(struct qp *qp)
{
	qp->sq.next++;
	qp->sq.offset = 0;
}

/* The caller adds what else it knows, and commits. */
static ALWAYS_INLINE struct ibv_wc *recv_report(struct qp *qp, uint64_t wr_id,
						enum ibv_wc_status status, uint32_t length)
{
	struct cq_entry *entry = cq_reserve(qp->recv_cq);

	entry->wc = (struct ibv_wc){
		.wr_id = wr_id,
		.status = status,
		.opcode = IBV_WC_RECV,
		.byte_len = length,
		.qp_num = qp->number,
		.src_qp = qp->dest_qp_num,
	};
	entry->freed = &qp->rq->freed;
	entry->slots = 1;
	return &entry->wc;
}

/* For at most 32 bytes, without a call. */
static ALWAYS_INLINE void copy_small(void *target, const void *source, uint32_t length)
{
	const char *from = source;
	char *to = target;

	if (length > 16) {
		memcpy(to, from, 16);
		memcpy(to + length - 16, from + length - 16, 16);
	} else if (length >= 8) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else if (length >= 4) {
		memcpy(to, from, 4);
		memcpy(to + length - 4, from + length - 4, 4);
	} else if (length) {
		to[0] = from[0];
		to[length / 2] = from[length / 2];
		to[length - 1] = from[length - 1];
	}
}

/* The last byte lands last. */
static ALWAYS_INLINE void copy_in_order(void *target, const void *source, size_t length)
{
	/* Between two stores, a reader that spins could take the line away. */
	bool by_word = length >= 8 && ((uintptr_t)target + length) % 8 == 0;
	size_t most = length - (by_word ? 8 : 1);
	char *end = (char *)target + most;
	uint64_t word;

	if (!length)
		return;
	if (most > 32)
		memmove(target, source, most);
	else if (most)
		copy_small(target, source, most);
	/* Release: both pair with a program that spins on the last byte and then reads the rest. */
	if (by_word) {
		memcpy(&word, (const char *)source + most, 8);
		atomic_store_explicit((_Atomic uint64_t *)end, word, memory_order_release);
	} else {
		atomic_store_explicit((_Atomic char *)end, ((const char *)source)[most],
				      memory_order_release);
	}
}

#endif
