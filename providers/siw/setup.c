/* SPDX-License-Identifier: BSD-2-Clause */
/* Making and destroying the objects that have mapped queues. */
#include <stdlib.h>
#include <sys/mman.h>

#include "siw.h"

/* The kernel compares a mapping's length with the queue's, in whole pages. */
static int map_queue(struct ibv_context *context, uint64_t key, size_t bytes, void *slots)
{
	return anyverbs_cmd_mmap(context, key, align_up(bytes, sysconf(_SC_PAGESIZE)),
				 PROT_READ | PROT_WRITE, slots);
}

static size_t cq_bytes(size_t count)
{
	return count * sizeof(struct siw_cqe) + sizeof(struct siw_cq_ctrl);
}

int siw_create_cq(struct ibv_cq *ibcq, const struct ibv_cq_init_attr_ex *attr)
{
	struct siw_cq *cq = (struct siw_cq *)ibcq;
	struct siw_uresp_create_cq reply;
	int error = wc_cq_init(&cq->common, attr);

	if (!error)
		error = anyverbs_cmd_create_cq(ibcq, attr, REPLY_IN(reply));
	if (error)
		return error;
	error = map_queue(ibcq->context, reply.cq_key, cq_bytes(reply.num_cqe), &cq->slots);
	if (error) {
		anyverbs_cmd_destroy_cq(ibcq);
		return error;
	}
	cq->next = cq->slots;
	cq->end = cq->slots + reply.num_cqe;
	siw_init_polling(&cq->common.base.ex);
	return 0;
}

int siw_destroy_cq(struct ibv_cq *ibcq)
{
	struct siw_cq *cq = (struct siw_cq *)ibcq;
	int error = anyverbs_cmd_destroy_cq(ibcq);

	if (error)
		return error;
	munmap(cq->slots, cq_bytes(cq->end - cq->slots));
	free(cq->flushed);
	return 0;
}

static int map_recv_queue(struct siw_recv_queue *queue, struct ibv_pd *pd, uint64_t key,
			  uint32_t count, uint32_t max_sge)
{
	int error = map_queue(pd->context, key, count * sizeof(struct siw_rqe), &queue->slots);

	if (error)
		return error;
	lock_init(&queue->lock, anyverbs_pd_is_single_threaded(pd));
	queue->next = queue->slots;
	queue->end = queue->slots + count;
	queue->max_sge = max_sge;
	return 0;
}

static void unmap_recv_queue(const struct siw_recv_queue *queue)
{
	if (queue->slots)
		munmap(queue->slots, (queue->end - queue->slots) * sizeof(struct siw_rqe));
}

int siw_create_srq(struct ibv_srq *ibsrq, struct ibv_srq_init_attr_ex *attr)
{
	struct siw_srq *srq = (struct siw_srq *)ibsrq;
	struct siw_uresp_create_srq reply;
	int error;

	if (srq->base.type != IBV_SRQT_BASIC)
		return anyverbs_fail(EOPNOTSUPP, "srq_type is %s, and siw has only IBV_SRQT_BASIC",
				     anyverbs_name(ANYVERBS_NAMES_SRQ_TYPE, srq->base.type));
	error = anyverbs_cmd_create_srq(ibsrq, attr, REPLY_IN(reply));
	if (error)
		return error;
	error = map_recv_queue(&srq->queue, ibsrq->pd, reply.srq_key, reply.num_rqe,
			       attr->attr.max_sge);
	if (error) {
		anyverbs_cmd_destroy_srq(ibsrq);
		return error;
	}
	attr->attr.max_wr = reply.num_rqe;
	return 0;
}

int siw_modify_srq(struct ibv_srq *ibsrq, struct ibv_srq_attr *attr, int mask)
{
	if (mask & IBV_SRQ_MAX_WR)
		return anyverbs_fail(EOPNOTSUPP,
				     "IBV_SRQ_MAX_WR is set, and siw cannot resize an SRQ");
	return anyverbs_cmd_modify_srq(ibsrq, attr, mask, NULL);
}

