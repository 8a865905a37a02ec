// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/memory/keys.h"
#include "providers/soft/shm/responder.h"
#include "providers/soft/shm/write_mapped.h"
#include "providers/soft/transport/accepted_write.h"

static bool is_whole_and_usual(const struct qp *qp, const struct packet *packet)
{
	const struct responder *responder = &qp->responder;

	return opcode_in(packet->opcode, responder->usual_opcodes & WRITE_OPCODES) &&
	       (packet->flags & ~PACKET_SOLICITED) == PACKET_ONLY && packet->mtu == qp->qpc.mtu &&
	       !responder->in_message && !responder->has_wqe && !qp_hca(qp)->capture &&
	       responder_allows_write(responder, qp_hca(qp));
}

static COLD char *map_own(struct peer *peer, const struct key *key, uint64_t address,
			  uint32_t length)
{
	const struct hca *hca = peer->lane->hca;
	const struct file_owner owner = { hca->directory, getpid(), share_file(hca) };

	return map_and_find(&peer->shm_lane->own_files, owner, key, address, length);
}

/* @key is that of the write before, or NULL. */
static ALWAYS_INLINE bool place(struct peer *peer, const struct qp *qp, struct ring_entry *entry,
				uint32_t length, const struct key **key)
{
	const void *payload = payload_of(peer, entry, length, false);
	/* As READ_ONCE(), which cannot take the address of a packed member. */
	const volatile struct packet *packet = &entry->packet;
	uint64_t address = packet->reth.address;
	uint32_t rkey = packet->reth.rkey;
	char *target;

	if (unlikely(!payload || packet->reth.remaining != length))
		return false;
	/* No key is checked for no bytes. */
	if (!length)
		return true;
	if (!*key || !key_serves_again(*key, rkey, address, length)) {
		*key = key_find(qp->lane->directory, rkey, qp->responder.pd,
				IBV_ACCESS_REMOTE_WRITE | KEY_LOCAL, address, length);
		if (!*key || !(*key)->file_serial)
			return false;
	}
	target = find_mapped(&peer->shm_lane->own_files, *key, address, length)
			 ?: map_own(peer, *key, address, length);
	if (likely(target))
		copy_in_order(target, payload, length);
	return target;
}

static NOINLINE uint32_t place_run(struct peer *peer, struct ring_entry *entry, uint32_t most)
{
	const struct packet first = packet_of_entry(entry);
	bool immediate = first.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	uint32_t consumed = READ_ONCE(entry->consumed), count = 0, bytes = 0, psn;
	struct qp *qp = connected_target(peer, &first);
	const struct key *key = NULL;
	struct responder *responder;

	if (!qp || !is_whole_and_usual(qp, &first))
		return 0;
	responder = &qp->responder;
	psn = responder_psn(responder);
	if (immediate)
		most = min(most, receives_ready(responder));
	while (count < most) {
		uint32_t length = READ_ONCE(entry->packet.length);

		if (READ_ONCE(entry->packet.psn) != psn || !place(peer, qp, entry, length, &key))
			break;
		if (immediate)
			responder_complete_write(
				responder, recv_wqe_at(responder->rq, responder->rq->head++),
				length, entry->packet.immediate, first.flags & PACKET_SOLICITED);
		psn = psn_after(psn, length, first.mtu);
		bytes += length;
		/* The caller frees the room of each long one. */
		if (++count == most || length > inline_room(false))
			break;
		entry = ring_entry_if_filled(peer, peer->in.position + count);
		/* One that acknowledges something new is for the caller too. */
		if (!entry || packet_prefix(&entry->packet) != packet_prefix(&first) ||
		    entry->consumed != consumed)
			break;
	}
	responder->messages += count;
	responder->bytes += bytes;
	responder_set_psn(responder, psn);
	return count;
}

uint32_t write_mapped_place(struct peer *peer, struct ring_entry *entry, uint32_t most)
{
	/* A context that has only private memory is spared the checks. */
	if (!peer->lane->hca->keys->last_file_serial && entry->packet.length)
		return 0;
	return place_run(peer, entry, most);
}
