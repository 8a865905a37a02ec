/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, resizing and destroying the objects that have mapped rings. */
#include <sys/mman.h>

#include "rxe.h"

/* On failure, @ring is left alone. */
static int map_ring(struct ibv_context *context, const struct mminfo *where, struct rxe_ring *ring)
{
	struct rxe_queue_buf *shared;
	int error = anyverbs_cmd_mmap(context, where->offset, where->size, PROT_READ | PROT_WRITE,
				      (void **)&shared);

	if (error)
		return error;
	*ring = (struct rxe_ring){
		.shared = shared,
		.mask = shared->index_mask,
		.stride = 1U << shared->log2_elem_size,
		.mapped_bytes = where->size,
	};
	return 0;
}

static void unmap_ring(const struct rxe_ring *ring)
{
	if (ring->shared)
		munmap(ring->shared, ring->mapped_bytes);
}

/* After a resize, the kernel has moved the entries to a new ring. Unmaps the old, unless @keep. */
static int remap_ring(struct ibv_context *context, const struct mminfo *where,
		      struct rxe_ring *ring, const struct rxe_queue_buf *keep)
{
	const struct rxe_ring old = *ring;
	int error = map_ring(context, where, ring);

	if (!error && old.shared != keep)
		unmap_ring(&old);
	return error;
}

int rxe_create_cq(struct ibv_cq *ibcq, const struct ibv_cq_init_attr_ex *attr)
{
	struct rxe_cq *cq = (struct rxe_cq *)ibcq;
	struct rxe_create_cq_resp reply;
	int error = wc_cq_init(&cq->common, attr);

	if (!error)
		error = anyverbs_cmd_create_cq(ibcq, attr, REPLY_IN(reply));
	if (error)
		return error;
	error = map_ring(ibcq->context, &reply.mi, &cq->ring);
	if (error) {
		anyverbs_cmd_destroy_cq(ibcq);
		return error;
	}
	cq->first_ring = cq->ring;
	rxe_init_polling(&cq->common.base.ex);
	return 0;
}

/* Chooses between empty polls that take the lock, and those that look at the first ring. */
static void set_resized(struct rxe_cq *cq, bool resized)
{
	cq->resized = resized ? UINT32_MAX : 0;
	/* A full barrier: no poll may go by the first ring once the kernel has left it. */
	__atomic_store_n(&cq->empty_at, cq->ring.shared->consumer_index | cq->resized,
			 __ATOMIC_SEQ_CST);
}

int rxe_resize_cq(struct ibv_cq *ibcq, int cqe)
{
	struct rxe_cq *cq = (struct rxe_cq *)ibcq;
	struct rxe_resize_cq_resp reply;
	int error;

	lock_acquire(&cq->common.lock);
	set_resized(cq, true);
	error = anyverbs_cmd_resize_cq(ibcq, cqe, REPLY_IN(reply));
	if (!error)
		error = remap_ring(ibcq->context, &reply.mi, &cq->ring, cq->first_ring.shared);
	set_resized(cq, cq->ring.shared != cq->first_ring.shared);
	lock_release(&cq->common.lock);
	return error;
}

int rxe_destroy_cq(struct ibv_cq *ibcq)
{
	struct rxe_cq *cq = (struct rxe_cq *)ibcq;
	int error = anyverbs_cmd_destroy_cq(ibcq);

	if (error)
		return error;
	if (cq->resized)
		unmap_ring(&cq->first_ring);
	unmap_ring(&cq->ring);
	return 0;
}

int rxe_create_srq(struct ibv_srq *ibsrq, struct ibv_srq_init_attr_ex *attr)
{
	struct rxe_recv_queue *queue = &((struct rxe_srq *)ibsrq)->queue;
	struct rxe_create_srq_resp reply;
	int error;

	if (((struct anyverbs_srq *)ibsrq)->type != IBV_SRQT_BASIC)
		return anyverbs_fail(EOPNOTSUPP, "srq_type is %s, and rxe has only IBV_SRQT_BASIC",
				     anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, attr->srq_type));
	error = anyverbs_cmd_create_srq(ibsrq, attr, REPLY_IN(reply));
	if (error)
		return error;
	error = map_ring(ibsrq->context, &reply.mi, &queue->ring);
	if (error) {
		anyverbs_cmd_destroy_srq(ibsrq);
		return error;
	}
	lock_init(&queue->lock, anyverbs_pd_is_single_threaded(ibsrq->pd));
	queue->max_sge = attr->attr.max_sge;
	attr->attr.max_wr = queue->ring.mask;
	return 0;
}

