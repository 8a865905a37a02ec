// SPDX-License-Identifier: BSD-2-Clause
/* Making queue pairs, and following their state. */
#include "mlx5.h"

#define SENDS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define WRITES (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
#define ATOMICS (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

#define SUPPORTED_MASK \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

/* All that can come before a WQE's data. An atomic has one segment, and so fits one WQEBB. */
#define CONNECTED_HEADER (sizeof(struct mlx5_wqe_ctrl_seg) + sizeof(struct mlx5_wqe_raddr_seg))
#define DATAGRAM_HEADER (sizeof(struct mlx5_wqe_ctrl_seg) + sizeof(struct mlx5_wqe_av))

/* IBV_QP_EX_WITH_* bits, which are 1 << the opcode. None for a type that we do not drive. */
static uint64_t operations_of(const struct ibv_qp *qp)
{
	/* Without them, a card fails the WQE, or answers in the wrong byte order. */
	bool has_atomics =
		anyverbs_device_limits(qp->context)->orig_attr.atomic_cap != IBV_ATOMIC_NONE;

	switch (qp->qp_type) {
	case IBV_QPT_RC:
		return SENDS | WRITES | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND_WITH_INV |
		       (has_atomics ? ATOMICS : 0);
	case IBV_QPT_UC:
		return SENDS | WRITES;
	case IBV_QPT_UD:
		return SENDS;
	default:
		return 0;
	}
}

static uint32_t longest_wqe(const struct mlx5_context *context)
{
	return min(context->limits.max_sq_desc_sz, WQE_MAX_BYTES);
}

/* One limit for every type of QP. */
uint32_t mlx5_max_inline_data(const struct mlx5_context *context)
{
	return longest_wqe(context) - DATAGRAM_HEADER - INLINE_HEADER_BYTES;
}

static int check_request(const struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	if (!operations_of(qp))
		return anyverbs_fail(EOPNOTSUPP, "the mlx5 provider has RC, UC and UD QPs, not %s",
				     anyverbs_name(ANYVERBS_NAMES_QP_TYPE, attr->qp_type));
	return anyverbs_check_flags("comp_mask", ANYVERBS_NAMES_QP_INIT_MASK, attr->comp_mask,
				    SUPPORTED_MASK) ?:
	       anyverbs_check_flags("create_flags", ANYVERBS_NAMES_QP_CREATE_FLAGS,
				    attr->create_flags, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) ?:
	       anyverbs_check_flags("send_ops_flags", ANYVERBS_NAMES_SEND_OPS, attr->send_ops_flags,
				    operations_of(qp));
}

/* Programs may ask again for what they were granted, so that stays within the device's limits. */
static uint32_t grant_sges(struct mlx5_qp *qp, uint32_t room)
{
	uint32_t limit = anyverbs_device_limits(qp->base.ibv.context)->orig_attr.max_sge;

	return min(room / MLX5_SEND_WQE_DS, limit);
}

/*
 * The vendor's provider grants at least 60 inline bytes unasked, and programs rely on that without
 * knowing. A second WQEBB holds them, unless the queue is too deep to afford it.
 */
static uint32_t wqebbs_per_wqe(const struct mlx5_context *context, uint32_t bytes, uint32_t depth)
{
	uint32_t needed = align_up(bytes, MLX5_SEND_WQE_BB) / MLX5_SEND_WQE_BB;

	return depth > context->limits.max_send_wqebb / 2 ? needed : max(needed, 2);
}

/* Sets the queue's limits, and the number of WQEBBs in its ring. */
static int size_send_queue(struct mlx5_qp *qp, const struct ibv_qp_cap *cap, uint32_t *wqebbs)
{
	const struct mlx5_context *context = to_context(qp->base.ibv.context);
	uint32_t header = qp->base.ibv.qp_type == IBV_QPT_UD ? DATAGRAM_HEADER : CONNECTED_HEADER;
	uint32_t bytes = header + max(cap->max_send_sge * MLX5_SEND_WQE_DS,
				      cap->max_inline_data + INLINE_HEADER_BYTES);
	uint32_t wqebbs_each = wqebbs_per_wqe(context, bytes, cap->max_send_wr);
	uint32_t room = min(wqebbs_each * MLX5_SEND_WQE_BB, longest_wqe(context)) - header;
	uint32_t deepest = context->limits.max_send_wqebb / wqebbs_each;
	struct send_queue *sq = &qp->sq;

	if (bytes > longest_wqe(context))
		return anyverbs_fail(EINVAL,
				     "cap.max_send_sge is %u, but such a QP has room for %u",
				     cap->max_send_sge, room / MLX5_SEND_WQE_DS);
	if (cap->max_send_wr > deepest)
		return anyverbs_fail(EINVAL,
				     "cap.max_send_wr is %u, but with %u SGEs and %u inline bytes "
				     "the card has room for %u",
				     cap->max_send_wr, cap->max_send_sge, cap->max_inline_data,
				     deepest);

	*wqebbs = cap->max_send_wr ? round_up_pow2(cap->max_send_wr * wqebbs_each) : 0;
	sq->depth = *wqebbs / wqebbs_each;
	sq->wqebb_mask = *wqebbs ? *wqebbs - 1 : 0;
	sq->max_sge = grant_sges(qp, room);
	sq->max_inline = min(room - INLINE_HEADER_BYTES, mlx5_max_inline_data(context));
	return 0;
}

