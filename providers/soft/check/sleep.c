// SPDX-License-Identifier: BSD-2-Clause
/*
 * The rule endless-sleep: a thread sleeps on a channel, while a CQ of it holds completions that
 * will raise no event, that nobody has been told of, and that nobody polls.
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/check/checker.h"
#include "providers/soft/check/sleepers.h"

#define TICK (200 * MILLISECOND)
#define TICKS_ASLEEP 4
#define TICKS_ASLEEP_IN_DOUBT 50

static struct ibv_comp_channel *channel_of(const struct checked_cq *cq)
{
	return cq->cq.base.base.ibv.channel;
}

static bool is_channel_armed(struct hca *hca, const struct ibv_comp_channel *channel)
{
	const struct checked_cq *cq;

	list_for_each(cq, &checker_of(hca)->cqs, member)
		if (channel_of(cq) == channel && cq->cq.arming)
			return true;
	return false;
}

/* With all lanes locked. @thread is 0 for any. */
static bool is_slept_on(struct lane *lane, const struct checked_cq *cq, pid_t thread)
{
	/* An event loop may have stopped arming on purpose, and a channel may have other CQs. */
	enum sleeper needed = cq->cq.arming ? SLEEPS_IN_POLL : SLEEPS_IN_READ;

	return (cq->cq.arming || !is_channel_armed(lane->hca, channel_of(cq))) &&
	       sleeper_on(&lane->copier, channel_of(cq)->fd, thread) >= needed;
}

/* A program may leave a send's completion where it is until the reply has come. */
static bool may_await_reply(const struct cq *cq)
{
	const struct qp *qp;

	for (uint32_t i = cq->head; i != cq->tail; i++) {
		const struct cqe *entry = &cq->entries[i & cq->mask];

		if (entry->freed && (entry->wc.status || entry->wc.opcode & IBV_WC_RECV))
			return false;
	}
	list_for_each(qp, &cq->member.set->qps, set_member)
		if (qp->responder.cq && qp->responder.rq->head != qp->responder.rq->tail &&
		    qp->responder.cq->base.base.ibv.channel == cq->base.base.ibv.channel)
			return cq->arming;
	return false;
}

/* The thread that polls may be a worker, which comes back for the rest when its job is done. */
static bool is_in_doubt(struct lane *lane, const struct checked_cq *cq)
{
	return may_await_reply(&cq->cq) || !is_slept_on(lane, cq, cq->poller_id);
}

/* The event lets the program go on to its other mistakes. A spurious one is legal. */
static void end_sleep(struct checked_cq *checked)
{
	struct cq *cq = &checked->cq;
	const struct ibv_wc *oldest = &cq->entries[cq->head & cq->mask].wc;

	finding_raise(&(struct finding){ .rule = RULE_ENDLESS_SLEEP,
					 .qp_num = oldest->qp_num,
					 .has_wr_id = true,
					 .wr_id = oldest->wr_id,
					 .stacks = { { "last armed", checked->armed },
						     { "CQ created", checked->created } } },
		      cq->arming ? "a thread waits for an event, but the CQ's completions, %u in "
				   "all, came before it was armed; poll once more after arming"
				 : "a thread waits for an event, but the CQ is not armed, and has "
				   "completions, %u in all",
		      cq_count(cq));
	cq_raise_event(cq);
}

static void look_for_sleeper(struct lane *lane, struct timer *timer)
{
	struct checked_cq *cq = container_of(timer, struct checked_cq, sleep_timer);
	bool waiting = cq_count(&cq->cq) && cq->cq.arming != CQ_ARMED_SOLICITED && !cq->notified;

	if (hca_is_inherited(lane->hca) ||
	    (waiting && cq->unpolled_ticks && !timer_need_all(lane, timer)))
		return;
	timer_start(lane, timer, TICK);
	if (!waiting || !cq->unpolled_ticks++ || !is_slept_on(lane, cq, 0)) {
		cq->sleeping_ticks = 0;
	} else if (++cq->sleeping_ticks >=
		   (is_in_doubt(lane, cq) ? TICKS_ASLEEP_IN_DOUBT : TICKS_ASLEEP)) {
		cq->sleeping_ticks = 0;
		end_sleep(cq);
	}
}

void sleep_watch(struct checked_cq *cq)
{
	timer_init(&cq->sleep_timer, look_for_sleeper);
	timer_start(cq->cq.member.lane, &cq->sleep_timer, TICK);
}

void sleep_note_poll(struct checked_cq *cq)
{
	cq->unpolled_ticks = cq->sleeping_ticks = 0;
	atomic_store_explicit(&cq->notified, false, memory_order_relaxed);
	if (channel_of(cq) && cq->poller != thread_pointer()) {
		cq->poller = thread_pointer();
		cq->poller_id = syscall(SYS_gettid);
	}
}

void sleep_note_event(struct ibv_cq *cq)
{
	to_checked_cq(cq)->notified = true;
}
