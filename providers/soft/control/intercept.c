// SPDX-License-Identifier: BSD-2-Clause
/* What faults do to a request on its way out, whatever the link. */
#include "providers/soft/complete.h"
#include "providers/soft/control/faults.h"

/* A request comes by many times, so it keeps its progress in flags that the verbs do not use. */
enum progress {
	COUNTED = 0x80,
	STAGE = 0x60,
	STAGE_FRESH = 0x00,
	STAGE_DELAYED = 0x20, /* it has waited, and may yet be lost */
	STAGE_LOST = 0x40,
	STAGE_SPARED = 0x60,
};

/* Flipping a key's top bit keeps its slot, so the result is no other live key. */
#define KEY_SPOILER 0x80000000U

static void set_stage(struct send_wqe *wqe, enum progress stage)
{
	wqe->flags = (wqe->flags & ~STAGE) | stage;
}

/* SplitMix64, so that a seed gives the same run on every machine. */
static uint64_t draw_below(struct faults *faults, uint64_t bound)
{
	uint64_t value = faults->random += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return (value ^ value >> 31) % bound;
}

static void doom_request(struct qp *qp, struct send_wqe *wqe, const struct fault *doom)
{
	/* Let the peer refuse it, and get its own event. */
	if (doom->status == IBV_WC_REM_ACCESS_ERR) {
		anyverbs_log(ANYVERBS_LOG_WARN, "soft0 injects the fault %s, by spoiling rkey %#x",
			     doom->text, wqe->remote.rkey);
		wqe->remote.rkey ^= KEY_SPOILER;
		return;
	}
	anyverbs_qp_error(&qp->base.ibv, doom->status, "injected by the fault %s", doom->text);
	send_fail(qp, doom->status);
}

/* All that is posted shares the wait, so that a delay does not become a limit on the rate. */
static enum interception delay(struct qp *qp, struct faults *faults)
{
	const struct fault *fault = &faults->standing[FAULT_DELAY];
	struct send_queue *sq = &qp->sq;

	if (sq->done != sq->next)
		return REQUEST_WAITS;
	for (uint32_t i = sq->next; i != sq->tail; i++)
		set_stage(send_wqe_at(sq, i), STAGE_DELAYED);
	qp->paused = true;
	qp->last_answer = VERDICT_DONE;
	timer_start(qp->node, &qp->timer,
		    fault->value + draw_below(faults, fault->longest - fault->value + 1));
	return REQUEST_WAITS;
}

/* A reliable QP waits out its timeout and tries again. Another never learns of it. */
static enum interception lose(struct qp *qp, struct send_wqe *wqe, enum verdict verdict)
{
	if (qp->sq.done != qp->sq.next)
		return REQUEST_WAITS;
	if (is_reliable(qp)) {
		set_stage(wqe, STAGE_DELAYED);
		send_refused(qp, verdict);
		return REQUEST_WAITS;
	}
	qp->sq.psn = psn_after(qp->sq.psn, wqe->length, qp->mtu);
	send_advance(qp);
	send_complete(qp);
	return REQUEST_TAKEN;
}

enum interception faults_intercept(struct qp *qp, struct send_wqe *wqe)
{
	struct faults *faults = qp->node->faults;
	struct fault doom;

	/* What has begun to leave is past harm. */
	if (qp->sq.offset)
		return REQUEST_PASSES;
	if (!(wqe->flags & COUNTED)) {
		wqe->flags |= COUNTED;
		if (faults_count_request(qp, wqe, &doom))
			doom_request(qp, wqe, &doom);
		return REQUEST_TAKEN;
	}
	if (faults_cut_port(qp->node))
		return lose(qp, wqe, VERDICT_PORT_DOWN);
	if ((wqe->flags & STAGE) == STAGE_FRESH && fault_stands(faults, FAULT_DELAY))
		return delay(qp, faults);
	if (!fault_stands(faults, FAULT_LOSE))
		return REQUEST_PASSES;
	if ((wqe->flags & STAGE) < STAGE_LOST)
		set_stage(wqe, draw_below(faults, CERTAIN) < faults->standing[FAULT_LOSE].value
				       ? STAGE_LOST
				       : STAGE_SPARED);
	return (wqe->flags & STAGE) == STAGE_LOST ? lose(qp, wqe, VERDICT_LOST) : REQUEST_PASSES;
}
