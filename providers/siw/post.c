/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * ibv_post_send(), ibv_post_recv() and ibv_post_srq_recv().
 *
 * Each has a loop for plain requests, those with one buffer, that makes no call and so saves few
 * registers. At any other request, or one to refuse, it jumps to the general form for the rest.
 */
#include "util/refusal.h"
#include "util/sge.h"

#include "siw.h"

/* Acquires: pairs with the kernel's clearing of the flags, after it has copied the entry. */
static ALWAYS_INLINE bool slot_is_valid(const uint16_t *flags)
{
	return __atomic_load_n(flags, __ATOMIC_ACQUIRE);
}

/* Releases: the kernel reads the entry once it sees the flags. */
static ALWAYS_INLINE void publish_slot(uint16_t *flags, uint16_t value)
{
	__atomic_store_n(flags, value, __ATOMIC_RELEASE);
}

static ALWAYS_INLINE struct siw_sqe *send_slot(const struct siw_send_queue *queue, uint32_t index)
{
	return &queue->slots[index & queue->mask];
}

static ALWAYS_INLINE uint16_t sqe_flags(const struct siw_send_queue *queue,
					const struct ibv_send_wr *wr)
{
	return queue->flags[wr->send_flags % ARRAY_SIZE(queue->flags)];
}

/*
 * Whether the kernel has yet to start the request before the @count that were just posted. It
 * then goes on to those with no doorbell. The addition is a full barrier after our flags, and pairs
 * with the one in the kernel between clearing a slot and looking at the next.
 */
static ALWAYS_INLINE bool kernel_is_sending(struct siw_send_queue *queue, uint32_t count)
{
	uint16_t *before = &send_slot(queue, queue->head - count - 1)->flags;

	return count <= queue->mask && __atomic_fetch_add(before, 0, __ATOMIC_SEQ_CST);
}

static COLD int refuse_unconnected(struct siw_qp *qp)
{
	return anyverbs_set_error("ibv_post_send", EINVAL,
				  "QP %u has no connection; an iWARP QP can send from "
				  "RDMA_CM_EVENT_ESTABLISHED until it is disconnected",
				  qp->base.ibv.qp_num);
}

/*
 * The kernel refused the doorbell for the @count requests from @wr on, which end at @head. Left
 * in the ring, they would make later posts skip their doorbell, so they are taken back.
 */
static COLD int unpost_sends(struct siw_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			     uint32_t head, uint32_t count, int error)
{
	struct siw_send_queue *queue = &qp->send;
	uint32_t kept = count;

	lock_acquire(&queue->lock);
	queue->connected = false;
	/* Those that the kernel has started, or that others have queued behind, stay posted. */
	if (queue->head == head)
		while (kept && __atomic_exchange_n(&send_slot(queue, queue->head - 1)->flags, 0,
						   __ATOMIC_SEQ_CST)) {
			queue->head--;
			kept--;
		}
	lock_release(&queue->lock);

	if (kept == count)
		return 0;
	while (kept--)
		wr = wr->next;
	*bad_wr = wr;
	return error == ENOTCONN ? refuse_unconnected(qp) : error;
}

/* Releases the lock, after the @count requests from @wr on were posted, and wakes the kernel. */
static ALWAYS_INLINE int finish_send(struct siw_qp *qp, struct ibv_send_wr *wr,
				     struct ibv_send_wr **bad_wr, uint32_t count)
{
	uint32_t head = qp->send.head;
	bool skip_doorbell = !count || kernel_is_sending(&qp->send, count);
	int error;

	lock_release(&qp->send.lock);
	if (skip_doorbell)
		return 0;
	error = anyverbs_doorbell_ring_ex(&qp->doorbell);
	return unlikely(error) ? unpost_sends(qp, wr, bad_wr, head, count, error) : 0;
}

/* Fills in what does not depend on the data. Returns false for an opcode that siw lacks. */
static ALWAYS_INLINE bool set_request(struct siw_sqe *sqe, const struct ibv_send_wr *wr)
{
	sqe->id = wr->wr_id;
	sqe->raddr = wr->wr.rdma.remote_addr;
	sqe->rkey = wr->wr.rdma.rkey;
	if (wr->opcode == IBV_WR_SEND) {
		sqe->opcode = SIW_OP_SEND;
	} else if (wr->opcode == IBV_WR_RDMA_WRITE) {
		sqe->opcode = SIW_OP_WRITE;
	} else if (wr->opcode == IBV_WR_RDMA_READ) {
		sqe->opcode = SIW_OP_READ;
	} else if (wr->opcode == IBV_WR_SEND_WITH_INV) {
		sqe->opcode = SIW_OP_SEND_REMOTE_INV;
		sqe->rkey = wr->invalidate_rkey;
	} else {
		return false;
	}
	return true;
}

