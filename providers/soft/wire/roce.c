// SPDX-License-Identifier: BSD-2-Clause
/* Writing and reading RoCE v2 packets. What is read comes from anybody. */
#include <endian.h>
#include <libdeflate.h>
#include <netinet/in.h>

#include <infiniband/opcode.h>

#include "providers/soft/wire/roce.h"
#include "util/compiler.h"

#define BASE_BYTES 12
#define SHORT_PACKET 64 /* copying it costs less than a second call for its CRC */
#define DEFAULT_PKEY 0xffff
#define OPERATION_MASK 0x1f
#define CRC_POLYNOMIAL 0xedb88320U /* bit 31 stands for x^0, here and below */

/* The headers that may follow the base header, in their order. */
enum {
	DATAGRAM = 1 << 0,
	FLUSH = 1 << 1,
	REMOTE = 1 << 2,
	ATOMIC = 1 << 3,
	ACK = 1 << 4,
	ORIGINAL = 1 << 5,
	IMMEDIATE = 1 << 6,
	INVALIDATE = 1 << 7,
	PAYLOAD = 1 << 8,
};

static const uint8_t header_bytes[] = { 8, 4, 16, 28, 4, 8, 4, 4 };

/* By the low bits of the base header's opcode. One without headers does not exist. */
static const struct operation {
	uint8_t opcode;
	uint8_t place;
	uint16_t headers;
} operations[OPERATION_MASK + 1] = {
	{ IBV_WR_SEND, PACKET_FIRST, PAYLOAD },
	{ IBV_WR_SEND, 0, PAYLOAD },
	{ IBV_WR_SEND, PACKET_LAST, PAYLOAD },
	{ IBV_WR_SEND_WITH_IMM, PACKET_LAST, IMMEDIATE | PAYLOAD },
	{ IBV_WR_SEND, PACKET_WHOLE, PAYLOAD },
	{ IBV_WR_SEND_WITH_IMM, PACKET_WHOLE, IMMEDIATE | PAYLOAD },
	{ IBV_WR_RDMA_WRITE, PACKET_FIRST, REMOTE | PAYLOAD },
	{ IBV_WR_RDMA_WRITE, 0, PAYLOAD },
	{ IBV_WR_RDMA_WRITE, PACKET_LAST, PAYLOAD },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, PACKET_LAST, IMMEDIATE | PAYLOAD },
	{ IBV_WR_RDMA_WRITE, PACKET_WHOLE, REMOTE | PAYLOAD },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, PACKET_WHOLE, REMOTE | IMMEDIATE | PAYLOAD },
	{ IBV_WR_RDMA_READ, PACKET_WHOLE, REMOTE },
	{ FRAME_READ_RESPONSE, PACKET_FIRST, ACK | PAYLOAD },
	{ FRAME_READ_RESPONSE, 0, PAYLOAD },
	{ FRAME_READ_RESPONSE, PACKET_LAST, ACK | PAYLOAD },
	{ FRAME_READ_RESPONSE, PACKET_WHOLE, ACK | PAYLOAD },
	{ FRAME_ACK, PACKET_WHOLE, ACK },
	{ FRAME_ATOMIC_ACK, PACKET_WHOLE, ACK | ORIGINAL },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, PACKET_WHOLE, ATOMIC },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, PACKET_WHOLE, ATOMIC },
	[0x16] = { IBV_WR_SEND_WITH_INV, PACKET_LAST, INVALIDATE | PAYLOAD },
	[0x17] = { IBV_WR_SEND_WITH_INV, PACKET_WHOLE, INVALIDATE | PAYLOAD },
	[0x1c] = { IBV_WR_FLUSH, PACKET_WHOLE, FLUSH | REMOTE },
	[0x1d] = { IBV_WR_ATOMIC_WRITE, PACKET_WHOLE, REMOTE | PAYLOAD },
};

static ALWAYS_INLINE void put(uint8_t **at, uint64_t value, size_t size)
{
	value = htobe64(value << (64 - 8 * size));
	*at = mempcpy(*at, &value, size);
}

