// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/transport/accepted_write.h"
#include "providers/soft/transport/qp.h"

/* Whether it can complete a receive now, with no event of an SRQ's. */
static bool may_accept_immediate(const struct responder *responder, const struct packet *packet)
{
	const struct recv_queue *rq = responder->rq;

	return packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM &&
	       (packet->flags & ~PACKET_SOLICITED) == PACKET_ONLY && !responder->has_wqe &&
	       rq->tail - rq->head > rq->limit;
}

void *responder_accept_write(struct responder *responder, const struct lane *lane,
			     const struct packet *packet, struct accepted_write *accepted)
{
	const struct qp_context *qpc = responder->qpc;
	bool first = packet->flags & PACKET_FIRST, plain = packet->opcode == IBV_WR_RDMA_WRITE;
	const struct key *key;

	if (!packet->length || packet->reth.remaining < packet->length ||
	    packet->psn != responder_psn(responder) || packet->mtu != qpc->mtu ||
	    first == responder->in_message || (!first && responder->opcode != packet->opcode))
		return NULL;
	if (!responder_allows_write(responder, lane->hca))
		return NULL;
	if (unlikely(!opcode_in(packet->opcode, responder->usual_opcodes)) &&
	    !(lane->hca->checked_write && lane->hca->checked_write(responder, packet)))
		return NULL;
	if (plain ? packet->flags & ~PACKET_ONLY : !may_accept_immediate(responder, packet))
		return NULL;
	/* Windows are not KEY_LOCAL, and need their lock. */
	key = key_find(lane->directory, packet->reth.rkey, responder->pd,
		       IBV_ACCESS_REMOTE_WRITE | KEY_LOCAL, packet->reth.address,
		       packet->reth.remaining);
	if (!key)
		return NULL;
	*accepted = (struct accepted_write){ .responder = responder,
					     .messages = responder->messages,
					     .bytes = responder->bytes,
					     .psn = packet->psn,
					     .offset = responder->offset,
					     .in_message = responder->in_message };
	if (!plain) {
		accepted->receive = recv_wqe_at(responder->rq, responder->rq->head++);
		accepted->immediate = packet->immediate;
		accepted->length = packet->length;
		accepted->solicited = packet->flags & PACKET_SOLICITED;
	}
	responder_begin_packet(responder, packet);
	responder_end_packet(responder, packet);
	return key_host(key, packet->reth.address);
}

void responder_finish_write(const struct accepted_write *accepted)
{
	if (accepted->receive)
		responder_complete_write(accepted->responder, accepted->receive, accepted->length,
					 accepted->immediate, accepted->solicited);
}

void responder_take_back(const struct accepted_write *accepted)
{
	struct responder *responder = accepted->responder;

	if (accepted->receive)
		responder->rq->head--;
	responder->messages = accepted->messages;
	responder->bytes = accepted->bytes;
	responder->offset = accepted->offset;
	responder->in_message = accepted->in_message;
	responder_set_psn(responder, accepted->psn);
}