static ALWAYS_INLINE bool can_be_inline(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_RDMA_WRITE;
}

/* Inline data takes the place of all elements but the first, which has its length. */
static ALWAYS_INLINE uint8_t *inline_data(struct siw_sqe *sqe)
{
	return (uint8_t *)sqe + offsetof(struct siw_sqe, sge[1]);
}

static int fill_send(struct siw_qp *qp, struct siw_sqe *sqe, const struct ibv_send_wr *wr)
{
	bool is_read = wr->opcode == IBV_WR_RDMA_READ;
	uint32_t count = wr->num_sge, max_sge = is_read ? 1 : qp->send.max_sge;
	struct ibv_qp *ibqp = &qp->base.ibv;
	uint64_t length;

	if (unlikely(slot_is_valid(&sqe->flags)))
		return anyverbs_refuse_send(ibqp, ANYVERBS_QUEUE_FULL, 0, qp->send.mask + 1);
	if (unlikely(!set_request(sqe, wr)))
		return anyverbs_refuse_send(ibqp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	if (unlikely(count > max_sge))
		return anyverbs_refuse_send(ibqp, ANYVERBS_TOO_MANY_SGES, count, max_sge);
	if (unlikely(is_read && wr->send_flags & IBV_SEND_FENCE))
		return anyverbs_set_error("ibv_post_send", EINVAL,
					  "siw cannot do IBV_SEND_FENCE on an IBV_WR_RDMA_READ");
	length = sge_total(wr->sg_list, count);
	if (unlikely(length > MAX_MESSAGE_BYTES))
		return anyverbs_refuse_send(ibqp, ANYVERBS_MESSAGE_TOO_LONG, length,
					    MAX_MESSAGE_BYTES);

	/* The kernel reads the first element even of an empty list. */
	sqe->sge[0] = (struct siw_sge){ .length = length };
	sqe->num_sge = 0;
	if (!(wr->send_flags & IBV_SEND_INLINE)) {
		/* An empty element amid others crashes Linux 6.1. */
		for (uint32_t i = 0; i < count; i++)
			if (wr->sg_list[i].length)
				sge_copy(&sqe->sge[sqe->num_sge++], &wr->sg_list[i], 1);
		return 0;
	}
	if (unlikely(!can_be_inline(wr)))
		return anyverbs_refuse_send(ibqp, ANYVERBS_BAD_INLINE, wr->opcode, 0);
	if (unlikely(length > SIW_MAX_INLINE))
		return anyverbs_refuse_send(ibqp, ANYVERBS_INLINE_TOO_LONG, length, SIW_MAX_INLINE);
	sge_gather(inline_data(sqe), wr->sg_list, count);
	return 0;
}

/* A doorbell with nothing new in the ring tells whether the QP has been connected. */
static COLD int check_connected(struct siw_qp *qp)
{
	int error = anyverbs_doorbell_ring_ex(&qp->doorbell);

	qp->send.connected = !error;
	return error == ENOTCONN ? refuse_unconnected(qp) : error;
}

/* Goes on at @wr, after @count others, with the lock that its caller took. */
static NOINLINE int post_any_sends(struct siw_qp *qp, struct ibv_send_wr *first,
				   struct ibv_send_wr **bad_wr, struct ibv_send_wr *wr,
				   uint32_t count)
{
	struct siw_send_queue *queue = &qp->send;
	int error = unlikely(!queue->connected && wr) ? check_connected(qp) : 0, doorbell_error;

	for (; wr && likely(!error); wr = wr->next, count++) {
		struct siw_sqe *sqe = send_slot(queue, queue->head);

		error = fill_send(qp, sqe, wr);
		if (unlikely(error))
			break;
		publish_slot(&sqe->flags, sqe_flags(queue, wr));
		queue->head++;
	}
	if (unlikely(error))
		*bad_wr = wr;
	doorbell_error = finish_send(qp, first, bad_wr, count);
	return doorbell_error ? doorbell_error : error;
}

static COLD int lock_and_post_sends(struct siw_qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad_wr)
{
	lock_acquire(&qp->send.lock);
	return post_any_sends(qp, wr, bad_wr, wr, 0);
}

/* Returns false unless @wr is plain and valid, and @sqe is free. */
static ALWAYS_INLINE bool fill_plain_send(struct siw_sqe *sqe, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sge = wr->sg_list;

	if (unlikely(wr->num_sge != 1 || slot_is_valid(&sqe->flags) || !set_request(sqe, wr)))
		return false;
	memcpy(sqe->sge, sge, sizeof(*sge));
	sqe->num_sge = 1;
	if (!(wr->send_flags & (IBV_SEND_INLINE | IBV_SEND_FENCE)))
		return sge->length && sge->length < MAX_MESSAGE_BYTES;
	if (unlikely(wr->send_flags & IBV_SEND_FENCE || !can_be_inline(wr) ||
		     sge->length > SIW_MAX_INLINE))
		return false;
	append_bytes(inline_data(sqe), (void *)(uintptr_t)sge->addr, sge->length);
	return true;
}

int siw_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *first, struct ibv_send_wr **bad_wr)
{
	struct siw_qp *qp = (struct siw_qp *)ibqp;
	struct siw_send_queue *queue = &qp->send;
	uint32_t count = 0;

	if (unlikely(ibqp->state == IBV_QPS_ERR))
		return siw_flush_sends(ibqp, first, bad_wr);
	if (unlikely(!lock_try(&queue->lock)))
		return lock_and_post_sends(qp, first, bad_wr);
	for (struct ibv_send_wr *wr = first; wr; wr = wr->next, count++) {
		struct siw_sqe *sqe = send_slot(queue, queue->head);

		if (unlikely(!queue->connected || !fill_plain_send(sqe, wr)))
			return post_any_sends(qp, first, bad_wr, wr, count);
		publish_slot(&sqe->flags, sqe_flags(queue, wr));
		queue->head++;
	}
	return finish_send(qp, first, bad_wr, count);
}

