// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>

#include "providers/soft/os/progress.h"
#include "providers/soft/transport/complete.h"
#include "providers/soft/transport/intercept.h"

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

bool requester_resolve(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		       struct iov_list *iovs)
{
	uint32_t access = opcode_in(wqe->opcode, FETCH_OPCODES) ? IBV_ACCESS_LOCAL_WRITE : 0;
	const struct ibv_sge *bad;

	if (wqe->flags & IBV_SEND_INLINE) {
		iovs->iov[0] = (struct iovec){ (char *)wqe->sges + offset, length };
		iovs->count = !!length;
		iovs->on_demand = false;
		return true;
	}
	bad = sg_list_resolve(iovs, qp->lane, qp->pd, access, wqe->sges, offset, length);
	if (unlikely(bad))
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_LOC_PROT_ERR, "sg_list[%td] of %s: %s",
				  bad - wqe->sges,
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
				  key_explain(qp_hca(qp), "lkey", bad->lkey, qp->pd,
					      access | KEY_LOCAL, bad->addr, bad->length)
					  .text);
	return !bad;
}

static COLD bool explain_unmapped(struct qp *qp, const struct send_wqe *wqe)
{
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_LOC_PROT_ERR,
			  "sg_list of %s names memory that is not mapped, or lacks the protection",
			  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode));
	return false;
}

bool requester_gather(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		      void *target)
{
	struct iov_list iovs;

	return requester_resolve(qp, wqe, offset, length, &iovs) &&
	       (iov_list_gather(qp->lane, &iovs, target) || explain_unmapped(qp, wqe));
}

bool requester_scatter(struct qp *qp, const struct send_wqe *wqe, uint32_t offset, uint32_t length,
		       const void *source)
{
	struct iov_list iovs;

	return requester_resolve(qp, wqe, offset, length, &iovs) &&
	       (iov_list_scatter(qp->lane, &iovs, source) || explain_unmapped(qp, wqe));
}

/* Goes back to the oldest request. */
static void requester_rewind(struct qp *qp)
{
	if (qp->link)
		qp->link->ops->forget(qp);
	timer_stop(&qp->requester.timer);
	qp->requester.paused = false;
	qp->requester.offset = qp->requester.copied = 0;
	qp->sq.next = qp->sq.done;
}

static void requester_abandon(struct qp *qp)
{
	requester_rewind(qp);
	qp->requester.losing_ack = false;
	qp->requester.loss = (struct packet_loss){ 0 };
}

void requester_flush(struct qp *qp)
{
	requester_abandon(qp);
	while (qp->sq.done != qp->sq.tail) {
		requester_retire(qp, qp->requester.flush_status ?: IBV_WC_WR_FLUSH_ERR);
		qp->requester.flush_status = 0;
	}
	qp->sq.next = qp->sq.tail;
	qp->requester.draining = false;
}

void requester_reset(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;

	requester_abandon(qp);
	windows_unbind_from_qp(qp_hca(qp), &qp->requester.windows);
	if (sq->freed != sq->reported)
		cq_purge(qp->send_cq, &sq->freed, qp->qpc.number);
	sq->freed = sq->reported = sq->done = sq->next = sq->tail = 0;
	qp->requester.draining = false;
	qp->requester.flush_status = 0;
	retry_reset(&qp->requester.retry);
}

void requester_fail_oldest(struct qp *qp, enum ibv_wc_status status)
{
	qp->requester.flush_status = status;
	if (qp_is_reliable(qp)) {
		qp_fail(qp);
		return;
	}
	qp->qpc.state = IBV_QPS_SQE;
	requester_flush(qp);
}

void requester_fail_next(struct qp *qp, enum ibv_wc_status status)
{
	send_wqe_at(&qp->sq, qp->sq.next)->status = status;
}

void requester_pause(struct qp *qp, uint32_t response, uint64_t delay)
{
	qp->requester.paused = true;
	qp->requester.last_response = response;
	if (delay != NEVER)
		timer_start(qp->lane, &qp->requester.timer, delay);
}

