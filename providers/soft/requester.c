// SPDX-License-Identifier: BSD-2-Clause
/* The send queue's engine: order, fences, retries and errors, whatever the link. */
#include <stdio.h>

#include "providers/soft/complete.h"
#include "providers/soft/control/faults.h"

#define ENDLESS_RNR_RETRY 7

const uint8_t wc_opcodes[] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	[IBV_WR_FLUSH] = IBV_WC_FLUSH,
	[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
};

bool send_resolve(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		  struct span *span)
{
	uint32_t access = opcode_in(wqe->opcode, FETCH_OPCODES) ? IBV_ACCESS_LOCAL_WRITE : 0;
	const struct ibv_sge *bad;

	if (wqe->flags & IBV_SEND_INLINE) {
		span->pieces[0] = (struct iovec){ (char *)wqe->sges + offset, length };
		span->count = !!length;
		span->fragile = false;
		return true;
	}
	bad = span_resolve(span, qp->node, qp->pd, access, wqe->sges, offset, length);
	if (unlikely(bad))
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_LOC_PROT_ERR, "sg_list[%td] of %s: %s",
				  bad - wqe->sges,
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
				  key_explain(qp->node, "lkey", bad->lkey, qp->pd,
					      access | KEY_LOCAL, bad->addr, bad->length)
					  .text);
	return !bad;
}

static COLD bool explain_fault(struct qp *qp, const struct send_wqe *wqe)
{
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_LOC_PROT_ERR,
			  "sg_list of %s names memory that is not mapped, or lacks the protection",
			  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode));
	return false;
}

bool send_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		 void *target)
{
	struct span span;

	return send_resolve(qp, wqe, offset, length, &span) &&
	       (span_gather(qp->node, &span, target) || explain_fault(qp, wqe));
}

bool send_scatter(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		  const void *source)
{
	struct span span;

	return send_resolve(qp, wqe, offset, length, &span) &&
	       (span_scatter(qp->node, &span, source) || explain_fault(qp, wqe));
}

static void stop_transmitting(struct qp *qp)
{
	if (qp->link)
		qp->link->forget(qp);
	timer_stop(&qp->timer);
	qp->paused = false;
	qp->sq.next = qp->sq.done;
	qp->sq.offset = 0;
}

void send_flush(struct qp *qp)
{
	stop_transmitting(qp);
	while (qp->sq.done != qp->sq.tail) {
		send_retire(qp, qp->unreported ?: IBV_WC_WR_FLUSH_ERR);
		qp->unreported = 0;
	}
	qp->sq.next = qp->sq.tail;
	qp->draining = false;
}

void send_fail_oldest(struct qp *qp, enum ibv_wc_status status)
{
	qp->unreported = status;
	if (is_reliable(qp)) {
		qp_fail(qp);
		return;
	}
	qp->state = IBV_QPS_SQE;
	send_flush(qp);
}

void send_fail(struct qp *qp, enum ibv_wc_status status)
{
	send_wqe_at(&qp->sq, qp->sq.next)->status = status;
}

/* InfiniBand's encoding: 10 us, then two steps to each doubling; 0 is the longest. */
static uint64_t rnr_delay(unsigned int code)
{
	code = code % 32 ?: 32;
	if (code == 1)
		return 10 * MICROSECOND;
	return (code & 1 ? 15 : 10) * MICROSECOND << code / 2;
}

static struct anyverbs_text peer_text(const struct qp *qp)
{
	struct anyverbs_text text;

	snprintf(text.text, sizeof(text.text), "QP %u at %.64s", qp->dest_qp_num,
		 anyverbs_gid_text(&qp->path.gid).text);
	return text;
}

static struct anyverbs_text silence_text(const struct qp *qp, uint32_t answer)
{
	static const char *const causes[] = {
		[VERDICT_NO_QP] = "that QP is gone, or never existed",
		[VERDICT_OTHER_PEER] = "that QP has another type, or another dest_qp_num than ours",
		[VERDICT_PORT_DOWN] = "the port is down",
		[VERDICT_LOST] = "nothing came back, and the cause is not known",
		[VERDICT_NO_PROCESS] = "that QP is gone: no process on this host has its number",
		[VERDICT_CLOSED] = "that QP is gone: its process has closed the device or exited",
	};
	enum verdict verdict = verdict_of(answer);
	struct anyverbs_text text;

