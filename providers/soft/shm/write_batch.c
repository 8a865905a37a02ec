// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/shm/responder.h"
#include "providers/soft/shm/write_batch.h"
#include "providers/soft/transport/accepted_write.h"

/* The requester refills the ring while the next batch is placed. */
#define BATCH_PACKETS 64
#define BATCH_BYTES (RING_DATA_BYTES / 2)

_Static_assert(BATCH_PACKETS * sizeof(((struct packet *)0)->reth.operands) <= RING_PACKED_BYTES,
	       "there is room for every payload that lies in an entry");

struct batch {
	uint32_t count;
	uint32_t start; /* in the ring's file */
	uint32_t end;
	uint32_t packed; /* bytes of ring->packed */
	int iov_count;
	struct accepted_write packets[BATCH_PACKETS];
	uint32_t ends[BATCH_PACKETS];
	/* For each packet: what lies before its payload, most of that, and the last byte. */
	struct iovec iov[3 * BATCH_PACKETS];
	char skipped[CACHE_LINE];
};

/* Payloads in entries are put side by side, which spares the kernel an iovec between each two. */
static const void *pack(struct batch *batch, struct ring *ring, const void *payload,
			uint32_t length)
{
	void *place = ring->packed + batch->packed;

	batch->packed += length;
	return memcpy(place, payload, inline_room(false));
}

/* The kernel stores it at once, as a card does, so its last byte cannot come early. */
static bool is_aligned_word(const void *target, uint32_t length)
{
	return length == sizeof(long) && !((uintptr_t)target % sizeof(long));
}

static bool batch_add(struct batch *batch, const struct peer *peer, struct ring_entry *entry)
{
	struct packet packet = packet_of_entry(entry);
	const char *payload = payload_of(peer, entry, packet.length, false);
	struct qp *qp = connected_target(peer, &packet);
	uint32_t offset;
	void *target;

	if (!payload || !qp)
		return false;
	if (payload == (const char *)inline_payload(&entry->packet, false))
		payload = pack(batch, peer->in.ring, payload, packet.length);
	offset = payload - (const char *)peer->in.ring;
	if (!batch->count)
		batch->start = batch->end = offset;
	if (offset - batch->end > sizeof(batch->skipped))
		return false;
	target = responder_accept_write(&qp->responder, peer->lane, &packet,
					&batch->packets[batch->count]);
	if (!target)
		return false;
	if (offset != batch->end)
		batch->iov[batch->iov_count++] =
			(struct iovec){ batch->skipped, offset - batch->end };
	batch->iov[batch->iov_count++] = (struct iovec){ target, packet.length };
	if (packet.flags & PACKET_LAST && !is_aligned_word(target, packet.length))
		batch->iov_count = iovec_split_last_byte(batch->iov, batch->iov_count);
	batch->ends[batch->count++] = batch->end = offset + packet.length;
	/* In the middle of a message, a send must meet all the checks. */
	if ((packet.flags & PACKET_ONLY) != PACKET_ONLY)
		shm_qp(qp)->rx_peer = NULL;
	return true;
}

uint32_t write_batch_place(struct peer *peer, uint32_t most)
{
	struct ring_entry *entry;
	struct batch batch;
	uint32_t reached;

	if (!write_batch_is_possible(peer))
		return 0;
	batch.count = batch.start = batch.end = batch.packed = batch.iov_count = 0;
	while (batch.count < min(most, BATCH_PACKETS) && batch.end - batch.start < BATCH_BYTES) {
		entry = ring_entry_if_filled(peer, peer->in.position + batch.count);
		if (!entry || !batch_add(&batch, peer, entry))
			break;
	}
	if (!batch.count)
		return 0;
	reached = batch.start +
		  file_buffer_scatter(&peer->in_file, batch.start, batch.iov, batch.iov_count);
	while (batch.count && batch.ends[batch.count - 1] > reached)
		responder_take_back(&batch.packets[--batch.count]);
	for (uint32_t i = 0; i < batch.count; i++)
		responder_finish_write(&batch.packets[i]);
	return batch.count;
}
