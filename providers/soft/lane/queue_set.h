/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Queues that must share a lane, since one message touches several of them: a QP's CQs and its SRQ,
 * and the SRQs of an XRC domain with their CQs. A QP is in the set of its send CQ.
 */
#ifndef SOFT_LANE_QUEUE_SET_H
#define SOFT_LANE_QUEUE_SET_H

#include "providers/soft/lane/lane.h"

struct queue_set {
	struct lane *lane;
	struct list members;
	struct list qps;
	uint32_t member_count;
	uint32_t qp_count;
	/* Who uses it: see verbs/placement.c. */
	void *thread;
	uint32_t calls;
	uint32_t calls_to_move;
	struct list misplaced;
};

/* Part of a CQ, an SRQ or an XRC domain. */
struct set_member {
	struct lane *lane; /* the set's */
	struct queue_set *set;
	struct list list;
	/* Optional: it is about to be in @lane. */
	void (*move)(struct set_member *member, struct lane *lane);
};

/* A pointer to an object's lane is read with no lock held, to find the lock. */
static ALWAYS_INLINE struct lane *lane_load(struct lane *const *pointer)
{
	/* Acquire: pairs with lane_store(), since the lane may be new. */
	return __atomic_load_n(pointer, __ATOMIC_ACQUIRE);
}

static inline void lane_store(struct lane **pointer, struct lane *lane)
{
	__atomic_store_n(pointer, lane, __ATOMIC_RELEASE);
}

/* All of these need all lanes locked. The first makes a set of one; false if memory is short. */
bool queue_set_add(struct set_member *member, struct lane *lane);
void queue_set_remove(struct set_member *member);
/* @node is part of a QP whose send CQ is in @set. */
static inline void queue_set_add_qp(struct queue_set *set, struct list *node)
{
	list_append(&set->qps, node);
	set->qp_count++;
}

static inline void queue_set_remove_qp(struct queue_set *set, struct list *node)
{
	list_remove(node);
	set->qp_count--;
}

/* For two sets of one lane. */
void queue_set_merge(struct queue_set *one, struct queue_set *other);
/* The caller moves its QPs. */
void queue_set_move(struct queue_set *set, struct lane *lane);

#endif
