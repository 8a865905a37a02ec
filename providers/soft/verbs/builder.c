// SPDX-License-Identifier: BSD-2-Clause
/* The ibv_wr_*() interface. A batch is put together aside, and posted whole or not at all. */
#include <stdlib.h>

#include "providers/soft/verbs/wqe.h"
#include "util/wr_builder.h"

static ALWAYS_INLINE struct batch *batch_of(struct ibv_qp_ex *ex)
{
	return &to_verbs_qp(ex)->batch;
}

static ALWAYS_INLINE struct wr_batch *wr_batch_of(struct ibv_qp_ex *ex)
{
	return &batch_of(ex)->common;
}

static struct send_wqe *staged_wqe(struct ibv_qp_ex *ex, uint32_t index)
{
	return (struct send_wqe *)(batch_of(ex)->wqes +
				   (size_t)index * ((struct qp *)ex)->sq.stride);
}

static struct send_wqe *latest_wqe(struct ibv_qp_ex *ex)
{
	return staged_wqe(ex, batch_of(ex)->count - 1);
}

/* Returns 0 or a positive errno. */
static COLD int batch_grow(struct qp *qp)
{
	struct batch *batch = &to_verbs_qp(qp)->batch;
	uint32_t capacity = min(2 * batch->capacity + 1, qp->sq.depth);
	char *wqes;

	if (batch->count == qp->sq.depth)
		return refuse_send(qp, ANYVERBS_QUEUE_FULL, 0, qp->sq.depth);
	wqes = realloc(batch->wqes, (size_t)capacity * qp->sq.stride);
	if (!wqes)
		return anyverbs_set_error("ibv_wr_complete", ENOMEM,
					  "no memory for a batch of %u requests", capacity);
	batch->wqes = wqes;
	batch->capacity = capacity;
	return 0;
}

static ALWAYS_INLINE int fill_request(struct qp *qp, struct send_wqe *wqe,
				      const struct wr_request *request)
{
	wqe->immediate = request->imm_or_rkey;
	if (request->opcode == IBV_WR_BIND_MW)
		return wqe_set_bind(wqe, request->mw, IBV_MW_TYPE_2, request->rkey,
				    request->bind_info);
	wqe_set_remote(wqe, request->rkey, request->remote_addr);
	wqe->remote.operands[0] = request->compare_add;
	wqe->remote.operands[1] = request->swap;
	if (request->opcode == IBV_WR_ATOMIC_WRITE)
		wqe->length = 8;
	if (request->opcode != IBV_WR_FLUSH)
		return 0;
	wqe->immediate = request->flush_type | request->flush_level << 8;
	wqe->length = request->flush_length;
	return wqe_check_length(qp, request->flush_length);
}

static ALWAYS_INLINE void wr_put_request(struct ibv_qp_ex *ex, const struct wr_request *request)
{
	struct batch *batch = batch_of(ex);
	struct qp *qp = (struct qp *)ex;
	int error = unlikely(batch->count == batch->capacity) ? batch_grow(qp) : 0;

	if (likely(!error)) {
		struct send_wqe *wqe = staged_wqe(ex, batch->count++);

		wqe_begin(qp, wqe, ex->wr_id, request->opcode, ex->wr_flags);
		error = fill_request(qp, wqe, request);
	}
	wr_batch_fail(&batch->common, error);
}

static ALWAYS_INLINE void wr_put_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qp_num,
					 uint32_t qkey)
{
	wr_batch_fail(wr_batch_of(ex),
		      wqe_set_ud((struct qp *)ex, latest_wqe(ex), ah, qp_num, qkey));
}

static ALWAYS_INLINE void wr_put_sge_list(struct ibv_qp_ex *ex, size_t count,
					  const struct ibv_sge *list)
{
	wr_batch_fail(wr_batch_of(ex), wqe_set_list((struct qp *)ex, latest_wqe(ex), list, count));
}

static NOINLINE void put_sge_checked(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
				     uint32_t length)
{
	wr_put_sge_list(ex, 1, &(struct ibv_sge){ addr, length, lkey });
}

static ALWAYS_INLINE void wr_put_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t addr,
				     uint32_t length)
{
	struct send_wqe *wqe = latest_wqe(ex);

	if (unlikely(length > ((struct qp *)ex)->sq.max_message ||
		     ATOMIC_OPCODES >> wqe->opcode & 1)) {
		put_sge_checked(ex, lkey, addr, length);
		return;
	}
	wqe->sges[0] = (struct ibv_sge){ addr, length, lkey };
	wqe->num_sge = 1;
	wqe->length = length;
}