static ALWAYS_INLINE uint64_t get(uint8_t **at, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, *at, size);
	*at += size;
	return be64toh(value) >> (64 - 8 * size);
}

static unsigned int operation_of(const struct frame *frame)
{
	unsigned int opcode = frame->opcode, place = frame->flags & PACKET_WHOLE, code = 0;

	/* The commonest lies late in the table. */
	if (opcode == FRAME_ACK)
		return IBV_OPCODE_ACKNOWLEDGE;

	if (!(place & PACKET_LAST) && opcode != FRAME_READ_RESPONSE)
		opcode = opcode <= IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
	while (code < OPERATION_MASK &&
	       (operations[code].opcode != opcode || operations[code].place != place))
		code++;
	return code;
}

static unsigned int headers_of(unsigned int code, unsigned int transport)
{
	return operations[code].headers | (transport == IBV_QPT_UD ? DATAGRAM : 0);
}

static size_t overhead_of(unsigned int headers)
{
	size_t size = BASE_BYTES + ICRC_BYTES;

	for (headers &= ~PAYLOAD; headers; headers &= headers - 1)
		size += header_bytes[__builtin_ctz(headers)];
	return size;
}

size_t frame_size(const struct frame *frame)
{
	return overhead_of(headers_of(operation_of(frame), frame->transport)) +
	       align_up(frame->length, 4);
}

uint8_t *frame_write(const struct frame *frame, uint8_t *at)
{
	unsigned int code = operation_of(frame), headers = headers_of(code, frame->transport);
	bool swap = frame->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	unsigned int pad = -frame->length & 3;

	if (frame->transport != IBV_QPT_RC)
		code |= frame->transport == IBV_QPT_UC ? IBV_OPCODE_UC : IBV_OPCODE_UD;
	put(&at, code, 1);
	put(&at, (frame->flags & PACKET_SOLICITED ? 0x80 : 0) | pad << 4, 1);
	put(&at, DEFAULT_PKEY, 2);
	put(&at, frame->qp_num, 4);
	put(&at, (uint32_t)frame->wants_ack << 31 | frame->psn, 4);
	if (headers & DATAGRAM) {
		put(&at, frame->qkey, 4);
		put(&at, frame->source_qp, 4);
	}
	if (headers & FLUSH)
		put(&at, (frame->immediate >> 8 & 3) << 4 | (frame->immediate & 0xf), 4);
	if (headers & (REMOTE | ATOMIC)) {
		put(&at, frame->address, 8);
		put(&at, frame->rkey, 4);
	}
	if (headers & REMOTE)
		put(&at, frame->total, 4);
	if (headers & ATOMIC) {
		put(&at, frame->operands[swap], 8);
		put(&at, swap ? frame->operands[0] : 0, 8);
	}
	if (headers & ACK)
		put(&at, (uint32_t)frame->syndrome << 24 | (frame->msn & PSN_MASK), 4);
	if (headers & ORIGINAL)
		put(&at, frame->operands[0], 8);
	if (headers & (IMMEDIATE | INVALIDATE))
		put(&at, headers & IMMEDIATE ? be32toh(frame->immediate) : frame->immediate, 4);
	memset(at + frame->length, 0, pad);
	return at;
}

static bool read_transport(struct frame *frame, unsigned int opcode)
{
	unsigned int code = opcode & OPERATION_MASK;

	switch (opcode - code) {
	case IBV_OPCODE_RC:
		frame->transport = IBV_QPT_RC;
		return operations[code].headers;
	case IBV_OPCODE_UC:
		frame->transport = IBV_QPT_UC;
		return code < IBV_OPCODE_RDMA_READ_REQUEST;
	case IBV_OPCODE_UD:
		frame->transport = IBV_QPT_UD;
		return code == IBV_OPCODE_SEND_ONLY || code == IBV_OPCODE_SEND_ONLY_WITH_IMMEDIATE;
	default:
		return false;
	}
}