static void retransmit_after(struct qp *qp, uint32_t response, uint32_t offset, uint64_t delay)
{
	struct requester *requester = &qp->requester;

	if (qp->sq.done != qp->sq.next || requester->offset)
		requester->psn = psn_add(send_wqe_at(&qp->sq, qp->sq.done)->psn,
					 offset / mtu_bytes(qp->qpc.mtu));
	if (!requester->draining)
		requester->drain_limit = qp->sq.done + 1;
	requester_rewind(qp);
	requester->offset = offset;
	requester_pause(qp, response, delay);
}

static void take_fatal_nak(struct qp *qp, enum ibv_wc_status status, const char *cause)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
	char target[64] = "";

	if (!opcode_in(wqe->opcode, SEND_OPCODES))
		snprintf(target, sizeof(target), " at remote_addr %#llx with rkey %#x",
			 (unsigned long long)wqe->remote.address, wqe->remote.rkey);
	anyverbs_qp_error(
		&qp->base.ibv, status, "%s refused %s of %u bytes%s: %s", qp_peer_text(qp).text,
		anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode), wqe->length, target, cause);
	requester_fail_oldest(qp, status);
}

void requester_take_nak_at(struct qp *qp, uint32_t response, uint32_t offset)
{
	char cause[96];

	switch (response_code(response)) {
	case RESPONSE_RNR_NAK:
		qp->requester.rnr_waits++;
		if (retry_after_rnr_nak(qp))
			retransmit_after(qp, response, offset,
					 retry_rnr_delay(response_detail(response)));
		break;
	case RESPONSE_NAK_WRONG_MTU:
		snprintf(cause, sizeof(cause), "path_mtu is %s here, but %s there",
			 anyverbs_name(ANYVERBS_NAMES_MTU, qp->qpc.mtu),
			 anyverbs_name(ANYVERBS_NAMES_MTU, response_detail(response)));
		take_fatal_nak(qp, IBV_WC_REM_INV_REQ_ERR, cause);
		break;
	case RESPONSE_NAK_NO_SRQ:
		take_fatal_nak(qp, IBV_WC_REM_INV_REQ_ERR,
			       "remote_srqn names no SRQ in an XRC domain that has that QP");
		break;
	case RESPONSE_NAK_INVALID_REQUEST:
		take_fatal_nak(qp, IBV_WC_REM_INV_REQ_ERR,
			       "it is too long for the receive, misaligned, or more than that QP "
			       "allows; that QP's last error says which");
		break;
	case RESPONSE_NAK_REMOTE_ACCESS:
		take_fatal_nak(
			qp, IBV_WC_REM_ACCESS_ERR,
			"the key, range or rights do not fit; that QP's last error says which");
		break;
	case RESPONSE_NAK_REMOTE_OPERATION:
		take_fatal_nak(qp, IBV_WC_REM_OP_ERR,
			       "its own buffer is unusable; that QP's last error says why");
		break;
	default:
		retransmit_after(qp, response, offset, retry_timeout(&qp->requester.retry, 0));
	}
}

void requester_take_nak(struct qp *qp, uint32_t response)
{
	requester_take_nak_at(qp, response, 0);
}

static void requester_timer_expired(struct lane *lane, struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, requester.timer);
	struct requester *requester = &qp->requester;
	uint32_t response = requester->last_response;

	/* Faults belong to the whole context. */
	if (lane->hca->faults && !timer_need_all(lane, timer))
		return;
	requester->paused = requester->loss.waiting = false;
	if (response != RESPONSE_ACK && response_code(response) != RESPONSE_RNR_NAK) {
		if (!retry_after_timeout(qp, retry_cause(response, requester->psn).text))
			return;
		requester->retries++;
	}
	requester_run(qp);
}

void requester_init(struct requester *requester)
{
	timer_init(&requester->timer, requester_timer_expired);
}

void requester_start_draining(struct qp *qp, bool notify)
{
	struct requester *requester = &qp->requester;

	requester->drain_limit =
		qp->sq.next + (requester->offset || requester->copied || requester->paused);
	requester->notify_drained = notify;
	requester->draining = true;
}

