// SPDX-License-Identifier: BSD-2-Clause
/* Cutting requests into packets, for the first time and again. */
#include "providers/soft/abi/check_fetches.h"
#include "providers/soft/hca/infiniband.h"
#include "providers/soft/roce/roce.h"
#include "providers/soft/transport/complete.h"

#define PACKETS_PER_ACK 16
/* What a responder of ours sends in one turn. */
#define MAX_READ_PART (256 << 10)
/* However short a packet is, it takes about this much of a socket's buffer. */
#define MIN_PSN_WEIGHT 1024
/* Of TRANSMIT_BUDGET, for UC and UD: a packet of any size takes about as long as this copy. */
#define UNPACED_PACKET_COST 8192

uint32_t roce_outstanding(const struct roce_qp *state)
{
	return state->requester.running
		       ? psn_distance(state->requester.oldest, state->qp->requester.psn)
		       : 0;
}

uint32_t roce_psns_of(const struct roce_qp *state, const struct send_wqe *wqe)
{
	return wqe->opcode == IBV_WR_FLUSH ? 1 : packets_for(wqe->length, state->requester.mtu);
}

uint32_t roce_psn_weight(const struct roce_qp *state)
{
	return max(mtu_bytes(state->requester.mtu), MIN_PSN_WEIGHT);
}

void roce_update_flow(struct roce_qp *state)
{
	struct roce_requester *out = &state->requester;

	flow_set_in_flight(&out->flow,
			   psn_distance(out->oldest, out->cursor) * roce_psn_weight(state));
}

static struct roce_packet packet_of(const struct send_wqe *wqe, uint32_t psn)
{
	return (struct roce_packet){
		.opcode = wqe->opcode,
		.flags = PACKET_ONLY,
		.psn = psn,
		.immediate = wqe->immediate,
	};
}

static bool fill_payload(struct roce_lane *lane, struct qp *qp, const struct send_wqe *wqe,
			 uint32_t offset, const struct roce_packet *packet, uint8_t *payload)
{
	if (likely(requester_gather(qp, wqe, offset, packet->length, payload)))
		return true;
	tx_remove_last(&lane->tx, packet);
	return false;
}

static uint8_t *add_request(struct roce_qp *state, struct roce_packet *packet)
{
	const struct qp *qp = state->qp;
	/* An XRC request goes to the context of its SRQ. */
	struct route route =
		route_of(qp_hca(qp), &qp->path,
			 qp->type == IBV_QPT_XRC_SEND ? packet->srq_num : qp->qpc.dest_qp_num);

	packet->transport = qp->type;
	packet->qp_num = qp->qpc.dest_qp_num;
	if (state->requester.mtu != qp->qpc.mtu)
		packet->mtu = (packet->mtu & ~MTU_NOT_LOWERED) | state->requester.mtu;
	return tx_add(state->lane, &route, packet);
}

/* The code goes in the BTH's reserved bits, above those of the MTU. */
static void add_fetch_count(const struct qp *qp, struct roce_packet *packet)
{
	if (unlikely(qp_hca(qp)->checked_receive) && opcode_in(packet->opcode, FETCH_OPCODES))
		packet->mtu |= fetch_code_of(packet->immediate & FETCH_COUNT_MASK)
			       << FETCH_CODE_SHIFT;
}

