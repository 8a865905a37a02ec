// SPDX-License-Identifier: BSD-2-Clause
/* Both ways to post a send request, and the rule inline-not-granted. */
#include "providers/soft/check/schedule.h"
#include "providers/soft/verbs/wqe.h"

static void check_inline(const struct checked_qp *checked, uint64_t wr_id, unsigned int opcode,
			 uint64_t address, uint64_t length)
{
	const struct qp *qp = &checked->verbs.qp;
	bool fetches = opcode_in(opcode, FETCH_OPCODES);
	struct finding finding;

	if (!fetches && (!opcode_in(opcode, PAYLOAD_OPCODES) || length <= qp->sq.max_inline))
		return;
	finding = (struct finding){
		.rule = RULE_INLINE,
		.qp_num = qp->base.ibv.qp_num,
		.has_wr_id = true,
		.wr_id = wr_id,
		.address = address,
		.length = length,
		.stacks = { { "posted", backtrace_save() }, { "QP created", checked->created } },
	};
	if (fetches)
		finding_raise(&finding, "%s is posted inline, as only a send or a write can be",
			      anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, opcode));
	else
		finding_raise(&finding,
			      "%s has %llu bytes inline, but the QP asked for max_inline_data %u",
			      anyverbs_name(ANYVERBS_NAMES_WR_OPCODE, opcode),
			      (unsigned long long)length, qp->sq.max_inline);
}

/* Also frees the slots of completions that another thread has just polled. */
static int check_room(struct checked_qp *checked, uint32_t count)
{
	struct qp *qp = &checked->verbs.qp;
	uint32_t started = qp->sq.tail;
	int error;

	requests_finish(checked, qp->sq.freed);
	qp->sq.tail = checked->posted;
	error = wqe_check_room(qp, count);
	qp->sq.tail = started;
	return error;
}

static int post_list(struct checked_qp *checked, struct ibv_send_wr *wr,
		     struct ibv_send_wr **bad_wr, enum ibv_mw_type window_type)
{
	const struct backtrace *here = backtrace_save();
	struct qp *qp = &checked->verbs.qp;
	struct bias_slot *slot = qp_lock(qp);
	int error = 0;

	for (; wr; wr = wr->next) {
		if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge > 0 &&
		    opcode_in(wr->opcode, PAYLOAD_OPCODES | FETCH_OPCODES))
			check_inline(checked, wr->wr_id, wr->opcode, wr->sg_list->addr,
				     sge_total(wr->sg_list, wr->num_sge));
		error = check_room(checked, 1)
				?: wqe_fill_unposted(qp, request_wqe(checked, checked->posted), wr,
						     window_type);
		if (error) {
			*bad_wr = wr;
			break;
		}
		request_post(checked, here);
	}
	schedule_posted(checked);
	lane_unlock(qp->lane, slot);
	if (error)
		errno = error;
	return error;
}

int check_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	if (!to_checked_qp(qp)->tracked)
		return soft_post_send(qp, wr, bad_wr);
	return post_list(to_checked_qp(qp), wr, bad_wr, IBV_MW_TYPE_2);
}

int check_post_bind_mw(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	if (!to_checked_qp(qp)->tracked)
		return soft_post_bind_mw(qp, wr, bad_wr);
	return post_list(to_checked_qp(qp), wr, bad_wr, IBV_MW_TYPE_1);
}

static const struct send_wqe *staged_wqe(const struct checked_qp *qp, uint32_t index)
{
	return (void *)(qp->verbs.batch.wqes + (size_t)index * qp->verbs.qp.sq.stride);
}

static int post_batch(struct checked_qp *checked)
{
	const struct backtrace *here = backtrace_save();
	uint32_t count = checked->verbs.batch.count;
	struct qp *qp = &checked->verbs.qp;
	struct bias_slot *slot = qp_lock(qp);
	int error = check_room(checked, count);

	for (uint32_t i = 0; i < count && !error; i++) {
		memcpy(request_wqe(checked, checked->posted), staged_wqe(checked, i),
		       qp->sq.stride);
		request_post(checked, here);
	}
	schedule_posted(checked);
	lane_unlock(qp->lane, slot);
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct wr_batch *batch = &to_verbs_qp(ex)->batch.common;
	int error = wr_batch_is_valid(batch) ? post_batch(to_checked_qp(ex))
					     : wr_batch_error(batch, ex);

	ex->wr_abort(ex);
	if (error)
		errno = error;
	return error;
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *list)
{
	const struct checked_qp *qp = to_checked_qp(ex);
	const struct batch *batch = &qp->verbs.batch;
	uint64_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += list[i].length;
	if (batch->common.missing & WR_SET_DATA)
		check_inline(qp, staged_wqe(qp, batch->count - 1)->wr_id, batch->common.opcode,
			     count ? (uintptr_t)list->addr : 0, length);
	qp->set_inline_data_list(ex, count, list);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ .addr = addr, .length = length });
}

void check_builder(struct checked_qp *qp)
{
	struct ibv_qp_ex *ex = &qp->verbs.qp.base.ex;

	qp->set_inline_data_list = ex->wr_set_inline_data_list;
	ex->wr_set_inline_data_list = wr_set_inline_data_list;
	ex->wr_set_inline_data = wr_set_inline_data;
	ex->wr_complete = wr_complete;
}
