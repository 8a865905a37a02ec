/* SPDX-License-Identifier: BSD-2-Clause */
/* The responder's end of a ring. */
#ifndef SOFT_SHM_RESPONDER_H
#define SOFT_SHM_RESPONDER_H

#include "providers/soft/shm/peer.h"

#define ENTRIES_PER_POLL 32

static ALWAYS_INLINE struct ring_entry *ring_entry_if_filled(const struct peer *peer,
							     uint32_t position)
{
	struct ring_entry *entry = &peer->in.ring->entries[position % RING_ENTRIES];

	OPAQUE(entry);
	/* Acquire: pairs with the release in ring_publish(). */
	return atomic_load_explicit(&entry->sequence, memory_order_acquire) == position + 1 ? entry
											    : NULL;
}

static ALWAYS_INLINE struct ring_entry *ring_arrived(const struct peer *peer)
{
	return ring_entry_if_filled(peer, peer->in.position);
}

/* The peer can change an entry at any time, so each field is read once, and the copy checked. */
#define READ_ONCE(field) (*(volatile __typeof__(field) *)&(field))

/* Returns NULL unless it lies within the ring. */
static ALWAYS_INLINE void *payload_of(const struct peer *peer, struct ring_entry *entry,
				      uint32_t length, bool send)
{
	uint32_t place = READ_ONCE(entry->place);

	if (place == PLACE_INLINE)
		return likely(length <= inline_room(send)) ? inline_payload(&entry->packet, send)
							   : NULL;
	return likely(length <= RING_MAX_PAYLOAD && place <= RING_DATA_BYTES - length)
		       ? peer->in.ring->data + place
		       : NULL;
}

static ALWAYS_INLINE struct packet packet_of_entry(const struct ring_entry *entry)
{
	struct packet packet = entry->packet;

	/* Keeps the compiler from going back to the entry for a field. */
	__asm__ volatile("" : "+m"(packet));
	return packet;
}

/* The QP that @packet is for, if that belongs to this lane and is connected to the peer. */
static ALWAYS_INLINE struct qp *connected_target(const struct peer *peer,
						 const struct packet *packet)
{
	struct qp *qp = peer->lane->qps[qp_num_index(packet->target)];

	if (!qp || qp->lane != peer->lane || qp->link != peer->link ||
	    qp->type != packet->transport || !shm_qp(qp)->peer_met || shm_qp(qp)->peer_gone ||
	    qp->qpc.dest_qp_num != qp_num_of(peer->number, qp_num_index(packet->source)))
		return NULL;
	return qp;
}

/* How many receives can complete with no event of their SRQ's, and with one cq_commit(). */
static ALWAYS_INLINE uint32_t receives_ready(const struct responder *responder)
{
	const struct recv_queue *rq = responder->rq;
	uint32_t posted = rq->tail - rq->head, room = cq_room_for_run(responder->cq);

	return likely(posted > rq->limit) ? min(posted - rq->limit, room) : 0;
}

/* Consumes @entry, and up to @most in all. */
void consume_entries(struct peer *peer, struct ring_entry *entry, uint32_t most);

static ALWAYS_INLINE bool peer_receive(struct peer *peer, uint32_t most)
{
	struct ring_entry *entry = peer->in.ring ? ring_arrived(peer) : NULL;

	if (entry)
		consume_entries(peer, entry, most);
	return entry;
}

/* Consumes its entries and reads its responses. Returns whether there were any. */
bool peer_serve(struct peer *peer);

#endif