static void check_drained(struct qp *qp)
{
	if (qp->sq.done != qp->requester.drain_limit)
		return;
	qp->requester.draining = false;
	if (qp->requester.notify_drained)
		qp_raise_event(qp, IBV_EVENT_SQ_DRAINED);
}

static COLD void report_progress(struct qp *qp)
{
	qp->requester.reporting = progress_mark(
		(qp->qpc.state == IBV_QPS_RTR ? PROGRESS_CONNECTED : 0) |
		(qp->sq.tail ? PROGRESS_POSTED : 0) | (qp->requester.bytes ? PROGRESS_MOVED : 0));
}

static void run_local_operation(struct qp *qp, const struct send_wqe *wqe)
{
	bool bind = wqe->opcode == IBV_WR_BIND_MW;
	const char *problem =
		bind ? window_bind(qp_hca(qp), qp->pd, qp->qpc.number, &qp->requester.windows,
				   &wqe->bind)
		     : window_invalidate(qp_hca(qp), qp->pd, qp->qpc.number, wqe->immediate);

	if (problem) {
		anyverbs_qp_error(&qp->base.ibv, IBV_WC_MW_BIND_ERR, "%s with rkey %#x: %s",
				  anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
				  bind ? wqe->bind.rkey : wqe->immediate, problem);
		requester_fail_next(qp, IBV_WC_MW_BIND_ERR);
		return;
	}
	requester_advance(qp);
	requester_complete(qp);
}

static bool transmit_datagram(struct qp *qp, struct send_wqe *wqe)
{
	struct link *link = qp_hca(qp)->links[wqe->ud.path.link];

	if (likely(wqe->length <= mtu_bytes(qp->qpc.mtu)))
		return link->ops->transmit(link, qp, wqe);
	anyverbs_qp_error(&qp->base.ibv, IBV_WC_LOC_LEN_ERR,
			  "a datagram of %u bytes exceeds the port's active_mtu of %u", wqe->length,
			  mtu_bytes(qp->qpc.mtu));
	requester_fail_next(qp, IBV_WC_LOC_LEN_ERR);
	return true;
}

/* Works on the request at sq.next. Returns whether to go on. */
static bool requester_step(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;
	struct send_wqe *wqe = send_wqe_at(sq, sq->next);
	bool local = opcode_in(wqe->opcode, LOCAL_OPCODES);

	if (unlikely(wqe->status || local || wqe->flags & IBV_SEND_FENCE) && sq->done != sq->next)
		return false;
	if (unlikely(qp_hca(qp)->faults)) {
		enum interception outcome = faults_intercept(qp, wqe);

		if (outcome != REQUEST_PASSES)
			return outcome == REQUEST_TAKEN;
	}
	if (unlikely(wqe->status))
		requester_fail_oldest(qp, wqe->status);
	else if (unlikely(local))
		run_local_operation(qp, wqe);
	else if (qp->type == IBV_QPT_UD)
		return transmit_datagram(qp, wqe);
	else
		return qp->link->ops->transmit(qp->link, qp, wqe);
	return true;
}

static ALWAYS_INLINE void transmit_requests(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;

	while (sq->next != sq->tail) {
		if (unlikely(qp->qpc.state != IBV_QPS_RTS)) {
			if (qp->qpc.state != IBV_QPS_SQD)
				requester_flush(qp);
			if (qp->qpc.state != IBV_QPS_SQD || sq->next == qp->requester.drain_limit)
				break;
		}
		if (unlikely(qp->requester.paused)) {
			if (!qp->requester.loss.waiting || !loss_recover(qp))
				break;
		} else if (!requester_step(qp)) {
			break;
		}
	}
}

void requester_run(struct qp *qp)
{
	qp->requester.budget = TRANSMIT_BUDGET;
	do {
		transmit_requests(qp);
		if (likely(!qp->requester.watched))
			return;
	} while (qp->requester.losing_ack && loss_of_ack_begin(qp));
	if (qp->requester.reporting)
		report_progress(qp);
	if (qp->requester.draining)
		check_drained(qp);
}
