/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a requester asks of a responder, and the response. Every link carries these. shm puts them
 * in shared memory as they are, so a change here needs a new LAYOUT_VERSION.
 */
#ifndef SOFT_ABI_PACKET_H
#define SOFT_ABI_PACKET_H

#include <stdint.h>
#include <string.h>

#define PSN_MASK 0xffffffU
#define QP_NUM_MASK 0xffffffU
#define GRH_BYTES 40

enum packet_flags {
	PACKET_FIRST = 1 << 0,
	PACKET_LAST = 1 << 1,
	PACKET_SOLICITED = 1 << 2,
	PACKET_MULTICAST = 1 << 3,
	PACKET_SAME_HEADERS = 1 << 4, /* only in a ring: see shm/datagram.h */
	PACKET_LRH = 1 << 5,	      /* a datagram from an InfiniBand port */
	PACKET_ONLY = PACKET_FIRST | PACKET_LAST,
};

/* Part of a message. It may be longer than the path's MTU, and then takes as many PSNs. */
struct packet {
	uint8_t opcode;	   /* enum ibv_wr_opcode */
	uint8_t flags;	   /* enum packet_flags */
	uint8_t transport; /* the requester's enum ibv_qp_type */
	uint8_t mtu;	   /* the requester's enum ibv_mtu */
	uint16_t target;   /* the index of each QP */
	uint16_t source;
	uint32_t psn;
	uint16_t length;    /* of the payload; a datagram's begins with its GRH */
	uint16_t srq;	    /* with XRC, its index */
	uint32_t immediate; /* ImmDt, the IETH's key, or the FETH's type and level */
	union {
		struct {
			uint64_t address; /* of this packet */
			uint32_t rkey;
			uint32_t remaining;   /* bytes from there to the end of the message */
			uint64_t operands[2]; /* of an AtomicETH */
		} reth;
		struct {
			uint8_t mgid[16];
			uint32_t qkey;
			uint16_t slid; /* the rest only with PACKET_LRH */
			uint8_t sl;
			uint8_t has_grh;
		} deth;
		uint8_t small[32]; /* a link may keep a short send's payload here */
	} __attribute__((packed, aligned(4)));
};

enum response_code {
	RESPONSE_ACK,
	RESPONSE_RNR_NAK,
	RESPONSE_NAK_INVALID_REQUEST,
	RESPONSE_NAK_REMOTE_ACCESS,
	RESPONSE_NAK_REMOTE_OPERATION,
	/* Invalid requests, of which we can say more. */
	RESPONSE_NAK_WRONG_MTU,
	RESPONSE_NAK_NO_SRQ,
	/* Hardware drops these in silence. The requester still times out, but can say why. */
	RESPONSE_NO_QP,
	RESPONSE_WRONG_STATE,
	RESPONSE_OTHER_PEER,
	RESPONSE_WRONG_PSN,
	RESPONSE_PORT_DOWN,
	RESPONSE_LOST,
	/* These a link finds out by itself. */
	RESPONSE_NO_PROCESS,
	RESPONSE_CLOSED,
	RESPONSE_NO_LID,
	RESPONSE_WRONG_GID,
};

/* The fields before psn, as one word. They are the same in all of a QP's short sends. */
static inline uint64_t packet_prefix(const struct packet *packet)
{
	uint64_t prefix;

	memcpy(&prefix, packet, sizeof(prefix));
	return prefix;
}

/* A response is a code with 24 bits of detail: the RNR timer, MTU, state or expected PSN. */
static inline uint32_t response_with(enum response_code code, uint32_t detail)
{
	return code | detail << 8;
}

static inline enum response_code response_code(uint32_t response)
{
	return response & 0xff;
}

static inline uint32_t response_detail(uint32_t response)
{
	return response >> 8;
}

static inline uint32_t mtu_bytes(unsigned int mtu)
{
	return 128U << mtu;
}

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & PSN_MASK;
}

/* How far @to lies ahead of @from. */
static inline uint32_t psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & PSN_MASK;
}

/* The PSN that follows @length bytes which began at @psn. */
static inline uint32_t psn_after(uint32_t psn, uint32_t length, unsigned int mtu)
{
	return psn_add(psn, 1 + (length ? (length - 1) >> (7 + mtu) : 0));
}

static inline uint32_t packets_for(uint32_t length, unsigned int mtu)
{
	return psn_after(0, length, mtu);
}

#endif
