/* SPDX-License-Identifier: BSD-2-Clause */
/* A RoCE v2 packet: the BTH, extended transport headers, payload and ICRC. */
#ifndef SOFT_FORMAT_ROCE_PACKET_H
#define SOFT_FORMAT_ROCE_PACKET_H

#include <infiniband/opcode.h>

#include "providers/soft/abi/packet.h"
#include "providers/soft/format/icrc.h"

#define BTH_BYTES 12
#define ICRC_BYTES 4
#define ROCE_MAX_PAYLOAD 4096
/* The most that a packet with a payload adds to it: BTH, XRCETH, RETH, ImmDt and ICRC. */
#define ROCE_MAX_OVERHEAD (BTH_BYTES + 4 + 16 + 4 + ICRC_BYTES)

/* The general services interface, which connection messages go to. */
#define GSI_QP_NUM 1

/* Responses. These go on from enum ibv_wr_opcode. */
enum {
	OPCODE_ACK = 32,
	OPCODE_ATOMIC_ACK,
	OPCODE_READ_RESPONSE,
	OPCODE_CNP, /* a congestion notification, for a QP of any type */
};

/* BTH opcodes that <infiniband/opcode.h> lacks. */
#define BTH_OPCODE_CNP 0x81
#define BTH_OPCODE_XRC 0xa0

/*
 * What a request says of its sender's MTU, in reserved bits of the BTH that others ignore. It is
 * an enum ibv_mtu if the route has forced that one, and else one of these.
 */
enum {
	MTU_UNSAID = 0,
	MTU_NOT_LOWERED = 7,
};

/*
 * A datagram from an InfiniBand port has that port's rank plus 1 in the DETH's reserved byte, with
 * this bit if it has a GRH. Its SL is in the BTH, above the bits for the MTU.
 */
#define ORIGIN_HAS_GRH 0x80

/* The top bits of an AETH's syndrome, and then whole ones. */
enum {
	AETH_KIND = 0xe0,
	AETH_RNR_NAK = 0x20,
	AETH_NAK = 0x60,
	AETH_ACK = 0x1f, /* with no count of credits */
	AETH_NAK_PSN_SEQUENCE = AETH_NAK,
	AETH_NAK_INVALID_REQUEST,
	AETH_NAK_REMOTE_ACCESS,
	AETH_NAK_REMOTE_OPERATION,
};

/* In host order. Each opcode has some of the fields. */
struct roce_packet {
	uint8_t transport; /* enum ibv_qp_type; IBV_QPT_XRC_SEND both ways */
	uint8_t opcode;	   /* enum ibv_wr_opcode, or a response */
	uint8_t flags;	   /* enum packet_flags */
	uint8_t syndrome;  /* AETH */
	bool ack_request;  /* BTH */
	bool becn;
	uint8_t mtu;
	uint8_t origin; /* DETH; 0 from an Ethernet port */
	uint8_t sl;
	uint32_t qp_num;
	uint32_t psn;
	uint32_t msn;	  /* AETH */
	uint32_t srq_num; /* XRCETH */
	uint32_t qkey;	  /* DETH */
	uint32_t source_qp;
	uint32_t immediate; /* as in struct packet */
	uint32_t rkey;	    /* RETH */
	uint32_t dma_length;
	uint32_t length; /* of the payload */
	uint64_t address;
	uint64_t operands[2]; /* as in struct packet; an AtomicAckETH is the first */
	uint8_t *payload;
};

/* From the BTH to the end of the ICRC. Only a message's last packet shows an immediate. */
size_t roce_packet_size(const struct roce_packet *packet);
/* Writes headers and padding. Returns where the payload belongs. */
uint8_t *roce_packet_write(const struct roce_packet *packet, uint8_t *bytes);
/* False if the bytes are malformed. The ICRC is not looked at. */
bool roce_packet_read(struct roce_packet *packet, uint8_t *bytes, size_t size);
/* The syndrome that stands for a responder's @response, or -1 if it sends none. */
int aeth_syndrome(uint32_t response);

static inline bool bth_is_xrc_request(uint8_t opcode)
{
	return opcode >= BTH_OPCODE_XRC && opcode < BTH_OPCODE_XRC + 0x20 &&
	       (opcode < BTH_OPCODE_XRC + IBV_OPCODE_RDMA_READ_RESPONSE_FIRST ||
		opcode > BTH_OPCODE_XRC + IBV_OPCODE_ATOMIC_ACKNOWLEDGE);
}

/* Of an XRC request that has at least four bytes after its BTH. */
static inline uint32_t xrceth_srq_num(const uint8_t *bth)
{
	return bth[13] << 16 | bth[14] << 8 | bth[15];
}

/* Of a packet that has at least BTH_BYTES. */
static inline uint32_t bth_dest_qp(const uint8_t *bth)
{
	return bth[5] << 16 | bth[6] << 8 | bth[7];
}

#endif
