/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The provider for Soft-iWARP, the kernel's siw driver: its objects.
 *
 * Its mapped queues share no indices. Whoever fills a slot sets SIW_WQE_VALID in its flags, last,
 * and whoever empties it clears them; each side keeps its own place.
 */
#ifndef SIW_H
#define SIW_H

#include <infiniband/provider_uverbs.h>
#include <rdma/siw-abi.h>

#include "util/lock.h"
#include "util/udata.h"
#include "util/wc_cq.h"

struct siw_cq {
	struct wc_cq common;
	struct siw_cqe *next; /* an empty poll reads it without the lock */
	struct siw_cqe *slots;
	struct siw_cqe *end;	  /* the word that arms the CQ lies here */
	struct ibv_wc current_wc; /* for extended polling */
	/* A ring of as many entries, made at its first use; see flush.c. */
	struct ibv_wc *flushed;
	uint32_t flushed_first;
	uint32_t flushed_count;
};

struct siw_recv_queue {
	struct lock lock;
	struct siw_rqe *next;
	struct siw_rqe *slots; /* NULL when there is no such queue */
	struct siw_rqe *end;
	uint32_t max_sge;
};

struct siw_srq {
	struct anyverbs_srq base;
	struct siw_recv_queue queue;
};

struct siw_send_queue {
	struct lock lock;
	struct siw_sqe *slots;
	uint32_t head; /* counts requests, and is masked at each use */
	uint32_t mask;
	uint32_t max_sge;
	/* Whether the kernel took the latest doorbell. It connects the QP without telling us. */
	bool connected;
	/* An entry's flags, for each value of the low bits of send_flags. */
	uint8_t flags[2 * IBV_SEND_INLINE];
};

struct siw_qp {
	struct anyverbs_qp base;
	struct siw_send_queue send;
	struct anyverbs_doorbell_ex doorbell;
	/* Another thread may be posting receives. */
	_Alignas(CACHE_LINE) struct siw_recv_queue recv;
};

/* setup.c */
int siw_create_cq(struct ibv_cq *ibcq, const struct ibv_cq_init_attr_ex *attr);
int siw_destroy_cq(struct ibv_cq *ibcq);
int siw_create_srq(struct ibv_srq *ibsrq, struct ibv_srq_init_attr_ex *attr);
int siw_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int mask);
int siw_destroy_srq(struct ibv_srq *ibsrq);
int siw_create_qp(struct ibv_qp *ibqp, struct ibv_qp_init_attr_ex *attr);
int siw_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask);
int siw_destroy_qp(struct ibv_qp *ibqp);

/* post.c */
int siw_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int siw_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int siw_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/* flush.c */
int siw_flush_sends(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int siw_flush_recvs(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
/* With the CQ's lock held. */
bool siw_take_flushed(struct siw_cq *cq, struct ibv_wc *wc);

/* poll.c */
int siw_poll_cq(struct ibv_cq *ibcq, int wanted, struct ibv_wc *wc);
int siw_req_notify_cq(struct ibv_cq *ibcq, int solicited_only);
void siw_init_polling(struct ibv_cq_ex *ex);

#endif
