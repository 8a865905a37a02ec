// SPDX-License-Identifier: BSD-2-Clause
/* The responder's end of a ring, and the progress that a poll makes. The ring is not trusted. */
#include "providers/soft/local/xrc.h"

/*
 * Reading ring->taken takes that line from the peer, and delays its reply. So while replies come,
 * a poll waits this long for one to bring the count.
 */
#define POLLS_FOR_A_REPLY 96
/* By then the peer is not polling, and its service thread should do the work. */
#define POLLS_BEFORE_RINGING 2048
#define CELLS_PER_POLL 32

static ALWAYS_INLINE struct cell *cell_arrived(const struct peer *peer)
{
	struct cell *cell = &peer->in.ring->cells[peer->in.position % RING_CELLS];

	/* Acquire: pairs with the release in cell_publish(). */
	return atomic_load_explicit(&cell->stamp, memory_order_acquire) == peer->in.position + 1
		       ? cell
		       : NULL;
}

/* A whole send into a receive of one piece. Returns false, having changed nothing, for the rest. */
static ALWAYS_INLINE bool express_receive(struct qp *qp, const struct packet *packet,
					  const void *payload)
{
	struct recv_queue *rq = qp->rq;
	const struct recv_wqe *wqe = recv_wqe_at(rq, rq->head);
	uint32_t length = packet->length;
	const struct key *key;
	struct ibv_wc *wc;

	if ((packet->opcode != IBV_WR_SEND && packet->opcode != IBV_WR_SEND_WITH_IMM) ||
	    (packet->flags & PACKET_WHOLE) != PACKET_WHOLE || qp->state == IBV_QPS_ERR ||
	    packet->psn != atomic_load_explicit(&qp->gate->psn, memory_order_relaxed) ||
	    packet->mtu != qp->mtu || qp->arrival.active || qp->arrival.has_wqe ||
	    rq->head == rq->tail || rq->limit || qp->node->faults || !wqe->num_sge ||
	    length > wqe->sges[0].length)
		return false;
	key = key_find(qp->node->directory, wqe->sges[0].lkey, rq->pd,
		       IBV_ACCESS_LOCAL_WRITE | KEY_LOCAL | KEY_STEADY, wqe->sges[0].addr, length);
	if (unlikely(!key))
		return false;
	if (length <= 32)
		copy_small(key_host(key, wqe->sges[0].addr), payload, length);
	else
		memcpy(key_host(key, wqe->sges[0].addr), payload, length);
	rq->head++;
	wc = recv_report(qp, wqe->wr_id, IBV_WC_SUCCESS, length);
	if (packet->opcode == IBV_WR_SEND_WITH_IMM) {
		wc->wc_flags = IBV_WC_WITH_IMM;
		wc->imm_data = packet->immediate;
	}
	cq_commit(qp->recv_cq, packet->flags & PACKET_SOLICITED);
	qp->counters.received_messages++;
	qp->counters.received_bytes += length;
	atomic_store_explicit(&qp->gate->psn, psn_after(packet->psn, length, qp->mtu),
			      memory_order_relaxed);
	return true;
}

static NOINLINE uint32_t deliver(struct peer *peer, const struct packet *packet, void *payload)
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
	if (qp->type != IBV_QPT_UD) {
		/* Once its peer has gone, a newcomer with the same number is somebody else. */
		if (qp->link != &local_link || qp->dest_qp_num != source || qp->peer_gone)
			return VERDICT_OTHER_PEER;
		qp->peer = peer;
	}
	return respond(qp, packet, source, payload, true);
}

/* Returns false if the cell is nonsense. */
static ALWAYS_INLINE bool take(struct peer *peer, struct cell *cell)
{
	/* The peer can change the cell at any time, so check and use only a copy. */
	struct packet packet = cell->packet;
	uint32_t place = cell->place, taken = cell->taken, answer;
	struct qp *qp;
	void *payload;
	bool send;

	__asm__ volatile("" : "+m"(packet), "+r"(place), "+r"(taken));
	send = opcode_in(packet.opcode, SEND_OPCODES);
	if (place == PLACE_CELL && likely(packet.length <= cell_room(send)))
		payload = cell_payload(&cell->packet, send);
	else if (likely(packet.length <= PIECE_BYTES &&
			place <= RING_DATA_BYTES - (uint32_t)packet.length))
		payload = peer->in.ring->data + place;
	else
		return false;
	if (taken - peer->retired - 1 < cells_in_flight(peer))
		peer_retire(peer, taken);

	qp = peer->node->qps[index_of(packet.target)];
	if (likely(qp && qp->peer == peer && qp->established &&
		   packet.source == index_of(qp->dest_qp_num) && packet.transport == qp->type &&
		   express_receive(qp, &packet, payload)))
		return true;
	if (unlikely(packet.mtu < IBV_MTU_256 || packet.mtu > IBV_MTU_4096))
		return false;
	answer = deliver(peer, &packet, payload);
	if (answer) {
		cell->answer = answer;
		cell->place = PLACE_ANSWERED;
	}
	return true;
}

bool peer_receive(struct peer *peer, uint32_t most)
{
	struct ring *ring = peer->in.ring;
	struct cell *cell = ring && !peer->broken ? cell_arrived(peer) : NULL;

	if (!cell)
		return false;
	do {
		bool bulk = cell->place != PLACE_CELL;

		if (unlikely(!take(peer, cell))) {
			peer_break(peer, "wrote a malformed cell into its ring");
			break;
		}
		peer->in.position++;
		/* The requester can refill a piece while we copy the next. */
		if (bulk)
			atomic_store_explicit(&ring->taken, peer->in.position,
					      memory_order_release);
	} while (--most && (cell = cell_arrived(peer)));
	/* Release: pairs with the acquire in peer_collect(). */
	atomic_store_explicit(&ring->taken, peer->in.position, memory_order_release);
	peer->active = true;
	peer->patience = POLLS_FOR_A_REPLY;
	doorbell_check(&peer->in, &ring->requester_call);
	return true;
}

bool peer_serve(struct peer *peer)
{
	bool received = peer_receive(peer, RING_CELLS);

	return peer_collect(peer) || received;
}

static ALWAYS_INLINE bool poll_answers(struct peer *peer)
{
	if (!cells_in_flight(peer) || ++peer->waited <= peer->patience)
		return false;
	if (peer_collect(peer)) {
		peer->patience = 0;
		return true;
	}
	if (unlikely(peer->waited == POLLS_BEFORE_RINGING))
		doorbell_ring(&peer->out, atomic_load(&peer->out.ring->responder_call));
	return false;
}

void local_poll(struct node *node)
{
	struct peer *peer;

	atomic_store_explicit(&node->polls,
			      atomic_load_explicit(&node->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	list_for_each(peer, &node->busy_peers, busy) {
		bool moved =
			peer->in.ring && cell_arrived(peer) && peer_receive(peer, CELLS_PER_POLL);

		moved |= poll_answers(peer);
		if (moved && unlikely(peer->calls & CALL_WANTED) && !node->armed_cqs)
			peer_stop_calls(peer);
	}
}

void local_progress(struct node *node)
{
	struct peer *peer;

	list_for_each(peer, &node->busy_peers, busy)
		peer_serve(peer);
}
