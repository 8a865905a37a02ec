// SPDX-License-Identifier: BSD-2-Clause
/* What ACKs, NAKs and read responses do to the requests that they are for. */
#include "providers/soft/roce/roce.h"
#include "providers/soft/transport/complete.h"

static void take_timing(struct roce_requester *out, uint64_t now)
{
	struct roce_peer *peer = out->flow.peer;

	peer->delivered_at = max(peer->delivered_at, out->timed_at);
	if (!out->timed_twice)
		peer_take_round_trip(peer, now - out->timed_at);
	out->timed_at = 0;
}

/* The next @packets, which are all the oldest request's, have arrived. */
static void take_acked(struct roce_qp *state, uint32_t packets)
{
	struct roce_requester *out = &state->requester;
	struct qp *qp = state->qp;
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
	bool overtakes = psn_distance(out->oldest, out->cursor) <= packets;

	out->oldest = psn_add(out->oldest, packets);
	qp->requester.retry.tries = 0;
	if (psn_distance(wqe->psn, out->oldest) == roce_psns_of(state, wqe)) {
		if (wqe->opcode == IBV_WR_RDMA_READ)
			qp->requester.read_bytes += wqe->length;
		state->lane->rx.has_completed |= !!(wqe->flags & IBV_SEND_SIGNALED);
		requester_complete(qp);
	}
	if (overtakes) {
		out->cursor = out->oldest;
		out->cursor_index = qp->sq.done;
	}
}

/* The oldest packet was at @before. */
static void note_progress(struct roce_qp *state, uint32_t before)
{
	struct roce_requester *out = &state->requester;
	uint32_t packets = psn_distance(before, out->oldest);
	uint64_t now = clock_now();

	if (out->timed_at && psn_distance(before, out->timed_psn) < packets)
		take_timing(out, now);
	peer_take_acked(out->flow.peer, packets * roce_psn_weight(state), now);
	out->recovering = out->only_probes = false;
	out->wrong_psn = 0;
	roce_update_flow(state);
	roce_start_waiting(state, now);
}

/* All before @psn has arrived. Returns false if that shows that a response was lost. */
static bool ack_up_to(struct roce_qp *state, uint32_t psn)
{
	struct roce_requester *out = &state->requester;
	struct qp *qp = state->qp;

	while (out->oldest != psn && roce_outstanding(state)) {
		const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
		uint32_t left = roce_psns_of(state, wqe) - psn_distance(wqe->psn, out->oldest);

		if (opcode_in(wqe->opcode, RESPONSE_OPCODES))
			return false;
		left = min(left, roce_outstanding(state));
		take_acked(state, min(left, psn_distance(out->oldest, psn)));
	}
	return true;
}

/* @packet is the response to the oldest packet. */
static void take_fetched(struct roce_qp *state, const struct roce_packet *packet)
{
	struct roce_requester *out = &state->requester;
	struct qp *qp = state->qp;
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.done);
	uint32_t position = psn_distance(wqe->psn, packet->psn), mtu = mtu_bytes(out->mtu);
	bool atomic = opcode_in(wqe->opcode, ATOMIC_OPCODES);
	uint32_t due = wqe->opcode == IBV_WR_RDMA_READ ? min(wqe->length - position * mtu, mtu) : 0;

	if (!opcode_in(wqe->opcode, RESPONSE_OPCODES) ||
	    atomic != (packet->opcode == OPCODE_ATOMIC_ACK) || packet->length != due) {
		anyverbs_qp_error(
			&qp->base.ibv, IBV_WC_BAD_RESP_ERR,
			"%s answered %s with the wrong kind of packet, or with "
			"%u bytes for %u; is its path_mtu %s too?",
			qp_peer_text(qp).text, anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, wqe->opcode),
			packet->length, due, anyverbs_name(ANYVERBS_NAMES_MTU, qp->qpc.mtu));
		requester_fail_oldest(qp, IBV_WC_BAD_RESP_ERR);
		return;
	}
	if (atomic ? !requester_scatter(qp, wqe, 0, 8, packet->operands)
		   : due && !requester_scatter(qp, wqe, position * mtu, due, packet->payload)) {
		requester_fail_oldest(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	out->reads_done +=
		psn_add(packet->psn, 1) == out->read_ends[out->reads_done % MAX_RD_ATOMIC];
	take_acked(state, 1);
}

static void take_nak(struct roce_qp *state, uint8_t syndrome)
{
	struct qp *qp = state->qp;

	if ((syndrome & AETH_KIND) == AETH_RNR_NAK)
		requester_take_nak(qp, response_with(RESPONSE_RNR_NAK, syndrome & ~AETH_KIND));
	else if (syndrome == AETH_NAK_PSN_SEQUENCE)
		roce_go_back(state);
	else if (syndrome == AETH_NAK_REMOTE_ACCESS)
		requester_take_nak(qp, RESPONSE_NAK_REMOTE_ACCESS);
	else if (syndrome == AETH_NAK_REMOTE_OPERATION)
		requester_take_nak(qp, RESPONSE_NAK_REMOTE_OPERATION);
	else
		requester_take_nak(qp, RESPONSE_NAK_INVALID_REQUEST);
}

/* Returns whether the response is to a packet that is outstanding. */
static bool is_awaited(struct roce_qp *state, const struct roce_packet *packet)
{
	struct roce_requester *out = &state->requester;

	if (!roce_outstanding(state))
		return false;
	if (psn_distance(out->oldest, packet->psn) < psn_distance(out->oldest, out->furthest))
		return true;
	/* An old response, or one to a packet that we never sent. */
	if (packet->syndrome == AETH_NAK_PSN_SEQUENCE && packet->psn != out->furthest)
		out->wrong_psn = response_with(RESPONSE_WRONG_PSN, packet->psn);
	return false;
}

static void take_awaited(struct roce_qp *state, const struct roce_packet *packet)
{
	bool nak = packet->opcode == OPCODE_ACK && packet->syndrome & AETH_KIND;
	bool plain = packet->opcode == OPCODE_ACK && !nak, whole;
	struct roce_requester *out = &state->requester;
	uint32_t before = out->oldest;

	whole = ack_up_to(state, psn_add(packet->psn, plain));
	if (whole && packet->opcode != OPCODE_ACK && roce_outstanding(state))
		take_fetched(state, packet);
	if (out->running && out->oldest != before) {
		note_progress(state, before);
		/* A peer that was only slow would have acknowledged more than the probe. */
		if (out->probed && !nak && packet->flags & PACKET_LAST &&
		    psn_distance(before, out->oldest) == 1)
			whole = out->cursor == out->oldest;
		out->probed = false;
	}
	if (!whole && !out->recovering)
		roce_go_back(state);
	else if (whole && nak && roce_outstanding(state))
		take_nak(state, packet->syndrome);
}

void roce_take_response(struct roce_qp *state, const struct roce_packet *packet)
{
	struct roce_peer *peer = state->requester.flow.peer;

	if (packet->opcode != OPCODE_CNP && is_awaited(state, packet))
		take_awaited(state, packet);
	if (unlikely(packet->opcode == OPCODE_CNP || packet->becn)) {
		peer->congested_at = clock_now();
		peer_take_congestion(peer, false);
	}
}

void roce_finish_responses(struct roce_qp *state)
{
	struct flow *flow = &state->requester.flow;

	if (!flow_is_waiting(flow))
		roce_resume(state);
	peer_run_waiting(flow->peer);
}