static void size_recv_queue(struct mlx5_qp *qp, const struct ibv_qp_cap *cap)
{
	struct recv_queue *rq = &qp->rq;

	if (!cap->max_recv_wr)
		return;
	rq->stride = round_up_pow2(cap->max_recv_sge) * MLX5_SEND_WQE_DS;
	/* The send ring follows, and has to start on a WQEBB. */
	rq->depth = max(round_up_pow2(cap->max_recv_wr), MLX5_SEND_WQE_BB / rq->stride);
	rq->mask = rq->depth - 1;
	rq->max_sge = grant_sges(qp, rq->stride);
}

/* The kernel wants the receive ring first and the send ring behind it. The rest is ours. */
static int alloc_queues(struct mlx5_qp *qp, uint32_t wqebbs)
{
	struct mlx5_context *context = to_context(qp->base.ibv.context);
	struct send_queue *sq = &qp->sq;
	struct recv_queue *rq = &qp->rq;
	size_t send_at = (size_t)rq->depth * rq->stride;
	size_t slots_at =
		send_at + wqebbs * MLX5_SEND_WQE_BB + align_up(WQE_MAX_BYTES, MLX5_SEND_WQE_BB);
	size_t wr_ids_at = slots_at + (sq->wqebb_mask + 1) * sizeof(*sq->slots);
	int status = mlx5_buffer_alloc(context, &qp->buffer,
				       wr_ids_at + (rq->mask + 1) * sizeof(*rq->wr_ids));
	struct qp_dbrec *dbrec;

	if (status)
		return status;
	status = mlx5_dbrec_alloc(context, &qp->db);
	if (status) {
		mlx5_buffer_free(&qp->buffer);
		return status;
	}
	rq->ring = qp->buffer.base;
	sq->ring = qp->buffer.base + send_at;
	sq->ring_end = sq->ring + wqebbs * MLX5_SEND_WQE_BB;
	dbrec = qp->db.addr;
	rq->dbrec = &dbrec->rcv;
	sq->dbrec = &dbrec->snd;
	sq->slots = (struct send_slot *)(qp->buffer.base + slots_at);
	rq->wr_ids = (uint64_t *)(qp->buffer.base + wr_ids_at);
	return 0;
}

static void free_queues(struct mlx5_qp *qp)
{
	mlx5_dbrec_free(to_context(qp->base.ibv.context), &qp->db);
	mlx5_buffer_free(&qp->buffer);
}

