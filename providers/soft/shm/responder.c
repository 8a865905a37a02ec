// SPDX-License-Identifier: BSD-2-Clause
/* The ring is not trusted. */
#include "providers/soft/capture/capture.h"
#include "providers/soft/shm/multicast.h"
#include "providers/soft/shm/receive_fast.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/tx_ring.h"
#include "providers/soft/shm/write_batch.h"
#include "providers/soft/shm/write_mapped.h"
#include "providers/soft/transport/xrc.h"

/*
 * A reader that has caught up with a stream takes each line away while it is being written, and
 * slows both sides. It does better to let some entries gather, unless they come one by one: the
 * writer may then be waiting for each.
 */
#define ENTRIES_IN_A_STREAM 64
#define CYCLES_TO_LET_GATHER MAX_QUIET_CYCLES
#define BULK_BYTES 8192 /* a packet this long is worth acknowledging by itself */

static uint32_t receive_and_capture(struct qp *qp, const struct packet *packet, uint32_t source,
				    void *payload)
{
	uint32_t response = responder_receive(&qp->responder, packet, source, payload);

	if (unlikely(qp_hca(qp)->capture))
		capture_as_roce(qp, packet, source, payload, response);
	return response;
}

static uint32_t deliver_to_qp(struct peer *peer, struct qp *qp, const struct packet *packet,
			      uint32_t source, void *payload)
{
	struct shm_qp *state = shm_qp(qp);
	uint32_t response;

	if (qp->qpc.state < IBV_QPS_RTR)
		return response_with(RESPONSE_WRONG_STATE, qp->qpc.state);
	if (qp->type != packet->transport)
		return RESPONSE_OTHER_PEER;
	if (qp->type != IBV_QPT_UD) {
		/* Once its peer has gone, a newcomer with the same number is somebody else. */
		if (qp->link != peer->link || qp->qpc.dest_qp_num != source || state->peer_gone)
			return RESPONSE_OTHER_PEER;
		state->peer_met = true;
	}
	response = receive_and_capture(qp, packet, source, payload);
	receive_fast_update(peer, qp, packet, source, response);
	return response;
}

/* Returns false if the entry is nonsense, or must wait for all lanes. */
static NOINLINE bool receive_slowly(struct peer *peer, struct ring_entry *entry)
{
	struct packet packet = packet_of_entry(entry);
	uint8_t datagram[GRH_BYTES + MAX_DATAGRAM_BYTES];
	struct lane *lane = peer->lane;
	uint32_t response, source;
	struct srq *srq = NULL;
	struct file_buffer buffer;
	struct qp *qp = NULL;
	void *payload;

	payload = payload_of(peer, entry, packet.length, opcode_in(packet.opcode, SEND_OPCODES));
	if (payload && packet.transport == IBV_QPT_UD && !(packet.flags & PACKET_MULTICAST))
		payload = headers_restore(&peer->received_headers, &packet, payload, datagram);
	if (unlikely(!payload || packet.mtu < IBV_MTU_256 || packet.mtu > IBV_MTU_4096)) {
		peer_break(peer, "wrote a malformed entry into its ring");
		return false;
	}
	source = qp_num_of(peer->number, qp_num_index(packet.source));
	if (unlikely(packet.flags & PACKET_MULTICAST))
		return multicast_deliver(peer->shm_lane, &packet, source, payload);
	if (packet.transport == IBV_QPT_XRC_SEND)
		srq = xrc_find_srq(lane->hca, packet.srq);
	else
		qp = lane->qps[qp_num_index(packet.target)];
	lane = qp ? qp->lane : srq ? srq->member.lane : lane;
	if (!lane_need(peer->lane, lane))
		return false;
	/* For as long as the payload is in this ring. */
	buffer = lane->copier.buffer;
	lane->copier.buffer = peer->in_file;
	if (packet.transport == IBV_QPT_XRC_SEND)
		response = srq ? xrc_receive(srq, &packet, source, payload) : RESPONSE_NAK_NO_SRQ;
	else
		response = qp ? deliver_to_qp(peer, qp, &packet, source, payload) : RESPONSE_NO_QP;
	lane->copier.buffer = buffer;
	if (response || unlikely(lane != peer->lane)) {
		entry->response = response ?: lane->index;
		entry->place = response ? PLACE_FAILED : PLACE_REDIRECTED;
		/* Released with the count of consumed entries. */
		atomic_store_explicit(&peer->in.ring->last_response, peer->in.position + 1,
				      memory_order_relaxed);
	}
	return true;
}

