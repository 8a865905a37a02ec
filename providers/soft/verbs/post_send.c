// SPDX-License-Identifier: BSD-2-Clause
/* ibv_post_send(). */
#include "providers/soft/hca/like.h"
#include "providers/soft/verbs/wqe.h"

int wqe_check_room(struct qp *qp, uint32_t count)
{
	const struct send_queue *sq = &qp->sq;
	bool will_complete = sq->reported != sq->freed;

	if (unlikely(!qp->opcodes))
		return refuse_send(qp, ANYVERBS_NO_QUEUE, 0, 0);
	if (unlikely(qp->qpc.state < IBV_QPS_RTS))
		return refuse_send(qp, ANYVERBS_WRONG_STATE, qp->qpc.state, 0);
	if (unlikely(hca_is_inherited(qp_hca(qp))))
		return anyverbs_set_error("ibv_post_send", EPERM, INHERITED_REASON,
					  hca_name(qp_hca(qp)));
	if (likely(sq->tail - sq->freed + count <= sq->depth))
		return 0;
	for (uint32_t i = sq->done; i != sq->tail && !will_complete; i++)
		will_complete = send_wqe_at(sq, i)->flags & IBV_SEND_SIGNALED;
	return refuse_send(
		qp, will_complete || count > 1 ? ANYVERBS_QUEUE_FULL : ANYVERBS_ONLY_UNSIGNALED, 0,
		sq->depth);
}

COLD int wqe_refuse_read(struct qp *qp, size_t num_sge)
{
	return anyverbs_set_error("ibv_post_send", EINVAL,
				  "QP %u: num_sge of a read is %zu, but the limit is %u%s",
				  qp->base.ibv.qp_num, num_sge, qp->sq.max_sge_rd,
				  profile_cite(qp_hca(qp)->profile, "max_sge_rd", 0).text);
}

int wqe_set_bind(struct send_wqe *wqe, struct ibv_mw *mw, enum ibv_mw_type type, uint32_t rkey,
		 const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != type)
		return anyverbs_set_error(
			"IBV_WR_BIND_MW", EINVAL,
			"mw must be of IBV_MW_TYPE_2; type 1 takes ibv_bind_mw()");
	wqe->bind.window = mw->handle;
	wqe->bind.rkey = rkey;
	wqe->bind.lkey = info->mr ? info->mr->lkey : 0;
	wqe->bind.address = info->addr;
	wqe->bind.length = info->length;
	wqe->bind.access = info->mw_access_flags;
	return 0;
}

static ALWAYS_INLINE int wqe_fill(struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
				  enum ibv_mw_type window_type)
{
	int error;

	if (unlikely(!opcode_in(wr->opcode, qp->opcodes)))
		return refuse_send(qp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	wqe_begin(qp, wqe, wr->wr_id, wr->opcode, wr->send_flags);
	wqe->immediate = wr->imm_data;
	if (unlikely(opcode_in(wr->opcode, LOCAL_OPCODES)))
		return wr->opcode == IBV_WR_LOCAL_INV
			       ? 0
			       : wqe_set_bind(wqe, wr->bind_mw.mw, window_type, wr->bind_mw.rkey,
					      &wr->bind_mw.bind_info);
	/* struct ibv_send_wr has no room for a flush's type and level. */
	if (unlikely(wr->opcode == IBV_WR_FLUSH))
		return refuse_send(qp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	if (qp->type == IBV_QPT_UD) {
		error = wqe_set_ud(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
				   wr->wr.ud.remote_qkey);
		if (unlikely(error))
			return error;
	} else if (opcode_in(wr->opcode, ATOMIC_OPCODES)) {
		wqe_set_remote(wqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr);
		wqe->remote.operands[0] = wr->wr.atomic.compare_add;
		wqe->remote.operands[1] = wr->wr.atomic.swap;
	} else {
		wqe_set_remote(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	}
	if (qp->type == IBV_QPT_XRC_SEND)
		wqe->remote.srq_num = wr->qp_type.xrc.remote_srqn;
	if (unlikely(wr->opcode == IBV_WR_ATOMIC_WRITE)) {
		if (wr->num_sge != 1 || wr->sg_list->length != 8)
			return refuse_send(qp, ANYVERBS_BAD_ATOMIC, wqe->remote.address,
					   sge_total(wr->sg_list, max(wr->num_sge, 0)));
		sge_gather((uint8_t *)wqe->remote.operands, wr->sg_list, 1);
		wqe->length = 8;
		return 0;
	}
	/* Hardware ignores the flag on what fetches, and programs leave it set. */
	if (!(wr->send_flags & IBV_SEND_INLINE) || opcode_in(wr->opcode, FETCH_OPCODES) ||
	    unlikely(wr->num_sge < 0))
		return wqe_set_list(qp, wqe, wr->sg_list, (uint32_t)wr->num_sge);
	error = wqe_set_inline(qp, wqe, sge_total(wr->sg_list, wr->num_sge));
	if (likely(!error))
		sge_gather((uint8_t *)wqe->sges, wr->sg_list, wr->num_sge);
	return error;
}

COLD int wqe_fill_unposted(struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
			   enum ibv_mw_type window_type)
{
	return wqe_fill(qp, wqe, wr, window_type);
}

/* Posts the list and releases the lock. */
static NOINLINE int post_send_list(struct qp *qp, struct ibv_send_wr *wr,
				   struct ibv_send_wr **bad_wr, struct bias_slot *slot,
				   enum ibv_mw_type window_type)
{
	struct send_queue *sq = &qp->sq;
	int error = 0;

	for (; wr; wr = wr->next) {
		if (unlikely(qp->qpc.state != IBV_QPS_RTS || sq->tail - sq->freed >= sq->depth))
			error = wqe_check_room(qp, 1);
		if (likely(!error))
			error = wqe_fill(qp, send_wqe_at(sq, sq->tail), wr, window_type);
		if (unlikely(error)) {
			*bad_wr = wr;
			break;
		}
		sq->tail++;
	}
	requester_run(qp);
	lane_unlock(qp->lane, slot);
	if (unlikely(error))
		errno = error;
	return error;
}

static int post_send_rest(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			  struct bias_slot *slot)
{
	return post_send_list(qp, wr, bad_wr, slot, IBV_MW_TYPE_2);
}

static ALWAYS_INLINE int post_send_locked(struct qp *qp, struct ibv_send_wr *wr,
					  struct ibv_send_wr **bad_wr, struct bias_slot *slot)
{
	if (likely(qp->post_fast && wr))
		return qp->post_fast(qp, wr, bad_wr, slot, post_send_rest);
	return post_send_rest(qp, wr, bad_wr, slot);
}

static NOINLINE int post_send_unbiased(struct qp *qp, struct ibv_send_wr *wr,
				       struct ibv_send_wr **bad_wr)
{
	qp_lock_slow(qp);
	return post_send_locked(qp, wr, bad_wr, NULL);
}

int soft_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;
	struct bias_slot *slot = qp_try_lock(qp);

	return likely(slot) ? post_send_locked(qp, wr, bad_wr, slot)
			    : post_send_unbiased(qp, wr, bad_wr);
}

int soft_post_bind_mw(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;

	return post_send_list(qp, wr, bad_wr, qp_lock(qp), IBV_MW_TYPE_1);
}
