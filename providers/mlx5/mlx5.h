/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The objects of the provider for ConnectX-4 and later cards.
 *
 * Locks nest in one way only: an SRQ's inside a CQ's, and a BlueFlame register's inside a send
 * queue's.
 */
#ifndef MLX5_H
#define MLX5_H

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include <infiniband/provider_uverbs.h>
#include <rdma/mlx5-abi.h>

#include "barrier.h"
#include "util/list.h"
#include "util/lock.h"
#include "util/udata.h"
#include "util/wr_batch.h"

#define OWN_CACHE_LINE _Alignas(CACHE_LINE)

/* Pages that the kernel pins for a queue. */
struct buffer {
	uint8_t *base;
	size_t length;
};

/* A doorbell record's place in its context's pages. */
struct dbrec {
	void *addr;
	struct dbrec_page *page;
};

/* A BlueFlame register: a send queue's doorbell, which can take a whole WQE to save its fetch. */
struct bfreg {
	OWN_CACHE_LINE struct lock lock; /* needed only if the kernel gives it to many QPs */
	uint8_t *buf;			 /* which of its two buffers to write next */
	uint32_t buf_size;		 /* zero where writes cannot be combined */
	uint32_t max_wqe_bytes;		 /* the longest WQE to write whole */
	/* For the dynamic registers, which each serve one thread domain's QPs. */
	struct ibv_td *domain;
	uint32_t users;
};

/* What an address handle needs to know of a port. None of it changes. */
struct port_info {
	bool known;
	bool ethernet;
	bool grh_required;
	uint32_t gid_count;
};

struct mlx5_context {
	struct anyverbs_context base;
	struct mlx5_ib_alloc_ucontext_resp limits;

	pthread_mutex_t mutex; /* for changes to all that follows */
	/* The static registers, then room for the dynamic ones. */
	struct bfreg *bfregs;
	uint32_t bfreg_count;
	void **uar_pages;
	uint32_t uar_page_count;
	void *clock_page; /* NULL where the kernel cannot offer it alone */
	struct list dbrec_pages;
	struct port_info ports[UINT8_MAX + 1];

	/* QPs by user index. It never moves, so that polling can read it without a lock. */
	struct mlx5_qp **qps;
	uint32_t first_free_index;
};

/* The table of QPs is only address space until it is used. */
#define MAX_QPS_PER_CONTEXT (1U << 18)

struct retired_ring {
	struct retired_ring *next;
	struct buffer buffer;
};

struct mlx5_cq {
	struct anyverbs_cq base;
	/* See cqe.h. Written under the lock; read without it, to see if the CQ is empty. */
	uintptr_t cursor;
	struct lock lock;
	uint32_t cons_index;
	uint32_t entries;
	struct mlx5_cqe64 *ring;
	struct cq_dbrec *dbrec;
	struct mlx5_qp **qps;
	/* What ibv_start_poll() or ibv_next_poll() last stopped at. */
	const struct mlx5_cqe64 *current;

	uint32_t cqn;
	uint32_t arm_sn;
	void *doorbell;
	struct buffer buffer;
	struct dbrec db;
	/* Rings from before a resize stay mapped, for a thread that is just then peeking at one. */
	struct retired_ring *retired;
};

/* What is remembered about the WQE that starts at a WQEBB. */
struct send_slot {
	uint64_t wr_id;
	uint32_t posted; /* the queue's count, this request included */
};

/* How an ibv_wr_opcode becomes a WQE. Both are zero if the QP cannot do it. */
struct operation {
	uint8_t opcode;
	uint8_t traits;
};

enum operation_traits {
	HAS_IMM = 1 << 0,
	HAS_INVALIDATE = 1 << 1,
	HAS_AV = 1 << 2,
	HAS_RADDR = 1 << 3,
	HAS_ATOMIC = 1 << 4,
	IS_RD_ATOMIC = 1 << 5,
	/* With one SGE it fits one WQEBB, and is common enough to have a way of its own. */
	FITS_ONE_WQEBB = 1 << 6,
};

#define OPERATION_COUNT (IBV_WR_SEND_WITH_INV + 1)

static ALWAYS_INLINE struct operation operation_of(enum ibv_wr_opcode opcode)
{
	static const struct operation operations[OPERATION_COUNT] = {
		[IBV_WR_SEND] = { MLX5_OPCODE_SEND, FITS_ONE_WQEBB },
		[IBV_WR_SEND_WITH_IMM] = { MLX5_OPCODE_SEND_IMM, FITS_ONE_WQEBB | HAS_IMM },
		[IBV_WR_SEND_WITH_INV] = { MLX5_OPCODE_SEND_INVAL, HAS_INVALIDATE },
		[IBV_WR_RDMA_WRITE] = { MLX5_OPCODE_RDMA_WRITE, FITS_ONE_WQEBB | HAS_RADDR },
		[IBV_WR_RDMA_WRITE_WITH_IMM] = { MLX5_OPCODE_RDMA_WRITE_IMM,
						 FITS_ONE_WQEBB | HAS_RADDR | HAS_IMM },
		[IBV_WR_RDMA_READ] = { MLX5_OPCODE_RDMA_READ,
				       FITS_ONE_WQEBB | HAS_RADDR | IS_RD_ATOMIC },
		[IBV_WR_ATOMIC_CMP_AND_SWP] = { MLX5_OPCODE_ATOMIC_CS, HAS_ATOMIC | IS_RD_ATOMIC },
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = { MLX5_OPCODE_ATOMIC_FA,
						  HAS_ATOMIC | IS_RD_ATOMIC },
	};

	return opcode < OPERATION_COUNT ? operations[opcode] : (struct operation){ 0 };
}

#define WQE_SEND_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)