/* Sends @count PSNs of @wqe from @position on. Returns how many, which is fewer for bad memory. */
static uint32_t send_packets(struct roce_qp *state, const struct send_wqe *wqe, uint32_t position,
			     uint32_t count)
{
	uint32_t mtu = mtu_bytes(state->requester.mtu), offset = position * mtu;
	struct roce_packet packet = packet_of(wqe, psn_add(wqe->psn, position));
	bool reliable = qp_is_reliable(state->qp);

	packet.address = wqe->remote.address + offset;
	packet.rkey = wqe->remote.rkey;
	packet.srq_num = wqe->remote.srq_num;
	packet.dma_length = wqe->length - offset;
	packet.ack_request = true;
	if (wqe->opcode == IBV_WR_RDMA_READ) {
		packet.dma_length = min(packet.dma_length, count * mtu);
		packet.mtu = MTU_NOT_LOWERED;
		add_fetch_count(state->qp, &packet);
		add_request(state, &packet);
		return count;
	}
	if (!opcode_in(wqe->opcode, PAYLOAD_OPCODES)) {
		memcpy(packet.operands, wqe->remote.operands, sizeof(packet.operands));
		packet.length = wqe->opcode == IBV_WR_ATOMIC_WRITE ? 8 : 0;
		add_fetch_count(state->qp, &packet);
		memcpy(add_request(state, &packet), packet.operands, packet.length);
		return 1;
	}
	for (uint32_t sent = 0; sent < count; sent++, offset += mtu) {
		packet.length = min(wqe->length - offset, mtu);
		packet.flags = offset ? 0 : PACKET_FIRST;
		if (offset + packet.length == wqe->length)
			packet.flags |= PACKET_LAST;
		if (packet.flags & PACKET_LAST && wqe->flags & IBV_SEND_SOLICITED &&
		    wqe->opcode != IBV_WR_RDMA_WRITE)
			packet.flags |= PACKET_SOLICITED;
		packet.ack_request =
			reliable && (sent + 1 == count || !(packet.psn % PACKETS_PER_ACK));
		if (!fill_payload(state->lane, state->qp, wqe, offset, &packet,
				  add_request(state, &packet)))
			return sent;
		packet.psn = psn_add(packet.psn, 1);
	}
	return count;
}

bool roce_add_datagram(struct roce_lane *lane, struct qp *qp, const struct send_wqe *wqe,
		       uint32_t qp_num)
{
	struct route route = route_of(qp_hca(qp), &wqe->ud.path, qp_num);
	struct roce_packet packet = packet_of(wqe, qp->requester.psn);

	packet.transport = IBV_QPT_UD;
	packet.flags |= wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0;
	packet.qp_num = route.qp_num;
	packet.qkey = qp_send_qkey(qp, wqe);
	packet.source_qp = qp == qp_hca(qp)->gsi_qp ? GSI_QP_NUM : qp->qpc.number;
	packet.length = wqe->length;
	if (unlikely(wqe->ud.path.infiniband)) {
		struct lrh lrh = infiniband_path_lrh(qp_hca(qp), &wqe->ud.path);

		packet.origin = (lrh.source_rank + 1) | (lrh.has_grh ? ORIGIN_HAS_GRH : 0);
		packet.sl = lrh.sl;
		if (gid_is_multicast(&route.ip.destination))
			route.ip.destination = infiniband_group_address(&wqe->ud.path.dgid);
	}
	return fill_payload(lane, qp, wqe, 0, &packet, tx_add(lane, &route, &packet));
}

static bool transmit_datagram(struct roce_lane *lane, struct qp *qp, const struct send_wqe *wqe)
{
	if (!roce_add_datagram(lane, qp, wqe, wqe->ud.qp_num)) {
		requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
		return true;
	}
	qp->requester.psn = psn_add(qp->requester.psn, 1);
	requester_advance(qp);
	requester_complete(qp);
	return requester_spend(qp, UNPACED_PACKET_COST);
}

/* Packets from @psn on have just gone, @again or for the first time. */
static void note_sent(struct roce_qp *state, uint32_t psn, bool again)
{
	struct roce_requester *out = &state->requester;

	out->sent_at = clock_now();
	if (out->timed_at && psn != out->oldest)
		return;
	out->timed_psn = psn;
	out->timed_at = out->sent_at;
	out->timed_twice = again;
	if (psn == out->oldest && !again)
		roce_start_waiting(state, out->sent_at);
}

/* Whether a new message may begin. What changes how it travels waits until nothing else does. */
static bool may_begin(struct roce_qp *state, const struct send_wqe *wqe)
{
	struct roce_requester *out = &state->requester;
	struct qp *qp = state->qp;

	if (unlikely(out->route_narrowed)) {
		if (roce_outstanding(state))
			return false;
		/* After an RNR NAK, the responder may have part of this very message. */
		if (!qp_is_reliable(qp) || qp->requester.psn == out->furthest)
			out->mtu = roce_route_mtu(qp_hca(qp), &qp->path, out->mtu);
		out->route_narrowed = false;
	}
	if (qp->type != IBV_QPT_XRC_SEND || qp_num_context(wqe->remote.srq_num) == out->srq_context)
		return true;
	/* Two sockets have no order between them. */
	if (roce_outstanding(state))
		return false;
	out->srq_context = qp_num_context(wqe->remote.srq_num);
	return true;
}

