// SPDX-License-Identifier: BSD-2-Clause
/* Writing and reading RoCE v2 packets. What is read comes from anybody. */
#include "providers/soft/format/big_endian.h"
#include "providers/soft/format/roce_packet.h"

#define DEFAULT_PKEY 0xffff
#define OPERATION_MASK 0x1f
#define BECN_BIT 0x40
#define MTU_MASK 7
#define BTH_MTU_OFFSET 8
#define SL_SHIFT 3
#define CNP_BYTES (BTH_BYTES + 16 + ICRC_BYTES)

/* The extended transport headers that may follow the BTH, in their order. */
enum {
	DETH = 1 << 0,
	XRCETH = 1 << 1,
	FETH = 1 << 2,
	RETH = 1 << 3,
	ATOMIC_ETH = 1 << 4,
	AETH = 1 << 5,
	ATOMIC_ACK_ETH = 1 << 6,
	IMM_DT = 1 << 7,
	IETH = 1 << 8,
	PAYLOAD = 1 << 9,
};

static const uint8_t header_bytes[] = { 8, 4, 4, 16, 28, 4, 8, 4, 4 };

/* By the low bits of the BTH's opcode. One without headers does not exist. */
static const struct operation {
	uint8_t opcode;
	uint8_t position;
	uint16_t headers;
} operations[OPERATION_MASK + 1] = {
	{ IBV_WR_SEND, PACKET_FIRST, PAYLOAD },
	{ IBV_WR_SEND, 0, PAYLOAD },
	{ IBV_WR_SEND, PACKET_LAST, PAYLOAD },
	{ IBV_WR_SEND_WITH_IMM, PACKET_LAST, IMM_DT | PAYLOAD },
	{ IBV_WR_SEND, PACKET_ONLY, PAYLOAD },
	{ IBV_WR_SEND_WITH_IMM, PACKET_ONLY, IMM_DT | PAYLOAD },
	{ IBV_WR_RDMA_WRITE, PACKET_FIRST, RETH | PAYLOAD },
	{ IBV_WR_RDMA_WRITE, 0, PAYLOAD },
	{ IBV_WR_RDMA_WRITE, PACKET_LAST, PAYLOAD },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, PACKET_LAST, IMM_DT | PAYLOAD },
	{ IBV_WR_RDMA_WRITE, PACKET_ONLY, RETH | PAYLOAD },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, PACKET_ONLY, RETH | IMM_DT | PAYLOAD },
	{ IBV_WR_RDMA_READ, PACKET_ONLY, RETH },
	{ OPCODE_READ_RESPONSE, PACKET_FIRST, AETH | PAYLOAD },
	{ OPCODE_READ_RESPONSE, 0, PAYLOAD },
	{ OPCODE_READ_RESPONSE, PACKET_LAST, AETH | PAYLOAD },
	{ OPCODE_READ_RESPONSE, PACKET_ONLY, AETH | PAYLOAD },
	{ OPCODE_ACK, PACKET_ONLY, AETH },
	{ OPCODE_ATOMIC_ACK, PACKET_ONLY, AETH | ATOMIC_ACK_ETH },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, PACKET_ONLY, ATOMIC_ETH },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, PACKET_ONLY, ATOMIC_ETH },
	[0x16] = { IBV_WR_SEND_WITH_INV, PACKET_LAST, IETH | PAYLOAD },
	[0x17] = { IBV_WR_SEND_WITH_INV, PACKET_ONLY, IETH | PAYLOAD },
	[0x1c] = { IBV_WR_FLUSH, PACKET_ONLY, FETH | RETH },
	[0x1d] = { IBV_WR_ATOMIC_WRITE, PACKET_ONLY, RETH | PAYLOAD },
};

static unsigned int operation_of(const struct roce_packet *packet)
{
	unsigned int opcode = packet->opcode, position = packet->flags & PACKET_ONLY, code = 0;

	/* The commonest lies late in the table. */
	if (opcode == OPCODE_ACK)
		return IBV_OPCODE_ACKNOWLEDGE;

	if (!(position & PACKET_LAST) && opcode != OPCODE_READ_RESPONSE)
		opcode = opcode <= IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
	while (code < OPERATION_MASK &&
	       (operations[code].opcode != opcode || operations[code].position != position))
		code++;
	return code;
}

