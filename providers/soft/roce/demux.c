// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/capture/capture.h"
#include "providers/soft/faults/faults.h"
#include "providers/soft/roce/demux.h"
#include "providers/soft/roce/missteered.h"
#include "providers/soft/roce/probe.h"
#include "providers/soft/roce/xrc.h"

#define ZERO_IDS_TO_TRUST 3
#define LARGEST_SEGMENT_ID 127

/* Consecutive packets of one write, joined so that one copy places them. */
struct coalesced {
	struct roce_responder *responder;
	struct roce_packet packet;
	uint32_t count;
	uint32_t stride;
	struct roce_qp *answered; /* has had responses, and has yet to act on them */
};

static COLD void count_drop(struct roce_lane *lane, enum drop why, const struct ip_udp *ip)
{
	static const char *const kinds[DROPS] = {
		[DROP_MALFORMED] = "are malformed",
		[DROP_CORRUPT] = "have a wrong ICRC",
		[DROP_STRAY] = "are for no QP that is ready and connected to their sender",
	};
	uint64_t count = ++lane->roce->drops[why];

	if (why == DROP_STRAY)
		reuseport_check_position(lane);
	if (!(count & (count - 1)))
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "%s has dropped %llu packets that %s, the last from %s",
			     hca_name(lane->lane->hca), (unsigned long long)count, kinds[why],
			     anyverbs_gid_text(&ip->source).text);
}

/*
 * Not knowing IPv4's identification costs the ICRC 16 of its bits. A sender that keeps using 0
 * numbers its packets as we do, and for that one a large number means damage.
 */
static bool is_likely_id(struct roce_responder *responder, int id)
{
	bool trusted = responder->zero_ids == ZERO_IDS_TO_TRUST;

	if (id <= LARGEST_SEGMENT_ID) {
		responder->zero_ids += !id && !trusted;
		return true;
	}
	responder->zero_ids = 0;
	return !trusted;
}

static struct qp *find_qp(const struct roce_lane *lane, uint32_t qp_num)
{
	struct qp *qp = lane->lane->qps[qp_num_index(qp_num)];

	return qp && qp->base.ibv.qp_num == qp_num ? qp : NULL;
}

static bool qp_accepts(const struct roce_lane *lane, const struct qp *qp, const struct ip_udp *ip,
		       const struct roce_packet *packet)
{
	if ((qp->type != packet->transport && packet->opcode != OPCODE_CNP) ||
	    qp->qpc.state < IBV_QPS_RTR || qp->qpc.state == IBV_QPS_ERR)
		return false;
	return qp->type == IBV_QPT_UD ||
	       (qp->link == &lane->roce->link && gid_equal(&qp->path.dgid, &ip->source) &&
		ip_udp_may_come_by(ip, path_source(qp_hca(qp), &qp->path)->ifindex));
}

static bool coalesce(struct coalesced *joined, const struct roce_packet *next)
{
	struct roce_packet *packet = &joined->packet;
	uint32_t mtu = joined->stride;

	if (packet->opcode != IBV_WR_RDMA_WRITE || next->opcode != IBV_WR_RDMA_WRITE ||
	    packet->flags & PACKET_LAST || next->flags & PACKET_FIRST ||
	    packet->psn != responder_psn(joined->responder->transport) ||
	    next->psn != psn_add(packet->psn, joined->count) ||
	    packet->length != joined->count * mtu || !next->length || next->length > mtu ||
	    (next->length < mtu && !(next->flags & PACKET_LAST)))
		return false;
	memmove(packet->payload + packet->length, next->payload, next->length);
	packet->length += next->length;
	packet->flags |= next->flags;
	packet->ack_request |= next->ack_request;
	joined->count++;
	return true;
}

static void deliver_coalesced(struct roce_lane *lane, struct coalesced *joined,
			      const struct ip_udp *ip)
{
	struct roce_responder *responder = joined->responder;

	joined->responder = NULL;
	if (responder && responder->transport->qpc->state != IBV_QPS_ERR &&
	    !roce_take_request(responder, &joined->packet, joined->count, joined->stride))
		count_drop(lane, DROP_MALFORMED, ip);
}

static void take_request(struct roce_lane *lane, struct coalesced *joined, const struct ip_udp *ip,
			 struct roce_responder *responder, const struct roce_packet *packet)
{
	if (joined->responder == responder && coalesce(joined, packet))
		return;
	deliver_coalesced(lane, joined, ip);
	joined->responder = responder;
	joined->packet = *packet;
	joined->count = 1;
	joined->stride = packet->length;
}

