/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * ibv_post_send(), ibv_post_recv() and ibv_post_srq_recv().
 *
 * Each has a loop for plain requests, those with one buffer, that makes no call and so saves few
 * registers. At any other request, or one to refuse, it jumps to the general form for the rest.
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
	reset_wqe_state(wqe);
}

static int fill_send(struct rxe_qp *qp, struct rxe_send_wqe *wqe, const struct ibv_send_wr *wr)
{
	uint32_t count = wr->num_sge;
	int error;

	if (unlikely(!opcode_in(qp->opcodes & ~FLUSH_ATOMIC_WRITE_OPCODES, wr->opcode)))
		return refuse_send(qp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	copy_request(wqe, wr, REQUEST_BYTES(wr.atomic.rkey));

	if (qp->base.ibv.qp_type == IBV_QPT_UD) {
		error = set_ud_addr(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
				    wr->wr.ud.remote_qkey);
		if (error)
			return error;
	} else if (opcode_in(LOCAL_OPCODES, wr->opcode)) {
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

/*
 * Releases the send lock, and rings for the requests from @first up to @rest. An acknowledgement
 * does not restart the kernel's sender, so every batch has to ring.
 */
static ALWAYS_INLINE int finish_send(struct rxe_qp *qp, struct ibv_send_wr *first,
				     struct ibv_send_wr *rest, struct ibv_send_wr **bad_wr)
{
	int error;

	lock_release(&qp->send_lock);
	error = likely(first != rest) ? anyverbs_doorbell_ring_ex(&qp->doorbell) : 0;
	if (unlikely(error))
		*bad_wr = first;
	return error;
}

/* Goes on at @wr, with the lock that its caller took. */
static NOINLINE int post_any_sends(struct rxe_qp *qp, struct ibv_send_wr *first,
				   struct ibv_send_wr **bad_wr, struct ibv_send_wr *wr)
{
	struct rxe_cursor cursor = cursor_open(&qp->send_ring);
	int error = 0, doorbell_error;

	for (; wr; wr = wr->next, cursor_advance(&cursor)) {
		if (unlikely(!can_send(qp)))
			error = refuse_send(qp, ANYVERBS_WRONG_STATE, qp->base.ibv.state, 0);
		else if (unlikely(cursor_at_end(&cursor)))
			error = refuse_send(qp, ANYVERBS_QUEUE_FULL, 0, cursor.ring.mask);
		else
			error = fill_send(qp, cursor_slot(&cursor), wr);
		if (unlikely(error)) {
			*bad_wr = wr;
			break;
		}
	}
	cursor_publish(&cursor);
	doorbell_error = finish_send(qp, first, wr, bad_wr);
	return doorbell_error ? doorbell_error : error;
}

static COLD int lock_and_post_sends(struct rxe_qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad_wr)
{
	lock_acquire(&qp->send_lock);
	return post_any_sends(qp, wr, bad_wr, wr);
}

/* Returns false unless @wr is plain and valid. */
static ALWAYS_INLINE bool fill_plain_send(struct rxe_qp *qp, struct rxe_send_wqe *wqe,
					  const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (unlikely(wr->num_sge != 1 || !opcode_in(qp->plain_opcodes, wr->opcode)))
		return false;
	if (wr->send_flags & IBV_SEND_INLINE) {
		if (unlikely(sge->length > qp->max_inline || wr->opcode == IBV_WR_RDMA_READ))
			return false;
		append_bytes(wqe->dma.inline_data, (void *)(uintptr_t)sge->addr, sge->length);
	} else {
		if (unlikely(sge->length >= MAX_MESSAGE_BYTES))
			return false;
		memcpy(wqe->dma.sge, sge, sizeof(*sge));
	}
	set_lengths(&wqe->dma, sge->length, 1);
	copy_request(wqe, wr, REQUEST_BYTES(wr.rdma.rkey));
	return true;
}

int rxe_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *first, struct ibv_send_wr **bad_wr)
{
	struct rxe_qp *qp = (struct rxe_qp *)ibqp;
	struct ibv_send_wr *wr = first;
	struct rxe_cursor cursor;

	if (unlikely(!can_send(qp) || !lock_try(&qp->send_lock)))
		return lock_and_post_sends(qp, first, bad_wr);
	cursor = cursor_open(&qp->send_ring);
	for (; wr; wr = wr->next, cursor_advance(&cursor))
		if (unlikely(cursor_at_end(&cursor) ||
			     !fill_plain_send(qp, cursor_slot(&cursor), wr)))
			break;
	cursor_publish(&cursor);
	return likely(!wr) ? finish_send(qp, first, NULL, bad_wr)
			   : post_any_sends(qp, first, bad_wr, wr);
}

static ALWAYS_INLINE void fill_recv(struct rxe_cursor *cursor, const struct ibv_recv_wr *wr,
				    uint32_t count)
{
	struct rxe_recv_wqe *wqe = cursor_slot(cursor);

	set_lengths(&wqe->dma, min(sge_total(wr->sg_list, count), UINT32_MAX), count);
	sge_copy(wqe->dma.sge, wr->sg_list, count);
	wqe->wr_id = wr->wr_id;
	cursor_advance(cursor);
}

/* Both return the first request that they did not post, or NULL. */

static ALWAYS_INLINE struct ibv_recv_wr *post_plain_recvs(struct rxe_recv_queue *queue,
							  struct ibv_recv_wr *wr)
{
	struct rxe_cursor cursor;

	if (unlikely(!queue->max_sge || !lock_try(&queue->lock)))
		return wr;
	cursor = cursor_open(&queue->ring);
	for (; wr && likely(wr->num_sge == 1 && !cursor_at_end(&cursor)); wr = wr->next)
		fill_recv(&cursor, wr, 1);
	cursor_publish(&cursor);
	lock_release(&queue->lock);
	return wr;
}

static struct ibv_recv_wr *post_any_recvs(struct rxe_recv_queue *queue, struct ibv_recv_wr *wr,
					  struct refusal *refusal)
{
	struct rxe_cursor cursor;

	lock_acquire(&queue->lock);
	cursor = cursor_open(&queue->ring);
	for (; wr && recv_fits(wr->num_sge, queue->max_sge, cursor_at_end(&cursor),
			       cursor.ring.mask, refusal);
	     wr = wr->next)
		fill_recv(&cursor, wr, wr->num_sge);
	/* A full ring's consumer is one slot ahead. */
	if (wr && refusal->why == ANYVERBS_QUEUE_FULL)
		refusal->value = ring_next(&cursor.ring, cursor.index);
	cursor_publish(&cursor);
	lock_release(&queue->lock);
	return wr;
}

/* The kernel flushes receives only as a QP enters the error state, so it enters it again. */
static COLD void flush_receives(struct ibv_qp *ibqp)
{
	const struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR, .cur_qp_state = IBV_QPS_ERR };

	anyverbs_cmd_modify_qp(ibqp, &attr, IBV_QP_STATE, NULL);
}

static NOINLINE int finish_qp_recvs(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
				    struct ibv_recv_wr **bad_wr)
{
	struct refusal refusal = { .why = ANYVERBS_NO_QUEUE };

	if (ibqp->state == IBV_QPS_RESET)
		refusal = (struct refusal){ .why = ANYVERBS_WRONG_STATE, .value = IBV_QPS_RESET };
	else if (!ibqp->srq)
		wr = post_any_recvs(&((struct rxe_qp *)ibqp)->recv, wr, &refusal);
	if (unlikely(ibqp->state == IBV_QPS_ERR))
		flush_receives(ibqp);
	return refuse_recv_from(wr, bad_wr, ibqp, &refusal);
}

int rxe_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (unlikely(ibqp->state == IBV_QPS_RESET || ibqp->state >= IBV_QPS_ERR))
		return finish_qp_recvs(ibqp, wr, bad_wr);
	wr = post_plain_recvs(&((struct rxe_qp *)ibqp)->recv, wr);
	return likely(!wr) ? 0 : finish_qp_recvs(ibqp, wr, bad_wr);
}

static NOINLINE int finish_srq_recvs(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr,
				     struct ibv_recv_wr **bad_wr)
{
	struct refusal refusal;

	wr = post_any_recvs(&((struct rxe_srq *)ibsrq)->queue, wr, &refusal);
	return refuse_srq_recv_from(wr, bad_wr, ibsrq, &refusal);
}

int rxe_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	wr = post_plain_recvs(&((struct rxe_srq *)ibsrq)->queue, wr);
	return likely(!wr) ? 0 : finish_srq_recvs(ibsrq, wr, bad_wr);
}
