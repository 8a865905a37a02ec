// SPDX-License-Identifier: BSD-2-Clause
/* With reads.txt: a read has a limit on SGEs of its own, unless the card reports it as 0. */
#include "tests/soft/rig.h"

static uint64_t memory[8];
static struct end end;
static struct ibv_qp *qp;

static void open_looped_back(const char *device)
{
	struct ibv_qp_init_attr_ex attr = {
		.cap = { .max_send_wr = 8, .max_send_sge = 4 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ,
	};

	end.context = MUST(setup_open(device));
	attr.pd = end.pd = MUST(ibv_alloc_pd(end.context));
	attr.send_cq = attr.recv_cq = end.cq = MUST(ibv_create_cq(end.context, 16, NULL, NULL, 0));
	end.mr = MUST(ibv_reg_mr(end.pd, memory, sizeof(memory), ALL_ACCESS));
	qp = MUST(ibv_create_qp_ex(end.context, &attr));
	setup_connect(qp, setup_attr(setup_path(end.context, 0), qp->qp_num));
}

static void close_all(void)
{
	MUST(!ibv_destroy_qp(qp) && !ibv_dereg_mr(end.mr) && !ibv_destroy_cq(end.cq));
	MUST(!ibv_dealloc_pd(end.pd) && !ibv_close_device(end.context));
}

static int post(enum ibv_wr_opcode opcode, int count, bool extended)
{
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);
	struct ibv_sge list[4];
	struct ibv_send_wr *bad, wr = { .sg_list = list,
					.num_sge = count,
					.opcode = opcode,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.rdma = { (uintptr_t)&memory[4], end.mr->rkey } };
	int error;

	for (int i = 0; i < count; i++)
		list[i] = (struct ibv_sge){ (uintptr_t)&memory[i], 8, end.mr->lkey };
	if (extended) {
		ibv_wr_start(ex);
		ex->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_read(ex, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr);
		ibv_wr_set_sge_list(ex, count, list);
	}
	error = extended ? ibv_wr_complete(ex) : ibv_post_send(qp, &wr, &bad);
	MUST(error || next_completion(&end).status == IBV_WC_SUCCESS);
	return error;
}

int main(void)
{
	open_looped_back("narrow");
	MUST(!post(IBV_WR_RDMA_WRITE, 4, false));
	for (int extended = 0; extended <= 1; extended++) {
		MUST(!post(IBV_WR_RDMA_READ, 2, extended));
		MUST(post(IBV_WR_RDMA_READ, 3, extended) == EINVAL);
		MUST(strstr(anyverbs_last_error(), "the limit is 2 (max_sge_rd, at line 3 of "));
	}
	close_all();

	open_looped_back("unreported");
	MUST(!post(IBV_WR_RDMA_READ, 4, false));
	close_all();
	return 0;
}