	if (verdict == VERDICT_WRONG_STATE)
		snprintf(text.text, sizeof(text.text), "that QP is in %s",
			 anyverbs_name(ANYVERBS_NAMES_QP_STATE, detail_of(answer)));
	else if (verdict == VERDICT_WRONG_PSN)
		snprintf(text.text, sizeof(text.text),
			 "it expects PSN %u and got %u; its rq_psn must equal our sq_psn",
			 detail_of(answer), qp->sq.psn);
	else
		snprintf(text.text, sizeof(text.text), "%s",
			 verdict < ARRAY_SIZE(causes) && causes[verdict] ? causes[verdict]
									 : causes[VERDICT_LOST]);
	return text;
}

/* Goes back to the oldest request, and waits. */
static void pause_sending(struct qp *qp, uint32_t answer, uint64_t delay)
{
	if (qp->sq.done != qp->sq.next || qp->sq.offset)
		qp->sq.psn = send_wqe_at(&qp->sq, qp->sq.done)->psn;
	if (!qp->draining)
		qp->sq.started = qp->sq.done + 1;
	stop_transmitting(qp);
	qp->paused = true;
	qp->last_answer = answer;
	if (delay != NEVER)
		timer_start(qp->node, &qp->timer, delay);
}

static void not_ready(struct qp *qp, uint32_t answer)
{
	qp->counters.rnr_waits++;
	qp->tries = 0;
	if (qp->rnr_retry == ENDLESS_RNR_RETRY || qp->rnr_tries++ < qp->rnr_retry) {
		pause_sending(qp, answer, rnr_delay(detail_of(answer)));
		return;
	}
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_RNR_RETRY_EXC_ERR,
			  "%s had no receive posted in %u attempts; rnr_retry is %u, and 7 would "
			  "wait for ever",
			  peer_text(qp).text, qp->rnr_tries, qp->rnr_retry);
	send_fail_oldest(qp, IBV_WC_RNR_RETRY_EXC_ERR);
}

static void rejected(struct qp *qp, enum ibv_wc_status status, const char *cause)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
	char target[64] = "";

	if (!opcode_in(wqe->opcode, SEND_OPCODES))
		snprintf(target, sizeof(target), " at remote_addr %#llx with rkey %#x",
			 (unsigned long long)wqe->remote.address, wqe->remote.rkey);
	anyverbs_qp_error(&qp->base.ibv, status, "%s refused %s of %u bytes%s: %s",
			  peer_text(qp).text, anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
			  wqe->length, target, cause);
	send_fail_oldest(qp, status);
}

void send_refused(struct qp *qp, uint32_t answer)
{
	char cause[96];

	switch (verdict_of(answer)) {
	case VERDICT_NOT_READY:
		not_ready(qp, answer);
		break;
	case VERDICT_WRONG_MTU:
		snprintf(cause, sizeof(cause), "path_mtu is %s here, but %s there",
			 anyverbs_name(ANYVERBS_NAMES_MTU, qp->mtu),
			 anyverbs_name(ANYVERBS_NAMES_MTU, detail_of(answer)));
		rejected(qp, IBV_WC_REM_INV_REQ_ERR, cause);
		break;
	case VERDICT_NO_SRQ:
		rejected(qp, IBV_WC_REM_INV_REQ_ERR,
			 "remote_srqn names no SRQ in an XRC domain that has that QP");
		break;
	case VERDICT_INVALID_REQUEST:
		rejected(qp, IBV_WC_REM_INV_REQ_ERR,
			 "it is too long for the receive, misaligned, or more than that QP allows; "
			 "that QP's last error says which");
		break;
	case VERDICT_ACCESS_ERROR:
		rejected(qp, IBV_WC_REM_ACCESS_ERR,
			 "the key, range or rights do not fit; that QP's last error says which");
		break;
	case VERDICT_OPERATION_ERROR:
		rejected(qp, IBV_WC_REM_OP_ERR,
			 "its own buffer is unusable; that QP's last error says why");
		break;
	default:
		/* A timeout of 0 waits for ever. */
		pause_sending(qp, answer, qp->timeout ? UINT64_C(4096) << qp->timeout : NEVER);
	}
}

