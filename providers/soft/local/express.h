/* SPDX-License-Identifier: BSD-2-Clause */
/* The commonest request, a short send on an idle RC QP, straight from the program to its cell. */
#ifndef SOFT_LOCAL_EXPRESS_H
#define SOFT_LOCAL_EXPRESS_H

#include "providers/soft/local/local.h"

/* Returns false, having changed nothing, for anything that needs the general path. */
static ALWAYS_INLINE bool express_send(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct send_queue *sq = &qp->sq;
	struct peer *peer = qp->peer;
	const struct ibv_sge *sge = wr->sg_list;
	unsigned int flags = wr->send_flags, opcode = wr->opcode;
	struct flight *flight;
	struct send_wqe *wqe;
	const void *source;
	struct cell *cell;
	uint32_t length, position, tail = sq->tail, psn = sq->psn;

	if ((opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM) || wr->num_sge != 1 ||
	    sge->length > cell_room(true) || flags & IBV_SEND_FENCE)
		return false;
	if (unlikely(!qp->express_out || qp->node->faults || sq->next != tail ||
		     tail - sq->freed >= sq->depth || cells_in_flight(peer) == RING_CELLS))
		return false;
	length = sge->length;
	source = (void *)(uintptr_t)sge->addr;
	if (!(flags & IBV_SEND_INLINE)) {
		const struct key *key = key_find(qp->node->directory, sge->lkey, qp->pd,
						 KEY_LOCAL | KEY_STEADY, sge->addr, length);

		if (unlikely(!key))
			return false;
		source = key_host(key, sge->addr);
	}

	/* The peer is reading this line: fill it in one burst, or it is taken away half way. */
	position = peer->out.position;
	cell = &peer->out.ring->cells[position % RING_CELLS];
	memcpy(&cell->packet, &qp->express_out, sizeof(qp->express_out));
	cell->packet.opcode = opcode;
	cell->packet.flags = PACKET_WHOLE | (flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0);
	cell->packet.psn = psn;
	cell->packet.length = length;
	cell->packet.immediate = wr->imm_data;
	cell->place = PLACE_CELL;
	copy_small(cell->packet.small, source, length);
	cell_stamp(peer, cell);

	/* While that line travels, note all that a retry needs. */
	wqe = send_wqe_at(sq, tail);
	wqe->wr_id = wr->wr_id;
	wqe->opcode = opcode;
	wqe->flags = (flags & (IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)) |
		     qp->forced_flags;
	wqe->num_sge = 1;
	wqe->status = IBV_WC_SUCCESS;
	wqe->length = length;
	wqe->immediate = wr->imm_data;
	wqe->psn = psn;
	if (flags & IBV_SEND_INLINE)
		copy_small(wqe->sges, source, length);
	else
		wqe->sges[0] = *sge;
	sq->next = sq->tail = tail + 1;
	sq->psn = (psn + 1) & PSN_MASK;
	flight = &peer->flights[position % RING_CELLS];
	flight->qp = qp;
	flight->data_end = peer->data_head;
	flight->last = true;
	flight->fetch = false;
	cell_announce(peer);
	return true;
}

#endif
