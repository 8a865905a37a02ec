// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/shm/receive_fast.h"

static bool may_repeat(const struct qp *qp, const struct packet *packet)
{
	const struct hca *hca = qp_hca(qp);

	if (!opcode_in(packet->opcode, UD_OPCODES) ||
	    (packet->flags & PACKET_ONLY) != PACKET_ONLY || hca->faults || hca->capture ||
	    !qp->responder.usual_opcodes)
		return false;
	return qp->type == IBV_QPT_UD ? packet->flags & PACKET_SAME_HEADERS
				      : packet->mtu == qp->qpc.mtu;
}

void receive_fast_update(struct peer *peer, struct qp *qp, const struct packet *packet,
			 uint32_t source, uint32_t response)
{
	struct shm_qp *state = shm_qp(qp);

	if (response || !may_repeat(qp, packet)) {
		if (qp->responder.in_message || qp->responder.has_wqe)
			state->rx_peer = NULL;
		return;
	}
	state->rx_peer = peer;
	state->rx_prefix = packet_prefix(packet);
	state->rx_solicited = packet->flags & PACKET_SOLICITED;
	state->rx_cqe = (struct cqe){
		.wc.opcode = IBV_WC_RECV,
		.wc.qp_num = qp->qpc.number,
		.wc.src_qp = source,
		.wc.wc_flags = (packet->opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_WITH_IMM : 0) |
			       (qp->type == IBV_QPT_UD ? IBV_WC_GRH : 0),
		.freed = &qp->responder.rq->freed,
		.slots = 1,
	};
}

NOINLINE uint32_t receive_fast_other(struct peer *peer, struct qp *qp, struct ring_entry *entry,
				     uint32_t most)
{
	if (entry->place != PLACE_INLINE)
		return receive_run(peer, qp, entry, most, qp->type == IBV_QPT_UD, false);
	return qp->type == IBV_QPT_UD ? receive_run(peer, qp, entry, most, true, true) : 0;
}
