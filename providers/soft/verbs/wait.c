// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/verbs/verbs.h"
#include "providers/soft/verbs/wait.h"

/* The event itself is taken under the core's lock, which orders the rest. */
static bool is_raised(const int *raised)
{
	return __atomic_load_n(raised, __ATOMIC_RELAXED);
}

static bool drain_for_event(struct cq *cq, const int *raised)
{
	struct bias_slot *slot = member_lock(&cq->member);
	bool found;

	lane_drain(cq->member.lane);
	found = is_raised(raised);
	biased_unlock(&cq->member.lane->lock, slot, found);
	return found;
}

static bool look_for_event(struct cq *cq, const int *raised)
{
	struct bias_slot *slot = member_lock(&cq->member);
	struct lane *lane = cq->member.lane;
	bool found;

	lane->sleepers.spinner = thread_pointer();
	lane->sleepers.spun_at = cq->spin.now;
	lane_poll(lane);
	/* A poll leaves some things for the next, and that would be another yield away. */
	if (cq->spin.crowded && !is_raised(raised))
		lane_drain(lane);
	if (lane->sleepers.event_was_late)
		spin_forfeit(&cq->spin);
	lane->sleepers.event_was_late = false;
	found = is_raised(raised);
	biased_unlock(&lane->lock, slot, found);
	return found;
}

void soft_spin_for_event(struct ibv_cq *ibv, const int *raised)
{
	struct cq *cq = (struct cq *)ibv;
	struct bias_slot *slot;
	bool found;

	/* A program that has waited in poll() finds its event at once, and is no spinner. */
	found = drain_for_event(cq, raised);
	if (!found && spin_begin(&cq->spin)) {
		while (!(found = look_for_event(cq, raised)) && spin_again(&cq->spin))
			;
		spin_end(&cq->spin, found);
	}
	if (found)
		return;
	slot = member_lock(&cq->member);
	sleepers_end_spin(cq->member.lane);
	lane_unlock(cq->member.lane, slot);
}

void soft_collect_events(struct ibv_cq *ibv, const int *raised)
{
	struct hca *hca = to_hca(ibv->context);

	if (drain_for_event((struct cq *)ibv, raised))
		return;
	/* That settles every offer, in whichever lane. */
	hca_lock(hca);
	hca_unlock(hca);
}