static unsigned int headers_of(unsigned int code, unsigned int transport)
{
	if (transport == IBV_QPT_XRC_SEND && operations[code].opcode < OPCODE_ACK)
		return operations[code].headers | XRCETH;
	return operations[code].headers | (transport == IBV_QPT_UD ? DETH : 0);
}

static size_t overhead_of(unsigned int headers)
{
	size_t size = BTH_BYTES + ICRC_BYTES;

	for (headers &= ~PAYLOAD; headers; headers &= headers - 1)
		size += header_bytes[__builtin_ctz(headers)];
	return size;
}

size_t roce_packet_size(const struct roce_packet *packet)
{
	return overhead_of(headers_of(operation_of(packet), packet->transport)) +
	       align_up(packet->length, 4);
}

uint8_t *roce_packet_write(const struct roce_packet *packet, uint8_t *at)
{
	unsigned int code = operation_of(packet), headers = headers_of(code, packet->transport);
	bool swap = packet->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	unsigned int pad = -packet->length & 3;
	uint8_t *bth = at;

	if (packet->transport != IBV_QPT_RC)
		code |= packet->transport == IBV_QPT_UC	  ? IBV_OPCODE_UC
			: packet->transport == IBV_QPT_UD ? IBV_OPCODE_UD
							  : BTH_OPCODE_XRC;
	put_be(&at, code, 1);
	put_be(&at, (packet->flags & PACKET_SOLICITED ? 0x80 : 0) | pad << 4, 1);
	put_be(&at, DEFAULT_PKEY, 2);
	put_be(&at, (packet->becn ? BECN_BIT : 0) << 24 | packet->qp_num, 4);
	put_be(&at, (uint32_t)packet->ack_request << 31 | packet->mtu << 24 | packet->psn, 4);
	if (headers & XRCETH)
		put_be(&at, packet->srq_num & QP_NUM_MASK, 4);
	if (headers & DETH) {
		bth[BTH_MTU_OFFSET] |= packet->sl << SL_SHIFT;
		put_be(&at, packet->qkey, 4);
		put_be(&at, (uint32_t)packet->origin << 24 | packet->source_qp, 4);
	}
	if (headers & FETH)
		put_be(&at, (packet->immediate >> 8 & 3) << 4 | (packet->immediate & 0xf), 4);
	if (headers & (RETH | ATOMIC_ETH)) {
		put_be(&at, packet->address, 8);
		put_be(&at, packet->rkey, 4);
	}
	if (headers & RETH)
		put_be(&at, packet->dma_length, 4);
	if (headers & ATOMIC_ETH) {
		put_be(&at, packet->operands[swap], 8);
		put_be(&at, swap ? packet->operands[0] : 0, 8);
	}
	if (headers & AETH)
		put_be(&at, (uint32_t)packet->syndrome << 24 | (packet->msn & PSN_MASK), 4);
	if (headers & ATOMIC_ACK_ETH)
		put_be(&at, packet->operands[0], 8);
	if (headers & (IMM_DT | IETH))
		put_be(&at, headers & IMM_DT ? be32toh(packet->immediate) : packet->immediate, 4);
	memset(at + packet->length, 0, pad);
	return at;
}

static bool read_transport(struct roce_packet *packet, unsigned int opcode)
{
	unsigned int code = opcode & OPERATION_MASK;

	switch (opcode - code) {
	case IBV_OPCODE_RC:
		packet->transport = IBV_QPT_RC;
		return operations[code].headers;
	case BTH_OPCODE_XRC:
		packet->transport = IBV_QPT_XRC_SEND;
		return operations[code].headers;
	case IBV_OPCODE_UC:
		packet->transport = IBV_QPT_UC;
		return code < IBV_OPCODE_RDMA_READ_REQUEST;
	case IBV_OPCODE_UD:
		packet->transport = IBV_QPT_UD;
		return code == IBV_OPCODE_SEND_ONLY || code == IBV_OPCODE_SEND_ONLY_WITH_IMMEDIATE;
	default:
		return false;
	}
}

