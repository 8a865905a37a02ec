/* SPDX-License-Identifier: BSD-2-Clause */
/* ibv_poll_cq(), the extended polling interface, and arming. */
#include "siw.h"

/* Masking keeps a stray opcode within the table. */
static const uint8_t wc_opcodes[16] = {
	[SIW_OP_WRITE] = IBV_WC_RDMA_WRITE,	    [SIW_OP_READ] = IBV_WC_RDMA_READ,
	[SIW_OP_READ_LOCAL_INV] = IBV_WC_RDMA_READ, [SIW_OP_SEND] = IBV_WC_SEND,
	[SIW_OP_SEND_REMOTE_INV] = IBV_WC_SEND,	    [SIW_OP_RECEIVE] = IBV_WC_RECV,
};

static enum ibv_wc_status wc_status(uint32_t status)
{
	static const uint8_t statuses[] = {
		[SIW_WC_SUCCESS] = IBV_WC_SUCCESS,
		[SIW_WC_LOC_LEN_ERR] = IBV_WC_LOC_LEN_ERR,
		[SIW_WC_LOC_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
		[SIW_WC_LOC_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
		[SIW_WC_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
		[SIW_WC_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
		[SIW_WC_LOC_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
		[SIW_WC_REM_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
		[SIW_WC_REM_INV_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
	};

	return status < ARRAY_SIZE(statuses) ? statuses[status] : IBV_WC_GENERAL_ERR;
}

/* Pairs with the kernel's store of the flags, and with the exchange in siw_req_notify_cq(). */
static ALWAYS_INLINE bool cqe_is_valid(const struct siw_cqe *cqe)
{
	return __atomic_load_n(&cqe->flags, __ATOMIC_SEQ_CST) & SIW_WQE_VALID;
}

/* Needs no lock. If another thread emptied that slot, it moved cq->next on beforehand. */
static ALWAYS_INLINE bool cq_is_empty(struct siw_cq *cq)
{
	const struct siw_cqe *cqe = __atomic_load_n(&cq->next, __ATOMIC_RELAXED);

	return !cqe_is_valid(cqe) && cqe == __atomic_load_n(&cq->next, __ATOMIC_RELAXED);
}

static ALWAYS_INLINE bool has_flushed(struct siw_cq *cq)
{
	return unlikely(__atomic_load_n(&cq->flushed_count, __ATOMIC_RELAXED));
}

/* Moves the oldest entry to @wc, with its status still in siw's terms. Returns the next. */
static ALWAYS_INLINE struct siw_cqe *copy_cqe(struct siw_cq *cq, struct siw_cqe *cqe,
					      struct ibv_wc *wc)
{
	struct siw_cqe *next = unlikely(cqe + 1 == cq->end) ? cq->slots : cqe + 1;

	*wc = (struct ibv_wc){
		.wr_id = cqe->id,
		.status = cqe->status,
		.opcode = wc_opcodes[cqe->opcode % ARRAY_SIZE(wc_opcodes)],
		.byte_len = cqe->bytes,
		.qp_num = cqe->qp_id,
	};
	__atomic_store_n(&cq->next, next, __ATOMIC_RELAXED);
	/* Releases: the kernel refills a slot whose flags it reads as zero. */
	__atomic_store_n(&cqe->flags, 0, __ATOMIC_RELEASE);
	return next;
}

static COLD int translate_failures(struct siw_cq *cq, struct ibv_wc *wc, int count)
{
	for (int i = 0; i < count; i++)
		wc[i].status = wc_status(wc[i].status);
	return wc_cq_explain(&cq->common, wc, count);
}

/* Takes over the lock from its caller. */
static ALWAYS_INLINE int poll_and_unlock(struct siw_cq *cq, int wanted, struct ibv_wc *wc)
{
	struct siw_cqe *cqe = cq->next;
	uint32_t failed = 0;
	int count;

	for (count = 0; count < wanted && likely(cqe_is_valid(cqe)); count++) {
		cqe = copy_cqe(cq, cqe, &wc[count]);
		failed |= wc[count].status;
	}
	lock_release(&cq->common.lock);
	return unlikely(failed) ? translate_failures(cq, wc, count) : count;
}

/* Apart, so that an empty poll and a poll for one save no registers. */
static NOINLINE int poll_many(struct siw_cq *cq, int wanted, struct ibv_wc *wc)
{
	lock_acquire(&cq->common.lock);
	return poll_and_unlock(cq, wanted, wc);
}

static COLD int poll_flushed(struct siw_cq *cq, int wanted, struct ibv_wc *wc)
{
	int count = 0;

	lock_acquire(&cq->common.lock);
	/* The QP's earlier requests may have reached the ring since it was seen empty. */
	if (cqe_is_valid(cq->next))
		return poll_and_unlock(cq, wanted, wc);
	while (count < wanted && siw_take_flushed(cq, &wc[count]))
		count++;
	lock_release(&cq->common.lock);
	return wc_cq_explain(&cq->common, wc, count);
}

int siw_poll_cq(struct ibv_cq *ibcq, int wanted, struct ibv_wc *wc)
{
	struct siw_cq *cq = (struct siw_cq *)ibcq;

	if (cq_is_empty(cq))
		return has_flushed(cq) ? poll_flushed(cq, wanted, wc) : 0;
	if (wanted != 1 || unlikely(!lock_try(&cq->common.lock)))
		return poll_many(cq, wanted, wc);
	return poll_and_unlock(cq, 1, wc);
}

static int next_poll(struct ibv_cq_ex *ex)
{
	struct siw_cq *cq = (struct siw_cq *)ex;

	if (cqe_is_valid(cq->next)) {
		copy_cqe(cq, cq->next, &cq->current_wc);
		cq->current_wc.status = wc_status(cq->current_wc.status);
	} else if (!has_flushed(cq) || !siw_take_flushed(cq, &cq->current_wc)) {
		return ENOENT;
	}
	wc_cq_set_current(&cq->common, &cq->current_wc);
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	lock_release(&((struct siw_cq *)ex)->common.lock);
}

static NOINLINE int lock_and_poll(struct ibv_cq_ex *ex)
{
	int error;

	lock_acquire(&((struct siw_cq *)ex)->common.lock);
	error = next_poll(ex);
	if (error)
		end_poll(ex);
	return error;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	struct siw_cq *cq = (struct siw_cq *)ex;

	if (unlikely(attr && attr->comp_mask))
		return wc_cq_refuse_attr(attr);
	return cq_is_empty(cq) && !has_flushed(cq) ? ENOENT : lock_and_poll(ex);
}

void siw_init_polling(struct ibv_cq_ex *ex)
{
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
}

/*
 * The kernel never counts a receive as solicited, so a program that asked only for those would
 * sleep for ever. It is woken for every completion instead.
 */
int siw_req_notify_cq(struct ibv_cq *ibcq, int solicited_only)
{
	struct siw_cq_ctrl *control = (struct siw_cq_ctrl *)((struct siw_cq *)ibcq)->end;

	/* Pairs with the kernel's barrier between filling an entry and reading this word. */
	__atomic_store_n(&control->flags, SIW_NOTIFY_SOLICITED | SIW_NOTIFY_NEXT_COMPLETION,
			 __ATOMIC_SEQ_CST);
	return 0;
}