int rxe_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int mask)
{
	struct rxe_recv_queue *queue = &((struct rxe_srq *)ibsrq)->queue;
	struct mminfo where = { 0 };
	const struct rxe_modify_srq_cmd request = { .mmap_info_addr = (uintptr_t)&where };
	const struct anyverbs_udata udata = { .in = &request, .in_size = sizeof(request) };
	int error;

	if (!(mask & IBV_SRQ_MAX_WR))
		return anyverbs_cmd_modify_srq(ibsrq, attr, mask, &udata);

	lock_acquire(&queue->lock);
	error = anyverbs_cmd_modify_srq(ibsrq, attr, mask, &udata);
	if (!error)
		error = remap_ring(ibsrq->context, &where, &queue->ring, NULL);
	if (!error)
		attr->max_wr = queue->ring.mask;
	lock_release(&queue->lock);
	return error;
}

int rxe_destroy_srq(struct ibv_srq *ibsrq)
{
	int error = anyverbs_cmd_destroy_srq(ibsrq);

	if (!error)
		unmap_ring(&((struct rxe_srq *)ibsrq)->queue.ring);
	return error;
}

/* Bits of device_cap_flags_ex, from Linux 6.2 on, that no header of user space names. */
#define KERNEL_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define KERNEL_ATOMIC_WRITE (UINT64_C(1) << 40)

/* What @qp can do, by its type. None, for a type that rxe lacks. */
static uint32_t opcodes_of(const struct ibv_qp *qp)
{
	uint64_t caps = anyverbs_device_limits(qp->context)->device_cap_flags_ex;

	switch (qp->qp_type) {
	case IBV_QPT_RC:
		return INLINE_OPCODES | OPCODE_BIT(RDMA_READ) | ATOMIC_OPCODES | LOCAL_OPCODES |
		       (caps & KERNEL_FLUSH_GLOBAL ? OPCODE_BIT(FLUSH) : 0) |
		       (caps & KERNEL_ATOMIC_WRITE ? OPCODE_BIT(ATOMIC_WRITE) : 0);
	case IBV_QPT_UC:
		return SEND_OPCODES | WRITE_OPCODES | OPCODE_BIT(BIND_MW);
	case IBV_QPT_UD:
		return SEND_OPCODES;
	default:
		return 0;
	}
}

static int check_qp(const struct ibv_qp_init_attr_ex *attr, uint32_t opcodes)
{
	int error;

	if (!opcodes)
		return anyverbs_fail(
			EOPNOTSUPP,
			"qp_type is %s, and rxe has IBV_QPT_RC, IBV_QPT_UC and IBV_QPT_UD",
			anyverbs_name(ANYVERBS_NAMES_QP_TYPE, attr->qp_type));
	error = anyverbs_check_flags("create_flags", ANYVERBS_NAMES_QP_CREATE_FLAGS,
				     attr->create_flags, 0);
	if (error)
		return error;
	return anyverbs_check_flags("send_ops_flags", ANYVERBS_NAMES_SEND_OPS, attr->send_ops_flags,
				    wr_send_ops_flags(opcodes));
}

int rxe_create_qp(struct ibv_qp *ibqp, struct ibv_qp_init_attr_ex *attr)
{
	struct rxe_qp *qp = (struct rxe_qp *)ibqp;
	bool single_threaded = anyverbs_pd_is_single_threaded(ibqp->pd);
	struct rxe_create_qp_resp reply;
	int error;

	qp->opcodes = opcodes_of(ibqp);
	error = check_qp(attr, qp->opcodes);
	if (error)
		return error;
	/* The kernel fails any request with data, even inline, on a QP without an SGE. */
	attr->cap.max_send_sge = max(attr->cap.max_send_sge, 1U);
	error = anyverbs_cmd_create_qp(ibqp, attr, REPLY_IN(reply));
	if (error)
		return error;
	error = map_ring(ibqp->context, &reply.sq_mi, &qp->send_ring);
	if (!error && !ibqp->srq)
		error = map_ring(ibqp->context, &reply.rq_mi, &qp->recv.ring);
	if (error) {
		rxe_destroy_qp(ibqp);
		return error;
	}

	if (ibqp->srq)
		attr->cap.max_recv_sge = 0;
	attr->cap.max_send_wr = qp->send_ring.mask;
	attr->cap.max_recv_wr = qp->recv.ring.mask;
	qp->max_send_sge = attr->cap.max_send_sge;
	qp->max_inline = attr->cap.max_inline_data;
	qp->recv.max_sge = attr->cap.max_recv_sge;
	if (attr->qp_type != IBV_QPT_UD)
		qp->plain_opcodes = qp->opcodes & (INLINE_OPCODES | OPCODE_BIT(RDMA_READ));

	lock_init(&qp->send_lock, single_threaded);
	lock_init(&qp->recv.lock, single_threaded);
	anyverbs_doorbell_init_ex(&qp->doorbell, ibqp);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		rxe_init_builder(qp, attr);
	return 0;
}

int rxe_destroy_qp(struct ibv_qp *ibqp)
{
	struct rxe_qp *qp = (struct rxe_qp *)ibqp;
	int error = anyverbs_cmd_destroy_qp(ibqp);

	if (error)
		return error;
	unmap_ring(&qp->send_ring);
	unmap_ring(&qp->recv.ring);
	return 0;
}
