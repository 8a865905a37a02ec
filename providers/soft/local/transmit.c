// SPDX-License-Identifier: BSD-2-Clause
/* The requester's end of a ring: filling cells, and reading their answers. */
#include "providers/soft/local/express.h"

/* How long datagrams wait for a peer that takes none, before it stops holding up the others. */
#define DATAGRAM_PATIENCE (500 * MILLISECOND)
#define PREFETCH_DATA_BYTES 1024

/* Finds a cell, and @length bytes unless they fit in it. Returns NULL if the ring is full. */
static struct flight *reserve(struct peer *peer, uint32_t length, uint32_t room)
{
	struct flight *flight = &peer->flights[peer->out.position % RING_CELLS];
	uint32_t start = peer->data_head;

	if (unlikely(cells_in_flight(peer) == RING_CELLS))
		return NULL;
	*flight = (struct flight){ .place = PLACE_CELL, .length = length, .data_end = start };
	if (length <= room)
		return flight;
	/* Starting over keeps a quiet connection in few pages. */
	if (!cells_in_flight(peer))
		start = peer->data_head = peer->data_tail = 0;
	if (start % RING_DATA_BYTES + length > RING_DATA_BYTES)
		start = align_up(start, RING_DATA_BYTES);
	flight->place = start % RING_DATA_BYTES;
	flight->data_end = start + align_up(length, CACHE_LINE);
	return flight->data_end - peer->data_tail <= RING_DATA_BYTES ? flight : NULL;
}

static void commit(struct peer *peer, const struct flight *flight, const struct packet *packet)
{
	struct cell *cell = &peer->out.ring->cells[peer->out.position % RING_CELLS];

	peer->data_head = flight->data_end;

	cell->place = flight->place;
	cell->packet = *packet;
	cell_stamp(peer, cell);
	cell_announce(peer);
}

/* In a stream of messages of @length, own the lines of a later one by the time that it comes. */
static void prefetch_data(const struct peer *peer, uint32_t length)
{
	uint32_t end = peer->data_head + PREFETCH_DATA_BYTES;

	for (uint32_t at = end - min(length, PREFETCH_DATA_BYTES); at != end;
	     at += min(end - at, CACHE_LINE))
		__builtin_prefetch(peer->out.ring->data + at % RING_DATA_BYTES, 1);
}

bool express_send_long(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct peer *peer = qp->peer;
	const struct flight *flight;
	const void *source;

	if (!is_express_send(qp, wr) || wr->sg_list->length > PIECE_BYTES)
		return false;
	source = express_source(qp, wr);
	flight = source ? reserve(peer, wr->sg_list->length, cell_room(true)) : NULL;
	if (!flight || flight->place == PLACE_CELL)
		return false;
	copy_outward(qp->node, peer->out.ring->data + flight->place, source, flight->length);
	peer->data_head = flight->data_end;
	express_commit(qp, wr, source, false, flight->place);
	if (cells_in_flight(peer) > 1)
		prefetch_data(peer, flight->length);
	return true;
}

static bool wait_for_room(struct qp *qp, struct peer *peer)
{
	if (list_empty(&qp->blocked))
		list_append(&peer->blocked, &qp->blocked);
	return false;
}

static struct packet packet_of(const struct qp *qp, const struct send_wqe *wqe, uint32_t target)
{
	return (struct packet){
		.opcode = wqe->opcode,
		.flags = wqe->flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0,
		.transport = qp->type,
		.mtu = qp->mtu,
		.target = index_of(target),
		.source = index_of(qp->number),
		.psn = qp->sq.psn,
		.srq = qp->type == IBV_QPT_XRC_SEND ? index_of(wqe->remote.srq_num) : 0,
		.immediate = wqe->immediate,
	};
}

bool datagram_send(struct qp *qp, struct send_wqe *wqe, uint32_t number, bool may_wait)
{
	struct packet packet = packet_of(qp, wqe, wqe->datagram.qp_num);
	const struct path *path = &wqe->datagram.path;
	struct peer *peer = peer_reach(qp->node, number);
	struct flight *flight;
	struct span span;
	uint8_t *payload;

	packet.length = GRH_BYTES + wqe->length;
	flight = peer ? reserve(peer, packet.length, 0) : NULL;
	if (unlikely(!flight) && peer && may_wait && !peer->dropping) {
		if (list_empty(&peer->full.node))
			timer_start(qp->node, &peer->full, DATAGRAM_PATIENCE);
		return wait_for_room(qp, peer);
	}
	if (unlikely(!flight)) {
		if (!send_resolve(qp, wqe, 0, wqe->length, &span))
			send_fail(qp, IBV_WC_LOC_PROT_ERR);
		return true;
	}
	payload = peer->out.ring->data + flight->place;
	grh_build(payload, &qp->node->port.gids[path->sgid_index].value, path, wqe->length);
	if (unlikely(!send_gather(qp, wqe, 0, wqe->length, payload + GRH_BYTES))) {
		send_fail(qp, IBV_WC_LOC_PROT_ERR);
		return true;
	}
	packet.flags |= PACKET_WHOLE | (gid_is_multicast(&path->gid) ? PACKET_MULTICAST : 0);
	packet.datagram.qkey = datagram_qkey(qp, wqe);
	memcpy(packet.datagram.group, &path->gid, sizeof(path->gid));
	commit(peer, flight, &packet);
	return true;
}

