/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which lane a queue is in, and taking that lane's lock.
 *
 * Who made a queue says little about who will use it. So all start in one lane, and when threads
 * contend for that, each thread gets a lane, and the queue sets that it alone uses follow it there.
 */
#ifndef SOFT_VERBS_PLACEMENT_H
#define SOFT_VERBS_PLACEMENT_H

#include "providers/soft/transport/qp.h"

enum placement_policy {
	PLACE_BY_THREAD,
	PLACE_IN_ONE_LANE,
	PLACE_AT_RANDOM, /* and keep moving, for tests */
};

struct placement {
	enum placement_policy policy;
	unsigned int next_shared_lane;
};

/* Reads ANYVERBS_SOFT_LANES. This and the next two return 0 or a negative errno. */
int placement_init(struct placement *placement, struct lanes *lanes);
/* With all lanes locked: gives a new CQ, SRQ or XRC domain a set and a lane. */
int placement_add(struct hca *hca, struct set_member *member);
/* With all lanes locked: the two will be in one lane from now on. */
int placement_join(struct hca *hca, struct set_member *one, struct set_member *other);

/* For a thread that lacks the bias. Returns with member->lane locked, which may have changed. */
void member_lock_slow(struct set_member *member);
void qp_lock_slow(struct qp *qp);

/*
 * Each returns the bias slot with the lock held, or NULL without it. A move revokes every other
 * thread's bias, so one that has it has found the right lane.
 */
static ALWAYS_INLINE struct bias_slot *member_try_lock(struct set_member *member)
{
	return biased_enter(&lane_load(&member->lane)->lock);
}

static ALWAYS_INLINE struct bias_slot *qp_try_lock(struct qp *qp)
{
	return biased_enter(&lane_load(&qp->lane)->lock);
}

/* The results of these two are for lane_unlock(). */
static ALWAYS_INLINE struct bias_slot *member_lock(struct set_member *member)
{
	struct bias_slot *slot = member_try_lock(member);

	if (unlikely(!slot))
		member_lock_slow(member);
	return slot;
}

static ALWAYS_INLINE struct bias_slot *qp_lock(struct qp *qp)
{
	struct bias_slot *slot = qp_try_lock(qp);

	if (unlikely(!slot))
		qp_lock_slow(qp);
	return slot;
}

#endif
