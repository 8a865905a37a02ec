// SPDX-License-Identifier: BSD-2-Clause
/* Making shared receive queues. */
#include "mlx5.h"

static void free_srq(struct mlx5_srq *srq)
{
	mlx5_dbrec_free(to_context(srq->base.ibv.context), &srq->db);
	mlx5_buffer_free(&srq->buffer);
}

int mlx5_create_srq(struct ibv_srq *ibv, struct ibv_srq_init_attr_ex *attr)
{
	struct mlx5_context *context = to_context(ibv->context);
	struct mlx5_ib_create_srq request = { 0 };
	struct mlx5_ib_create_srq_resp reply;
	struct mlx5_srq *srq = to_srq(ibv);
	/* The kernel works out the same shape from max_wr and max_sge. */
	uint32_t entries = round_up_pow2(max(attr->attr.max_wr, 1) + 1);
	uint32_t stride = round_up_pow2((max(attr->attr.max_sge, 1) + 1) * MLX5_SEND_WQE_DS);
	size_t ring_bytes = (size_t)entries * stride;
	int status;

	if (srq->base.type != IBV_SRQT_BASIC)
		return anyverbs_fail(EOPNOTSUPP, "the mlx5 provider has no SRQs of type %s",
				     anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, srq->base.type));
	status = mlx5_buffer_alloc(context, &srq->buffer, ring_bytes + entries * sizeof(uint64_t));
	if (status)
		return status;
	status = mlx5_dbrec_alloc(context, &srq->db);

	lock_init(&srq->lock, anyverbs_pd_is_single_threaded(ibv->pd));
	srq->ring = srq->buffer.base;
	srq->dbrec = srq->db.addr;
	srq->wr_ids = (uint64_t *)(srq->ring + ring_bytes);
	srq->stride = stride;
	srq->max_sge = stride / MLX5_SEND_WQE_DS - 1;
	srq->depth = entries - 1;
	srq->tail = entries - 1;
	for (uint32_t index = 0; index < srq->tail; index++)
		srq_wqe(srq, index)->next_wqe_index = htobe16(index + 1);

	request.buf_addr = (uintptr_t)srq->ring;
	request.db_addr = (uintptr_t)srq->dbrec;
	attr->attr.max_wr = srq->depth;
	attr->attr.max_sge = srq->max_sge;
	if (!status)
		status = anyverbs_cmd_create_srq(ibv, attr, UDATA(request, reply));
	if (status)
		free_srq(srq);
	return status;
}

int mlx5_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return anyverbs_cmd_modify_srq(srq, attr, mask, NULL);
}

int mlx5_destroy_srq(struct ibv_srq *srq)
{
	int status = anyverbs_cmd_destroy_srq(srq);

	if (!status)
		free_srq(to_srq(srq));
	return status;
}
