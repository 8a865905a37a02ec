// SPDX-License-Identifier: BSD-2-Clause
/* The responder's end of a ring, and the progress that a poll makes. The ring is not trusted. */
#include "providers/soft/local/xrc.h"
#include "providers/soft/wire/link.h"

/*
 * Reading ring->taken takes that line from the peer, and delays its reply. So while replies come,
 * a poll waits this long for one to bring the count.
 */
#define CYCLES_FOR_A_REPLY 2000
/* By then the peer is not polling, and its service thread should do the work. */
#define POLLS_BEFORE_RINGING 2048
#define CELLS_PER_POLL 32
/*
 * A reader that has caught up with a stream takes each line away while it is being written, and
 * slows both sides. It does better to let some cells gather.
 */
#define CELLS_IN_A_STREAM 64
#define BULK_BYTES 8192 /* a piece this long is worth acknowledging by itself */
#define CYCLES_TO_LET_GATHER MOST_QUIET_CYCLES

static ALWAYS_INLINE struct cell *cell_arrived(const struct peer *peer)
{
	struct cell *cell = &peer->in.ring->cells[peer->in.position % RING_CELLS];

	/* Acquire: pairs with the release in cell_stamp(). */
	return atomic_load_explicit(&cell->stamp, memory_order_acquire) == peer->in.position + 1
		       ? cell
		       : NULL;
}

/* The peer can change a cell at any time, so each field is read once, and that copy is checked. */
#define READ_ONCE(field) (*(volatile __typeof__(field) *)&(field))

/* Returns NULL unless it lies within the ring. */
static ALWAYS_INLINE void *payload_of(const struct peer *peer, struct cell *cell, uint32_t length,
				      bool send)
{
	uint32_t place = READ_ONCE(cell->place);

	if (place == PLACE_CELL)
		return likely(length <= cell_room(send)) ? cell_payload(&cell->packet, send) : NULL;
	return likely(length <= PIECE_BYTES && place <= RING_DATA_BYTES - length)
		       ? peer->in.ring->data + place
		       : NULL;
}

/*
 * A send just like the last, into a receive of one piece. Returns false, having changed nothing,
 * for anything else.
 */
static ALWAYS_INLINE bool express_receive(struct peer *peer, struct cell *cell)
{
	uint32_t psn = READ_ONCE(cell->packet.psn), length = READ_ONCE(cell->packet.length);
	struct qp *qp = peer->node->qps[index_of(READ_ONCE(cell->packet.target))];
	const struct recv_wqe *wqe;
	const struct key *key;
	struct recv_queue *rq;
	const void *payload;
	struct packet like;
	struct ibv_wc *wc;

	if (unlikely(!qp || qp->peer != peer || !qp->express_in ||
		     packet_heading(&cell->packet) != qp->express_in ||
		     psn != atomic_load_explicit(&qp->gate->psn, memory_order_relaxed) ||
		     qp->node->faults || qp->node->capture))
		return false;
	rq = qp->rq;
	wqe = recv_wqe_at(rq, rq->head);
	payload = payload_of(peer, cell, length, true);
	if (unlikely(rq->head == rq->tail || rq->limit || !wqe->num_sge ||
		     length > wqe->sges[0].length || !payload))
		return false;
	key = key_find(peer->node->directory, wqe->sges[0].lkey, rq->pd,
		       IBV_ACCESS_LOCAL_WRITE | KEY_LOCAL | KEY_STEADY, wqe->sges[0].addr, length);
	if (unlikely(!key))
		return false;
	rq->head++;
	qp->counters.received_messages++;
	qp->counters.received_bytes += length;
	if (likely(length <= 32)) {
		atomic_store_explicit(&qp->gate->psn, (psn + 1) & PSN_MASK, memory_order_relaxed);
		copy_small(key_host(key, wqe->sges[0].addr), payload, length);
	} else {
		atomic_store_explicit(&qp->gate->psn, psn_after(psn, length, qp->mtu),
				      memory_order_relaxed);
		copy_inward(key_host(key, wqe->sges[0].addr), payload, length);
	}
	memcpy(&like, &qp->express_in, sizeof(qp->express_in));
	wc = recv_report(qp, wqe->wr_id, IBV_WC_SUCCESS, length);
	if (unlikely(like.opcode == IBV_WR_SEND_WITH_IMM)) {
		wc->wc_flags = IBV_WC_WITH_IMM;
		wc->imm_data = cell->packet.immediate;
	}
	cq_commit(qp->recv_cq, like.flags & PACKET_SOLICITED);
	return true;
}

