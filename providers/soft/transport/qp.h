/* SPDX-License-Identifier: BSD-2-Clause */
/* A queue pair: its queues, a requester and a responder. All of it is under the QP's lane. */
#ifndef SOFT_TRANSPORT_QP_H
#define SOFT_TRANSPORT_QP_H

#include "providers/soft/link.h"
#include "providers/soft/transport/requester.h"
#include "providers/soft/transport/responder.h"

#define LINK_DATA_BYTES 128

/* As ibv_post_send(), with the QP's lane locked by @slot. It unlocks that. */
typedef int post_send_fn(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			 struct bias_slot *slot);

struct qp {
	struct anyverbs_qp base;
	struct lane *lane;
	/*
	 * The link may set this while the QP needs no check but of each request itself. It posts
	 * and transmits what it can of a list. It then unlocks the lane, or leaves that and what
	 * remains to @post_rest. Tail calls keep stores to the stack from queueing behind one to
	 * the peer.
	 */
	int (*post_fast)(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			 struct bias_slot *slot, post_send_fn *post_rest);
	struct send_queue sq;
	_Alignas(8) unsigned char link_data[LINK_DATA_BYTES];
	struct link *link; /* NULL until it is connected */
	struct cq *send_cq;
	struct qp_context qpc;
	uint32_t pd;
	uint32_t opcodes; /* a bit for each that it can post */
	uint8_t type;
	uint8_t forced_flags; /* IBV_SEND_SIGNALED, with sq_sig_all */
	bool block_own_multicast;
	struct recv_queue own_rq; /* of depth 0 if it has none */
	struct responder responder;
	struct requester requester;
	struct path path;
	struct list member;	/* of hca->all_qps */
	struct list set_member; /* of its queue set's QPs */
};

static inline struct hca *qp_hca(const struct qp *qp)
{
	return qp->lane->hca;
}

static inline bool qp_is_reliable(const struct qp *qp)
{
	return type_is_reliable(qp->type);
}

/* A request's top bit asks for the QP's own. */
static inline uint32_t qp_resolve_qkey(const struct qp *qp, uint32_t qkey)
{
	return qkey >> 31 ? qp->responder.qkey : qkey;
}

static inline uint32_t qp_send_qkey(const struct qp *qp, const struct send_wqe *wqe)
{
	return qp_resolve_qkey(qp, wqe->ud.qkey);
}

extern const struct responder_ops qp_responder_ops;

/* Follows every change of its state or attributes, and of the context's faults. */
void qp_update(struct qp *qp);
/* Moves it to the error state, and flushes both queues. */
void qp_fail(struct qp *qp);
void qp_flush_receives(struct qp *qp);
void qp_raise_event(struct qp *qp, enum ibv_event_type type);
/* Such as "QP 7 at 192.0.2.1". */
struct anyverbs_text qp_peer_text(const struct qp *qp);

/* The rest need all lanes locked. The first returns 0 or a negative errno. */
int qp_connect(struct qp *qp, struct link *link);
void qp_disconnect(struct qp *qp);
void qp_reset(struct qp *qp);
/* Its CQs have moved there. The caller then calls requester_run(). */
void qp_move(struct qp *qp, struct lane *lane);

/* Sets what @mask names of a responder's attributes, apart from the state. */
void qp_context_modify(struct qp_context *qpc, _Atomic uint32_t *expected_psn,
		       const struct ibv_qp_attr *attr, int mask);
void qp_context_reset(struct qp_context *qpc);

#endif