/* Returns the slot after @rqe. */
static ALWAYS_INLINE struct siw_rqe *fill_recv(struct siw_recv_queue *queue, struct siw_rqe *rqe,
					       const struct ibv_recv_wr *wr, uint32_t count)
{
	sge_copy(rqe->sge, wr->sg_list, count);
	rqe->id = wr->wr_id;
	rqe->num_sge = count;
	publish_slot(&rqe->flags, SIW_WQE_VALID);
	return unlikely(rqe + 1 == queue->end) ? queue->slots : rqe + 1;
}

/* Both return the first request that they did not post, or NULL. */

static ALWAYS_INLINE struct ibv_recv_wr *post_plain_recvs(struct siw_recv_queue *queue,
							  struct ibv_recv_wr *wr)
{
	struct siw_rqe *rqe;

	if (unlikely(!queue->max_sge || !lock_try(&queue->lock)))
		return wr;
	for (rqe = queue->next; wr && likely(wr->num_sge == 1 && !slot_is_valid(&rqe->flags));
	     wr = wr->next)
		rqe = fill_recv(queue, rqe, wr, 1);
	queue->next = rqe;
	lock_release(&queue->lock);
	return wr;
}

static struct ibv_recv_wr *post_any_recvs(struct siw_recv_queue *queue, struct ibv_recv_wr *wr,
					  struct refusal *refusal)
{
	lock_acquire(&queue->lock);
	for (; wr && recv_fits(wr->num_sge, queue->max_sge, slot_is_valid(&queue->next->flags),
			       queue->end - queue->slots, refusal);
	     wr = wr->next)
		queue->next = fill_recv(queue, queue->next, wr, wr->num_sge);
	if (wr && refusal->why == ANYVERBS_QUEUE_FULL)
		refusal->value = queue->next - queue->slots;
	lock_release(&queue->lock);
	return wr;
}

static NOINLINE int finish_qp_recvs(struct ibv_qp *ibqp, struct ibv_recv_wr *wr,
				    struct ibv_recv_wr **bad_wr)
{
	struct siw_recv_queue *queue = &((struct siw_qp *)ibqp)->recv;
	struct refusal refusal = { .why = ibqp->srq ? ANYVERBS_NO_QUEUE : ANYVERBS_QUEUE_FULL };

	if (queue->slots)
		wr = post_any_recvs(queue, wr, &refusal);
	return refuse_recv_from(wr, bad_wr, ibqp, &refusal);
}

int siw_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (unlikely(ibqp->state == IBV_QPS_ERR) && !ibqp->srq)
		return siw_flush_recvs(ibqp, wr, bad_wr);
	wr = post_plain_recvs(&((struct siw_qp *)ibqp)->recv, wr);
	return likely(!wr) ? 0 : finish_qp_recvs(ibqp, wr, bad_wr);
}

static NOINLINE int finish_srq_recvs(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr,
				     struct ibv_recv_wr **bad_wr)
{
	struct refusal refusal;

	wr = post_any_recvs(&((struct siw_srq *)ibsrq)->queue, wr, &refusal);
	return refuse_srq_recv_from(wr, bad_wr, ibsrq, &refusal);
}

int siw_post_srq_recv(struct ibv_srq *ibsrq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	wr = post_plain_recvs(&((struct siw_srq *)ibsrq)->queue, wr);
	return likely(!wr) ? 0 : finish_srq_recvs(ibsrq, wr, bad_wr);
}
