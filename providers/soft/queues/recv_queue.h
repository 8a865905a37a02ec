/* SPDX-License-Identifier: BSD-2-Clause */
/* Receive queues, a QP's own and shared ones. */
#ifndef SOFT_QUEUES_RECV_QUEUE_H
#define SOFT_QUEUES_RECV_QUEUE_H

#include "providers/soft/hca/hca.h"
#include "providers/soft/lane/queue_set.h"

struct recv_wqe {
	uint64_t wr_id;
	uint32_t num_sge;
	struct ibv_sge sges[];
};

/* Counters run freely: freed <= head <= tail. */
struct recv_queue {
	char *wqes;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;
	uint32_t max_sge;
	uint32_t freed;
	uint32_t head;
	uint32_t tail;
	uint32_t pd;
	uint32_t limit; /* of an SRQ, while that is armed */
};

struct srq {
	struct anyverbs_srq base;
	struct recv_queue queue;
	struct set_member member;
	struct list xrc_responders; /* whose last message was for it */
};

static inline struct recv_wqe *recv_wqe_at(const struct recv_queue *rq, uint32_t index)
{
	return (struct recv_wqe *)(rq->wqes + (size_t)(index & rq->mask) * rq->stride);
}

/* Both return 0 or a negative errno. */
int recv_queue_init(struct recv_queue *rq, uint32_t depth, uint32_t max_sge, uint32_t pd);
int recv_queue_resize(struct recv_queue *rq, uint32_t depth);
/* Copies the oldest request to @copy, and removes it. Returns false if there is none. */
bool recv_queue_take(struct recv_queue *rq, struct recv_wqe *copy);

#endif