/* How many of the @wanted PSNs of @wqe the window, and the limit on reads, let go as new ones. */
static uint32_t room_for(struct roce_qp *state, const struct send_wqe *wqe, uint32_t wanted)
{
	struct roce_requester *out = &state->requester;
	uint32_t weight = roce_psn_weight(state), room;
	const struct qp *qp = state->qp;
	bool waited = flow_is_waiting(&out->flow);

	if (!out->running) {
		out->oldest = out->cursor = qp->requester.psn;
		/* After an RNR wait, responses to the earlier try may still come. */
		if (!out->begun)
			out->furthest = out->oldest;
		out->running = out->begun = true;
	}
	if (out->cursor != qp->requester.psn)
		return 0;
	if (opcode_in(wqe->opcode, RESPONSE_OPCODES)) {
		uint32_t most = max(qp->requester.max_rd_atomic, 1);
		/* One part is asked for while another comes, of this peer if there is no other. */
		uint32_t parts = most > 1 && state->lane->peers.active <= 1 ? 2 : 1;
		uint32_t part = min(flow_window(&out->flow) / parts, MAX_READ_PART);

		if (out->reads_sent - out->reads_done >= most)
			return 0;
		wanted = min(wanted, max(part / weight, 1));
	}
	room = flow_room(&out->flow, weight, wanted);
	if (!room && !waited && !roce_outstanding(state))
		roce_start_waiting(state, clock_now());
	return room;
}

static void note_new(struct roce_qp *state, const struct send_wqe *wqe, uint32_t psn)
{
	struct roce_requester *out = &state->requester;

	out->cursor = state->qp->requester.psn;
	if (opcode_in(wqe->opcode, RESPONSE_OPCODES))
		out->read_ends[out->reads_sent++ % MAX_RD_ATOMIC] = out->cursor;
	if (psn_distance(out->oldest, out->furthest) < roce_outstanding(state))
		out->furthest = out->cursor;
	roce_update_flow(state);
	note_sent(state, psn, false);
}

/* As send_packets(), but the first is lost, so that the next draws a sequence NAK. */
static COLD uint32_t leave_gap(struct qp *qp, const struct send_wqe *wqe, uint32_t *count)
{
	qp->requester.loss.gap = false;
	if (wqe->opcode != IBV_WR_RDMA_READ)
		*count = 1;
	return *count;
}

static bool transmit_connected(struct roce_qp *state, struct send_wqe *wqe)
{
	struct qp *qp = state->qp;
	struct requester *requester = &qp->requester;
	bool reliable = qp_is_reliable(qp), go_on = true;
	uint32_t mtu, position, psns;

	if (!requester->offset && !may_begin(state, wqe))
		return false;
	mtu = mtu_bytes(state->requester.mtu);
	psns = roce_psns_of(state, wqe);
	for (position = requester->offset / mtu; position < psns;) {
		uint32_t psn = requester->psn, sent;
		uint32_t count = reliable ? room_for(state, wqe, psns - position) : go_on;

		if (!count)
			return false;
		if (!position)
			wqe->psn = psn;
		sent = unlikely(requester->loss.gap) ? leave_gap(qp, wqe, &count)
						     : send_packets(state, wqe, position, count);
		position += sent;
		requester->offset = position * mtu;
		requester->psn = psn_add(psn, sent);
		if (reliable && sent)
			note_new(state, wqe, psn);
		if (unlikely(sent < count)) {
			requester_fail_next(qp, IBV_WC_LOC_PROT_ERR);
			return true;
		}
		if (!reliable && position < psns)
			go_on = requester_spend(qp, UNPACED_PACKET_COST);
	}
	requester_advance(qp);
	if (reliable)
		return true;
	requester_complete(qp);
	return requester_spend(qp, UNPACED_PACKET_COST);
}

/* Whether requester_run() is sure to bring the next request here at once. */
static bool more_follows(const struct qp *qp)
{
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.next);

	return qp->sq.next != qp->sq.tail && qp->qpc.state == IBV_QPS_RTS &&
	       !qp->requester.paused && !qp_hca(qp)->faults && !wqe->status &&
	       !(wqe->flags & IBV_SEND_FENCE) && !opcode_in(wqe->opcode, LOCAL_OPCODES) &&
	       qp->type != IBV_QPT_UD;
}

