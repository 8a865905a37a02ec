// SPDX-License-Identifier: BSD-2-Clause
/* ibv_post_send(). */
#include "providers/soft/local/express.h"
#include "providers/soft/wqe.h"

int wqe_check_room(struct qp *qp, uint32_t count)
{
	const struct send_queue *sq = &qp->sq;
	bool will_complete = sq->reported != sq->freed;

	if (unlikely(!qp->opcodes))
		return refuse(qp, ANYVERBS_NO_QUEUE, 0, 0);
	if (unlikely(qp->state < IBV_QPS_RTS))
		return refuse(qp, ANYVERBS_WRONG_STATE, qp->state, 0);
	if (unlikely(qp->node->inherited))
		return anyverbs_set_error("ibv_post_send", EPERM, INHERITED_REASON);
	if (likely(sq->tail - sq->freed + count <= sq->depth))
		return 0;
	for (uint32_t i = sq->done; i != sq->tail && !will_complete; i++)
		will_complete = send_wqe_at(sq, i)->flags & IBV_SEND_SIGNALED;
	return refuse(qp,
		      will_complete || count > 1 ? ANYVERBS_QUEUE_FULL : ANYVERBS_ONLY_UNSIGNALED,
		      0, sq->depth);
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

static ALWAYS_INLINE int fill(struct qp *qp, struct send_wqe *wqe, const struct ibv_send_wr *wr,
			      enum ibv_mw_type window_type)
{
	int error = wqe_begin(qp, wqe, wr->wr_id, wr->opcode, wr->send_flags);

	if (unlikely(error))
		return error;
	wqe->immediate = wr->imm_data;
	if (unlikely(opcode_in(wr->opcode, LOCAL_OPCODES)))
		return wr->opcode == IBV_WR_LOCAL_INV
			       ? 0
			       : wqe_set_bind(wqe, wr->bind_mw.mw, window_type, wr->bind_mw.rkey,
					      &wr->bind_mw.bind_info);
	/* struct ibv_send_wr has no room for a flush's type and level. */
	if (unlikely(wr->opcode == IBV_WR_FLUSH))
		return refuse(qp, ANYVERBS_BAD_OPCODE, wr->opcode, 0);
	if (qp->type == IBV_QPT_UD) {
		error = wqe_set_datagram(qp, wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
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
			return refuse(qp, ANYVERBS_BAD_ATOMIC, wqe->remote.address,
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

/* Posts the list and releases the lock. */
static NOINLINE int post_list(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			      struct seat *seat, enum ibv_mw_type window_type)
{
	struct send_queue *sq = &qp->sq;
	int error = 0;

	for (; wr; wr = wr->next) {
		if (unlikely(qp->state != IBV_QPS_RTS || sq->tail - sq->freed >= sq->depth))
			error = wqe_check_room(qp, 1);
		if (likely(!error))
			error = fill(qp, send_wqe_at(sq, sq->tail), wr, window_type);
		if (unlikely(error)) {
			*bad_wr = wr;
			break;
		}
		sq->tail++;
	}
	send_run(qp);
	biased_unlock(&qp->node->lock, seat);
	if (unlikely(error))
		errno = error;
	return error;
}

/* @seat is NULL if the lock has yet to be taken. */
static NOINLINE int post_chain(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
			       struct seat *seat)
{
	if (!seat)
		biased_lock_slow(&qp->node->lock);
	while (wr && (wr->opcode == IBV_WR_RDMA_WRITE
			      ? direct_write(qp, wr)
			      : express_send(qp, wr) || express_send_long(qp, wr)))
		wr = wr->next;
	if (wr)
		return post_list(qp, wr, bad_wr, seat, IBV_MW_TYPE_2);
	biased_unlock(&qp->node->lock, seat);
	return 0;
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;
	struct seat *seat = biased_enter(&qp->node->lock);

	if (unlikely(!seat || !wr || wr->next || !express_send(qp, wr)))
		return post_chain(qp, wr, bad_wr, seat);
	biased_leave(seat);
	return 0;
}

int post_bind(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = (struct qp *)ibv;

	return post_list(qp, wr, bad_wr, biased_lock(&qp->node->lock), IBV_MW_TYPE_1);
}
