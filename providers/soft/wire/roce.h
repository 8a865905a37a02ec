/* SPDX-License-Identifier: BSD-2-Clause */
/* The form of RoCE v2 packets. Nothing here knows of nodes or sockets. */
#ifndef SOFT_WIRE_ROCE_H
#define SOFT_WIRE_ROCE_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include <infiniband/verbs.h>

#include "providers/soft/packet.h"

#define ROCE_PORT 4791
#define ICRC_BYTES 4
#define MOST_PAYLOAD 4096
/* The most that a packet with a payload adds to it, between UDP's header and the end. */
#define MOST_OVERHEAD (12 + 16 + 4 + ICRC_BYTES)
/* IPv6 and UDP. */
#define MOST_ENVELOPE (40 + 8)

/* The connection manager's QP. */
#define MANAGER_QP 1

/* What answers a request. These go on from enum ibv_wr_opcode. */
enum {
	FRAME_ACK = 32,
	FRAME_ATOMIC_ACK,
	FRAME_READ_RESPONSE,
};

/* The top bits of a syndrome, and then whole ones. */
enum {
	SYNDROME_KIND = 0xe0,
	SYNDROME_RNR = 0x20,
	SYNDROME_NAK = 0x60,
	SYNDROME_ACK = 0x1f, /* with no count of credits */
	SYNDROME_SEQUENCE = SYNDROME_NAK,
	SYNDROME_INVALID_REQUEST,
	SYNDROME_ACCESS,
	SYNDROME_OPERATION,
};

/* One packet, in host order. Each opcode has some of the fields. */
struct frame {
	uint8_t transport; /* enum ibv_qp_type */
	uint8_t opcode;	   /* enum ibv_wr_opcode, or one of the answers */
	uint8_t flags;	   /* enum packet_flags */
	uint8_t syndrome;
	bool wants_ack;
	uint32_t qp_num;
	uint32_t psn;
	uint32_t msn;
	uint32_t qkey;
	uint32_t source_qp;
	uint32_t immediate; /* as in struct packet */
	uint32_t rkey;
	uint32_t total; /* of a one-sided request's bytes */
	uint32_t length;
	uint64_t address;
	uint64_t operands[2]; /* as in struct packet; an atomic's answer is the first */
	uint8_t *payload;
};

/* What the IP and UDP headers say. The destination's port is always ROCE_PORT. */
struct envelope {
	union ibv_gid source;
	union ibv_gid destination;
	uint32_t flow_label;
	uint16_t source_port;
	uint8_t hop_limit;
	uint8_t traffic_class;
};

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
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

static inline uint32_t packets_for(uint32_t length, unsigned int mtu)
{
	return psn_after(0, length, mtu);
}

/* From the base header to the end of the ICRC. Only a message's last packet shows an immediate. */
size_t frame_size(const struct frame *frame);
/* Writes headers and padding. Returns where the payload belongs. */
uint8_t *frame_write(const struct frame *frame, uint8_t *bytes);
/* False if the bytes are malformed. The ICRC is not looked at. */
bool frame_read(struct frame *frame, uint8_t *bytes, size_t size);
/* The syndrome that stands for a responder's @answer, or -1 if it keeps silent. */
int syndrome_of(uint32_t answer);

/* Writes the IP and UDP headers for @size bytes, and returns their length. */
size_t envelope_write(const struct envelope *envelope, uint16_t id, size_t size, uint8_t *bytes);

/* Fills in the last four bytes. @id is the identification that IPv4 will give the packet. */
void icrc_seal(const struct envelope *envelope, uint16_t id, uint8_t *bytes, size_t size);
/*
 * The ICRC covers IPv4's identification, which a UDP socket does not show. Returns the one that
 * makes it right, or -1 if none does. A right @guess saves time.
 */
int icrc_check(const struct envelope *envelope, uint16_t guess, const uint8_t *bytes, size_t size);

#endif
