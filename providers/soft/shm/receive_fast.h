/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends like the last that their QP took, straight from the ring into receives of one SGE. Entries
 * that follow each other to one QP share all the checks but those of each receive.
 */
#ifndef SOFT_SHM_RECEIVE_FAST_H
#define SOFT_SHM_RECEIVE_FAST_H

#include "providers/soft/shm/responder.h"

/* Follows responder_receive() of @packet from QP @source, which gave @response. */
void receive_fast_update(struct peer *peer, struct qp *qp, const struct packet *packet,
			 uint32_t source, uint32_t response);

/* The key for @length bytes of @wqe, or NULL. @last is that of the receive before, or NULL. */
static ALWAYS_INLINE const struct key *receive_key(const struct qp *qp, const struct recv_wqe *wqe,
						   uint32_t length, const struct key *last)
{
	const struct ibv_sge *sge = wqe->sges;

	if (unlikely(!wqe->num_sge || length > sge->length))
		return NULL;
	if (key_serves_again(last, sge->lkey, sge->addr, length))
		return last;
	return key_find(qp->lane->directory, sge->lkey, qp->responder.rq->pd,
			IBV_ACCESS_LOCAL_WRITE | KEY_LOCAL | KEY_PRESENT, sge->addr, length);
}

/* With @in_entry it takes only payloads that lie in their entries, and otherwise only one entry. */
static ALWAYS_INLINE uint32_t receive_run(struct peer *peer, struct qp *qp,
					  struct ring_entry *entry, uint32_t most, bool datagram,
					  bool in_entry)
{
	struct responder *responder = &qp->responder;
	uint32_t psn = responder_psn(responder), consumed = READ_ONCE(entry->consumed);
	uint32_t ready = receives_ready(responder), count = 0, bytes = 0;
	uint32_t header = datagram ? GRH_BYTES : 0;
	const struct shm_qp *state = shm_qp(qp);
	struct recv_queue *rq = responder->rq;
	struct cq *cq = responder->cq;
	const struct key *key = NULL;

	if (unlikely(!ready) || (datagram && peer->received_headers.qkey != responder->qkey))
		return 0;
	most = in_entry && most > 1 ? min(most, ready) : 1;
	for (;;) {
		const struct recv_wqe *wqe = recv_wqe_at(rq, rq->head + count);
		uint32_t length = READ_ONCE(entry->packet.length);
		const void *payload =
			in_entry ? entry->packet.small : payload_of(peer, entry, length, true);
		struct cqe *cqe;
		char *target;

		if (unlikely(in_entry ? length > inline_room(true) : !payload) ||
		    unlikely(!datagram && READ_ONCE(entry->packet.psn) != psn))
			break;
		key = receive_key(qp, wqe, header + length, key);
		if (unlikely(!key))
			break;
		target = key_host(key, wqe->sges->addr);
		if (datagram)
			headers_write_grh(&peer->received_headers, target, length);
		if (in_entry)
			copy_small(target + header, payload, length);
		else
			copy_from_remote(target + header, payload, length);
		psn = in_entry ? psn_add(psn, 1) : psn_after(psn, length, qp->qpc.mtu);
		bytes += length;

		cqe = &cq->entries[(cq->tail + count) & cq->mask];
		*cqe = state->rx_cqe;
		cqe->wc.wr_id = wqe->wr_id;
		cqe->wc.byte_len = header + length;
		if (unlikely(state->rx_cqe.wc.wc_flags & IBV_WC_WITH_IMM))
			cqe->wc.imm_data = entry->packet.immediate;
		if (datagram)
			cqe->wc.sl = grh_kind(peer->received_headers.grh);

		if (++count == most)
			break;
		entry = ring_entry_if_filled(peer, peer->in.position + count);
		/* One that acknowledges something new is for the caller. */
		if (!entry || packet_prefix(&entry->packet) != state->rx_prefix ||
		    entry->place != PLACE_INLINE || entry->consumed != consumed)
			break;
	}
	if (unlikely(!count))
		return 0;
	rq->head += count;
	responder->messages += count;
	responder->bytes += bytes;
	if (!datagram)
		responder_set_psn(responder, psn);
	cq_commit_run(cq, count, state->rx_solicited);
	return count;
}

/* receive_run() for datagrams, and for payloads in the data area. */
uint32_t receive_fast_other(struct peer *peer, struct qp *qp, struct ring_entry *entry,
			    uint32_t most);

/* Returns how many entries it has carried out, from @entry on and at @most. */
static ALWAYS_INLINE uint32_t receive_fast(struct peer *peer, struct ring_entry *entry,
					   uint32_t most)
{
	struct qp *qp = peer->lane->qps[qp_num_index(READ_ONCE(entry->packet.target))];

	if (unlikely(!qp || qp->lane != peer->lane || qp->link != peer->link ||
		     shm_qp(qp)->rx_peer != peer ||
		     packet_prefix(&entry->packet) != shm_qp(qp)->rx_prefix))
		return 0;
	if (qp->type == IBV_QPT_UD || entry->place != PLACE_INLINE)
		return receive_fast_other(peer, qp, entry, most);
	/* A constant spares a reply the loop. */
	return most == 1 ? receive_run(peer, qp, entry, 1, false, true)
			 : receive_run(peer, qp, entry, most, false, true);
}

#endif
