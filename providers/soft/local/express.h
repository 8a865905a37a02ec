/* SPDX-License-Identifier: BSD-2-Clause */
/* The commonest requests on an idle RC QP, straight from the program to the peer. */
#ifndef SOFT_LOCAL_EXPRESS_H
#define SOFT_LOCAL_EXPRESS_H

#include "providers/soft/local/local.h"

/* Whether @wr, of one piece, can go out at once, with no check beyond that of its memory. */
static ALWAYS_INLINE bool is_express(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct send_queue *sq = &qp->sq;

	return likely(qp->express_out && !qp->node->faults && wr->num_sge == 1 &&
		      !(wr->send_flags & IBV_SEND_FENCE) && sq->next == sq->tail &&
		      sq->tail - sq->freed < sq->depth);
}

/* Where the bytes of @wr are, or NULL. */
static ALWAYS_INLINE void *express_source(const struct qp *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;
	const struct key *key;

	if (wr->send_flags & IBV_SEND_INLINE)
		return sge->length <= qp->sq.max_inline ? (void *)(uintptr_t)sge->addr : NULL;
	key = key_find(qp->node->directory, sge->lkey, qp->pd, KEY_LOCAL | KEY_STEADY, sge->addr,
		       sge->length);
	return likely(key) ? key_host(key, sge->addr) : NULL;
}

/* Puts @wr on the send queue as one that has gone. */
static ALWAYS_INLINE struct send_wqe *express_record(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct send_wqe *wqe = send_wqe_at(&qp->sq, qp->sq.tail);

	qp->sq.next = ++qp->sq.tail;
	wqe->wr_id = wr->wr_id;
	wqe->opcode = wr->opcode;
	wqe->flags = (wr->send_flags & (IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)) |
		     qp->forced_flags;
	wqe->num_sge = 1;
	wqe->status = IBV_WC_SUCCESS;
	wqe->length = wr->sg_list->length;
	return wqe;
}

static ALWAYS_INLINE bool is_express_send(const struct qp *qp, const struct ibv_send_wr *wr)
{
	return (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM) &&
	       is_express(qp, wr);
}

/* Sends the next cell. A payload that is not @in_cell lies at @place already. */
static ALWAYS_INLINE void express_commit(struct qp *qp, const struct ibv_send_wr *wr,
					 const void *source, bool in_cell, uint32_t place)
{
	struct peer *peer = qp->peer;
	struct cell *cell = &peer->out.ring->cells[peer->out.position % RING_CELLS];
	uint32_t length = wr->sg_list->length;
	struct flight *flight;
	struct send_wqe *wqe;

	/* The peer is reading this line: fill it in one burst, or it is taken away half way. */
	memcpy(&cell->packet, &qp->express_out, sizeof(qp->express_out));
	if (unlikely(wr->opcode != IBV_WR_SEND || wr->send_flags & IBV_SEND_SOLICITED)) {
		cell->packet.opcode = wr->opcode;
		cell->packet.flags =
			PACKET_WHOLE | (wr->send_flags & IBV_SEND_SOLICITED ? PACKET_SOLICITED : 0);
		cell->packet.immediate = wr->imm_data;
	}
	cell->packet.psn = qp->sq.psn;
	cell->packet.length = length;
	cell->place = place;
	if (in_cell)
		copy_small(cell->packet.small, source, length);
	cell_stamp(peer, cell);

	/* While that line travels, note all that a retry needs. */
	flight = &peer->flights[(peer->out.position - 1) % RING_CELLS];
	flight->qp = qp;
	flight->data_end = peer->data_head;
	flight->last = true;
	flight->fetch = false;
	wqe = express_record(qp, wr);
	wqe->immediate = wr->imm_data;
	wqe->psn = qp->sq.psn;
	qp->sq.psn = psn_after(qp->sq.psn, in_cell ? 0 : length, qp->mtu);
	if (!(wqe->flags & IBV_SEND_INLINE))
		wqe->sges[0] = *wr->sg_list;
	else if (in_cell)
		copy_small(wqe->sges, source, wqe->length);
	else
		memcpy(wqe->sges, source, wqe->length);
	cell_announce(peer);
}

/* Like direct_write(), returns false, having changed nothing, for what needs the general path. */
static ALWAYS_INLINE bool express_send(struct qp *qp, const struct ibv_send_wr *wr)
{
	const void *source;

	if (!is_express_send(qp, wr) || wr->sg_list->length > cell_room(true) ||
	    unlikely(cells_in_flight(qp->peer) == RING_CELLS))
		return false;
	source = express_source(qp, wr);
	if (unlikely(!source))
		return false;
	express_commit(qp, wr, source, true, PLACE_CELL);
	return true;
}

#endif