/*
 * Returns how many entries it has consumed, from @entry on and at @most. With @may_wait it leaves
 * all that is not quick and sure to succeed.
 */
static NOINLINE uint32_t receive_others(struct peer *peer, struct ring_entry *entry, uint32_t most,
					bool may_wait)
{
	unsigned int opcode = READ_ONCE(entry->packet.opcode);
	bool write = opcode_in(opcode, WRITE_OPCODES);
	uint32_t count = write ? write_mapped_place(peer, entry, most) : 0;

	if (!opcode_in(opcode, SEND_OPCODES | OPCODE_BIT(RDMA_WRITE_WITH_IMM)))
		peer->lane->service.one_sided = true;
	if (count || may_wait)
		return count;
	return (write ? write_batch_place(peer, most) : 0) ?: receive_slowly(peer, entry);
}

NOINLINE void consume_entries(struct peer *peer, struct ring_entry *entry, uint32_t most)
{
	bool polling = most == ENTRIES_PER_POLL;
	struct ring *ring = peer->in.ring;
	uint32_t first = peer->in.position;

	if (peer->stream_out != peer->out.position) {
		peer->stream_out = peer->out.position;
		peer->stream_start = peer->in.position;
	}
	if (unlikely(peer->broken))
		return;
	for (;;) {
		uint32_t consumed = READ_ONCE(entry->consumed), count;
		bool acknowledges = consumed - peer->retired - 1 < entries_in_flight(peer);
		bool bulk = entry->packet.length >= BULK_BYTES;

		if (acknowledges) {
			/* The program is likely to reply. Fetch that line while it thinks. */
			__builtin_prefetch(ring_next_entry(peer), 1);
			peer->early_polls = peer->waited;
			peer->long_replies = entry->place != PLACE_INLINE;
			if (peer->long_replies)
				__builtin_prefetch(peer->out.ring->data, 1);
			peer_retire(peer, consumed);
			/* In a ping-pong nothing follows yet, and to look is a cache miss. */
			if (polling && !entries_in_flight(peer))
				most = 1;
		}
		/*
		 * On hardware the ACK is well ahead of the reply, and a program may post the
		 * reply's receive only then. So it gets its turn before we find none.
		 */
		count = receive_fast(peer, entry, most);
		if (unlikely(!count)) {
			count = receive_others(peer, entry, most, acknowledges && polling);
			if (!count)
				break;
			bulk |= count > 1;
		}
		peer->in.position += count;
		most -= count;
		if (!most)
			break;
		entry = ring_arrived(peer);
		if (!entry) {
			if (!bulk && peer->in.position - first > 1 &&
			    peer->in.position - peer->stream_start >= ENTRIES_IN_A_STREAM)
				peer->quiet_until = cycles_now() + CYCLES_TO_LET_GATHER;
			break;
		}
		/* The requester can refill one packet's room while we copy the next. */
		if (unlikely(bulk))
			atomic_store_explicit(&ring->consumed, peer->in.position,
					      memory_order_release);
	}
	/* Release: pairs with the acquire in peer_collect(). */
	atomic_store_explicit(&ring->consumed, peer->in.position, memory_order_release);
	peer->active = true;
	peer->replies = true;
	doorbell_check(&peer->in, &ring->requester_notify);
}

static void take_stream_offer(struct peer *peer)
{
	uint32_t offer = atomic_load_explicit(&peer->in.ring->stream_offer, memory_order_relaxed);

	if (offer == peer->offer_seen)
		return;
	peer->offer_seen = offer;
	peer->lane->service.stream_offered = true;
}

bool peer_serve(struct peer *peer)
{
	bool received = peer_receive(peer, RING_ENTRIES);

	if (write_batch_is_possible(peer))
		take_stream_offer(peer);
	return peer_collect(peer) || received;
}
