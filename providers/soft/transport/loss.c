// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/faults/faults.h"
#include "providers/soft/transport/complete.h"

/* What a window lets go of a message before any response. */
#define MAX_PACKETS_BEHIND 64

void loss_begin(struct qp *qp)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.next);
	struct packet_loss *loss = &qp->requester.loss;

	requester_take_nak(qp, RESPONSE_LOST);
	loss->waiting = true;
	loss->tried = qp->sq.next + 1;
	loss->packets = 0;
	if (!loss->executed && opcode_in(wqe->opcode, PAYLOAD_OPCODES))
		loss->packets = min(packets_for(wqe->length, qp->qpc.mtu) - 1, MAX_PACKETS_BEHIND);
}

/* Returns false if there is no further packet that could leave now. */
static bool take_later_packet(struct qp *qp)
{
	struct packet_loss *loss = &qp->requester.loss;
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, loss->tried);

	if (loss->packets) {
		loss->packets--;
		return true;
	}
	if (loss->tried == qp->sq.tail || qp->qpc.state != IBV_QPS_RTS || wqe->status ||
	    wqe->flags & IBV_SEND_FENCE || opcode_in(wqe->opcode, LOCAL_OPCODES))
		return false;
	loss->tried++;
	return true;
}

static bool is_answered(struct hca *hca)
{
	return !faults_block_traffic(hca) && !faults_lose(hca, FAULT_LOSE) &&
	       !faults_lose(hca, FAULT_LOSE_ACK);
}

static void end_pause(struct requester *requester)
{
	timer_stop(&requester->timer);
	requester->paused = requester->loss.waiting = false;
}

bool loss_recover(struct qp *qp)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.next);
	struct requester *requester = &qp->requester;

	do {
		if (!take_later_packet(qp))
			return false;
	} while (!is_answered(qp_hca(qp)));
	end_pause(requester);
	/* No ACK stands for the data of a read or an atomic, so those are asked for again. */
	if (requester->loss.executed && !opcode_in(wqe->opcode, FETCH_OPCODES)) {
		loss_of_ack_end(qp);
	} else if (retry_after_timeout(qp, "each was lost, by the fault lose or lose-ack")) {
		/* Between hosts the NAK is still to come, and the link counts it. */
		requester->loss.gap = qp->path.link;
		requester->retries += !requester->loss.gap;
	}
	return true;
}

/* Links complete requests inline, and must not pay for a test. So this one completes unseen. */
void loss_of_ack_expect(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *requester = &qp->requester;

	requester->losing_ack = true;
	requester->loss.index = qp->sq.next;
	requester->loss.signalled = wqe->flags & IBV_SEND_SIGNALED;
	wqe->flags &= ~IBV_SEND_SIGNALED;
}

static struct send_wqe *stop_expecting(struct qp *qp)
{
	struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->requester.loss.index);

	qp->requester.losing_ack = false;
	wqe->flags |= qp->requester.loss.signalled ? IBV_SEND_SIGNALED : 0;
	return wqe;
}

bool loss_of_ack_begin(struct qp *qp)
{
	struct requester *requester = &qp->requester;

	if (qp->sq.done != requester->loss.index + 1)
		return false;
	requester->messages--;
	requester->bytes -= stop_expecting(qp)->length;
	qp->sq.next = --qp->sq.done;
	requester->loss.executed = true;
	loss_begin(qp);
	return true;
}

void loss_of_ack_end(struct qp *qp)
{
	qp->requester.loss.executed = false;
	requester_advance(qp);
	requester_complete(qp);
}

void loss_cancel(struct qp *qp)
{
	if (qp->requester.losing_ack)
		stop_expecting(qp);
	if (!qp->requester.loss.executed)
		return;
	end_pause(&qp->requester);
	loss_of_ack_end(qp);
	requester_run(qp);
}
