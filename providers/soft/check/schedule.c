// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/check/schedule.h"

#define MAX_IDLE_POLLS 4
#define SHORTEST_HOLD (100 * MICROSECOND)
#define HOLD_SPREAD (400 * MICROSECOND)
/* At first, for a program that does a little work or is preempted between post and mistake. */
#define EXTRA_HOLD (8 * MILLISECOND)
/* One that keeps needing the timer does not poll, and must not crawl. */
#define EXPIRIES_PER_HALVING 8
#define TICK (250 * MICROSECOND)

static struct checked_cq *send_cq_of(const struct checked_qp *qp)
{
	return to_checked_cq(qp->verbs.qp.send_cq);
}

static bool is_holding(const struct checked_qp *qp)
{
	return !list_empty(&qp->holds[0].member);
}

static void end_hold(struct checked_qp *qp)
{
	list_remove(&qp->holds[0].member);
	list_remove(&qp->holds[1].member);
}

static _Atomic uint64_t *expired_holds(const struct checked_qp *qp)
{
	return &checker_of(qp_hca(&qp->verbs.qp))->expired_holds;
}

static void begin_hold(struct checked_qp *qp)
{
	struct checked_cq *recv_cq = to_checked_cq(qp->verbs.qp.responder.cq);
	uint64_t halvings = *expired_holds(qp) / EXPIRIES_PER_HALVING;

	qp->polls_left = choose(&qp->random) % MAX_IDLE_POLLS;
	qp->held_until = clock_now() + SHORTEST_HOLD + choose(&qp->random) % HOLD_SPREAD +
			 (EXTRA_HOLD >> min(halvings, 32));
	list_append(&send_cq_of(qp)->holds, &qp->holds[0].member);
	/* A program that signals no send waits there for the reply. */
	if (recv_cq && recv_cq != send_cq_of(qp))
		list_append(&recv_cq->holds, &qp->holds[1].member);
}

void schedule_start(struct checked_qp *checked)
{
	struct qp *qp = &checked->verbs.qp;
	uint32_t before = qp->sq.tail;

	while (qp->sq.tail != checked->posted && request_start(checked))
		;
	if (qp->sq.tail == checked->posted)
		end_hold(checked);
	if (qp->sq.tail != before)
		requester_run(qp);
}

/* Only a request that names memory can show a mistake by waiting. */
static bool is_worth_holding(const struct checked_qp *checked)
{
	const struct qp *qp = &checked->verbs.qp;

	for (uint32_t i = qp->sq.tail; i != checked->posted; i++)
		if (tracked_at(checked, i)->num_sge)
			return qp->qpc.state == IBV_QPS_RTS;
	return false;
}

void schedule_posted(struct checked_qp *qp)
{
	struct checked_cq *cq = send_cq_of(qp);

	if (qp->finished == qp->posted)
		return;
	if (list_empty(&qp->active)) {
		list_append(&cq->active_qps, &qp->active);
		qp->done_at_tick = qp->finished;
	}
	if (!timer_pending(&cq->tick))
		timer_start(qp->verbs.qp.lane, &cq->tick, TICK);
	if (!is_worth_holding(qp))
		schedule_start(qp);
	if (qp->verbs.qp.sq.tail != qp->posted && !is_holding(qp))
		begin_hold(qp);
}

void schedule_hurry(struct checked_qp *qp)
{
	schedule_start(qp);
	requests_finish(qp, qp->verbs.qp.sq.done);
}

void schedule_leave(struct checked_qp *qp)
{
	end_hold(qp);
	list_remove(&qp->active);
}

/* A QP has one hold in each list, so starting it leaves the rest of this one as it is. */
void schedule_idle(struct checked_cq *cq)
{
	struct hold *hold, *following;

	list_for_each_safe(hold, following, &cq->holds, member) {
		struct checked_qp *qp = hold->qp;

		if (qp->poster != thread_pointer())
			continue;
		/* With the CQ armed, this may be the last poll before a sleep. */
		if (qp->polls_left && !cq->cq.arming)
			qp->polls_left--;
		else
			schedule_start(qp);
	}
}

bool schedule_start_all(struct checked_cq *cq)
{
	bool held = !list_empty(&cq->holds);
	struct hold *hold, *following;

	list_for_each_safe(hold, following, &cq->holds, member)
		schedule_start(hold->qp);
	return held;
}

void schedule_polled(struct checked_cq *cq, const struct ibv_wc *wc)
{
	struct qp *qp = cq->cq.member.lane->qps[qp_num_index(wc->qp_num)];
	struct checked_qp *checked = to_checked_qp(qp);

	/* It may have been destroyed since the poll let go of the lane. */
	if (qp && qp->send_cq == &cq->cq && !list_empty(&checked->active))
		requests_finish(checked, qp->sq.freed);
}

static void tick(struct lane *lane, struct timer *timer)
{
	struct checked_cq *cq = container_of(timer, struct checked_cq, tick);
	struct checked_qp *qp, *following;
	uint64_t now = clock_now();

	if (list_empty(&cq->active_qps)) {
		copies_free_spares(&cq->spares);
		return;
	}
	list_for_each_safe(qp, following, &cq->active_qps, active) {
		/* A poll has had a whole tick to come first. */
		requests_finish(qp, qp->done_at_tick);
		qp->done_at_tick = qp->verbs.qp.sq.done;
		if (is_holding(qp) && now >= qp->held_until) {
			++*expired_holds(qp);
			schedule_start(qp);
		}
		if (qp->finished == qp->posted)
			list_remove(&qp->active);
	}
	timer_start(lane, timer, TICK);
}

void schedule_init_cq(struct checked_cq *cq)
{
	list_init(&cq->active_qps);
	list_init(&cq->holds);
	timer_init(&cq->tick, tick);
}

void schedule_init_qp(struct checked_qp *qp)
{
	list_init(&qp->active);
	for (size_t i = 0; i < ARRAY_SIZE(qp->holds); i++) {
		list_init(&qp->holds[i].member);
		qp->holds[i].qp = qp;
	}
}
