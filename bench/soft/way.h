/* SPDX-License-Identifier: BSD-2-Clause */
/* The ways in which a program moves a short message, of which perftest has only some. */
#ifndef BENCH_SOFT_WAY_H
#define BENCH_SOFT_WAY_H

#include <err.h>
#include <string.h>

#include "tests/soft/rig.h"

#define MESSAGE_BYTES 8
#define LIST 32
#define SEND_DEPTH 128
#define RECV_DEPTH 512
#define RECV_OFFSET 2048
#define RECV_BYTES 64

enum way {
	WAY_SEND,
	WAY_WRITE_IMM,
	WAY_WR,
	WAY_SRQ,
	WAY_UD,
	WAYS
};

static const char *const way_names[WAYS] = { "send", "write-imm", "wr", "srq", "ud" };

struct side {
	struct end end;
	struct ibv_cq *send_cq; /* end.cq takes the receives */
	struct ibv_qp *qp;
	struct ibv_qp_ex *builder; /* if requests go through ibv_wr_*() */
	struct ibv_srq *srq;
	struct ibv_sge from, to;
	struct ibv_send_wr send;
	struct ibv_recv_wr receive;
};

static inline enum way way_named(const char *name)
{
	for (int way = 0; way < WAYS; way++)
		if (!strcmp(name, way_names[way]))
			return way;
	errx(2, "'%s' is not one of send, write-imm, wr, srq and ud", name);
}

static ALWAYS_INLINE void side_post_receive(struct side *side)
{
	struct ibv_recv_wr *bad;

	MUST(!(side->srq ? ibv_post_srq_recv(side->srq, &side->receive, &bad)
			 : ibv_post_recv(side->qp, &side->receive, &bad)));
}

static ALWAYS_INLINE void side_post_send(struct side *side)
{
	struct ibv_qp_ex *builder = side->builder;
	struct ibv_send_wr *bad;

	if (!builder) {
		MUST(!ibv_post_send(side->qp, &side->send, &bad));
		return;
	}
	ibv_wr_start(builder);
	builder->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(builder);
	ibv_wr_set_sge(builder, side->from.lkey, side->from.addr, side->from.length);
	MUST(!ibv_wr_complete(builder));
}

/* Returns how many completions it took, which is at most @most. */
static ALWAYS_INLINE int take_successes(struct ibv_cq *cq, int most)
{
	struct ibv_wc wc[LIST];
	int count = ibv_poll_cq(cq, most, wc);

	MUST(count >= 0);
	for (int i = 0; i < count; i++)
		MUST(wc[i].status == IBV_WC_SUCCESS);
	return count;
}

/* Returns what the other side needs to know. */
static inline struct qp_address side_open(struct side *side, enum way way)
{
	struct end *end = &side->end;
	struct ibv_srq_init_attr srq = { .attr = { RECV_DEPTH, 1 } };
	struct ibv_qp_init_attr_ex attr = {
		.cap = { SEND_DEPTH, RECV_DEPTH, 1, 1 },
		.qp_type = way == WAY_UD ? IBV_QPT_UD : IBV_QPT_RC,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | (way == WAY_WR ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	end_open(end, 4096, false);
	side->send_cq = MUST(ibv_create_cq(end->context, SEND_DEPTH, NULL, NULL, 0));
	side->srq = way == WAY_SRQ ? MUST(ibv_create_srq(end->pd, &srq)) : NULL;
	attr.pd = end->pd;
	attr.send_cq = side->send_cq;
	attr.recv_cq = end->cq;
	attr.srq = side->srq;
	side->qp = MUST(ibv_create_qp_ex(end->context, &attr));
	side->builder = way == WAY_WR ? ibv_qp_to_qp_ex(side->qp) : NULL;
	side->from = (struct ibv_sge){ (uintptr_t)end->memory, MESSAGE_BYTES, end->mr->lkey };
	side->to = (struct ibv_sge){ side->from.addr + RECV_OFFSET, RECV_BYTES, end->mr->lkey };
	side->send = (struct ibv_send_wr){
		.sg_list = &side->from,
		.num_sge = 1,
		.opcode = way == WAY_WRITE_IMM ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};
	side->receive = (struct ibv_recv_wr){ .sg_list = &side->to, .num_sge = 1 };
	return (struct qp_address){ side->qp->qp_num, end->mr->rkey, side->to.addr };
}

/* It leaves the receive queue full. */
static inline void side_connect(struct side *side, struct qp_address peer)
{
	struct ibv_ah_attr path = { .is_global = 1, .port_num = 1, .grh.dgid = side->end.gid };

	qp_connect(&side->end, side->qp, peer.qp_num);
	if (side->qp->qp_type == IBV_QPT_UD) {
		side->send.wr.ud.ah = MUST(ibv_create_ah(side->end.pd, &path));
		side->send.wr.ud.remote_qpn = peer.qp_num;
		side->send.wr.ud.remote_qkey = setup_attr(path, 0).qkey;
	} else {
		side->send.wr.rdma.remote_addr = peer.address;
		side->send.wr.rdma.rkey = peer.rkey;
	}
	for (int i = 0; i < RECV_DEPTH; i++)
		side_post_receive(side);
}

#endif