static ALWAYS_INLINE uint8_t *wr_reserve_inline(struct ibv_qp_ex *ex, uint64_t length)
{
	int error = wqe_set_inline((struct qp *)ex, latest_wqe(ex), length);

	wr_batch_fail(wr_batch_of(ex), error);
	return error ? NULL : (uint8_t *)latest_wqe(ex)->sges;
}

/* Programs call it after a local operation too. */
static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srq_num)
{
	if (!opcode_in(wr_batch_of(ex)->opcode, LOCAL_OPCODES) &&
	    wr_batch_set(wr_batch_of(ex), ex, WR_SET_XRC_SRQN))
		latest_wqe(ex)->remote.srq_num = srq_num;
}

/*
 * Under the QP's lane, which makes this atomic. A locked instruction would wait for the last
 * request's cache line to arrive.
 */
static ALWAYS_INLINE bool batch_try_start(struct batch *batch)
{
	/* Acquire: pairs with lock_release(). */
	if (unlikely(__atomic_load_n(&batch->lock.held, __ATOMIC_ACQUIRE)))
		return false;
	__atomic_store_n(&batch->lock.held, !batch->lock.single_threaded, __ATOMIC_RELAXED);
	wr_batch_start(&batch->common);
	batch->count = 0;
	return true;
}

static NOINLINE void wr_start_slowly(struct qp *qp)
{
	struct batch *batch = &to_verbs_qp(qp)->batch;
	bool started;

	do {
		struct bias_slot *slot;

		lock_wait(&batch->lock);
		slot = qp_lock(qp);
		started = batch_try_start(batch);
		biased_unlock(&qp->lane->lock, slot, started);
	} while (!started);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct bias_slot *slot = qp_try_lock((struct qp *)ex);
	bool started = likely(slot) && batch_try_start(batch_of(ex));

	if (likely(slot))
		biased_leave(slot);
	if (unlikely(!started))
		wr_start_slowly((struct qp *)ex);
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	lock_release(&batch_of(ex)->lock);
}

static ALWAYS_INLINE bool post_built(struct qp *qp, const struct send_wqe *wqe)
{
	return likely(qp->post_fast) && qp->link->ops->post_built(qp, wqe);
}

/* Releases the lane. */
static int post_batch(struct qp *qp, struct bias_slot *slot)
{
	struct ibv_qp_ex *ex = &qp->base.ex;
	uint32_t count = batch_of(ex)->count, i = 0, spent = 0;
	int error = wqe_check_room(qp, count);

	while (i < count && !error && spent < TRANSMIT_BUDGET && post_built(qp, staged_wqe(ex, i)))
		spent += staged_wqe(ex, i++)->length;
	for (; i < count && !error; i++) {
		const struct send_wqe *wqe = staged_wqe(ex, i);
		size_t extra = wqe->flags & IBV_SEND_INLINE ? wqe->length
							    : wqe->num_sge * sizeof(struct ibv_sge);

		memcpy(send_wqe_at(&qp->sq, qp->sq.tail++), wqe, sizeof(*wqe) + extra);
	}
	requester_run(qp);
	lane_unlock(qp->lane, slot);
	return error;
}

/* @slot is NULL if the lane has yet to be locked. */
static NOINLINE int wr_complete_slowly(struct ibv_qp_ex *ex, struct bias_slot *slot)
{
	struct qp *qp = (struct qp *)ex;
	int error = wr_batch_is_valid(wr_batch_of(ex)) ? post_batch(qp, slot ?: qp_lock(qp))
						       : wr_batch_error(wr_batch_of(ex), ex);

	wr_abort(ex);
	if (error)
		errno = error;
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	const struct batch *batch = batch_of(ex);
	struct qp *qp = (struct qp *)ex;
	struct bias_slot *slot = wr_batch_is_valid(&batch->common) ? qp_try_lock(qp) : NULL;

	/* A batch of one is posted whole or not at all with no more checks. */
	if (unlikely(!slot || batch->count != 1 || !post_built(qp, staged_wqe(ex, 0))))
		return wr_complete_slowly(ex, slot);
	biased_leave(slot);
	wr_abort(ex);
	return 0;
}

void install_builder(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_ex *ex = &qp->base.ex;

	lock_init(&batch_of(ex)->lock, anyverbs_pd_is_single_threaded(qp->base.ibv.pd));
	wr_builder_init(ex, attr, qp->opcodes);
	if (qp->type == IBV_QPT_XRC_SEND)
		ex->wr_set_xrc_srqn = wr_set_xrc_srqn;
	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
}
