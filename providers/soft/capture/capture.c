// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/capture/capture.h"
#include "providers/soft/format/roce_packet.h"

#define LOCAL_SOURCE_PORT 49152

void capture_packet(struct hca *hca, const struct ip_udp *ip, uint16_t id, const uint8_t *bytes,
		    size_t size)
{
	uint8_t front[IP_UDP_MAX_BYTES];
	struct iovec headers = { front, ip_udp_write(ip, id, size, front) };

	if (headers.iov_len == IP_UDP_MAX_BYTES)
		ip_udp_add_ipv6_checksum(front, bytes, size);
	capture_append(hca->capture, headers, (struct iovec){ (void *)bytes, size });
}

/* Cuts @length bytes into packets like @model, whose flags are those of the whole. */
static void write_packets(struct qp *qp, const struct ip_udp *ip, struct roce_packet model,
			  const uint8_t *payload, uint32_t length)
{
	uint8_t bytes[ROCE_MAX_PAYLOAD + ROCE_MAX_OVERHEAD];
	uint32_t at = 0;

	do {
		struct roce_packet packet = model;
		size_t size;

		packet.length = min(length - at, mtu_bytes(qp->qpc.mtu));
		if (at)
			packet.flags &= ~PACKET_FIRST;
		if (at + packet.length < length)
			packet.flags &= PACKET_FIRST;
		packet.ack_request &= !!(packet.flags & PACKET_LAST);
		size = roce_packet_size(&packet);
		memcpy(roce_packet_write(&packet, bytes), payload + at, packet.length);
		icrc_write(ip, 0, bytes, size);
		capture_packet(qp_hca(qp), ip, 0, bytes, size);
		model.psn = psn_add(model.psn, 1);
		at += packet.length;
	} while (at < length);
}

static void write_response(struct qp *qp, const struct ip_udp *ip, const struct packet *packet,
			   const void *payload, uint32_t response)
{
	struct roce_packet roce = { .transport = IBV_QPT_RC,
				    .opcode = OPCODE_ACK,
				    .flags = PACKET_ONLY,
				    .syndrome = aeth_syndrome(response),
				    .qp_num = qp->qpc.dest_qp_num,
				    .psn = packet->psn,
				    .msn = qp->responder.messages };

	if (!response && opcode_in(packet->opcode, ATOMIC_OPCODES)) {
		roce.opcode = OPCODE_ATOMIC_ACK;
		memcpy(roce.operands, payload, 8);
	} else if (!response && !opcode_in(packet->opcode, PAYLOAD_OPCODES)) {
		roce.opcode = OPCODE_READ_RESPONSE;
	} else if (!response) {
		roce.psn = psn_add(psn_after(packet->psn, packet->length, qp->qpc.mtu), -1);
	}
	write_packets(qp, ip, roce, payload,
		      !response && packet->opcode == IBV_WR_RDMA_READ ? packet->length : 0);
}

void capture_as_roce(struct qp *qp, const struct packet *packet, uint32_t source,
		     const void *payload, uint32_t response)
{
	const union ibv_gid *own = &path_source(qp_hca(qp), &qp->path)->gid;
	struct ip_udp request_ip = { .source = qp->type == IBV_QPT_UD ? *own : qp->path.dgid,
				     .destination = *own,
				     .source_port = LOCAL_SOURCE_PORT,
				     .hop_limit = 64 };
	struct ip_udp response_ip = request_ip;
	bool carries = opcode_in(packet->opcode, PAYLOAD_OPCODES);
	bool atomic = opcode_in(packet->opcode, ATOMIC_OPCODES | OPCODE_BIT(ATOMIC_WRITE));
	uint32_t skipped = qp->type == IBV_QPT_UD ? GRH_BYTES : 0;
	struct roce_packet roce = {
		.transport = skipped || !qp_is_reliable(qp) ? qp->type : IBV_QPT_RC,
		.opcode = packet->opcode,
		.flags = carries ? packet->flags : PACKET_ONLY,
		.ack_request = qp_is_reliable(qp),
		.qp_num = qp->qpc.number,
		.psn = packet->psn & PSN_MASK,
		.qkey = packet->deth.qkey,
		.source_qp = source,
		.immediate = packet->immediate,
		.rkey = packet->reth.rkey,
		.dma_length = packet->opcode == IBV_WR_RDMA_READ ? packet->length
								 : packet->reth.remaining,
		.address = packet->reth.address,
		.operands = { packet->reth.operands[0], packet->reth.operands[1] },
	};

	/* The peer wrote the packet, and may be lying. */
	if (!opcode_in(packet->opcode, qp->responder.opcodes) || packet->length < skipped ||
	    (atomic && packet->length != 8))
		return;
	write_packets(qp, &request_ip, roce, (const uint8_t *)payload + skipped,
		      carries || packet->opcode == IBV_WR_ATOMIC_WRITE ? packet->length - skipped
								       : 0);
	response_ip.source = request_ip.destination;
	response_ip.destination = request_ip.source;
	if (qp_is_reliable(qp) && aeth_syndrome(response) >= 0)
		write_response(qp, &response_ip, packet, payload, response);
}
