/* SPDX-License-Identifier: BSD-2-Clause */
/* What a ConnectX card reads and writes in memory, and where its doorbells are. */
#ifndef MLX5_HARDWARE_H
#define MLX5_HARDWARE_H

#include <assert.h>
#include <endian.h>
#include <linux/types.h>
#include <stdint.h>

/*
 * A work queue entry (WQE) is a run of 16-byte units. A send WQE starts on a 64-byte block, with a
 * control segment; then come an address or a remote range, an atomic's operands, and the data.
 */
#define WQE_UNIT 16
#define WQE_BLOCK 64
#define WQE_MAX_BYTES (63 * WQE_UNIT)

enum wqe_opcode {
	WQE_SEND_INVALIDATE = 0x01,
	WQE_WRITE = 0x08,
	WQE_WRITE_IMMEDIATE = 0x09,
	WQE_SEND = 0x0a,
	WQE_SEND_IMMEDIATE = 0x0b,
	WQE_READ = 0x10,
	WQE_COMPARE_SWAP = 0x11,
	WQE_FETCH_ADD = 0x12,
};

enum wqe_flags {
	WQE_SOLICITED = 0x02,
	WQE_SIGNALED = 0x08,
	WQE_FENCE = 0x80,
};

struct wqe_control {
	__be32 block_and_opcode; /* the 16-bit count of blocks before it << 8 | enum wqe_opcode */
	__be32 qp_and_units;	 /* QP number << 8 | length in units */
	__be32 flags;
	__be32 immediate; /* or the key to invalidate */
};

struct wqe_remote {
	__be64 address;
	__be32 rkey;
	__be32 reserved;
};

struct wqe_atomic {
	__be64 swap_or_add;
	__be64 compare;
};

/* A length of zero means this much, and the bit itself marks inline data. */
#define SEGMENT_MAX_BYTES 0x80000000U
#define SEGMENT_INLINE 0x80000000U
/* An inline segment has only a length; its bytes follow at once. */
#define INLINE_HEADER_BYTES 4
/* Ends a receive's list short of its entry's end. */
#define LKEY_END_OF_LIST 0x100

struct wqe_data {
	__be32 length;
	__be32 lkey;
	__be64 address;
};

#define ADDRESS_LONG_FORM 0x80000000U
#define ADDRESS_HAS_GRH (1U << 30)
#define ADDRESS_GID_SHIFT 20
#define FLOW_LABEL_MASK 0xfffff
/* Added to the ibv_rate codes up to IBV_RATE_120_GBPS, which then just fill four bits. */
#define ADDRESS_RATE_OFFSET 5

struct wqe_address {
	__be32 qkey;
	__be32 reserved0;
	__be32 remote_qp;
	uint8_t rate_and_level;
	uint8_t path_bits;
	__be16 lid_or_udp_port;
	__be32 reserved1;
	uint8_t mac[6];
	uint8_t traffic_class;
	uint8_t hop_limit;
	__be32 gid_and_flow;
	uint8_t gid[16];
};

/* Starts each entry of an SRQ. The card follows these links. */
struct wqe_link {
	__be16 reserved0;
	__be16 next;
	uint8_t reserved1[12];
};

enum cqe_kind {
	CQE_SENT = 0,
	CQE_RECEIVED_WRITE = 1,
	CQE_RECEIVED = 2,
	CQE_RECEIVED_IMMEDIATE = 3,
	CQE_RECEIVED_INVALIDATE = 4,
	CQE_RESIZED = 5,
	CQE_SEND_FAILED = 13,
	CQE_RECEIVE_FAILED = 14,
	CQE_UNUSED = 15,
};

enum cqe_syndrome {
	SYNDROME_LOCAL_LENGTH = 0x01,
	SYNDROME_LOCAL_OPERATION = 0x02,
	SYNDROME_LOCAL_PROTECTION = 0x04,
	SYNDROME_FLUSHED = 0x05,
	SYNDROME_BIND = 0x06,
	SYNDROME_BAD_RESPONSE = 0x10,
	SYNDROME_LOCAL_ACCESS = 0x11,
	SYNDROME_REMOTE_REQUEST = 0x12,
	SYNDROME_REMOTE_ACCESS = 0x13,
	SYNDROME_REMOTE_OPERATION = 0x14,
	SYNDROME_RETRIES = 0x15,
	SYNDROME_RNR_RETRIES = 0x16,
	SYNDROME_REMOTE_ABORT = 0x22,
};

/* QP numbers, user indices and a CQ's counters all have 24 bits. */
#define NUMBER_MASK 0xffffff

struct cqe {
	uint8_t reserved0[17];
	uint8_t path_bits;
	uint8_t reserved1[4];
	__be16 source_lid;
	__be32 source; /* has a GRH << 28 (two bits) | service level << 24 | QP number */
	uint8_t reserved2[4];
	__be32 user_index; /* what we told the kernel when it made the QP */
	__be32 immediate;
	uint8_t reserved3[4];
	__be32 length;
	union {
		__be64 timestamp;
		struct {
			uint8_t reserved4[6];
			uint8_t vendor_syndrome;
			uint8_t syndrome;
		};
	};
	union {
		__be32 opcode_and_qp;
		uint8_t wqe_opcode;
	};
	__be16 wqe_index;
	uint8_t reserved5;
	/* enum cqe_kind << 4 | the parity of the lap on which the card wrote it. Written last. */
	uint8_t kind_and_lap;
};

/* Doorbell records: counters in memory, which the card reads when it needs to. */
struct qp_record {
	__be32 receives; /* an SRQ has only this */
	__be32 send_blocks;
};

#define ARM_SEQUENCE_SHIFT 28
#define ARM_SOLICITED_ONLY (1U << 24)

struct cq_record {
	__be32 consumed;
	__be32 arm;
};

/*
 * A user access region (UAR) is the card's own memory. It has a doorbell for CQs and four send
 * registers, of which the kernel hands out two. Each register has two halves, used in turn.
 */
#define UAR_BYTES 4096
#define UAR_CQ_DOORBELL 0x20
#define UAR_FIRST_REGISTER 0x800
#define UAR_REGISTERS 4
#define UAR_USABLE_REGISTERS 2

static_assert(sizeof(struct wqe_control) == WQE_UNIT, "control segment");
static_assert(sizeof(struct wqe_address) == 3 * WQE_UNIT, "address segment");
static_assert(sizeof(struct wqe_link) == WQE_UNIT, "link segment");
static_assert(sizeof(struct cqe) == 64, "completion");

#endif
