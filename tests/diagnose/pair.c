// SPDX-License-Identifier: BSD-2-Clause
/* Sets up and drives the QPs of pair.h. */
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "pair.h"

#define PATIENCE_SECONDS 20

void side_open(struct side *side, const char *device, enum ibv_qp_type type)
{
	struct ibv_ah_attr path = { .grh.hop_limit = 1, .is_global = 1, .port_num = 1 };
	struct ibv_global_route *route = &side->attr.ah_attr.grh;

	*side = (struct side){
		.context = MUST(setup_open(device)),
		.init = { .qp_type = type, .cap = { DEPTH, 5 * DEPTH, 2, 2, 64 } },
		.attr = setup_attr(path, 0),
	};
	side->attr.qkey = QKEY;
	side->attr.qp_access_flags = RIGHTS;
	side->attr.min_rnr_timer = 1;
	side->attr.timeout = 16;
	side->attr.retry_cnt = 2;
	do
		MUST(!ibv_query_gid(side->context, 1, route->sgid_index, &route->dgid));
	while (!IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&route->dgid) && ++route->sgid_index);
	side->pd = ibv_alloc_pd(side->context);
	side->channel = ibv_create_comp_channel(side->context);
	side->cq = ibv_create_cq(side->context, 6 * DEPTH, NULL, side->channel, 0);
	MUST(side->pd && side->channel && side->cq);
	side->init.send_cq = side->init.recv_cq = side->cq;
	side->qp = ibv_create_qp(side->pd, &side->init);
	side->mr = ibv_reg_mr(side->pd, side->bytes, sizeof(side->bytes), RIGHTS);
	side->ah = ibv_create_ah(side->pd, &side->attr.ah_attr);
	MUST(side->qp && side->mr && side->ah);
}

void side_close(struct side *side)
{
	if (!side->context)
		return;
	MUST(!side->qp || !ibv_destroy_qp(side->qp));
	MUST(!ibv_destroy_ah(side->ah) && !ibv_dereg_mr(side->mr) && !ibv_destroy_cq(side->cq));
	MUST(!ibv_destroy_comp_channel(side->channel) && !ibv_dealloc_pd(side->pd));
	MUST(!ibv_close_device(side->context));
	side->context = NULL;
}

int side_move(struct side *side, enum ibv_qp_state state, int mask)
{
	side->attr.qp_state = state;
	return ibv_modify_qp(side->qp, &side->attr, IBV_QP_STATE | mask);
}

void side_connect(struct side *side, uint32_t peer)
{
	side->attr.dest_qp_num = peer;
	MUST(!side_move(side, IBV_QPS_RESET, 0));
	setup_connect(side->qp, side->attr);
}

void pair_connect(struct side *a, struct side *b)
{
	side_connect(a, b->qp->qp_num);
	side_connect(b, a->qp->qp_num);
}

void side_receive(struct side *side)
{
	struct ibv_sge room = { (uintptr_t)side->bytes, sizeof(side->bytes), side->mr->lkey };
	struct ibv_recv_wr *bad;

	MUST(!ibv_post_recv(side->qp, &(struct ibv_recv_wr){ .sg_list = &room, .num_sge = 1 },
			    &bad));
}

struct ibv_send_wr request_for(struct side *from, const struct side *to, enum ibv_wr_opcode opcode,
			       struct ibv_sge *sge)
{
	struct ibv_send_wr wr = {
		.sg_list = sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED
	};

	*sge = (struct ibv_sge){ (uintptr_t)from->bytes, 8, from->mr->lkey };
	if (from->init.qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = from->ah;
		wr.wr.ud.remote_qpn = from->attr.dest_qp_num;
		wr.wr.ud.remote_qkey = QKEY;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)to->bytes;
		wr.wr.rdma.rkey = to->mr->rkey;
	}
	return wr;
}

void side_post(struct side *from, const struct side *to, enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge;
	struct ibv_send_wr *bad, wr = request_for(from, to, opcode, &sge);

	MUST(!ibv_post_send(from->qp, &wr, &bad));
}

int side_wait(struct side *side)
{
	double deadline = seconds_now() + PATIENCE_SECONDS;
	struct ibv_wc wc;

	while (ibv_poll_cq(side->cq, 1, &wc) != 1) {
		if (seconds_now() > deadline)
			return -1;
		usleep(100);
	}
	return wc.status;
}
