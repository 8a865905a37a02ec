// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/abi/check_fetches.h"
#include "providers/soft/hca/infiniband.h"
#include "providers/soft/roce/roce.h"

#define MAX_READ_BYTES (1U << 31)

void roce_take_out_of_order(struct roce_responder *in, const struct roce_packet *packet)
{
	uint32_t expected = responder_psn(in->transport),
		 ahead = psn_distance(expected, packet->psn);

	if (ahead > PSN_MASK / 2) {
		if (opcode_in(packet->opcode, RESPONSE_OPCODES))
			respond_to_duplicate(in, packet);
		else if (packet->ack_request || packet->flags & PACKET_LAST)
			respond_with_ack(in);
		return;
	}
	/* One NAK for each pass that the requester makes over the gap. */
	if (!in->nak_sent || ahead < psn_distance(expected, in->early_psn))
		respond_with_nak(in, AETH_NAK_PSN_SEQUENCE);
	in->nak_sent = true;
	in->early_psn = packet->psn;
}

/*
 * The size that the requester should be using. Each end lowers path_mtu to what its own route
 * takes, and the two may know of different limits.
 */
static unsigned int agreed_mtu(const struct roce_responder *in, const struct roce_packet *packet,
			       uint32_t stride)
{
	unsigned int path_mtu = in->transport->qpc->mtu;

	if (packet->mtu != MTU_UNSAID)
		return min(packet->mtu, path_mtu);
	return stride > mtu_bytes(in->route_mtu) ? path_mtu : in->route_mtu;
}

/* The requester's path_mtu, as far as the length of its packets shows it. */
static unsigned int apparent_mtu(const struct roce_responder *in, bool is_full, uint32_t stride,
				 unsigned int agreed)
{
	unsigned int mtu = is_full ? IBV_MTU_256 : agreed;

	while (mtu_bytes(mtu) < stride)
		mtu++;
	return mtu == agreed ? in->transport->qpc->mtu : mtu;
}

/* Only the first packet of a write says where it goes. Returns false if the lengths disagree. */
static bool place_write(const struct roce_responder *in, const struct roce_packet *packet,
			struct packet *request)
{
	const struct responder *responder = in->transport;

	if (!(packet->flags & PACKET_FIRST)) {
		/* responder_receive() deals with a packet that continues nothing. */
		if (!responder->in_message || !opcode_in(responder->opcode, WRITE_OPCODES) ||
		    packet->psn != responder_psn(responder))
			return true;
		request->reth.address = in->write_address;
		request->reth.rkey = in->write_rkey;
		request->reth.remaining = in->write_length;
	}
	return packet->flags & PACKET_LAST ? packet->length == request->reth.remaining
					   : packet->length < request->reth.remaining;
}

static void note_done(struct roce_responder *in, const struct roce_packet *packet,
		      const struct packet *request)
{
	in->nak_sent = false;
	/* What it said of the PSN that it expected no longer holds. */
	in->held_syndrome = in->held_syndrome ? AETH_ACK : 0;
	in->msn += !!(packet->flags & PACKET_LAST);
	if (opcode_in(packet->opcode, SEND_OPCODES | OPCODE_BIT(RDMA_WRITE_WITH_IMM)) &&
	    packet->flags & PACKET_LAST)
		in->received = in->lane->rx.has_completed = true;
	else if (packet->opcode == IBV_WR_RDMA_WRITE && packet->flags == PACKET_ONLY)
		in->written_at = clock_now();
	if (opcode_in(packet->opcode, WRITE_OPCODES)) {
		in->write_address = request->reth.address + packet->length;
		in->write_rkey = request->reth.rkey;
		in->write_length = request->reth.remaining - packet->length;
	} else if (packet->opcode == IBV_WR_RDMA_READ) {
		/* responder_receive() has only checked it. */
		in->transport->bytes += packet->dma_length;
		in->transport->read_bytes += packet->dma_length;
	}
}

static void refuse(struct roce_responder *in, const struct roce_packet *packet, uint32_t response)
{
	if (!type_is_reliable(in->transport->type) || aeth_syndrome(response) < 0)
		return;
	respond_with_nak(in, aeth_syndrome(response));
	/* What is already on its way behind this packet needs no NAK of its own. */
	in->nak_sent = true;
	in->early_psn = packet->psn;
}