static bool transmit_datagram(struct qp *qp, struct send_wqe *wqe)
{
	if (unlikely(gid_is_multicast(&wqe->datagram.path.gid)))
		multicast_send(qp, wqe);
	else if (!datagram_send(qp, wqe, node_of(wqe->datagram.qp_num), true))
		return false;
	if (likely(!wqe->status)) {
		qp->sq.psn = (qp->sq.psn + 1) & PSN_MASK;
		send_advance(qp);
		send_complete(qp);
	}
	return true;
}

/* Sends the next piece of a connected QP's request. Returns false if it must wait. */
static bool transmit_piece(struct qp *qp, struct peer *peer, struct send_wqe *wqe)
{
	struct packet packet = packet_of(qp, wqe, qp->dest_qp_num);
	bool send = opcode_in(wqe->opcode, SEND_OPCODES);
	uint32_t offset = qp->sq.offset, left = wqe->length - offset;
	bool last = left <= PIECE_BYTES || wqe->opcode == IBV_WR_FLUSH;
	struct flight *flight;
	void *payload;

	packet.length = wqe->opcode == IBV_WR_FLUSH ? 0 : min(left, PIECE_BYTES);
	packet.flags |= (offset ? 0 : PACKET_FIRST) | (last ? PACKET_LAST : 0);
	flight = reserve(peer, packet.length, cell_room(send));
	if (unlikely(!flight))
		return wait_for_room(qp, peer);
	if (!send) {
		packet.remote.address = wqe->remote.address + offset;
		packet.remote.rkey = wqe->remote.rkey;
		packet.remote.remaining = left;
	}
	payload = flight->place == PLACE_CELL ? cell_payload(&packet, send)
					      : peer->out.ring->data + flight->place;
	if (opcode_in(wqe->opcode, ATOMIC_OPCODES | OPCODE_BIT(ATOMIC_WRITE))) {
		memcpy(payload, wqe->remote.operands, sizeof(wqe->remote.operands));
	} else if (opcode_in(wqe->opcode, SEND_OPCODES | WRITE_OPCODES) &&
		   unlikely(!send_gather(qp, wqe, offset, packet.length, payload))) {
		send_fail(qp, IBV_WC_LOC_PROT_ERR);
		return true;
	}
	flight->qp = is_reliable(qp) ? qp : NULL;
	flight->offset = offset;
	flight->last = last;
	flight->fetch = opcode_in(wqe->opcode, FETCH_OPCODES);
	commit(peer, flight, &packet);

	if (!offset)
		wqe->psn = qp->sq.psn;
	qp->sq.psn = psn_after(qp->sq.psn, packet.length, qp->mtu);
	qp->sq.offset += packet.length;
	qp->last_cell = peer->out.position;
	if (!last)
		return true;
	send_advance(qp);
	if (!is_reliable(qp))
		send_complete(qp);
	if (qp->type == IBV_QPT_RC && qp->state == IBV_QPS_RTS && !qp->express_out) {
		packet.opcode = IBV_WR_SEND;
		packet.flags = PACKET_WHOLE;
		qp->express_out = packet_heading(&packet);
	}
	/* The target of a plain write has no reason to poll. */
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		doorbell_ring(&peer->out, atomic_load(&peer->out.ring->responder_call));
	return true;
}

static COLD bool transmit_to_nobody(struct qp *qp, struct send_wqe *wqe)
{
	struct span span;

	if (opcode_in(wqe->opcode, SEND_OPCODES | WRITE_OPCODES) &&
	    !send_resolve(qp, wqe, 0, wqe->length, &span)) {
		send_fail(qp, IBV_WC_LOC_PROT_ERR);
	} else if (!is_reliable(qp)) {
		send_advance(qp);
		send_complete(qp);
	} else if (qp->peer_gone == VERDICT_NO_PROCESS) {
		/* The reason was left when the peer died. */
		send_fail(qp, IBV_WC_RETRY_EXC_ERR);
	} else {
		send_refused(qp, qp->peer_gone ?: VERDICT_NO_PROCESS);
	}
	return true;
}