void send_timer_expired(struct node *node, struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, timer);

	qp->paused = false;
	/* VERDICT_DONE stands for an injected delay. */
	if (qp->last_answer != VERDICT_DONE && verdict_of(qp->last_answer) != VERDICT_NOT_READY) {
		if (qp->tries++ >= qp->retry_count) {
			anyverbs_qp_error(&qp->base.ibv, IBV_WC_RETRY_EXC_ERR,
					  "%s did not answer %u attempts (retry_cnt %u, timeout "
					  "%u): %s",
					  peer_text(qp).text, qp->tries, qp->retry_count,
					  qp->timeout, silence_text(qp, qp->last_answer).text);
			send_fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
			return;
		}
		qp->counters.retries++;
	}
	send_run(qp);
}

void send_check_drained(struct qp *qp)
{
	if (!qp->draining || qp->sq.done != qp->sq.started)
		return;
	qp->draining = false;
	if (qp->announce_drain)
		qp_raise(qp, IBV_EVENT_SQ_DRAINED);
}

static void run_local(struct qp *qp, const struct send_wqe *wqe)
{
	bool bind = wqe->opcode == IBV_WR_BIND_MW;
	const char *problem = bind ? mw_bind(qp, wqe) : mw_invalidate(qp, wqe->immediate);
	enum ibv_wc_status status = IBV_WC_MW_BIND_ERR;

	if (problem) {
		anyverbs_qp_error(&qp->base.ibv, status, "%s with rkey %#x: %s",
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
				  bind ? wqe->bind.rkey : wqe->immediate, problem);
		send_fail(qp, status);
		return;
	}
	send_advance(qp);
	send_complete(qp);
}

static bool transmit_datagram(struct qp *qp, struct send_wqe *wqe)
{
	if (likely(wqe->length <= mtu_bytes(qp->mtu)))
		return wqe->datagram.link->transmit(qp, wqe);
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_LOC_LEN_ERR,
			  "a datagram of %u bytes exceeds the port's active_mtu of %u", wqe->length,
			  mtu_bytes(qp->mtu));
	send_fail(qp, IBV_WC_LOC_LEN_ERR);
	return true;
}

/* Returns whether to go on. */
static bool step(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;
	struct send_wqe *wqe = send_wqe_at(sq, sq->next);
	bool local = opcode_in(wqe->opcode, LOCAL_OPCODES);

	if (unlikely(wqe->status || local || wqe->flags & IBV_SEND_FENCE) && sq->done != sq->next)
		return false;
	if (unlikely(qp->node->faults) && !wqe->status && !local) {
		enum interception outcome = faults_intercept(qp, wqe);

		if (outcome != REQUEST_PASSES)
			return outcome == REQUEST_TAKEN;
	}
	if (unlikely(wqe->status))
		send_fail_oldest(qp, wqe->status);
	else if (unlikely(local))
		run_local(qp, wqe);
	else if (qp->type == IBV_QPT_UD)
		return transmit_datagram(qp, wqe);
	else
		return qp->link->transmit(qp, wqe);
	return true;
}

void send_run(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;

	while (sq->next != sq->tail) {
		if (unlikely(qp->state != IBV_QPS_RTS)) {
			if (qp->state != IBV_QPS_SQD)
				send_flush(qp);
			if (qp->state != IBV_QPS_SQD || sq->next == sq->started)
				break;
		}
		if (unlikely(qp->paused) || !step(qp))
			break;
	}
	if (unlikely(qp->draining))
		send_check_drained(qp);
}
