// SPDX-License-Identifier: BSD-2-Clause
/* Both ways to poll a CQ, arming it, and the rule cq-overrun. */
#include <sched.h>

#include "providers/soft/check/sanitizers.h"
#include "providers/soft/check/schedule.h"
#include "providers/soft/verbs/wait.h"

#define LONGEST_WAIT_BEFORE_ARMING (200 * MICROSECOND)

void check_overrun(struct checked_cq *cq)
{
	if (!cq->cq.overrun || cq->overrun_reported)
		return;
	cq->overrun_reported = true;
	finding_raise(&(struct finding){ .rule = RULE_CQ_OVERRUN,
					 .stacks = { { "CQ created", cq->created } } },
		      "a CQ with cqe %u was given more completions than that", cq->cq.depth);
}

static void after_overrun(struct lane *lane, struct timer *timer)
{
	struct checked_cq *cq = container_of(timer, struct checked_cq, cq.overrun_timer);

	check_overrun(cq);
	cq->after_overrun(lane, timer);
}

/* A CQ that overruns is often one that nobody polls. */
void watch_for_overrun(struct checked_cq *cq)
{
	cq->after_overrun = cq->cq.overrun_timer.expire;
	cq->cq.overrun_timer.expire = after_overrun;
}

static void after_poll(struct checked_cq *cq, struct ibv_wc *wc, int count)
{
	struct bias_slot *slot = member_lock(&cq->cq.member);

	sleep_note_poll(cq);
	check_overrun(cq);
	if (!count)
		schedule_idle(cq);
	for (int i = 0; i < count; i++) {
		if (!(wc[i].opcode & IBV_WC_RECV))
			schedule_polled(cq, &wc[i]);
		sanitizers_polled(&cq->cq, &wc[i]);
		fields_spoil(cq, &wc[i]);
	}
	biased_unlock(&cq->cq.member.lane->lock, slot, count > 0);
}

int check_poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *wc)
{
	int count = soft_poll_cq(cq, wanted, wc);

	after_poll(to_checked_cq(cq), wc, count);
	return count;
}

static int after_extended_poll(struct checked_cq *cq, int error)
{
	after_poll(cq, &cq->cq.current, error == ENOENT ? 0 : error ? -1 : 1);
	return error;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	return after_extended_poll(to_checked_cq(ex), to_checked_cq(ex)->start_poll(ex, attr));
}

static int next_poll(struct ibv_cq_ex *ex)
{
	return after_extended_poll(to_checked_cq(ex), to_checked_cq(ex)->next_poll(ex));
}

void check_extended_polling(struct checked_cq *cq)
{
	struct ibv_cq_ex *ex = &cq->cq.base.base.ex;

	cq->start_poll = ex->start_poll;
	cq->next_poll = ex->next_poll;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	fields_check_readers(cq);
}

static bool has_requests_under_way(struct checked_cq *cq)
{
	struct bias_slot *slot = member_lock(&cq->cq.member);
	const struct checked_qp *qp;
	bool under_way = false;

	lane_drain(cq->cq.member.lane);
	list_for_each(qp, &cq->active_qps, active)
		under_way |= qp->verbs.qp.sq.done != qp->verbs.qp.sq.tail;
	biased_unlock(&cq->cq.member.lane->lock, slot, false);
	return under_way;
}

/* For a program that posts and then arms, the least kind completion is an early one. */
int check_req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	const struct backtrace *here = backtrace_save();
	uint64_t deadline = clock_now() + LONGEST_WAIT_BEFORE_ARMING;
	struct checked_cq *cq = to_checked_cq(ibv);
	struct bias_slot *slot = member_lock(&cq->cq.member);
	bool started = schedule_start_all(cq);

	cq->armed = here;
	cq->sleeping_ticks = 0;
	lane_unlock(cq->cq.member.lane, slot);
	while (started && has_requests_under_way(cq) && clock_now() < deadline)
		sched_yield();
	return soft_req_notify_cq(ibv, solicited_only);
}

/* A thread that is about to sleep changes no more buffers. */
void check_spin_for_event(struct ibv_cq *ibv, const int *raised)
{
	struct checked_cq *cq = to_checked_cq(ibv);
	struct bias_slot *slot = member_lock(&cq->cq.member);

	schedule_idle(cq);
	lane_unlock(cq->cq.member.lane, slot);
	soft_spin_for_event(ibv, raised);
}
