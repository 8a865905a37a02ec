/* SPDX-License-Identifier: BSD-2-Clause */
/* Filling the entries of a peer's ring. */
#ifndef SOFT_SHM_TX_RING_H
#define SOFT_SHM_TX_RING_H

#include "providers/soft/shm/doorbell.h"

/* The longest that polls leave a ring alone. */
#define MAX_QUIET_CYCLES 1500
#define QUIET_STEP 4
/* Four steps up for a near miss and one down otherwise: four first polls in five succeed. */
#define QUIET_RISE 4
#define NEAR_MISS_POLLS 32
/* Entries ahead of the one being filled, to own by the time that they are needed. */
#define PREFETCH_ENTRIES 12

static ALWAYS_INLINE struct ring_entry *ring_next_entry(const struct peer *peer)
{
	struct ring_entry *entry = &peer->out.ring->entries[peer->out.position % RING_ENTRIES];

	OPAQUE(entry);
	return entry;
}

/* Finds an entry, and @length bytes unless that is within @room. NULL if the ring is full. */
static inline struct tx_entry *ring_reserve(struct peer *peer, uint32_t length, uint32_t room)
{
	struct tx_entry *tx = &peer->tx[peer->out.position % RING_ENTRIES];
	uint32_t start = peer->data_head;

	if (unlikely(entries_in_flight(peer) == RING_ENTRIES))
		return NULL;
	*tx = (struct tx_entry){ .place = PLACE_INLINE, .length = length, .data_end = start };
	if (length <= room)
		return tx;
	/* Starting over keeps a quiet connection in few pages. */
	if (!entries_in_flight(peer))
		start = peer->data_head = peer->data_tail = 0;
	if (start % RING_DATA_BYTES + length > RING_DATA_BYTES)
		start = align_up(start, RING_DATA_BYTES);
	tx->place = start % RING_DATA_BYTES;
	tx->data_end = start + align_up(length, CACHE_LINE);
	return tx->data_end - peer->data_tail <= RING_DATA_BYTES ? tx : NULL;
}

/* Hands over the next entry, whose packet and place are filled. */
static ALWAYS_INLINE void ring_publish(struct peer *peer, struct ring_entry *entry)
{
	uint32_t sequence = peer->out.position + 1;

	entry->consumed = peer->in.position;
	/* Release: pairs with the acquire in ring_arrived(). */
	atomic_store_explicit(&entry->sequence, sequence, memory_order_release);
	peer->out.position = sequence;
	__builtin_prefetch(&peer->out.ring->entries[(sequence + PREFETCH_ENTRIES) % RING_ENTRIES],
			   1);
	/* A reader that has caught up takes the next few back. They may pass the ring's end. */
	__builtin_prefetch((char *)entry + 3 * sizeof(*entry), 1);
	__builtin_prefetch((char *)entry + 5 * sizeof(*entry), 1);
}

/*
 * A poll before the reply is there only takes its line from the peer, who must fetch it back to
 * write it. So polls wait for about as long as replies take, which differs between machines.
 */
static ALWAYS_INLINE void expect_reply(struct peer *peer)
{
	if (peer->early_polls && peer->early_polls <= NEAR_MISS_POLLS)
		peer->reply_cycles =
			min(peer->reply_cycles + QUIET_RISE * QUIET_STEP, MAX_QUIET_CYCLES);
	else
		peer->reply_cycles -= min(peer->reply_cycles, QUIET_STEP);
	peer->quiet_until = cycles_now() + peer->reply_cycles;
}

/* Follows ring_publish(). */
static ALWAYS_INLINE void ring_notify(struct peer *peer)
{
	struct ring *ring = peer->out.ring;

	if (peer->replies && entries_in_flight(peer) == 1)
		expect_reply(peer);
	peer->active = true;
	if (unlikely(list_empty(&peer->busy)))
		peer_set_busy(peer);
	doorbell_check(&peer->out, &ring->responder_notify);
}

#endif
