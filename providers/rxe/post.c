/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * ibv_post_send(), ibv_post_recv() and ibv_post_srq_recv().
 *
 * Each first tries a lone request with one buffer, which takes no call and so no stack frame.
 * Anything else, and every refusal, is a jump to the general form.
 */
#include "util/refusal.h"

#include "wqe.h"

/* The kernel's entry has the request's fields in the same order, so they go in wide copies. */
#define SAME_DISTANCE(ours, theirs)                                                    \
	(offsetof(struct ibv_send_wr, ours) - offsetof(struct ibv_send_wr, num_sge) == \
	 offsetof(struct rxe_send_wr, theirs) - 8)
_Static_assert(SAME_DISTANCE(opcode, opcode) && SAME_DISTANCE(send_flags, send_flags) &&
		       SAME_DISTANCE(imm_data, ex) && SAME_DISTANCE(wr.rdma.rkey, wr.rdma.rkey) &&
		       SAME_DISTANCE(wr.atomic.rkey, wr.atomic.rkey),
	       "struct ibv_send_wr and struct rxe_send_wr differ");

#define REQUEST_BYTES(last)                                      \
	(offsetof(struct ibv_send_wr, last) + sizeof(uint64_t) - \
	 offsetof(struct ibv_send_wr, num_sge))

static ALWAYS_INLINE void copy_request(struct rxe_send_wqe *wqe, const struct ibv_send_wr *wr,
				       size_t bytes)
{
	wqe->wr.wr_id = wr->wr_id;
	memcpy((char *)&wqe->wr + 8, (const char *)wr + offsetof(struct ibv_send_wr, num_sge),
	       bytes);
	wqe->iova = wr->wr.rdma.remote_addr;
	clear_progress(wqe);
}