/*
 * The ring has room for @depth of the longest WQE, so only requests need counting. Behind it is
 * room for one more: a WQE is built in one piece, and what runs over is then copied to the start.
 */
struct send_queue {
	struct lock lock;
	uint32_t posted;
	/* @depth, or zero while the QP's state forbids sending: one test covers both. */
	uint32_t limit;
	uint32_t wqebb_mask;
	uint16_t next_wqebb;
	uint32_t qpn_shifted;
	uint32_t max_sge;
	uint8_t *ring;
	uint8_t *ring_end;
	struct send_slot *slots;
	struct bfreg *bf;
	__be32 *dbrec;
	__be32 fm_ce_se[WQE_SEND_FLAGS + 1]; /* a control segment's, by ibv_send_flags */
	struct operation operations[OPERATION_COUNT];
	uint32_t max_inline;
	uint32_t depth;
	uint32_t completed; /* written by whoever polls */
};

/* What has been built since ibv_wr_start(). The send queue's lock covers it. */
struct batch {
	struct wr_batch common;
	uint32_t first_posted;
	uint16_t first_wqebb;
	/* The latest WQE, which the ibv_wr_set_*() functions fill in. */
	struct mlx5_wqe_ctrl_seg *ctrl;
	uint8_t *end;
	uint64_t wr_id;
};

struct recv_queue {
	struct lock lock;
	uint32_t posted;
	uint32_t limit; /* as for sends */
	uint32_t mask;
	uint32_t stride;
	uint32_t max_sge;
	uint32_t depth;
	uint32_t completed; /* written by whoever polls */
	uint8_t *ring;
	uint64_t *wr_ids;
	__be32 *dbrec;
};

struct mlx5_qp {
	struct anyverbs_qp base;
	OWN_CACHE_LINE struct send_queue sq;
	struct batch batch;
	OWN_CACHE_LINE struct recv_queue rq;
	struct buffer buffer;
	struct dbrec db;
	uint32_t user_index;
};

/* Free entries form a list from @head to @tail. The card needs one that is never posted. */
struct mlx5_srq {
	struct anyverbs_srq base;
	OWN_CACHE_LINE struct lock lock;
	uint16_t head;
	uint16_t tail;
	uint16_t posted;
	uint32_t stride;
	uint32_t max_sge;
	uint32_t depth;
	uint8_t *ring;
	uint64_t *wr_ids;
	__be32 *dbrec;
	struct buffer buffer;
	struct dbrec db;
};

struct mlx5_ah {
	struct ibv_ah base;
	struct mlx5_wqe_av av;
	bool in_kernel;
};

#define DEFINE_CAST(name)                                                      \
	static inline struct mlx5_##name *to_##name(struct ibv_##name *object) \
	{                                                                      \
		return (struct mlx5_##name *)object;                           \
	}
DEFINE_CAST(context)
DEFINE_CAST(cq)
DEFINE_CAST(qp)
DEFINE_CAST(srq)
DEFINE_CAST(ah)

static inline struct mlx5_wqe_srq_next_seg *srq_wqe(const struct mlx5_srq *srq, uint32_t index)
{
	return (struct mlx5_wqe_srq_next_seg *)(srq->ring + index * srq->stride);
}

/* A command's driver data, in both directions. */
#define UDATA(request, reply) \
	(&(struct anyverbs_udata){ &(request), sizeof(request), &(reply), sizeof(reply) })

/* buffer.c */
int mlx5_check_can_pin(struct ibv_context *context);
int mlx5_buffer_alloc(struct mlx5_context *context, struct buffer *buffer, size_t length);
void mlx5_buffer_free(struct buffer *buffer);

/* dbrec.c */
int mlx5_dbrec_alloc(struct mlx5_context *context, struct dbrec *dbrec);
void mlx5_dbrec_free(struct mlx5_context *context, const struct dbrec *dbrec);

/* uar.c */
void mlx5_request_bfregs(struct mlx5_ib_alloc_ucontext_req_v2 *request);
int mlx5_map_uars(struct mlx5_context *context);
void mlx5_unmap_uars(struct mlx5_context *context);
int mlx5_query_clock(struct ibv_context *context, struct timespec *raw_clock);
struct bfreg *mlx5_static_bfreg(struct mlx5_context *context, uint32_t index);
struct bfreg *mlx5_get_dynamic_bfreg(struct mlx5_context *context, struct ibv_td *domain,
				     uint32_t *index);
void mlx5_put_bfreg(struct mlx5_context *context, struct bfreg *bf);

/* ah.c */
int mlx5_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr);
int mlx5_destroy_ah(struct ibv_ah *ah);

/* cq.c */
int mlx5_create_cq(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr);
int mlx5_resize_cq(struct ibv_cq *cq, int cqe);
int mlx5_destroy_cq(struct ibv_cq *cq);
void mlx5_cq_purge(struct mlx5_cq *cq, const struct mlx5_qp *qp);

/* poll.c */
int mlx5_poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);
int mlx5_req_notify_cq(struct ibv_cq *cq, int solicited_only);
void mlx5_cq_event(struct ibv_cq *cq);
void mlx5_init_polling(struct ibv_cq_ex *cq);

/* qp.c */
uint32_t mlx5_max_inline_data(const struct mlx5_context *context);
int mlx5_create_qp(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr);
int mlx5_modify_qp(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
int mlx5_destroy_qp(struct ibv_qp *qp);

/* srq.c */
int mlx5_create_srq(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr);
int mlx5_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
int mlx5_destroy_srq(struct ibv_srq *srq);

/* send.c */
int mlx5_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);

/* builder.c */
void mlx5_init_builder(struct mlx5_qp *qp, const struct ibv_qp_init_attr_ex *attr,
		       uint32_t opcodes);

/* recv.c */
int mlx5_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int mlx5_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

#endif