static void read_headers(struct frame *frame, unsigned int headers, uint8_t *at)
{
	bool swap = frame->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	uint32_t word;

	if (headers & DATAGRAM) {
		frame->qkey = get(&at, 4);
		frame->source_qp = get(&at, 4) & PSN_MASK;
	}
	if (headers & FLUSH) {
		word = get(&at, 4);
		frame->immediate = (word >> 4 & 3) << 8 | (word & 0xf);
	}
	if (headers & (REMOTE | ATOMIC)) {
		frame->address = get(&at, 8);
		frame->rkey = get(&at, 4);
	}
	if (headers & REMOTE)
		frame->total = get(&at, 4);
	if (headers & ATOMIC) {
		frame->operands[swap] = get(&at, 8);
		frame->operands[!swap] = get(&at, 8);
	}
	if (headers & ACK) {
		frame->syndrome = get(&at, 1);
		frame->msn = get(&at, 3);
	}
	if (headers & ORIGINAL)
		frame->operands[0] = get(&at, 8);
	if (headers & (IMMEDIATE | INVALIDATE)) {
		word = get(&at, 4);
		frame->immediate = headers & IMMEDIATE ? htobe32(word) : word;
	}
	frame->payload = at;
}

bool frame_read(struct frame *frame, uint8_t *bytes, size_t size)
{
	unsigned int code, headers, pad;
	uint8_t *at = bytes + 2;
	size_t overhead;

	*frame = (struct frame){ 0 };
	if (size < BASE_BYTES || size % 4 || !read_transport(frame, bytes[0]) || bytes[1] & 0xf)
		return false;
	code = bytes[0] & OPERATION_MASK;
	headers = headers_of(code, frame->transport);
	pad = bytes[1] >> 4 & 3;
	overhead = overhead_of(headers) + pad;
	/* A limited member of the one partition may talk to us, who are a full one. */
	if (size < overhead || size - overhead > (headers & PAYLOAD ? MOST_PAYLOAD : 0) ||
	    (get(&at, 2) | 0x8000) != DEFAULT_PKEY)
		return false;
	frame->length = size - overhead;
	frame->opcode = operations[code].opcode;
	frame->flags = operations[code].place | (bytes[1] & 0x80 ? PACKET_SOLICITED : 0);
	frame->qp_num = get(&at, 4) & PSN_MASK;
	frame->wants_ack = *at & 0x80;
	frame->psn = get(&at, 4) & PSN_MASK;
	read_headers(frame, headers, at);
	if (frame->opcode == IBV_WR_ATOMIC_WRITE)
		return frame->length == 8;
	/* Every packet but the last is as long as some MTU. */
	return frame->flags & PACKET_LAST ||
	       (frame->length >= mtu_bytes(IBV_MTU_256) && !(frame->length & (frame->length - 1)));
}

int syndrome_of(uint32_t answer)
{
	switch (verdict_of(answer)) {
	case VERDICT_DONE:
		return SYNDROME_ACK;
	case VERDICT_NOT_READY:
		return SYNDROME_RNR | (detail_of(answer) & ~SYNDROME_KIND);
	case VERDICT_INVALID_REQUEST:
	case VERDICT_WRONG_MTU:
		return SYNDROME_INVALID_REQUEST;
	case VERDICT_ACCESS_ERROR:
		return SYNDROME_ACCESS;
	case VERDICT_OPERATION_ERROR:
		return SYNDROME_OPERATION;
	default:
		return -1;
	}
}

