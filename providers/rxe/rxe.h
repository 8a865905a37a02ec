/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider for Soft-RoCE, the kernel's rxe driver: its objects. */
#ifndef RXE_H
#define RXE_H

#include <infiniband/provider_uverbs.h>

#include "util/lock.h"
#include "util/udata.h"
#include "util/wc_cq.h"
#include "util/wr_batch.h"

#include "ring.h"

#define RXE_MAX_INLINE 512

#define OPCODE_BIT(name) (1U << IBV_WR_##name)
#define SEND_OPCODES (OPCODE_BIT(SEND) | OPCODE_BIT(SEND_WITH_IMM))
#define WRITE_OPCODES (OPCODE_BIT(RDMA_WRITE) | OPCODE_BIT(RDMA_WRITE_WITH_IMM))
#define RETH_OPCODES (WRITE_OPCODES | OPCODE_BIT(RDMA_READ))
#define ATOMIC_OPCODES (OPCODE_BIT(ATOMIC_CMP_AND_SWP) | OPCODE_BIT(ATOMIC_FETCH_AND_ADD))
#define LOCAL_OPCODES (OPCODE_BIT(LOCAL_INV) | OPCODE_BIT(BIND_MW))
#define FLUSH_ATOMIC_WRITE_OPCODES (OPCODE_BIT(FLUSH) | OPCODE_BIT(ATOMIC_WRITE))
#define INLINE_OPCODES (SEND_OPCODES | WRITE_OPCODES | OPCODE_BIT(SEND_WITH_INV))
#define IMM_OR_RKEY_OPCODES                                                                        \
	(OPCODE_BIT(SEND_WITH_IMM) | OPCODE_BIT(RDMA_WRITE_WITH_IMM) | OPCODE_BIT(SEND_WITH_INV) | \
	 OPCODE_BIT(LOCAL_INV))

struct rxe_cq {
	struct wc_cq common;
	struct rxe_ring ring;
	/*
	 * An empty poll takes no lock: it compares the first ring's producer index with empty_at,
	 * a copy of the consumer index. A poll may be doing so at any moment, so that ring stays
	 * mapped after a resize, and @resized makes the two differ from then on.
	 */
	struct rxe_ring first_ring;
	uint32_t empty_at;
	uint32_t resized; /* 0, or all ones */
};

struct rxe_recv_queue {
	struct lock lock;
	struct rxe_ring ring;
	uint32_t max_sge;
};

struct rxe_srq {
	struct anyverbs_srq base;
	struct rxe_recv_queue queue;
};

/* The requests between ibv_wr_start() and ibv_wr_complete(), which the kernel cannot see yet. */
struct rxe_batch {
	struct wr_batch common;
	struct rxe_send_wqe *wqe; /* the latest one */
	uint32_t producer;
};

struct rxe_qp {
	struct anyverbs_qp base;

	struct lock send_lock;
	struct rxe_ring send_ring;
	uint32_t opcodes;	/* a bit for each that this QP can do */
	uint32_t plain_opcodes; /* those that need no more than a copy of the request */
	uint32_t max_send_sge;
	uint32_t max_inline;
	struct rxe_batch batch;
	struct anyverbs_doorbell_ex doorbell;

	/* Another thread may be posting receives. */
	_Alignas(CACHE_LINE) struct rxe_recv_queue recv;
};

struct rxe_ah {
	struct ibv_ah ibv;
	uint32_t number;
};

/* setup.c */
int rxe_create_cq(struct ibv_cq *ibcq, const struct ibv_cq_init_attr_ex *attr);
int rxe_resize_cq(struct ibv_cq *ibcq, int cqe);
int rxe_destroy_cq(struct ibv_cq *ibcq);
int rxe_create_srq(struct ibv_srq *ibsrq, struct ibv_srq_init_attr_ex *attr);
int rxe_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int mask);
int rxe_destroy_srq(struct ibv_srq *ibsrq);
int rxe_create_qp(struct ibv_qp *ibqp, struct ibv_qp_init_attr_ex *attr);
int rxe_destroy_qp(struct ibv_qp *ibqp);

/* post.c */
int rxe_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int rxe_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int rxe_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/* builder.c */
void rxe_init_builder(struct rxe_qp *qp, const struct ibv_qp_init_attr_ex *attr);

/* poll.c */
int rxe_poll_cq(struct ibv_cq *ibcq, int wanted, struct ibv_wc *wc);
void rxe_init_polling(struct ibv_cq_ex *ex);

#endif
