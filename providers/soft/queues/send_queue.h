/* SPDX-License-Identifier: BSD-2-Clause */
/* Send queues, and the requests in them. */
#ifndef SOFT_QUEUES_SEND_QUEUE_H
#define SOFT_QUEUES_SEND_QUEUE_H

#include "providers/soft/hca/port.h"
#include "providers/soft/memory/window.h"

#define OPCODE_BIT(name) (1U << IBV_WR_##name)
#define SEND_OPCODES (OPCODE_BIT(SEND) | OPCODE_BIT(SEND_WITH_IMM) | OPCODE_BIT(SEND_WITH_INV))
#define WRITE_OPCODES (OPCODE_BIT(RDMA_WRITE) | OPCODE_BIT(RDMA_WRITE_WITH_IMM))
#define ATOMIC_OPCODES (OPCODE_BIT(ATOMIC_CMP_AND_SWP) | OPCODE_BIT(ATOMIC_FETCH_AND_ADD))
/* These take bytes there, and the next bring bytes back. */
#define PAYLOAD_OPCODES (SEND_OPCODES | WRITE_OPCODES)
#define FETCH_OPCODES (OPCODE_BIT(RDMA_READ) | ATOMIC_OPCODES)
/* These send nothing. */
#define LOCAL_OPCODES (OPCODE_BIT(LOCAL_INV) | OPCODE_BIT(BIND_MW))

#define UD_OPCODES (OPCODE_BIT(SEND) | OPCODE_BIT(SEND_WITH_IMM))
#define UC_OPCODES (UD_OPCODES | WRITE_OPCODES | LOCAL_OPCODES)
#define RC_OPCODES \
	(UC_OPCODES | SEND_OPCODES | FETCH_OPCODES | OPCODE_BIT(FLUSH) | OPCODE_BIT(ATOMIC_WRITE))

static inline bool opcode_in(unsigned int opcode, uint32_t set)
{
	return opcode < 32 && set >> opcode & 1;
}

struct send_wqe {
	uint64_t wr_id;
	uint8_t opcode;
	uint8_t flags; /* enum ibv_send_flags */
	uint8_t num_sge;
	uint8_t status; /* an error that was found before it was its turn to complete */
	uint32_t length;
	uint32_t immediate; /* as in struct packet */
	uint32_t psn;
	union {
		struct {
			uint64_t address;
			uint32_t rkey;
			uint32_t srq_num;
			uint64_t operands[2];
		} remote;
		struct {
			struct path path;
			uint32_t qp_num;
			uint32_t qkey;
		} ud;
		struct window_bind bind;
	};
	struct ibv_sge sges[]; /* or inline data */
};

/* Counters run freely: freed <= reported <= done <= next <= tail. */
struct send_queue {
	char *wqes;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;
	uint16_t max_sge;
	uint16_t max_sge_rd; /* of a read, and at most max_sge */
	uint32_t max_inline;
	uint32_t max_message;
	uint32_t freed;	   /* the program has polled their completions */
	uint32_t reported; /* a completion covers them */
	uint32_t done;
	uint32_t next; /* the request to transmit */
	uint32_t tail;
};

static inline struct send_wqe *send_wqe_at(const struct send_queue *sq, uint32_t index)
{
	return (struct send_wqe *)(sq->wqes + (size_t)(index & sq->mask) * sq->stride);
}

/* Writes the real sizes back to @cap. Returns 0 or a negative errno. */
int send_queue_init(struct send_queue *sq, struct ibv_qp_cap *cap);

#endif
