/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A send request's life under the checker, all of it under the QP's lane. It is posted past
 * sq.tail, where the transport does not look, started later, and finished once it is done. The
 * transport sends from a copy and fetches into one, so the checker chooses when the program's
 * memory is read and written.
 */
#ifndef SOFT_CHECK_REQUESTS_H
#define SOFT_CHECK_REQUESTS_H

#include "providers/soft/check/checker.h"

struct tracked {
	const struct backtrace *posted;
	struct copy *copy; /* NULL if the transport uses the program's memory */
	uint32_t writes;   /* writes_now() at its post */
	/* It starts once the requests before the first are finished, and before the second done. */
	uint32_t after_finished;
	uint32_t after_done;
	uint32_t overtakers_end; /* of a fetch: the requests up to here are not ordered behind it */
	uint8_t num_sge;
};

/* For positions in a send queue. */
static inline bool is_before(uint32_t one, uint32_t other)
{
	return (int32_t)(one - other) < 0;
}

static inline struct tracked *tracked_at(const struct checked_qp *qp, uint32_t position)
{
	return &qp->tracked[position & qp->verbs.qp.sq.mask];
}

static inline struct send_wqe *request_wqe(const struct checked_qp *qp, uint32_t position)
{
	return send_wqe_at(&qp->verbs.qp.sq, position);
}

static inline struct ibv_sge *request_sges(const struct checked_qp *qp, uint32_t position)
{
	const struct send_queue *sq = &qp->verbs.qp.sq;

	return &qp->sges[(size_t)(position & sq->mask) * sq->max_sge];
}

static inline bool request_fetches(const struct checked_qp *qp, uint32_t position)
{
	return opcode_in(request_wqe(qp, position)->opcode, FETCH_OPCODES);
}

static inline const char *request_name(const struct checked_qp *qp, uint32_t position)
{
	return anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, request_wqe(qp, position)->opcode);
}

/* With its QP, its wr_id and its post. */
struct finding request_finding(const struct checked_qp *qp, uint32_t position);
/* Finds the program's memory. False if a key is unfit. */
bool request_resolve(const struct checked_qp *qp, uint32_t position, struct iov_list *iovs);

/* The WQE at qp->posted has been filled. */
void request_post(struct checked_qp *qp, const struct backtrace *posted);
/* Gives the transport the request at sq.tail. Returns false if it must wait for an earlier one. */
bool request_start(struct checked_qp *qp);
/* Those before @end, which are done, deliver what they have fetched. */
void requests_finish(struct checked_qp *qp, uint32_t end);
/* The send queue has been reset, or is gone. */
void requests_forget(struct checked_qp *qp);

#endif