static uint32_t respond_and_capture(struct qp *qp, const struct packet *packet, uint32_t source,
				    void *payload)
{
	uint32_t answer = respond(qp, packet, source, payload);

	if (unlikely(qp->node->capture))
		capture_local(qp, packet, source, payload, answer);
	return answer;
}

static uint32_t deliver_connected(struct qp *qp, const struct packet *packet, uint32_t source,
				  void *payload)
{
	uint32_t answer = respond_and_capture(qp, packet, source, payload);
	bool simple = !answer && opcode_in(packet->opcode, UD_OPCODES) &&
		      (packet->flags & PACKET_WHOLE) == PACKET_WHOLE && packet->mtu == qp->mtu;

	if (simple)
		qp->express_in = packet_heading(packet);
	else if (qp->arrival.active || qp->arrival.has_wqe)
		qp->express_in = 0;
	return answer;
}

static uint32_t deliver(struct peer *peer, const struct packet *packet, void *payload)
{
	uint32_t source = peer->number << QP_INDEX_BITS | index_of(packet->source);
	struct qp *qp = peer->node->qps[index_of(packet->target)];

	if (packet->flags & PACKET_MULTICAST) {
		multicast_deliver(peer->node, packet, source, payload);
		return VERDICT_DONE;
	}
	if (packet->transport == IBV_QPT_XRC_SEND)
		return xrc_deliver(peer->node, packet, source, payload);
	if (!qp)
		return VERDICT_NO_QP;
	if (qp->state < IBV_QPS_RTR)
		return answer_of(VERDICT_WRONG_STATE, qp->state);
	if (qp->type != packet->transport)
		return VERDICT_OTHER_PEER;
	if (qp->type == IBV_QPT_UD)
		return respond_and_capture(qp, packet, source, payload);
	/* Once its peer has gone, a newcomer with the same number is somebody else. */
	if (qp->link != &local_link || qp->dest_qp_num != source || qp->peer_gone)
		return VERDICT_OTHER_PEER;
	qp->peer = peer;
	return deliver_connected(qp, packet, source, payload);
}

/* Returns false if the cell is nonsense. */
static NOINLINE bool take(struct peer *peer, struct cell *cell)
{
	struct packet packet = cell->packet;
	uint32_t answer;
	void *payload;

	/* Keeps the compiler from going back to the cell for a field. */
	__asm__ volatile("" : "+m"(packet));
	payload = payload_of(peer, cell, packet.length, opcode_in(packet.opcode, SEND_OPCODES));
	if (unlikely(!payload || packet.mtu < IBV_MTU_256 || packet.mtu > IBV_MTU_4096)) {
		peer_break(peer, "wrote a malformed cell into its ring");
		return false;
	}
	answer = deliver(peer, &packet, payload);
	if (answer) {
		cell->answer = answer;
		cell->place = PLACE_ANSWERED;
	}
	return true;
}