/* Works out now all that would otherwise be decided for each request. */
static void init_send_tables(struct mlx5_qp *qp, bool signal_all)
{
	enum ibv_qp_type type = qp->base.ibv.qp_type;
	struct send_queue *sq = &qp->sq;

	sq->qpn_shifted = qp->base.ibv.qp_num << 8;
	for (unsigned int flags = 0; flags <= WQE_SEND_FLAGS; flags++)
		sq->fm_ce_se[flags] = htobe32(
			(flags & IBV_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0) |
			(flags & IBV_SEND_SIGNALED || signal_all ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
			(flags & IBV_SEND_SOLICITED ? MLX5_WQE_CTRL_SOLICITED : 0));
	for (unsigned int opcode = 0; opcode < OPERATION_COUNT; opcode++)
		if (operations_of(&qp->base.ibv) >> opcode & 1) {
			sq->operations[opcode] = operation_of(opcode);
			if (type == IBV_QPT_UD)
				sq->operations[opcode].traits =
					(operation_of(opcode).traits & ~FITS_ONE_WQEBB) | HAS_AV;
		}
}

static int alloc_user_index(struct mlx5_context *context, struct mlx5_qp *qp)
{
	uint32_t index;

	pthread_mutex_lock(&context->mutex);
	index = context->first_free_index;
	while (index < MAX_QPS_PER_CONTEXT && context->qps[index])
		index++;
	if (index < MAX_QPS_PER_CONTEXT)
		context->qps[index] = qp;
	context->first_free_index = index;
	pthread_mutex_unlock(&context->mutex);

	qp->user_index = index;
	if (index == MAX_QPS_PER_CONTEXT)
		return anyverbs_fail(ENOMEM, "the context has %u QPs already", index);
	return 0;
}

static void free_qp(struct mlx5_context *context, struct mlx5_qp *qp)
{
	pthread_mutex_lock(&context->mutex);
	context->qps[qp->user_index] = NULL;
	context->first_free_index = min(context->first_free_index, qp->user_index);
	pthread_mutex_unlock(&context->mutex);
	mlx5_put_bfreg(context, qp->sq.bf);
	free_queues(qp);
}

static int create_in_kernel(struct mlx5_qp *qp, struct ibv_qp_init_attr_ex *attr, uint32_t wqebbs)
{
	struct ibv_qp *ibv = &qp->base.ibv;
	struct mlx5_context *context = to_context(ibv->context);
	struct ibv_td *domain = ((struct anyverbs_pd *)ibv->pd)->parent.td;
	struct mlx5_ib_create_qp_resp reply;
	struct mlx5_ib_create_qp request = {
		.buf_addr = (uintptr_t)qp->buffer.base,
		.db_addr = (uintptr_t)qp->rq.dbrec,
		.sq_wqe_count = wqebbs,
		.rq_wqe_count = qp->rq.depth,
		.rq_wqe_shift = qp->rq.depth ? __builtin_ctz(qp->rq.stride) : 0,
		.uidx = qp->user_index,
	};
	int status;

	if (domain)
		qp->sq.bf = mlx5_get_dynamic_bfreg(context, domain, &request.bfreg_index);
	if (qp->sq.bf)
		request.flags = MLX5_QP_FLAG_BFREG_INDEX;
	status = anyverbs_cmd_create_qp(ibv, attr, UDATA(request, reply));
	if (status || qp->sq.bf)
		return status;

	qp->sq.bf = mlx5_static_bfreg(context, reply.bfreg_index);
	if (qp->sq.bf)
		return 0;
	anyverbs_cmd_destroy_qp(ibv);
	return anyverbs_fail(EPROTO,
			     "the kernel chose BlueFlame register %u, which it never offered",
			     reply.bfreg_index);
}

int mlx5_create_qp(struct ibv_qp *ibv, struct ibv_qp_init_attr_ex *attr)
{
	struct mlx5_context *context = to_context(ibv->context);
	bool single_threaded = anyverbs_pd_is_single_threaded(ibv->pd);
	struct mlx5_qp *qp = to_qp(ibv);
	uint32_t wqebbs = 0;
	int status;

	size_recv_queue(qp, &attr->cap);
	status = check_request(ibv, attr) ?: size_send_queue(qp, &attr->cap, &wqebbs) ?: alloc_queues(qp, wqebbs);
	if (status)
		return status;
	status = alloc_user_index(context, qp);
	if (status) {
		free_queues(qp);
		return status;
	}
	status = create_in_kernel(qp, attr, wqebbs);
	if (status) {
		free_qp(context, qp);
		return status;
	}

	lock_init(&qp->sq.lock, single_threaded);
	lock_init(&qp->rq.lock, single_threaded);
	init_send_tables(qp, attr->sq_sig_all);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		mlx5_init_builder(qp, attr, operations_of(ibv));
	attr->cap = (struct ibv_qp_cap){ .max_send_wr = qp->sq.depth,
					 .max_recv_wr = qp->rq.depth,
					 .max_send_sge = qp->sq.max_sge,
					 .max_recv_sge = qp->rq.max_sge,
					 .max_inline_data = qp->sq.max_inline };
	return 0;
}

static void purge_completions(struct mlx5_qp *qp)
{
	struct ibv_qp *ibv = &qp->base.ibv;

	mlx5_cq_purge(to_cq(ibv->recv_cq), qp);
	if (ibv->send_cq != ibv->recv_cq)
		mlx5_cq_purge(to_cq(ibv->send_cq), qp);
}

/* In RESET the card has forgotten both queues, and will start them from their first entry. */
static void set_queue_state(struct mlx5_qp *qp, enum ibv_qp_state state)
{
	struct send_queue *sq = &qp->sq;
	struct recv_queue *rq = &qp->rq;

	lock_acquire(&sq->lock);
	sq->limit = state >= IBV_QPS_RTS ? sq->depth : 0;
	if (state == IBV_QPS_RESET) {
		sq->posted = sq->completed = sq->next_wqebb = 0;
		memset(sq->slots, 0, (sq->wqebb_mask + 1) * sizeof(*sq->slots));
		publish_wqes(sq->dbrec, 0);
	}
	lock_release(&sq->lock);

	lock_acquire(&rq->lock);
	rq->limit = state == IBV_QPS_RESET ? 0 : rq->depth;
	if (state == IBV_QPS_RESET) {
		rq->posted = rq->completed = 0;
		publish_wqes(rq->dbrec, 0);
	}
	lock_release(&rq->lock);
}

int mlx5_modify_qp(struct ibv_qp *ibv, const struct ibv_qp_attr *attr, int mask)
{
	int status = anyverbs_cmd_modify_qp(ibv, attr, mask, NULL);

	if (status)
		return status;
	if (attr->qp_state == IBV_QPS_RESET)
		purge_completions(to_qp(ibv));
	set_queue_state(to_qp(ibv), attr->qp_state);
	return 0;
}

int mlx5_destroy_qp(struct ibv_qp *ibv)
{
	int status = anyverbs_cmd_destroy_qp(ibv);

	if (status)
		return status;
	purge_completions(to_qp(ibv));
	free_qp(to_context(ibv->context), to_qp(ibv));
	return 0;
}
