// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/faults/faults.h"
#include "providers/soft/transport/complete.h"
#include "providers/soft/transport/intercept.h"

/* A request comes by many times, so it keeps its progress in flags that the verbs do not use. */
enum request_progress {
	COUNTED = 0x80,
	STAGE = 0x60,
	STAGE_FRESH = 0x00,
	STAGE_DELAYED = 0x20, /* it has waited, and may yet be lost */
	STAGE_LOST = 0x40,
	STAGE_NOT_LOST = 0x60,
};

/* Flipping a key's top bit keeps its slot, so the result is no other live key. */
#define KEY_TOP_BIT 0x80000000U

#define STATUS_BIT(name) (1U << IBV_WC_##name)

static void set_stage(struct send_wqe *wqe, enum request_progress stage)
{
	wqe->flags = (wqe->flags & ~STAGE) | stage;
}

/* A bit for each status that a device could really end @wqe with. */
static uint32_t possible_statuses(const struct qp *qp, const struct send_wqe *wqe)
{
	uint32_t impossible = 0;

	if (qp->qpc.state == IBV_QPS_ERR)
		return 0;
	if (!qp_is_reliable(qp))
		impossible |= STATUS_BIT(RETRY_EXC_ERR) | STATUS_BIT(REM_INV_REQ_ERR) |
			      STATUS_BIT(REM_OP_ERR) | STATUS_BIT(BAD_RESP_ERR);
	if (!qp_is_reliable(qp) || opcode_in(wqe->opcode, SEND_OPCODES) || !wqe->length)
		impossible |= STATUS_BIT(REM_ACCESS_ERR);
	if (!qp_is_reliable(qp) ||
	    !opcode_in(wqe->opcode, SEND_OPCODES | OPCODE_BIT(RDMA_WRITE_WITH_IMM)))
		impossible |= STATUS_BIT(RNR_RETRY_EXC_ERR);
	return ~impossible;
}

static void fail_request(struct qp *qp, struct send_wqe *wqe, const struct fault *fault)
{
	/* Let the peer refuse it, and get its own event. */
	if (fault->status == IBV_WC_REM_ACCESS_ERR) {
		anyverbs_log(ANYVERBS_LOG_WARN, "%s injects the fault %s, by spoiling rkey %#x",
			     hca_name(qp_hca(qp)), fault->text, wqe->remote.rkey);
		wqe->remote.rkey ^= KEY_TOP_BIT;
		return;
	}
	anyverbs_qp_error(&qp->base.ibv, fault->status, "injected by the fault %s", fault->text);
	requester_fail_next(qp, fault->status);
}

/* All that is posted shares the wait, so that a delay does not become a limit on the rate. */
static enum interception delay_request(struct qp *qp, struct faults *faults)
{
	const struct fault *fault = &faults->active[FAULT_DELAY];
	struct send_queue *sq = &qp->sq;

	if (sq->done != sq->next)
		return REQUEST_WAITS;
	for (uint32_t i = sq->next; i != sq->tail; i++)
		set_stage(send_wqe_at(sq, i), STAGE_DELAYED);
	requester_pause(qp, RESPONSE_ACK,
			fault->value + faults_random(faults, fault->longest - fault->value + 1));
	return REQUEST_WAITS;
}

/* A reliable QP tries again. Another never learns of it. */
static enum interception lose_request(struct qp *qp, struct send_wqe *wqe, enum response_code code)
{
	struct requester *requester = &qp->requester;

	if (qp->sq.done != qp->sq.next)
		return REQUEST_WAITS;
	/* The packets that have left are not lost, and their responses are still wanted. */
	if (qp_is_reliable(qp) && requester->offset) {
		requester_pause(qp, code, retry_timeout(&requester->retry, 0));
		return REQUEST_WAITS;
	}
	if (qp_is_reliable(qp)) {
		set_stage(wqe, STAGE_DELAYED);
		if (code == RESPONSE_LOST)
			loss_begin(qp);
		else
			requester_take_nak(qp, code);
		return REQUEST_TAKEN;
	}
	requester->psn = psn_after(requester->psn, wqe->length - requester->offset, qp->qpc.mtu);
	requester_advance(qp);
	requester_complete(qp);
	return REQUEST_TAKEN;
}

/* Only the port can stop what has begun to leave. Between hosts, the link sees to that. */
static enum interception intercept_rest(struct qp *qp, struct send_wqe *wqe)
{
	return faults_block_port(qp_hca(qp), qp->path.port_num) && !qp->path.link
		       ? lose_request(qp, wqe, RESPONSE_PORT_DOWN)
		       : REQUEST_PASSES;
}

/* Once for each attempt. Between hosts, the link loses ACKs as they come. */
static void draw_losses(struct qp *qp, struct send_wqe *wqe, struct faults *faults)
{
	const struct requester *requester = &qp->requester;
	bool lost = fault_is_active(faults, FAULT_LOSE) &&
		    faults_random(faults, CERTAIN) < faults->active[FAULT_LOSE].value;

	if (!lost && qp_is_reliable(qp) && !qp->path.link && !requester->losing_ack &&
	    faults_draw_loss(faults, FAULT_LOSE_ACK)) {
		lost = requester->loss.executed;
		if (!lost)
			loss_of_ack_expect(qp, wqe);
	}
	set_stage(wqe, lost ? STAGE_LOST : STAGE_NOT_LOST);
}

static enum interception intercept_by_chance(struct qp *qp, struct send_wqe *wqe,
					     struct faults *faults)
{
	bool executed = qp->requester.loss.executed;

	if (fault_is_active(faults, FAULT_LOSE) || fault_is_active(faults, FAULT_LOSE_ACK)) {
		if ((wqe->flags & STAGE) < STAGE_LOST || executed)
			draw_losses(qp, wqe, faults);
		if ((wqe->flags & STAGE) == STAGE_LOST)
			return lose_request(qp, wqe, RESPONSE_LOST);
	}
	if (!executed)
		return REQUEST_PASSES;
	/* The responder acknowledges a duplicate, and does not carry it out again. */
	loss_of_ack_end(qp);
	return REQUEST_TAKEN;
}

enum interception faults_intercept(struct qp *qp, struct send_wqe *wqe)
{
	struct faults *faults = qp_hca(qp)->faults;
	struct fault fault;

	if (qp->requester.losing_ack && qp->sq.next == qp->requester.loss.index + 1)
		return REQUEST_WAITS;
	if (wqe->status || opcode_in(wqe->opcode, LOCAL_OPCODES))
		return REQUEST_PASSES;
	if (qp->requester.offset || qp->requester.copied)
		return intercept_rest(qp, wqe);
	if (!lane_need_all(qp->lane)) {
		requester_pause(qp, RESPONSE_ACK, 0);
		return REQUEST_WAITS;
	}
	if (!(wqe->flags & COUNTED)) {
		wqe->flags |= COUNTED;
		faults_count_request(faults);
		if (faults_fail_request(faults, possible_statuses(qp, wqe), &fault))
			fail_request(qp, wqe, &fault);
		return REQUEST_TAKEN;
	}
	if (faults_block_port(qp_hca(qp), qp->path.port_num))
		return lose_request(qp, wqe, RESPONSE_PORT_DOWN);
	if ((wqe->flags & STAGE) == STAGE_FRESH && fault_is_active(faults, FAULT_DELAY))
		return delay_request(qp, faults);
	return intercept_by_chance(qp, wqe, faults);
}
