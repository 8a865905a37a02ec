// SPDX-License-Identifier: BSD-2-Clause
/* Making queue pairs, and following their state. */
#include "mlx5.h"

#define SENDS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define WRITES (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
#define RELIABLE_ONLY                                                   \
	(IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV)

#define SUPPORTED_MASK \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

/* All that can come before a WQE's data. An atomic has one segment, and so fits one block. */
#define CONNECTED_HEADER (sizeof(struct wqe_control) + sizeof(struct wqe_remote))
#define DATAGRAM_HEADER (sizeof(struct wqe_control) + sizeof(struct wqe_address))

static const struct operation operations[OPERATION_COUNT] = {
	[IBV_WR_SEND] = { WQE_SEND, CAN_BE_SHORT },
	[IBV_WR_SEND_WITH_IMM] = { WQE_SEND_IMMEDIATE, CAN_BE_SHORT | HAS_IMMEDIATE },
	[IBV_WR_SEND_WITH_INV] = { WQE_SEND_INVALIDATE, HAS_INVALIDATE },
	[IBV_WR_RDMA_WRITE] = { WQE_WRITE, CAN_BE_SHORT | HAS_REMOTE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { WQE_WRITE_IMMEDIATE,
					 CAN_BE_SHORT | HAS_REMOTE | HAS_IMMEDIATE },
	[IBV_WR_RDMA_READ] = { WQE_READ, CAN_BE_SHORT | HAS_REMOTE | FETCHES },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { WQE_COMPARE_SWAP, HAS_ATOMIC | FETCHES },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { WQE_FETCH_ADD, HAS_ATOMIC | FETCHES },
};

/* IBV_QP_EX_WITH_* bits, which are 1 << the opcode. None for a type that we do not drive. */
static uint64_t operations_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return SENDS | WRITES | RELIABLE_ONLY;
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
uint32_t qp_inline_limit(const struct mlx5_context *context)
{
	return longest_wqe(context) - DATAGRAM_HEADER - INLINE_HEADER_BYTES;
}

static int check_request(const struct ibv_qp_init_attr_ex *attr)
{
	if (!operations_of(attr->qp_type))
		return anyverbs_fail(EOPNOTSUPP, "the mlx5 provider has RC, UC and UD QPs, not %s",
				     anyverbs_name(ANYVERBS_NAMES_QP_TYPE, attr->qp_type));
	return anyverbs_check_flags("comp_mask", ANYVERBS_NAMES_QP_INIT_MASK, attr->comp_mask,
				    SUPPORTED_MASK) ?:
	       anyverbs_check_flags("create_flags", ANYVERBS_NAMES_QP_CREATE_FLAGS,
				    attr->create_flags, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) ?:
	       anyverbs_check_flags("send_ops_flags", ANYVERBS_NAMES_SEND_OPS, attr->send_ops_flags,
				    operations_of(attr->qp_type));
}

/* Programs may ask again for what they were granted, so that stays within the device's limits. */
static uint32_t grant_sges(struct mlx5_qp *qp, uint32_t room)
{
	uint32_t limit = anyverbs_device_limits(qp->base.ibv.context)->orig_attr.max_sge;

	return min(room / WQE_UNIT, limit);
}

/*
 * The vendor's provider grants at least 60 inline bytes unasked, and programs rely on that without
 * knowing. A second block holds them, unless the queue is too deep to afford it.
 */
static uint32_t blocks_per_wqe(const struct mlx5_context *context, uint32_t bytes, uint32_t depth)
{
	uint32_t needed = align_up(bytes, WQE_BLOCK) / WQE_BLOCK;

	return depth > context->limits.max_send_wqebb / 2 ? needed : max(needed, 2);
}

/* Sets the queue's limits, and the number of blocks in its ring. */
static int size_send_queue(struct mlx5_qp *qp, const struct ibv_qp_cap *cap, uint32_t *blocks)
{
	const struct mlx5_context *context = to_context(qp->base.ibv.context);
	uint32_t header = qp->base.ibv.qp_type == IBV_QPT_UD ? DATAGRAM_HEADER : CONNECTED_HEADER;
	uint32_t bytes = header + max(cap->max_send_sge * WQE_UNIT,
				      cap->max_inline_data + INLINE_HEADER_BYTES);
	uint32_t blocks_each = blocks_per_wqe(context, bytes, cap->max_send_wr);
	uint32_t room = min(blocks_each * WQE_BLOCK, longest_wqe(context)) - header;
	uint32_t deepest = context->limits.max_send_wqebb / blocks_each;
	struct send_queue *sq = &qp->sq;

	if (bytes > longest_wqe(context))
		return anyverbs_fail(EINVAL,
				     "cap.max_send_sge is %u, but such a QP has room for %u",
				     cap->max_send_sge, room / WQE_UNIT);
	if (cap->max_send_wr > deepest)
		return anyverbs_fail(EINVAL,
				     "cap.max_send_wr is %u, but with %u SGEs and %u inline bytes "
				     "the card has room for %u",
				     cap->max_send_wr, cap->max_send_sge, cap->max_inline_data,
				     deepest);

	*blocks = cap->max_send_wr ? round_up_pow2(cap->max_send_wr * blocks_each) : 0;
	sq->depth = *blocks / blocks_each;
	sq->block_mask = *blocks ? *blocks - 1 : 0;
	sq->max_sge = grant_sges(qp, room);
	sq->max_inline = min(room - INLINE_HEADER_BYTES, qp_inline_limit(context));
	return 0;
}

static void size_recv_queue(struct mlx5_qp *qp, const struct ibv_qp_cap *cap)
{
	struct recv_queue *rq = &qp->rq;

	if (!cap->max_recv_wr)
		return;
	rq->stride = round_up_pow2(cap->max_recv_sge) * WQE_UNIT;
	/* The send ring follows, and has to start on a block. */
	rq->depth = max(round_up_pow2(cap->max_recv_wr), WQE_BLOCK / rq->stride);
	rq->mask = rq->depth - 1;
	rq->max_sge = grant_sges(qp, rq->stride);
}

/* The kernel wants the receive ring first and the send ring behind it. The rest is ours. */
static int alloc_queues(struct mlx5_qp *qp, uint32_t blocks)
{
	struct send_queue *sq = &qp->sq;
	struct recv_queue *rq = &qp->rq;
	size_t send_at = (size_t)rq->depth * rq->stride;
	size_t record_at = send_at + blocks * WQE_BLOCK + align_up(WQE_MAX_BYTES, WQE_BLOCK);
	size_t slots_at = record_at + CACHE_LINE;
	size_t wr_ids_at = slots_at + (sq->block_mask + 1) * sizeof(*sq->slots);
	int status = buffer_alloc(&qp->buffer, wr_ids_at + (rq->mask + 1) * sizeof(*rq->wr_ids));
	struct qp_record *record;

	if (status)
		return status;
	rq->ring = qp->buffer.base;
	sq->ring = qp->buffer.base + send_at;
	sq->ring_end = sq->ring + blocks * WQE_BLOCK;
	record = (struct qp_record *)(qp->buffer.base + record_at);
	rq->record = &record->receives;
	sq->record = &record->send_blocks;
	sq->slots = (struct send_slot *)(qp->buffer.base + slots_at);
	rq->wr_ids = (uint64_t *)(qp->buffer.base + wr_ids_at);
	return 0;
}

/* Works out now all that would otherwise be decided for each request. */
static void prepare_sending(struct mlx5_qp *qp, bool signal_all)
{
	enum ibv_qp_type type = qp->base.ibv.qp_type;
	struct send_queue *sq = &qp->sq;

	sq->qp_number_shifted = qp->base.ibv.qp_num << 8;
	for (unsigned int flags = 0; flags <= WQE_SEND_FLAGS; flags++)
		sq->flags[flags] =
			htobe32((flags & IBV_SEND_FENCE ? WQE_FENCE : 0) |
				(flags & IBV_SEND_SIGNALED || signal_all ? WQE_SIGNALED : 0) |
				(flags & IBV_SEND_SOLICITED ? WQE_SOLICITED : 0));
	for (unsigned int opcode = 0; opcode < OPERATION_COUNT; opcode++)
		if (operations_of(type) >> opcode & 1) {
			sq->operations[opcode] = operations[opcode];
			if (type == IBV_QPT_UD)
				sq->operations[opcode].traits =
					(operations[opcode].traits & ~CAN_BE_SHORT) | HAS_ADDRESS;
		}
}

static int take_user_index(struct mlx5_context *context, struct mlx5_qp *qp)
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

static void release(struct mlx5_context *context, struct mlx5_qp *qp)
{
	pthread_mutex_lock(&context->mutex);
	context->qps[qp->user_index] = NULL;
	context->first_free_index = min(context->first_free_index, qp->user_index);
	pthread_mutex_unlock(&context->mutex);
	register_put(context, qp->sq.reg);
	buffer_free(&qp->buffer);
}

static int create_in_kernel(struct mlx5_qp *qp, struct ibv_qp_init_attr_ex *attr, uint32_t blocks)
{
	struct ibv_qp *ibv = &qp->base.ibv;
	struct mlx5_context *context = to_context(ibv->context);
	struct ibv_td *domain = ((struct anyverbs_pd *)ibv->pd)->parent.td;
	struct mlx5_ib_create_qp_resp reply;
	struct mlx5_ib_create_qp request = {
		.buf_addr = (uintptr_t)qp->buffer.base,
		.db_addr = (uintptr_t)qp->rq.record,
		.sq_wqe_count = blocks,
		.rq_wqe_count = qp->rq.depth,
		.rq_wqe_shift = qp->rq.depth ? __builtin_ctz(qp->rq.stride) : 0,
		.uidx = qp->user_index,
	};
	int status;

	if (domain)
		qp->sq.reg = register_for_domain(context, domain, &request.bfreg_index);
	if (qp->sq.reg)
		request.flags = MLX5_QP_FLAG_BFREG_INDEX;
	status = anyverbs_cmd_create_qp(ibv, attr, UDATA(request, reply));
	if (status || qp->sq.reg)
		return status;

	qp->sq.reg = register_from_kernel(context, reply.bfreg_index);
	if (qp->sq.reg)
		return 0;
	anyverbs_cmd_destroy_qp(ibv);
	return anyverbs_fail(EPROTO, "the kernel chose send register %u, which it never offered",
			     reply.bfreg_index);
}

int mlx5_create_qp(struct ibv_qp *ibv, struct ibv_qp_init_attr_ex *attr)
{
	struct mlx5_context *context = to_context(ibv->context);
	bool single_threaded = anyverbs_pd_is_single_threaded(ibv->pd);
	struct mlx5_qp *qp = to_qp(ibv);
	uint32_t blocks = 0;
	int status;

	size_recv_queue(qp, &attr->cap);
	status = check_request(attr) ?: size_send_queue(qp, &attr->cap, &blocks) ?: alloc_queues(qp, blocks);
	if (status)
		return status;
	status = take_user_index(context, qp);
	if (status) {
		buffer_free(&qp->buffer);
		return status;
	}
	status = create_in_kernel(qp, attr, blocks);
	if (status) {
		release(context, qp);
		return status;
	}

	lock_init(&qp->sq.lock, single_threaded);
	lock_init(&qp->rq.lock, single_threaded);
	prepare_sending(qp, attr->sq_sig_all);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		builder_set_functions(&qp->base.ex);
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

	cq_purge(to_cq(ibv->recv_cq), qp);
	if (ibv->send_cq != ibv->recv_cq)
		cq_purge(to_cq(ibv->send_cq), qp);
}

/* In RESET the card has forgotten both queues, and will start them from their first entry. */
static void follow_state(struct mlx5_qp *qp, enum ibv_qp_state state)
{
	struct send_queue *sq = &qp->sq;
	struct recv_queue *rq = &qp->rq;

	lock_acquire(&sq->lock);
	sq->limit = state >= IBV_QPS_RTS ? sq->depth : 0;
	if (state == IBV_QPS_RESET) {
		sq->posted = sq->completed = sq->next_block = 0;
		memset(sq->slots, 0, (sq->block_mask + 1) * sizeof(*sq->slots));
		publish_entries(sq->record, 0);
	}
	lock_release(&sq->lock);

	lock_acquire(&rq->lock);
	rq->limit = state == IBV_QPS_RESET ? 0 : rq->depth;
	if (state == IBV_QPS_RESET) {
		rq->posted = rq->completed = 0;
		publish_entries(rq->record, 0);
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
	follow_state(to_qp(ibv), attr->qp_state);
	return 0;
}

int mlx5_destroy_qp(struct ibv_qp *ibv)
{
	int status = anyverbs_cmd_destroy_qp(ibv);

	if (status)
		return status;
	purge_completions(to_qp(ibv));
	release(to_context(ibv->context), to_qp(ibv));
	return 0;
}