static int fill_send(struct rxe_qp *qp, struct rxe_send_wqe *wqe, const struct ibv_send_wr *wr)
{
	uint32_t count = wr->num_sge;
	int error;

	if (unlikely(!is_among(qp->opcodes, wr->opcode)))
		return refuse(qp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	copy_request(wqe, wr, REQUEST_BYTES(wr.atomic.rkey));

	if (qp->base.ibv.qp_type == IBV_QPT_UD) {
		error = set_address(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
				    wr->wr.ud.remote_qkey);
		if (error)
			return error;
	} else if (is_among(LOCAL_OPCODES, wr->opcode)) {
		if (wr->opcode == IBV_WR_BIND_MW)
			set_bind(wqe, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
		set_lengths(&wqe->dma, 0, 0);
		return 0;
	}

	if (!(wr->send_flags & IBV_SEND_INLINE) || unlikely(count > qp->max_send_sge))
		return set_sges(qp, wqe, wr->sg_list, count);
	error = reserve_inline(qp, wqe, sge_total(wr->sg_list, count));
	if (!error)
		sge_gather(wqe->dma.inline_data, wr->sg_list, count);
	return error;
}

/* The kernel never saw the requests from @first on. */
static COLD int doorbell_failed(struct ibv_send_wr *first, struct ibv_send_wr **bad_wr, int error)
{
	*bad_wr = first;
	return error;
}

/* Takes over the send lock from its caller. */
static NOINLINE int post_send_chain(struct rxe_qp *qp, struct ibv_send_wr *first,
				    struct ibv_send_wr **bad_wr)
{
	struct rxe_ring *ring = &qp->send_ring;
	uint32_t producer = ring->shared->producer_index;
	struct ibv_send_wr *wr;
	int error = 0;

	for (wr = first; wr; wr = wr->next) {
		uint32_t next = ring_next(ring, producer);

		if (unlikely(!can_send(qp)))
			error = refuse(qp, ANYVERBS_WRONG_STATE, qp->base.ibv.state, 0);
		else if (unlikely(ring_is_full(ring, next)))
			error = refuse(qp, ANYVERBS_QUEUE_FULL, 0, ring->mask);
		else
			error = fill_send(qp, ring_slot(ring, producer), wr);
		if (unlikely(error)) {
			*bad_wr = wr;
			break;
		}
		producer = next;
	}
	ring_publish(ring, producer);
	lock_release(&qp->send_lock);

	if (likely(wr != first)) {
		int unheard = anyverbs_doorbell_ring(&qp->doorbell);

		if (unlikely(unheard))
			return doorbell_failed(first, bad_wr, unheard);
	}
	return error;
}

static COLD int post_send_contended(struct rxe_qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad_wr)
{
	lock_acquire_contended(&qp->send_lock);
	return post_send_chain(qp, wr, bad_wr);
}

int rxe_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct rxe_qp *qp = (struct rxe_qp *)ibqp;
	struct rxe_ring *ring = &qp->send_ring;
	struct rxe_send_wqe *wqe;
	uint32_t producer, next, length;
	int error;

	if (unlikely(!lock_try(&qp->send_lock)))
		return post_send_contended(qp, wr, bad_wr);
	if (unlikely(!wr || wr->next || wr->num_sge != 1 || wr->send_flags & IBV_SEND_INLINE ||
		     !is_among(qp->plain_opcodes, wr->opcode) || !can_send(qp)))
		return post_send_chain(qp, wr, bad_wr);
	producer = ring->shared->producer_index;
	next = ring_next(ring, producer);
	length = wr->sg_list->length;
	if (unlikely(ring_is_full(ring, next) || length >= MAX_MESSAGE_BYTES))
		return post_send_chain(qp, wr, bad_wr);

	wqe = ring_slot(ring, producer);
	memcpy(wqe->dma.sge, wr->sg_list, sizeof(struct ibv_sge));
	set_lengths(&wqe->dma, length, 1);
	copy_request(wqe, wr, REQUEST_BYTES(wr.rdma.rkey));
	ring_publish(ring, next);
	lock_release(&qp->send_lock);

	/* An acknowledgement does not restart the kernel's sender, so every call rings. */
	error = anyverbs_doorbell_ring(&qp->doorbell);
	return unlikely(error) ? doorbell_failed(wr, bad_wr, error) : 0;
}

/* Posts @wr if it is a lone request with one buffer, for which there is room. */
static ALWAYS_INLINE bool try_lone_recv(struct rxe_recv_queue *queue, const struct ibv_recv_wr *wr)
{
	struct rxe_ring *ring = &queue->ring;
	struct rxe_recv_wqe *wqe;
	uint32_t producer, next;

	if (unlikely(!wr || wr->next || wr->num_sge != 1 || !queue->max_sge ||
		     !lock_try(&queue->lock)))
		return false;
	producer = ring->shared->producer_index;
	next = ring_next(ring, producer);
	if (unlikely(ring_is_full(ring, next))) {
		lock_release(&queue->lock);
		return false;
	}
	wqe = ring_slot(ring, producer);
	set_lengths(&wqe->dma, wr->sg_list->length, 1);
	memcpy(wqe->dma.sge, wr->sg_list, sizeof(struct ibv_sge));
	wqe->wr_id = wr->wr_id;
	ring_publish(ring, next);
	lock_release(&queue->lock);
	return true;
}

/* Returns the first request that was not posted, with the cause in @refusal, or NULL. */
static struct ibv_recv_wr *post_recv_chain(struct rxe_recv_queue *queue, struct ibv_recv_wr *wr,
					   struct refusal *refusal)
{
	struct rxe_ring *ring = &queue->ring;
	uint32_t producer;

	lock_acquire(&queue->lock);
	for (producer = ring->shared->producer_index; wr; wr = wr->next) {
		struct rxe_recv_wqe *wqe = ring_slot(ring, producer);
		uint32_t next = ring_next(ring, producer), count = wr->num_sge;

		if (!recv_fits(count, queue->max_sge, ring_is_full(ring, next), ring->mask,
			       refusal))
			break;
		set_lengths(&wqe->dma, min(sge_total(wr->sg_list, count), UINT32_MAX), count);
		sge_copy(wqe->dma.sge, wr->sg_list, count);
		wqe->wr_id = wr->wr_id;
		producer = next;
	}
	ring_publish(ring, producer);
	lock_release(&queue->lock);
	return wr;
}

/* The kernel flushes receives only as a QP enters the error state, so it enters it again. */
static COLD void flush_receives(struct ibv_qp *ibqp)
{
	const struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR, .cur_qp_state = IBV_QPS_ERR };

	anyverbs_cmd_modify_qp(ibqp, &attr, IBV_QP_STATE, NULL);
}

static NOINLINE int post_qp_recv_chain(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
				       struct ibv_recv_wr **bad_wr)
{
	struct refusal refusal = { .why = ANYVERBS_NO_QUEUE };

	if (ibqp->state == IBV_QPS_RESET)
		refusal = (struct refusal){ .why = ANYVERBS_WRONG_STATE, .value = IBV_QPS_RESET };
	else if (!ibqp->srq)
		wr = post_recv_chain(&((struct rxe_qp *)ibqp)->recv, wr, &refusal);
	if (unlikely(ibqp->state == IBV_QPS_ERR))
		flush_receives(ibqp);
	return refuse_recv_from(wr, bad_wr, ibqp, &refusal);
}

int rxe_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (likely(ibqp->state > IBV_QPS_RESET && ibqp->state < IBV_QPS_ERR &&
		   try_lone_recv(&((struct rxe_qp *)ibqp)->recv, wr)))
		return 0;
	return post_qp_recv_chain(ibqp, wr, bad_wr);
}

static NOINLINE int post_srq_recv_chain(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr,
					struct ibv_recv_wr **bad_wr)
{
	struct refusal refusal;

	wr = post_recv_chain(&((struct rxe_srq *)ibsrq)->queue, wr, &refusal);
	return refuse_srq_recv_from(wr, bad_wr, ibsrq, &refusal);
}

int rxe_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (likely(try_lone_recv(&((struct rxe_srq *)ibsrq)->queue, wr)))
		return 0;
	return post_srq_recv_chain(ibsrq, wr, bad_wr);
}