bool roce_take_request(struct roce_responder *in, const struct roce_packet *packet, uint32_t count,
		       uint32_t stride)
{
	bool atomic = opcode_in(packet->opcode, ATOMIC_OPCODES);
	bool read = packet->opcode == IBV_WR_RDMA_READ;
	unsigned int mtu = agreed_mtu(in, packet, stride);
	struct responder *responder = in->transport;
	struct responder_resource *resource = NULL;
	struct packet request = {
		.opcode = packet->opcode,
		.flags = packet->flags,
		.transport = packet->transport,
		.mtu = apparent_mtu(in, count > 1 || !(packet->flags & PACKET_LAST), stride, mtu),
		.psn = packet->psn,
		.length = atomic ? 8 : packet->length,
		.immediate = packet->immediate,
		.reth = { packet->address,
			  packet->rkey,
			  packet->dma_length,
			  { packet->operands[0], packet->operands[1] } },
	};
	uint64_t original = 0;
	uint32_t response;

	count = read ? packets_for(packet->dma_length, mtu) : count;
	if (read && (packet->dma_length > MAX_READ_BYTES || count > PSN_MASK / 2))
		return false;
	if (type_is_reliable(responder->type) &&
	    unlikely(packet->psn != responder_psn(responder))) {
		roce_take_out_of_order(in, packet);
		return true;
	}
	if (opcode_in(packet->opcode, RESPONSE_OPCODES)) {
		resource = response_reserve(in);
		if (!resource)
			return true;
		if (unlikely(packet->sl) && (read || atomic))
			request.immediate = FETCH_COUNT_MARK | fetch_count_of(packet->sl);
	}
	if (opcode_in(packet->opcode, WRITE_OPCODES) && !place_write(in, packet, &request))
		return false;
	if (packet->opcode == IBV_WR_ATOMIC_WRITE)
		memcpy(request.reth.operands, packet->payload, 8);
	response = responder_receive(responder, &request, responder->qpc->dest_qp_num,
				     atomic ? (void *)&original : packet->payload);
	if (unlikely(response)) {
		refuse(in, packet, response);
		return true;
	}
	responder_set_psn(responder, psn_add(packet->psn, count));
	note_done(in, packet, &request);
	if (resource) {
		*resource =
			(struct responder_resource){ .address = atomic ? original : packet->address,
						     .rkey = packet->rkey,
						     .pd = responder->pd,
						     .length = read ? packet->dma_length : 0,
						     .psn = packet->psn,
						     .opcode = packet->opcode,
						     .mtu = mtu };
		respond_to_new(in);
	} else if (type_is_reliable(responder->type) &&
		   (packet->ack_request || packet->flags & PACKET_LAST)) {
		respond_with_ack(in);
	}
	return true;
}

/* Returns false unless both ports are InfiniBand's. */
static bool take_lrh(const struct qp *qp, const struct ip_udp *ip, const struct roce_packet *packet,
		     struct packet *request, void *grh)
{
	const struct port *port = hca_port(qp_hca(qp), qp->path.port_num);
	struct lrh lrh = { .source_rank = (packet->origin & ~ORIGIN_HAS_GRH) - 1,
			   .destination_rank = port->rank,
			   .sl = packet->sl,
			   .has_grh = packet->origin & ORIGIN_HAS_GRH };

	if (!port_is_infiniband(port) || qp == qp_hca(qp)->gsi_qp)
		return false;
	infiniband_write_headers(request, ip, lrh, packet->length, grh);
	return true;
}

void roce_take_datagram(struct roce_lane *lane, struct qp *qp, const struct ip_udp *ip,
			const struct roce_packet *packet)
{
	uint8_t *staging = lane->buffers->staging;
	struct packet request = { .opcode = packet->opcode,
				  .flags = packet->flags,
				  .transport = IBV_QPT_UD,
				  .length = GRH_BYTES + packet->length,
				  .immediate = packet->immediate,
				  .deth.qkey = packet->qkey };

	if (likely(!packet->origin) || !take_lrh(qp, ip, packet, &request, staging))
		grh_write(ip, packet->length, staging);
	memcpy(staging + GRH_BYTES, packet->payload, packet->length);
	responder_receive(&qp->responder, &request, packet->source_qp, staging);
	lane->rx.has_completed = true;
}

void roce_responder_init(struct roce_responder *in, struct responder *transport,
			 struct roce_lane *lane, const struct path *path, enum ibv_mtu route_mtu)
{
	*in = (struct roce_responder){
		.transport = transport, .lane = lane, .path = path, .route_mtu = route_mtu
	};
	list_init(&in->delayed_ack);
	timer_init(&in->timer, response_timer_expired);
}

void roce_responder_move(struct roce_responder *in, struct roce_lane *lane)
{
	roce_flush_acks(in->lane, ACKS_ALL);
	in->lane = lane;
	timer_move(&in->timer, lane->lane);
}

void roce_responder_close(struct roce_responder *in)
{
	timer_stop(&in->timer);
	list_remove(&in->delayed_ack);
	free(in->resources);
}
