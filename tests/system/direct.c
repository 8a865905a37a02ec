// SPDX-License-Identifier: BSD-2-Clause
/* A program that links libmlx5 uses direct verbs on the model, and soft0 beside them. */
#include <infiniband/mlx5dv.h>

#include "loop.h"
#include "tests/harness/timing.h"

/* As UCX does: builds an RDMA write in the send queue, and rings the doorbell. */
static void post_by_hand(struct loop *loop, const struct mlx5dv_qp *qp)
{
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_data_seg data;
	} *wqe = qp->sq.buf;
	uint64_t doorbell;

	memset(wqe, 0, sizeof(*wqe));
	mlx5dv_set_ctrl_seg(&wqe->control, 0, MLX5_OPCODE_RDMA_WRITE, 0, loop->qp[0]->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(*wqe) / 16, 0, 0);
	wqe->remote.raddr = htobe64((uintptr_t)loop->bytes[1]);
	wqe->remote.rkey = htobe32(loop->mr->rkey);
	mlx5dv_set_data_seg(&wqe->data, LOOP_BYTES, loop->mr->lkey, (uintptr_t)loop->bytes[0]);
	memcpy(&doorbell, wqe, sizeof(doorbell));
	/* Both pair with the model's loads, which stand for the card's reads. */
	__atomic_store_n(&qp->dbrec[MLX5_SND_DBR], htobe32(1), __ATOMIC_RELEASE);
	__atomic_store_n((uint64_t *)qp->bf.reg, doorbell, __ATOMIC_RELEASE);
}

static void poll_by_hand(struct loop *loop, const struct mlx5dv_cq *cq)
{
	double deadline = seconds_now() + 60;
	struct mlx5_cqe64 *cqe = cq->buf;

	/* Pairs with the model's store of that byte, which comes last. */
	while (__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) >> 4 == MLX5_CQE_INVALID)
		MUST(seconds_now() < deadline);
	MUST(mlx5dv_get_cqe_opcode(cqe) == MLX5_CQE_REQ);
	MUST((be32toh(cqe->sop_drop_qpn) & 0xffffff) == loop->qp[0]->qp_num);
}

static void write_directly(struct ibv_context *context)
{
	static struct loop loop;
	struct mlx5dv_qp qp = { 0 };
	struct mlx5dv_cq cq = { 0 };
	struct mlx5dv_obj objects;

	loop_prepare(&loop, context);
	loop_connect(&loop, 0);
	objects = (struct mlx5dv_obj){ .qp = { loop.qp[0], &qp }, .cq = { loop.cq, &cq } };
	MUST(!mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	MUST(qp.sq.stride == MLX5_SEND_WQE_BB && cq.cqe_size == sizeof(struct mlx5_cqe64));

	memset(loop.bytes[0], 0x5a, LOOP_BYTES);
	memset(loop.bytes[1], 0, LOOP_BYTES);
	post_by_hand(&loop, &qp);
	poll_by_hand(&loop, &cq);
	MUST(!memcmp(loop.bytes[0], loop.bytes[1], LOOP_BYTES));
	loop_destroy(&loop);
}

int main(void)
{
	struct ibv_context *card = MUST(setup_open("mlx5_0")), *second;
	struct mlx5dv_context_attr open_attr = { 0 };
	struct mlx5dv_context attr = { 0 };
	struct ibv_port_attr port;
	static struct loop soft;

	MUST(mlx5dv_is_supported(card->device));
	MUST(!mlx5dv_query_device(card, &attr) && attr.flags & MLX5DV_CONTEXT_FLAGS_CQE_V1);
	write_directly(card);

	/* A context that the vendor's library opens gains reasons too. */
	second = MUST(mlx5dv_open_device(card->device, &open_attr));
	write_directly(second);
	REFUSED(ibv_query_port(second, 9, &port), "port_num is 9");
	MUST(!ibv_close_device(second) && !ibv_close_device(card));

	loop_prepare(&soft, setup_open("soft0"));
	MUST(!mlx5dv_is_supported(soft.context->device));
	MUST(mlx5dv_query_device(soft.context, &attr) == EOPNOTSUPP);
	loop_connect(&soft, 0);
	loop_post(&soft, 1);
	loop_finish(&soft);
	loop_destroy(&soft);
	return ibv_close_device(soft.context);
}