/* Takes @cell, and up to @most in all. */
static NOINLINE void receive_from(struct peer *peer, struct cell *cell, uint32_t most)
{
	bool polling = most == CELLS_PER_POLL;
	struct ring *ring = peer->in.ring;

	if (peer->streak_from != peer->out.position) {
		peer->streak_from = peer->out.position;
		peer->streak = peer->in.position;
	}
	if (unlikely(peer->broken))
		return;
	for (;;) {
		uint32_t taken = READ_ONCE(cell->taken);
		bool acknowledges = taken - peer->retired - 1 < cells_in_flight(peer);
		bool bulk = cell->packet.length >= BULK_BYTES;

		if (acknowledges) {
			/* The program is likely to answer. Fetch that line while it thinks. */
			__builtin_prefetch(&peer->out.ring->cells[peer->out.position % RING_CELLS],
					   1);
			peer->early_looks = peer->waited;
			peer->long_replies = cell->place != PLACE_CELL;
			if (peer->long_replies)
				__builtin_prefetch(peer->out.ring->data, 1);
			peer_retire(peer, taken);
			/* In a dialogue nothing follows yet, and looking would cost a cache miss.
			 */
			if (polling && !cells_in_flight(peer))
				most = 1;
		}
		/*
		 * On hardware the acknowledgement is well ahead of the reply, and a program may
		 * post the reply's receive only then. So it gets its turn before we find none.
		 */
		if (unlikely(!express_receive(peer, cell)) &&
		    ((acknowledges && polling) || !take(peer, cell)))
			break;
		peer->in.position++;
		if (!--most)
			break;
		cell = cell_arrived(peer);
		if (!cell) {
			if (!bulk && peer->in.position - peer->streak >= CELLS_IN_A_STREAM)
				peer->quiet_until = cycles_now() + CYCLES_TO_LET_GATHER;
			break;
		}
		/* The requester can refill a piece while we copy the next. */
		if (unlikely(bulk))
			atomic_store_explicit(&ring->taken, peer->in.position,
					      memory_order_release);
	}
	/* Release: pairs with the acquire in peer_collect(). */
	atomic_store_explicit(&ring->taken, peer->in.position, memory_order_release);
	peer->active = true;
	peer->replies = true;
	doorbell_check(&peer->in, &ring->requester_call);
}

static ALWAYS_INLINE bool peer_receive(struct peer *peer, uint32_t most)
{
	struct cell *cell = peer->in.ring ? cell_arrived(peer) : NULL;

	if (cell)
		receive_from(peer, cell, most);
	return cell;
}

bool peer_serve(struct peer *peer)
{
	bool received = peer_receive(peer, RING_CELLS);

	return peer_collect(peer) || received;
}

static ALWAYS_INLINE bool poll_answers(struct peer *peer)
{
	if (!cells_in_flight(peer))
		return false;
	if (!peer->waited++)
		peer->waiting_since = peer->replies ? cycles_now() : 0;
	if (peer->waiting_since &&
	    (peer->waited % 4 || cycles_now() - peer->waiting_since < CYCLES_FOR_A_REPLY))
		return false;
	if (peer_collect(peer)) {
		peer->replies = false;
		return true;
	}
	if (unlikely(peer->waited == POLLS_BEFORE_RINGING))
		doorbell_ring(&peer->out, atomic_load(&peer->out.ring->responder_call));
	return false;
}

static ALWAYS_INLINE bool stays_quiet(struct peer *peer)
{
	/* Unsigned, so that a clock which has jumped back ends the wait too. */
	if (peer->quiet_until - cycles_now() <= MOST_QUIET_CYCLES)
		return true;
	peer->quiet_until = 0;
	/* In a dialogue each payload starts the data area. Fetch it beside its cell. */
	if (peer->long_replies)
		__builtin_prefetch(peer->in.ring->data);
	return false;
}

void local_poll(struct node *node)
{
	struct peer *peer;

	atomic_store_explicit(&node->polls,
			      atomic_load_explicit(&node->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	list_for_each(peer, &node->busy_peers, busy) {
		bool moved;

		if (peer->quiet_until && stays_quiet(peer))
			continue;
		moved = peer_receive(peer, CELLS_PER_POLL);

		moved |= poll_answers(peer);
		if (moved && unlikely(peer->calls & CALL_WANTED) && !node->armed_cqs)
			peer_stop_calls(peer);
	}
	if (unlikely(node->wire_busy))
		wire_poll(node);
}

void local_progress(struct node *node)
{
	struct peer *peer;

	list_for_each(peer, &node->busy_peers, busy)
		peer_serve(peer);
	if (node->wire_busy)
		wire_progress(node);
}
