// SPDX-License-Identifier: BSD-2-Clause
#include "tests/mlx5/provider/fixture.h"

struct rig rig;
struct ibv_cq *cq;

int set_up(void **state)
{
	rig_open(&rig, "mlx5_0");
	cq = MUST(ibv_create_cq(rig.context, 255, NULL, NULL, 0));
	return 0;
}

int tear_down(void **state)
{
	mlx5_model_set_quirks(0);
	MUST(!ibv_destroy_cq(cq));
	rig_close(&rig);
	return mlx5_model_resources();
}

#define RC_OPERATIONS                                                                 \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

struct ibv_qp_init_attr_ex qp_request(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { 4, 4, 1, 1, 0 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = rig.pd,
		.send_ops_flags = type == IBV_QPT_RC ? RC_OPERATIONS : IBV_QP_EX_WITH_SEND,
	};
}

struct ibv_qp *looped_qp(struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = MUST(ibv_create_qp_ex(rig.context, attr));

	rig_connect(&rig, qp, qp->qp_num);
	return qp;
}

int post_write(struct ibv_qp *qp, uint64_t id, struct ibv_sge sge, unsigned int flags)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = id,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = flags,
		.wr.rdma = { RIG_IOVA + RIG_BYTES / 2, rig.mr->rkey },
	};

	return ibv_post_send(qp, &wr, &bad);
}

void expect_completion(struct ibv_cq *from, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	mlx5_model_step();
	assert_int_equal(ibv_poll_cq(from, 1, &wc), 1);
	assert_int_equal(wc.wr_id, id);
	assert_int_equal(wc.status, status);
}

void expect_working(struct ibv_qp *qp)
{
	assert_int_equal(post_write(qp, 77, rig_sge(&rig, 0, 8), IBV_SEND_SIGNALED), 0);
	expect_completion(qp->send_cq, 77, IBV_WC_SUCCESS);
}

void expect_batch_refused(struct ibv_qp_ex *qp, const char *reason)
{
	struct ibv_wc wc;

	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	assert_reason(reason);
	mlx5_model_step();
	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
}

struct domain domain_new(void)
{
	struct ibv_qp_init_attr_ex attr = qp_request(IBV_QPT_RC);
	struct domain domain;

	domain.td = MUST(ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 0 }));
	attr.pd = domain.pd =
		MUST(ibv_alloc_parent_domain(rig.context, &(struct ibv_parent_domain_init_attr){
								  .pd = rig.pd, .td = domain.td }));
	domain.qp = looped_qp(&attr);
	return domain;
}

void domain_free(struct domain *domain)
{
	assert_int_equal(ibv_destroy_qp(domain->qp), 0);
	assert_int_equal(ibv_dealloc_pd(domain->pd), 0);
	assert_int_equal(ibv_dealloc_td(domain->td), 0);
}
