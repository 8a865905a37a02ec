// SPDX-License-Identifier: BSD-2-Clause
/* Polling and arming a CQ. A poll that finds it empty moves its whole lane's traffic along. */
#include "providers/soft/verbs/verbs.h"

#define IDLE_POLLS_PER_CLOCK 32
#define IDLE_POLLS_PER_EPOLL 2048
/*
 * With more pollers than processors, the peer that we wait for may need this one. So empty polls
 * yield, once in MOST_POLLS_PER_YIELD >> lane->yield_shift. While that lets in threads that soon
 * give the processor back, the lane is crowded, and they yield as soon as the program is seen to
 * wait.
 */
#define MOST_POLLS_PER_YIELD 2048
#define CROWDED_SHIFT 7

_Static_assert(MOST_POLLS_PER_YIELD >> (CROWDED_SHIFT - 1) == IDLE_POLLS_PER_CLOCK,
	       "only a crowded lane needs every empty poll");

static COLD int report_overrun(const struct cq *cq)
{
	return -anyverbs_set_error("ibv_poll_cq", EOVERFLOW,
				   "the CQ overran: more than %u completions (cqe) were not polled",
				   cq->depth);
}

static ALWAYS_INLINE int take_completions(struct cq *cq, int wanted, struct ibv_wc *wc,
					  uint64_t *timestamp)
{
	if (timestamp && cq->timestamps)
		*timestamp = cq->timestamps[cq->head & cq->mask];
	cq->member.lane->idle_polls = 0;
	return unlikely(cq->index) ? cq_take_indexed(cq, wanted, wc) : cq_take(cq, wanted, wc);
}

/* A program that finds a CQ empty once may have others, or work to do. Twice, it is waiting. */
static bool should_yield(struct lane *lane, const struct cq *cq)
{
	bool due = !(lane->idle_polls & ((MOST_POLLS_PER_YIELD >> lane->yield_shift) - 1));

	if (lane->yield_shift != CROWDED_SHIFT)
		return due;
	if (lane->idle_polls == 1 || due)
		lane->first_empty_cq = cq;
	return lane->idle_polls > 1 && lane->first_empty_cq == cq;
}

static void learn_from_yield(struct lane *lane, enum yield_outcome outcome)
{
	if (outcome == YIELD_SHARED)
		lane->yield_shift = CROWDED_SHIFT;
	else if (outcome == YIELD_LOST)
		lane->yield_shift = 0;
	else if (lane->yield_shift)
		lane->yield_shift--;
}

/* For what an empty poll does only now and then. Releases the lock. */
static NOINLINE int poll_idle(struct cq *cq, int wanted, struct ibv_wc *wc, struct bias_slot *slot,
			      uint64_t *timestamp)
{
	struct lane *lane = cq->member.lane;
	bool yield = should_yield(lane, cq), deferred;
	int count = 0;

	if (lane->idle_polls % IDLE_POLLS_PER_CLOCK == 0)
		lane_idle(lane);
	if (lane->idle_polls % IDLE_POLLS_PER_EPOLL == 0)
		service_run_in_caller(lane);
	deferred = lane->deferred;
	if (yield || deferred) {
		enum yield_outcome outcome = YIELD_ALONE;
		uint64_t now = clock_now();

		biased_unlock(&lane->lock, slot, false);
		if (deferred)
			lanes_run_deferred(lane->lanes);
		else
			outcome = yield_processor(&now);
		/*
		 * "Empty" must be fresh. A program that next hears of a disconnect destroys the QP,
		 * and would lose what completed while we were away.
		 */
		slot = member_lock(&cq->member);
		lane = cq->member.lane;
		lane_drain(lane);
		learn_from_yield(lane, outcome);
	}
	lane->idle_mask = lane->yield_shift == CROWDED_SHIFT ? 0 : IDLE_POLLS_PER_CLOCK - 1;
	if (cq->head != cq->tail)
		count = take_completions(cq, wanted, wc, timestamp);
	else if (cq->overrun)
		count = report_overrun(cq);
	biased_unlock(&lane->lock, slot, count > 0);
	return count;
}

/* @slot is NULL if the lock has yet to be taken. */
static ALWAYS_INLINE int poll_lane(struct cq *cq, int wanted, struct ibv_wc *wc,
				   struct bias_slot *slot, uint64_t *timestamp)
{
	struct lane *lane;
	int count = 0;

	if (unlikely(!slot))
		member_lock_slow(&cq->member);
	lane = cq->member.lane;
	/* A service thread that always came first would hide from the links that we poll. */
	if (cq->head == cq->tail || unlikely(lane->woken)) {
		lane->woken = false;
		lane_poll(lane);
	}
	if (cq->head != cq->tail)
		count = take_completions(cq, wanted, wc, timestamp);
	else if (unlikely(!(++lane->idle_polls & lane->idle_mask) || cq->overrun || lane->deferred))
		return poll_idle(cq, wanted, wc, slot, timestamp);
	biased_unlock(&lane->lock, slot, count);
	return count;
}

static NOINLINE int poll_for_more(struct cq *cq, int wanted, struct ibv_wc *wc,
				  struct bias_slot *slot)
{
	return poll_lane(cq, wanted, wc, slot, NULL);
}

int soft_poll_cq(struct ibv_cq *ibv, int wanted, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	struct bias_slot *slot = member_try_lock(&cq->member);
	int count;

	if (!slot || cq->head == cq->tail || unlikely(cq->index))
		return poll_for_more(cq, wanted, wc, slot);
	count = take_completions(cq, wanted, wc, NULL);
	biased_leave(slot);
	return count;
}

static int soft_next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;
	int count = poll_lane(cq, 1, &cq->current, member_try_lock(&cq->member),
			      &cq->current_timestamp);

	if (count <= 0)
		return count ? -count : ENOENT;
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static void soft_end_poll(struct ibv_cq_ex *ex)
{
	lock_release(&((struct cq *)ex)->base.lock);
}

static int soft_start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int error;

	if (unlikely(attr && attr->comp_mask))
		return wc_cq_refuse_attr(attr);
	lock_acquire(&((struct cq *)ex)->base.lock);
	error = soft_next_poll(ex);
	if (error)
		soft_end_poll(ex);
	return error;
}

static uint64_t read_timestamp(struct ibv_cq_ex *ex)
{
	return ((struct cq *)ex)->current_timestamp;
}

static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return wall.tv_sec * SECOND + wall.tv_nsec - (clock_now() - read_timestamp(ex));
}

void install_extended_polling(struct cq *cq)
{
	struct ibv_cq_ex *ex = &cq->base.base.ex;

	cq->base.current = &cq->current;
	ex->start_poll = soft_start_poll;
	ex->next_poll = soft_next_poll;
	ex->end_poll = soft_end_poll;
	ex->read_completion_ts = read_timestamp;
	ex->read_completion_wallclock_ns = read_wallclock;
}

int soft_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = (struct cq *)ibv;
	struct bias_slot *slot = member_lock(&cq->member);
	struct lane *lane = cq->member.lane;

	/* What has arrived already must not count as new; what arrives next must wake us. */
	lane_drain(lane);
	cq_set_arming(cq, max(cq->arming, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED));
	lane_arm(lane);
	/* The empty poll that follows is no sign of spinning. */
	lane->idle_polls = 0;
	lane_unlock(lane, slot);
	return 0;
}