int siw_destroy_srq(struct ibv_srq *ibsrq)
{
	int error = anyverbs_cmd_destroy_srq(ibsrq);

	if (!error)
		unmap_recv_queue(&((struct siw_srq *)ibsrq)->queue);
	return error;
}

static int check_qp(const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type != IBV_QPT_RC)
		return anyverbs_fail(EOPNOTSUPP, "qp_type is %s, and siw has only IBV_QPT_RC",
				     anyverbs_name(ANYVERBS_NAMES_QP_TYPE, attr->qp_type));
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		return anyverbs_fail(EOPNOTSUPP, "IBV_QP_INIT_ATTR_SEND_OPS_FLAGS is set, and siw "
						 "posts only with ibv_post_send()");
	return anyverbs_check_flags("create_flags", ANYVERBS_NAMES_QP_CREATE_FLAGS,
				    attr->create_flags, 0);
}

/* The kernel leaves sq_sig_all to us. */
static void tabulate_flags(struct siw_send_queue *queue, bool signal_all)
{
	for (unsigned int flags = 0; flags < ARRAY_SIZE(queue->flags); flags++)
		queue->flags[flags] =
			SIW_WQE_VALID |
			(flags & IBV_SEND_SIGNALED || signal_all ? SIW_WQE_SIGNALLED : 0) |
			(flags & IBV_SEND_FENCE ? SIW_WQE_READ_FENCE : 0) |
			(flags & IBV_SEND_SOLICITED ? SIW_WQE_SOLICITED : 0) |
			(flags & IBV_SEND_INLINE ? SIW_WQE_INLINE : 0);
}

int siw_create_qp(struct ibv_qp *ibqp, struct ibv_qp_init_attr_ex *attr)
{
	struct siw_qp *qp = (struct siw_qp *)ibqp;
	struct ibv_qp_cap *cap = &attr->cap;
	struct siw_uresp_create_qp reply;
	int error = check_qp(attr);

	if (error)
		return error;
	/* The kernel refuses an empty send queue, and every entry has room for an SGE. */
	cap->max_send_wr = max(cap->max_send_wr, 1U);
	cap->max_send_sge = max(cap->max_send_sge, 1U);
	error = anyverbs_cmd_create_qp(ibqp, attr, REPLY_IN(reply));
	if (error)
		return error;
	qp->send.mask = reply.num_sqe - 1;
	error = map_queue(ibqp->context, reply.sq_key, reply.num_sqe * sizeof(struct siw_sqe),
			  &qp->send.slots);
	if (!error && reply.num_rqe)
		error = map_recv_queue(&qp->recv, ibqp->pd, reply.rq_key, reply.num_rqe,
				       cap->max_recv_sge);
	if (error) {
		siw_destroy_qp(ibqp);
		return error;
	}

	cap->max_send_wr = reply.num_sqe;
	cap->max_recv_wr = reply.num_rqe;
	cap->max_inline_data = SIW_MAX_INLINE;
	qp->send.max_sge = cap->max_send_sge;
	tabulate_flags(&qp->send, attr->sq_sig_all);
	lock_init(&qp->send.lock, anyverbs_pd_is_single_threaded(ibqp->pd));
	anyverbs_doorbell_init_ex(&qp->doorbell, ibqp);
	return 0;
}

int siw_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state last_set = attr->qp_state;
	int error = anyverbs_cmd_query_qp(ibqp, attr, mask);

	/* Older kernels leave the state out. Newer ones never call it RESET. */
	if (!error && attr->qp_state == IBV_QPS_RESET)
		attr->qp_state = attr->cur_qp_state = last_set;
	return error;
}

int siw_destroy_qp(struct ibv_qp *ibqp)
{
	struct siw_qp *qp = (struct siw_qp *)ibqp;
	int error = anyverbs_cmd_destroy_qp(ibqp);

	if (error)
		return error;
	if (qp->send.slots)
		munmap(qp->send.slots, (qp->send.mask + 1) * sizeof(struct siw_sqe));
	unmap_recv_queue(&qp->recv);
	return 0;
}
