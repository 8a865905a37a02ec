/* SPDX-License-Identifier: BSD-2-Clause */
/* How the two ends of the card's transport talk to each other: a whole message at a time. */
#ifndef MODEL_TRANSPORT_H
#define MODEL_TRANSPORT_H

#include <sys/uio.h>

#include "model.h"

#define PSN_MASK 0xffffff
#define GRH_BYTES 40
#define MAX_SGES (MAX_SEND_WQE_BYTES / 16)

/* Memory that the card has been allowed to touch. */
struct sg_list {
	struct iovec iov[MAX_SGES];
	unsigned int count;
	uint64_t length;
};

struct message {
	struct qp *sender;
	uint8_t opcode;
	bool solicited;
	uint32_t immediate; /* big-endian */
	uint64_t remote_address;
	uint32_t rkey;
	uint64_t swap_add;
	uint64_t compare;
	struct mlx5_wqe_av address;
	/* The payload; for a read or an atomic, where the response goes. */
	struct sg_list local;
};

/* Beside these, a responder returns the syndrome that the requester is to report. */
enum {
	RESPONSE_ACK = 0,
	RESPONSE_NONE = -1,
	RESPONSE_RNR_NAK = -2,
};

static inline bool is_rd_atomic(uint8_t opcode)
{
	return opcode == MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_ATOMIC_CS ||
	       opcode == MLX5_OPCODE_ATOMIC_FA;
}

static inline uint32_t mtu_bytes(unsigned int mtu)
{
	return 128U << mtu;
}

static inline uint32_t packets(uint64_t length, uint32_t mtu)
{
	return length ? (length + mtu - 1) / mtu : 1;
}

/* To the card, a count of zero is 2 GiB: providers have to leave empty segments out. */
static inline uint32_t segment_length(const struct mlx5_wqe_data_seg *segment)
{
	uint32_t count = be32toh(segment->byte_count);

	return count ? count : 1U << 31;
}

static inline void sg_add(struct sg_list *list, void *base, size_t length)
{
	list->iov[list->count++] = (struct iovec){ base, length };
	list->length += length;
}

/* requester.c. True if it did anything. */
bool requester_run(struct qp *qp);
/* Copies the entry that starts at WQEBB @index out of the ring, and returns its length. */
size_t send_wqe_read(const struct qp *qp, uint16_t index, uint8_t entry[MAX_SEND_WQE_BYTES]);
/* The segments between the control segment and the data; -1 if the QP has no such operation. */
int header_bytes(enum ibv_qp_type type, uint8_t opcode);
void complete(struct qp *qp, struct cq *cq, struct mlx5_cqe64 *cqe, uint8_t syndrome,
	      bool solicited);

/* trace.c */
void trace_send_wqe(const struct qp *qp, uint8_t *entry, size_t length);

/* responder.c */
int respond_connected(struct qp *qp, const struct message *message);
void deliver_datagram(const struct message *message);
bool flush_receives(struct qp *qp);

#endif