static bool transmit(struct qp *qp, struct send_wqe *wqe)
{
	uint32_t number = node_of(qp->dest_qp_num);
	struct peer *peer = qp->peer;

	if (qp->type == IBV_QPT_UD)
		return transmit_datagram(qp, wqe);
	if (unlikely(qp->type == IBV_QPT_XRC_SEND)) {
		number = node_of(wqe->remote.srq_num);
		/* Two rings have no order between them, so one must drain first. */
		if (peer && peer->number != number && qp->sq.done != qp->sq.next)
			return false;
		if (peer && peer->number != number)
			peer = qp->peer = NULL;
	}
	if (unlikely(!peer || !peer->out.ring)) {
		peer = qp->peer_gone ? NULL : peer_reach(qp->node, number);
		if (!peer)
			return transmit_to_nobody(qp, wqe);
		qp->peer = peer;
	}
	switch (opcode_in(wqe->opcode, SEND_OPCODES) ? DIRECT_NO : direct_transmit(qp, wqe)) {
	case DIRECT_DONE:
		send_advance(qp);
		send_complete(qp);
		return true;
	case DIRECT_LATER:
		doorbell_ring(&peer->out, atomic_load(&peer->out.ring->responder_call));
		return wait_for_room(qp, peer);
	default:
		return transmit_piece(qp, peer, wqe);
	}
}

static NOINLINE void read_answer(struct peer *peer, const struct flight *flight, struct cell *cell)
{
	struct qp *qp = flight->qp;

	if (cell->place == PLACE_ANSWERED) {
		send_refused(qp, cell->answer ?: VERDICT_LOST);
		return;
	}
	if (flight->fetch &&
	    !send_scatter(qp, send_wqe_at(&qp->sq, qp->sq.done), flight->offset, flight->length,
			  flight->place == PLACE_CELL ? cell_payload(&cell->packet, false)
						      : peer->out.ring->data + flight->place)) {
		send_fail_oldest(qp, IBV_WC_LOC_PROT_ERR);
		return;
	}
	if (flight->last) {
		send_complete(qp);
		send_resume(qp);
	}
}

void peer_retire(struct peer *peer, uint32_t taken)
{
	struct cell *cells = peer->out.ring->cells;

	for (uint32_t position = peer->retired; position != taken; peer->retired = ++position) {
		const struct flight *flight = &peer->flights[position % RING_CELLS];
		struct cell *cell = &cells[position % RING_CELLS];
		struct qp *qp = flight->qp;

		/* The cell stays ours meanwhile, though a completion may make the QP send more. */
		if (qp && likely(flight->last && !flight->fetch && cell->place != PLACE_ANSWERED)) {
			send_complete(qp);
			send_resume(qp);
		} else if (qp) {
			read_answer(peer, flight, cell);
		}
		peer->data_tail = flight->data_end;
	}
	peer->waited = 0;
	peer->active = true;
	if (unlikely(!list_empty(&peer->blocked) || peer->dropping))
		peer_unblock(peer);
}

bool peer_collect(struct peer *peer)
{
	uint32_t taken;

	if (!cells_in_flight(peer))
		return false;
	/* Acquire: pairs with the release in receive_from(). */
	taken = atomic_load_explicit(&peer->out.ring->taken, memory_order_acquire);
	/* A reply may have told us of more than this does yet. */
	if (peer->retired - taken <= RING_CELLS)
		return false;
	if (unlikely(taken - peer->retired > cells_in_flight(peer))) {
		peer_break(peer, "claims to have taken cells that were never sent");
		return false;
	}
	peer_retire(peer, taken);
	return true;
}

void peer_unblock(struct peer *peer)
{
	struct qp *qp;

	timer_stop(&peer->full);
	peer->dropping = false;
	/* A QP that fills the ring again goes to the back, and the rest keep their turn. */
	while ((qp = list_first(&peer->blocked, struct qp, blocked))) {
		list_remove(&qp->blocked);
		send_run(qp);
		if (peer->blocked.prev == &qp->blocked)
			break;
	}
}

void peer_overflowed(struct node *node, struct timer *timer)
{
	struct peer *peer = container_of(timer, struct peer, full);
	struct qp *qp, *following;

	if (peer_collect(peer))
		return;
	peer->dropping = true;
	list_for_each_safe(qp, following, &peer->blocked, blocked) {
		if (qp->type != IBV_QPT_UD)
			continue;
		list_remove(&qp->blocked);
		send_run(qp);
	}
}

static int connect_qp(struct qp *qp)
{
	uint32_t number = node_of(qp->dest_qp_num);

	peer_refresh(qp->node, number);
	qp->peer = peer_reach(qp->node, number);
	qp->peer_gone = 0;
	/* As on hardware, a QP may name a peer that is not there. */
	if (!qp->peer && errno != ECONNREFUSED && errno != EAGAIN)
		return fail_system("reach the process of dest_qp_num");
	qp->last_cell = qp->peer ? qp->peer->retired : 0;
	return 0;
}

static void forget(struct qp *qp)
{
	struct peer *peer = qp->peer;

	list_remove(&qp->blocked);
	if (!peer)
		return;
	for (uint32_t i = peer->retired; i != peer->out.position; i++)
		if (peer->flights[i % RING_CELLS].qp == qp)
			peer->flights[i % RING_CELLS].qp = NULL;
}

static void disconnect(struct qp *qp)
{
	qp->peer = NULL;
	qp->peer_gone = 0;
}

const struct link_ops local_link = {
	.connect = connect_qp,
	.transmit = transmit,
	.forget = forget,
	.disconnect = disconnect,
};
