/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues, as the transport fills them. */
#ifndef SOFT_QUEUES_CQ_H
#define SOFT_QUEUES_CQ_H

#include "providers/soft/lane/queue_set.h"
#include "providers/soft/os/spin.h"
#include "util/wc_cq.h"

struct cqe {
	struct ibv_wc wc;
	/* Queue slots come free only when the program polls: *freed then grows by slots. */
	uint32_t *freed;
	uint32_t slots;
	uint32_t previous; /* see cq_purge.c */
};

enum cq_arming {
	CQ_UNARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED
};

struct cq {
	struct wc_cq base;
	struct cqe *entries;
	uint64_t *timestamps;	/* beside entries, if the program asked for them */
	struct cq_index *index; /* while there is one, some entries may be purged ones */
	uint32_t mask;
	uint32_t head; /* the next to be polled */
	uint32_t tail;
	uint32_t depth;
	enum cq_arming arming;
	bool overrun;
	bool ignore_overrun;
	struct set_member member;
	/* Fails its QPs: later than the overrun itself, which is in the middle of a QP's work. */
	struct timer overrun_timer;
	/* What extended polling shows, under base.lock. */
	struct ibv_wc current;
	uint64_t current_timestamp;
	struct spin spin; /* of the one thread that spins for its channel */
};

/* Moves its entries, if it has any, to room for @depth. Returns 0 or a negative errno. */
int cq_reallocate(struct cq *cq, uint32_t depth, bool timestamps);
void cq_set_arming(struct cq *cq, enum cq_arming arming);
/* It is armed, and no longer afterwards. */
void cq_raise_event(struct cq *cq);
/* For member.move. */
void cq_move(struct set_member *member, struct lane *lane);
struct cqe *cq_reserve_when_full(struct cq *cq) COLD;
void cq_commit_slow(struct cq *cq, bool solicited);

/* Removes the completions that @qp_num has from the queue of @freed; with 0, everyone's. */
void cq_purge(struct cq *cq, const uint32_t *freed, uint32_t qp_num);
/* Closes the gaps that this has left, and frees the index. */
void cq_compact(struct cq *cq);
/* How many completions it holds. */
uint32_t cq_count(const struct cq *cq);
/* cq_take() for a CQ with an index. */
int cq_take_indexed(struct cq *cq, int wanted, struct ibv_wc *wc);

/* The entry to fill before cq_commit(). */
static ALWAYS_INLINE struct cqe *cq_reserve(struct cq *cq)
{
	if (unlikely(cq->tail - cq->head >= cq->depth))
		return cq_reserve_when_full(cq);
	return &cq->entries[cq->tail & cq->mask];
}

static ALWAYS_INLINE void cq_commit(struct cq *cq, bool solicited)
{
	if (unlikely(cq->arming || cq->timestamps || cq->overrun))
		cq_commit_slow(cq, solicited);
	else
		cq->tail++;
}

/* How many entries from the tail on may be filled before one cq_commit_run(). It may be 0. */
static ALWAYS_INLINE uint32_t cq_room_for_run(const struct cq *cq)
{
	uint32_t room = cq->depth - (cq->tail - cq->head);

	if (unlikely(cq->timestamps || cq->overrun || room > cq->depth))
		return !cq->overrun && cq->tail - cq->head < cq->depth;
	return room;
}

static ALWAYS_INLINE void cq_commit_run(struct cq *cq, uint32_t count, bool solicited)
{
	cq->tail += count - 1;
	cq_commit(cq, solicited);
}

static ALWAYS_INLINE void cq_take_entry(const struct cq *cq, uint32_t position, struct ibv_wc *wc)
{
	const struct cqe *entry = &cq->entries[position & cq->mask];

	*wc = entry->wc;
	*entry->freed += entry->slots;
}

/* Copies out up to @wanted completions, and frees their requests' slots. It has no index. */
static ALWAYS_INLINE int cq_take(struct cq *cq, int wanted, struct ibv_wc *wc)
{
	uint32_t head = cq->head, ready = cq->tail - head;
	int count = min(wanted, (int)ready);

	if (count == 1) {
		cq_take_entry(cq, cq->head++, wc);
		return 1;
	}
	for (int i = 0; i < count; i++)
		cq_take_entry(cq, head++, &wc[i]);
	cq->head = head;
	return max(count, 0);
}

#endif