bool roce_transmit(struct link *link, struct qp *qp, struct send_wqe *wqe)
{
	struct roce_lane *lane = to_roce(link)->lanes[qp->lane->index];
	struct roce_qp *state = qp->type == IBV_QPT_UD ? NULL : roce_qp(qp);
	uint32_t fragmented = lane->tx.fragmented;
	bool done;

	if (unlikely(lane->tx.full.fd >= 0) && tx_hold_back(lane, qp))
		return false;
	done = state ? transmit_connected(state, wqe) : transmit_datagram(lane, qp, wqe);
	rx_expect(lane);
	if (!done || !more_follows(qp)) {
		if (state)
			roce_add_ack_to_reply(&state->responder);
		tx_flush(lane);
	}
	if (state && unlikely(lane->tx.fragmented != fragmented))
		state->requester.route_narrowed = true;
	return done;
}

/* A repeated read must end no later than the part that it repeats. */
static uint32_t psns_to_end_of_part(const struct roce_requester *out)
{
	uint32_t index = out->reads_done;

	while (psn_distance(out->oldest, out->read_ends[index % MAX_RD_ATOMIC]) <=
	       psn_distance(out->oldest, out->cursor))
		index++;
	return psn_distance(out->cursor, out->read_ends[index % MAX_RD_ATOMIC]);
}

/* Returns false if the QP can send nothing more now. */
static bool retransmit(struct roce_qp *state)
{
	struct roce_requester *out = &state->requester;
	struct qp *qp = state->qp;
	const struct send_wqe *wqe = send_wqe_at(&qp->sq, out->cursor_index);
	uint32_t position = psn_distance(wqe->psn, out->cursor), psn = out->cursor;
	bool read = wqe->opcode == IBV_WR_RDMA_READ;
	uint32_t wanted, count, sent;

	if (position >= roce_psns_of(state, wqe)) {
		out->cursor_index++;
		return true;
	}
	wanted = read ? psns_to_end_of_part(out)
		      : min(roce_psns_of(state, wqe) - position,
			    psn_distance(psn, qp->requester.psn));
	count = flow_room(&out->flow, roce_psn_weight(state), wanted);
	if (!count)
		return false;
	/* Cutting a part again would make more reads than the responder allows. */
	count = read ? wanted : count;
	sent = send_packets(state, wqe, position, count);
	out->cursor = psn_add(psn, sent);
	roce_update_flow(state);
	note_sent(state, psn, true);
	if (sent < count && out->cursor_index == qp->sq.done)
		requester_fail_oldest(qp, IBV_WC_LOC_PROT_ERR);
	return sent == count;
}

void roce_resume(struct roce_qp *state)
{
	const struct roce_requester *out = &state->requester;

	while (out->running && out->cursor != state->qp->requester.psn)
		if (out->only_probes || !retransmit(state))
			return;
	requester_run(state->qp);
}

void roce_probe(struct roce_qp *state)
{
	struct roce_requester *out = &state->requester;
	const struct send_wqe *wqe = send_wqe_at(&state->qp->sq, state->qp->sq.done);

	out->probed = true;
	note_sent(state, out->oldest, true);
	state->qp->requester.retries++;
	if (!send_packets(state, wqe, psn_distance(wqe->psn, out->oldest), 1))
		requester_fail_oldest(state->qp, IBV_WC_LOC_PROT_ERR);
}

void roce_forget(struct qp *qp)
{
	struct roce_requester *out = &roce_qp(qp)->requester;

	timer_stop(&out->timer);
	flow_stop(&out->flow);
	out->running = out->recovering = out->probed = out->only_probes = false;
	out->cursor = out->oldest;
	out->reads_done = out->reads_sent;
	out->timed_at = 0;
}

static void take_turn(struct flow *flow)
{
	roce_resume(container_of(flow, struct roce_qp, requester.flow));
}

void roce_requester_init(struct roce_qp *state, struct roce_peer *peer, enum ibv_mtu mtu)
{
	struct roce_requester *out = &state->requester;

	out->mtu = mtu;
	out->flow.run = take_turn;
	flow_join(&out->flow, peer);
	timer_init(&out->timer, roce_timer_expired);
}

void roce_requester_move(struct roce_qp *state, struct roce_peer *peer)
{
	struct roce_requester *out = &state->requester;

	flow_leave(&out->flow);
	flow_join(&out->flow, peer);
	roce_update_flow(state);
	timer_move(&out->timer, state->qp->lane);
	roce_resume(state);
	tx_flush(state->lane);
}