static void read_headers(struct roce_packet *packet, unsigned int headers, uint8_t *at)
{
	bool swap = packet->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	uint32_t word;

	if (headers & XRCETH)
		packet->srq_num = get_be(&at, 4) & QP_NUM_MASK;
	if (headers & DETH) {
		packet->qkey = get_be(&at, 4);
		packet->origin = *at;
		packet->source_qp = get_be(&at, 4) & QP_NUM_MASK;
	}
	if (headers & FETH) {
		word = get_be(&at, 4);
		packet->immediate = (word >> 4 & 3) << 8 | (word & 0xf);
	}
	if (headers & (RETH | ATOMIC_ETH)) {
		packet->address = get_be(&at, 8);
		packet->rkey = get_be(&at, 4);
	}
	if (headers & RETH)
		packet->dma_length = get_be(&at, 4);
	if (headers & ATOMIC_ETH) {
		packet->operands[swap] = get_be(&at, 8);
		packet->operands[!swap] = get_be(&at, 8);
	}
	if (headers & AETH) {
		packet->syndrome = get_be(&at, 1);
		packet->msn = get_be(&at, 3);
	}
	if (headers & ATOMIC_ACK_ETH)
		packet->operands[0] = get_be(&at, 8);
	if (headers & (IMM_DT | IETH)) {
		word = get_be(&at, 4);
		packet->immediate = headers & IMM_DT ? htobe32(word) : word;
	}
	packet->payload = at;
}

bool roce_packet_read(struct roce_packet *packet, uint8_t *bytes, size_t size)
{
	unsigned int code, headers, pad;
	uint8_t *at = bytes + 2;
	size_t overhead;

	*packet = (struct roce_packet){ 0 };
	if (size == CNP_BYTES && bytes[0] == BTH_OPCODE_CNP) {
		packet->opcode = OPCODE_CNP;
		packet->qp_num = bth_dest_qp(bytes);
		return true;
	}
	if (size < BTH_BYTES || size % 4 || !read_transport(packet, bytes[0]) || bytes[1] & 0xf)
		return false;
	code = bytes[0] & OPERATION_MASK;
	headers = headers_of(code, packet->transport);
	pad = bytes[1] >> 4 & 3;
	overhead = overhead_of(headers) + pad;
	/* A limited member of the one partition may talk to us, who are a full one. */
	if (size < overhead || size - overhead > (headers & PAYLOAD ? ROCE_MAX_PAYLOAD : 0) ||
	    (get_be(&at, 2) | 0x8000) != DEFAULT_PKEY)
		return false;
	packet->length = size - overhead;
	packet->opcode = operations[code].opcode;
	packet->flags = operations[code].position | (bytes[1] & 0x80 ? PACKET_SOLICITED : 0);
	packet->becn = *at & BECN_BIT;
	packet->qp_num = get_be(&at, 4) & QP_NUM_MASK;
	packet->ack_request = *at & 0x80;
	packet->mtu = *at & MTU_MASK;
	packet->sl = *at >> SL_SHIFT & 0xf;
	packet->psn = get_be(&at, 4) & PSN_MASK;
	read_headers(packet, headers, at);
	if (packet->opcode == IBV_WR_ATOMIC_WRITE)
		return packet->length == 8;
	/* Every packet but the last is as long as some MTU. */
	return packet->flags & PACKET_LAST || (packet->length >= mtu_bytes(IBV_MTU_256) &&
					       !(packet->length & (packet->length - 1)));
}

int aeth_syndrome(uint32_t response)
{
	switch (response_code(response)) {
	case RESPONSE_ACK:
		return AETH_ACK;
	case RESPONSE_RNR_NAK:
		return AETH_RNR_NAK | (response_detail(response) & ~AETH_KIND);
	case RESPONSE_NAK_INVALID_REQUEST:
	case RESPONSE_NAK_WRONG_MTU:
		return AETH_NAK_INVALID_REQUEST;
	case RESPONSE_NAK_REMOTE_ACCESS:
		return AETH_NAK_REMOTE_ACCESS;
	case RESPONSE_NAK_REMOTE_OPERATION:
		return AETH_NAK_REMOTE_OPERATION;
	default:
		return -1;
	}
}