static void take_response(struct roce_lane *lane, struct coalesced *joined, const struct ip_udp *ip,
			  struct roce_qp *state, const struct roce_packet *packet)
{
	deliver_coalesced(lane, joined, ip);
	if (joined->answered && joined->answered != state)
		roce_finish_responses(joined->answered);
	joined->answered = state;
	if (unlikely(state->qp->requester.retry.tries) && packet->opcode == OPCODE_ACK)
		state->requester.answered_at = clock_now();
	roce_take_response(state, packet);
}

/* Of a read's responses, the last is what acknowledges it. */
static COLD bool is_lost(const struct hca *hca, const struct roce_packet *packet)
{
	return faults_block_traffic(hca) ||
	       (packet->opcode >= OPCODE_ACK && packet->opcode != OPCODE_CNP &&
		packet->flags & PACKET_LAST && faults_lose(hca, FAULT_LOSE_ACK));
}

static void demux_packet(struct roce_lane *lane, struct coalesced *joined, const struct ip_udp *ip,
			 uint16_t position, uint8_t *bytes, size_t size)
{
	struct roce_qp *state = NULL;
	struct roce_packet packet;
	struct qp *qp;
	int id;

	if (!roce_packet_read(&packet, bytes, size)) {
		count_drop(lane, DROP_MALFORMED, ip);
		return;
	}
	if (position && unlikely(missteered_pass_on(lane, ip, bytes, size)))
		return;
	id = icrc_check(ip, position, bytes, size);
	if (unlikely(lane->lane->hca->capture))
		capture_packet(lane->lane->hca, ip, max(id, 0), bytes, size);
	qp = bth_is_xrc_request(bytes[0]) ? NULL : find_qp(lane, packet.qp_num);
	if (qp && !qp_accepts(lane, qp, ip, &packet))
		qp = NULL;
	if (qp && qp->type != IBV_QPT_UD)
		state = roce_qp(qp);
	lane->rx.saw_request |= packet.opcode < OPCODE_ACK;
	if (id < 0 ||
	    (state && packet.opcode != OPCODE_CNP && !is_likely_id(&state->responder, id))) {
		count_drop(lane, DROP_CORRUPT, ip);
	} else if (packet.qp_num == GSI_QP_NUM && packet.transport == IBV_QPT_UD &&
		   packet.length == MAD_BYTES) {
		roce_take_mad(lane, ip, &packet);
	} else if (unlikely(lane->lane->hca->faults) && is_lost(lane->lane->hca, &packet)) {
		return;
	} else if (unlikely(bth_is_xrc_request(bytes[0]))) {
		deliver_coalesced(lane, joined, ip);
		if (!roce_take_xrc_request(lane, ip, &packet))
			count_drop(lane, DROP_STRAY, ip);
	} else if (!qp) {
		if (!roce_take_multicast(lane, ip, &packet))
			count_drop(lane, DROP_STRAY, ip);
	} else if (packet.opcode < OPCODE_ACK && state) {
		take_request(lane, joined, ip, &state->responder, &packet);
	} else if (packet.opcode < OPCODE_ACK) {
		roce_take_datagram(lane, qp, ip, &packet);
	} else if (state) {
		take_response(lane, joined, ip, state, &packet);
	}
}

void demux_batch(struct roce_lane *lane, struct gro_batch *batch)
{
	struct coalesced joined;

	joined.responder = NULL;
	joined.answered = NULL;
	if (unlikely(gid_is_loopback(&batch->ip.source)))
		missteered_unwrap(lane, batch);
	closed_port_note_heard(&batch->ip.source);
	if (!batch->size)
		count_drop(lane, DROP_MALFORMED, &batch->ip);
	for (uint32_t at = 0; at < batch->size; at += batch->stride)
		demux_packet(lane, &joined, &batch->ip, at / batch->stride,
			     lane->buffers->received + at, min(batch->stride, batch->size - at));
	deliver_coalesced(lane, &joined, &batch->ip);
	if (joined.answered)
		roce_finish_responses(joined.answered);
}

bool demux_is_for_other_lane(const struct roce_lane *lane, const struct gro_batch *batch)
{
	for (uint32_t at = 0; at + BTH_BYTES + ICRC_BYTES <= batch->size; at += batch->stride) {
		const uint8_t *bth = lane->buffers->received + at;
		const struct qp *qp = find_qp(lane, bth_dest_qp(bth));

		if (bth_is_xrc_request(bth[0]) ? !roce_serves_xrc(lane, bth)
					       : qp && qp->lane != lane->lane)
			return true;
	}
	return false;
}
