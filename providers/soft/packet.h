/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a requester asks of a responder, and the answer. Links carry these; the local one puts
 * them in shared memory as they are, so a change here needs a new LAYOUT_VERSION.
 */
#ifndef SOFT_PACKET_H
#define SOFT_PACKET_H

#include <stdint.h>
#include <string.h>

#define PSN_MASK 0xffffffU
#define GRH_BYTES 40

enum packet_flags {
	PACKET_FIRST = 1 << 0,
	PACKET_LAST = 1 << 1,
	PACKET_SOLICITED = 1 << 2,
	PACKET_MULTICAST = 1 << 3,
	PACKET_WHOLE = PACKET_FIRST | PACKET_LAST,
};

/* One piece of a message. It may stand for many packets of the path's MTU. */
struct packet {
	uint8_t opcode;	   /* enum ibv_wr_opcode */
	uint8_t flags;	   /* enum packet_flags */
	uint8_t transport; /* the requester's enum ibv_qp_type */
	uint8_t mtu;	   /* the requester's enum ibv_mtu */
	uint16_t target;   /* the low bits of each QP's number */
	uint16_t source;
	uint32_t psn;
	uint16_t length;    /* of this piece's payload; a datagram's begins with its GRH */
	uint16_t srq;	    /* with XRC, the low bits of its number */
	uint32_t immediate; /* or the key to invalidate, or a flush's type and level */
	union {
		struct {
			uint64_t address; /* of this piece */
			uint32_t rkey;
			uint32_t remaining; /* bytes from there to the end of the message */
			uint64_t operands[2];
		} remote;
		struct {
			uint8_t group[16];
			uint32_t qkey;
		} datagram;
		uint8_t small[32]; /* a link may keep a short send's payload here */
	} __attribute__((packed, aligned(4)));
};

enum verdict {
	VERDICT_DONE,
	VERDICT_NOT_READY, /* no receive is posted */
	VERDICT_INVALID_REQUEST,
	VERDICT_ACCESS_ERROR,
	VERDICT_OPERATION_ERROR,
	VERDICT_WRONG_MTU,
	VERDICT_NO_SRQ,
	/* Hardware drops these in silence. The requester still waits, but can say why. */
	VERDICT_NO_QP,
	VERDICT_WRONG_STATE,
	VERDICT_OTHER_PEER,
	VERDICT_WRONG_PSN,
	VERDICT_PORT_DOWN,
	VERDICT_LOST,
	/* These a link finds out by itself. */
	VERDICT_NO_PROCESS,
	VERDICT_CLOSED,
};

/* The fields before psn, as one word. They are the same in all of a QP's short sends. */
static inline uint64_t packet_heading(const struct packet *packet)
{
	uint64_t heading;

	memcpy(&heading, packet, sizeof(heading));
	return heading;
}

/* An answer is a verdict with 24 bits of detail: the RNR timer, MTU, state or expected PSN. */
static inline uint32_t answer_of(enum verdict verdict, uint32_t detail)
{
	return verdict | detail << 8;
}

static inline enum verdict verdict_of(uint32_t answer)
{
	return answer & 0xff;
}

static inline uint32_t detail_of(uint32_t answer)
{
	return answer >> 8;
}

static inline uint32_t mtu_bytes(unsigned int mtu)
{
	return 128U << mtu;
}

/* The PSN that follows @length bytes which began at @psn. */
static inline uint32_t psn_after(uint32_t psn, uint32_t length, unsigned int mtu)
{
	return (psn + 1 + (length ? (length - 1) >> (7 + mtu) : 0)) & PSN_MASK;
}

#endif
