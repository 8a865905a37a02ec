// SPDX-License-Identifier: BSD-2-Clause
#include <sched.h>

#include "tests/check/side.h"

#define DEPTH 32
#define MAX_SGES 3
#define ROOMY_RD_ATOMIC 8
#define TIMEOUT_OF_SECONDS 20
#define SEND_OPS                                                                      \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

void side_swap(const struct side *side, void *data, size_t size)
{
	socket_send(side->socket, data, size);
	socket_receive(side->socket, data, size);
}

void side_meet(const struct side *side)
{
	socket_barrier(side->socket);
}

static void make_queues(struct side *side, const struct wishes *wishes)
{
	struct ibv_cq_init_attr_ex cq = {
		.cqe = wishes->cqe ?: 2 * DEPTH,
		.channel = side->channel = MUST(ibv_create_comp_channel(side->end.context)),
		.wc_flags = IBV_WC_STANDARD_FLAGS & ~wishes->without_wc_flags,
	};
	struct ibv_qp_init_attr_ex qp = {
		.cap = { DEPTH, DEPTH, MAX_SGES, 1, wishes->max_inline_data },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = side->end.pd,
		.send_ops_flags = SEND_OPS,
	};

	side->cq = MUST(ibv_create_cq_ex(side->end.context, &cq));
	qp.send_cq = qp.recv_cq = ibv_cq_ex_to_cq(side->cq);
	side->qp = MUST(ibv_create_qp_ex(side->end.context, &qp));
	MUST(side->cq->cqe == (int)cq.cqe && qp.cap.max_inline_data == wishes->max_inline_data);
}

void side_connect(struct side *side, struct wishes wishes)
{
	const struct ibv_mr *target = wishes.target ?: side->end.mr;
	struct ibv_ah_attr path = setup_path(side->end.context, 0);
	struct {
		struct qp_address address;
		union ibv_gid gid;
	} card;
	struct ibv_qp_attr attr;

	make_queues(side, &wishes);
	card.address =
		(struct qp_address){ side->qp->qp_num, target->rkey, (uintptr_t)target->addr };
	card.gid = side->end.gid;
	side_swap(side, &card, sizeof(card));
	side->peer = card.address;
	side->completions_due = 0;
	path.grh.dgid = card.gid;
	attr = setup_attr(path, side->peer.qp_num);
	attr.timeout = TIMEOUT_OF_SECONDS;
	attr.min_rnr_timer = 1;
	attr.max_rd_atomic = wishes.max_rd_atomic ?: ROOMY_RD_ATOMIC;
	attr.max_dest_rd_atomic = wishes.max_dest_rd_atomic ?: ROOMY_RD_ATOMIC;
	setup_connect(side->qp, attr);
	side_meet(side);
}

void side_disconnect(struct side *side)
{
	MUST(!ibv_destroy_qp(side->qp) && !ibv_destroy_cq(ibv_cq_ex_to_cq(side->cq)));
	MUST(!ibv_destroy_comp_channel(side->channel));
}

static int build(const struct side *side, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	struct ibv_data_buf data[MAX_SGES];

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, 1);
	for (int i = 0; i < wr->num_sge; i++)
		data[i] = (struct ibv_data_buf){ (void *)(uintptr_t)wr->sg_list[i].addr,
						 wr->sg_list[i].length };
	if (!(wr->send_flags & IBV_SEND_INLINE))
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	else if (wr->num_sge == 1)
		ibv_wr_set_inline_data(qp, data->addr, data->length);
	else
		ibv_wr_set_inline_data_list(qp, wr->num_sge, data);
	return ibv_wr_complete(qp);
}

static int submit(struct side *side, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	int error = side->extended ? build(side, wr) : ibv_post_send(side->qp, wr, &bad);

	side->completions_due += !error && wr->wr_id;
	return error;
}

/* wr_id says whether it is signalled, since a failure completes the others too. */
int try_post(struct side *side, struct work work)
{
	bool atomic = work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	const struct ibv_mr *mr = work.mr ?: side->end.mr;
	uint32_t length = atomic ? 8 : work.length ?: MESSAGE;
	struct ibv_sge sges[MAX_SGES];
	struct ibv_send_wr wr = {
		.sg_list = sges,
		.num_sge = atomic ? 1 : side->sges,
		.opcode = work.opcode,
		.send_flags = work.flags | (side->unsignalled ? 0 : IBV_SEND_SIGNALED),
		.wr.rdma = { side->peer.address + work.remote, side->peer.rkey },
	};

	wr.wr_id = !!(wr.send_flags & IBV_SEND_SIGNALED);
	if (atomic) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = side->peer.rkey;
	}
	for (int i = 0; i < wr.num_sge; i++) {
		uint32_t start = length * i / wr.num_sge, end = length * (i + 1) / wr.num_sge;

		sges[i] = (struct ibv_sge){ (uintptr_t)mr->addr + work.local + start, end - start,
					    mr->lkey };
	}
	return submit(side, &wr);
}

void post(struct side *side, struct work work)
{
	MUST(!try_post(side, work));
}

void receive(const struct side *side, const struct ibv_mr *mr, size_t offset)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr + offset, MESSAGE, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	MUST(!ibv_post_recv(side->qp, &wr, &bad));
}

void be_patient(double *deadline)
{
	*deadline = *deadline > 0 ? *deadline : seconds_now() + 60;
	MUST(seconds_now() < *deadline);
	sched_yield();
}

static bool poll_once(const struct side *side, struct ibv_wc *wc)
{
	int result;

	if (!side->extended) {
		result = ibv_poll_cq(ibv_cq_ex_to_cq(side->cq), 1, wc);
		MUST(result >= 0);
		return result;
	}
	result = ibv_start_poll(side->cq, &(struct ibv_poll_cq_attr){ 0 });
	MUST(!result || result == ENOENT);
	if (result)
		return false;
	*wc = (struct ibv_wc){ .wr_id = side->cq->wr_id, .status = side->cq->status };
	if (!wc->status)
		wc->opcode = ibv_wc_read_opcode(side->cq);
	ibv_end_poll(side->cq);
	return true;
}

struct ibv_wc await(const struct side *side)
{
	double deadline = 0;
	struct ibv_wc wc;

	for (unsigned int polls = 1; !poll_once(side, &wc); polls++)
		if (polls % 16 == 0)
			be_patient(&deadline);
	return wc;
}

bool drain(struct side *side)
{
	bool succeeded = true;

	if (side->unsignalled)
		MUST(!submit(side, &(struct ibv_send_wr){ .wr_id = 1,
							  .opcode = IBV_WR_RDMA_WRITE,
							  .send_flags = IBV_SEND_SIGNALED }));
	while (side->completions_due) {
		struct ibv_wc wc = await(side);

		succeeded &= !wc.status;
		side->completions_due -= (int)wc.wr_id;
	}
	return succeeded;
}