/* With @masked, what may change on the way is all ones. Else the checksums are 0. */
static uint8_t *put_envelope(uint8_t *at, const struct envelope *envelope, uint16_t id, size_t size,
			     bool masked)
{
	uint32_t ones = masked ? UINT32_MAX : 0;

	if (gid_is_ipv4(&envelope->destination)) {
		put(&at, 0x45, 1);
		put(&at, envelope->traffic_class | ones, 1);
		put(&at, 20 + 8 + size, 2);
		put(&at, id, 2);
		put(&at, 0x4000, 2); /* do not fragment */
		put(&at, envelope->hop_limit | ones, 1);
		put(&at, IPPROTO_UDP, 1);
		put(&at, ones, 2);
		at = mempcpy(at, &envelope->source.raw[12], 4);
		at = mempcpy(at, &envelope->destination.raw[12], 4);
	} else {
		uint32_t flow = envelope->traffic_class << 20 | (envelope->flow_label & 0xfffff);

		put(&at, 6U << 28 | flow | ones >> 4, 4);
		put(&at, 8 + size, 2);
		put(&at, IPPROTO_UDP, 1);
		put(&at, envelope->hop_limit | ones, 1);
		at = mempcpy(at, &envelope->source, 16);
		at = mempcpy(at, &envelope->destination, 16);
	}
	put(&at, envelope->source_port, 2);
	put(&at, ROCE_PORT, 2);
	put(&at, 8 + size, 2);
	put(&at, ones, 2);
	return at;
}

size_t envelope_write(const struct envelope *envelope, uint16_t id, size_t size, uint8_t *bytes)
{
	size_t length = put_envelope(bytes, envelope, id, size, false) - bytes;
	uint8_t *at = bytes, *checksum = bytes + 10;
	uint32_t sum = 0;

	if (!gid_is_ipv4(&envelope->destination))
		return length;
	while (at < bytes + 20)
		sum += get(&at, 2);
	put(&checksum, ~(sum % 0xffff), 2);
	return length;
}

static uint32_t icrc_of(const struct envelope *envelope, uint16_t id, const uint8_t *bytes,
			size_t size)
{
	/* Ones stand in for InfiniBand's local route header. */
	uint8_t front[8 + MOST_ENVELOPE + SHORT_PACKET], *base;
	size_t covered = size - ICRC_BYTES, copied = covered <= SHORT_PACKET ? covered : BASE_BYTES;
	uint32_t crc;

	memset(front, 0xff, 8);
	base = put_envelope(front + 8, envelope, id, size, true);
	memcpy(base, bytes, copied);
	base[4] = 0xff; /* congestion marks */
	crc = libdeflate_crc32(0, front, base + copied - front);
	return copied == covered ? crc : libdeflate_crc32(crc, bytes + copied, covered - copied);
}

void icrc_seal(const struct envelope *envelope, uint16_t id, uint8_t *bytes, size_t size)
{
	uint32_t crc = htole32(icrc_of(envelope, id, bytes, size));

	memcpy(bytes + size - ICRC_BYTES, &crc, ICRC_BYTES);
}

/* Of polynomials, modulo the CRC's. */
static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a >> 31 ? b : 0;
		b = b >> 1 ^ (b & 1 ? CRC_POLYNOMIAL : 0);
	}
	return product;
}

/* The change to a word that would, @bytes later, have changed the CRC by @difference. */
static uint32_t trace_back(uint32_t difference, size_t bytes)
{
	uint32_t factor = CRC_POLYNOMIAL << 1 | 1; /* 1/x */

	for (size_t bits = 8 * bytes; bits; bits >>= 1) {
		if (bits & 1)
			difference = multiply(difference, factor);
		factor = multiply(factor, factor);
	}
	return difference;
}

int icrc_check(const struct envelope *envelope, uint16_t guess, const uint8_t *bytes, size_t size)
{
	uint32_t difference;

	if (size < BASE_BYTES + ICRC_BYTES)
		return -1;
	memcpy(&difference, bytes + size - ICRC_BYTES, ICRC_BYTES);
	difference = le32toh(difference) ^ icrc_of(envelope, guess, bytes, size);
	if (!difference)
		return guess;
	if (!gid_is_ipv4(&envelope->destination))
		return -1;
	/* The word is the identification and then the flags, which we did know. */
	difference = trace_back(difference, 16 + 8 + size - ICRC_BYTES);
	return difference >> 16 ? -1 : guess ^ __builtin_bswap16(difference);
}
