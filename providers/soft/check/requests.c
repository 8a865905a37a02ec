// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/check/order.h"
#include "providers/soft/check/regions.h"
#include "providers/soft/check/sanitizers.h"
#include "providers/soft/check/writes.h"
#include "util/sge.h"

static struct spare_copies *spares_of(const struct checked_qp *qp)
{
	return &to_checked_cq(qp->verbs.qp.send_cq)->spares;
}

static void drop_copy(struct checked_qp *qp, struct tracked *tracked)
{
	copy_put(spares_of(qp), tracked->copy);
	tracked->copy = NULL;
}

struct finding request_finding(const struct checked_qp *qp, uint32_t position)
{
	return (struct finding){ .qp_num = qp->verbs.qp.base.ibv.qp_num,
				 .has_wr_id = true,
				 .wr_id = request_wqe(qp, position)->wr_id,
				 .stacks = { { "posted", tracked_at(qp, position)->posted } } };
}

bool request_resolve(const struct checked_qp *checked, uint32_t position, struct iov_list *iovs)
{
	const struct qp *qp = &checked->verbs.qp;

	return tracked_at(checked, position)->num_sge &&
	       !sg_list_resolve(iovs, qp->lane, qp->pd,
				request_fetches(checked, position) ? IBV_ACCESS_LOCAL_WRITE : 0,
				request_sges(checked, position), 0,
				request_wqe(checked, position)->length);
}

/* Whether the program's memory can be used. If not, the transport finds that out for itself. */
static bool find_memory(const struct checked_qp *qp, uint32_t position, struct iov_list *iovs)
{
	const struct finding finding = request_finding(qp, position);
	const struct ibv_sge *sges = request_sges(qp, position);
	const char *use =
		request_fetches(qp, position) ? "a read or an atomic" : "a send or a write";
	bool mapped = true;

	for (int i = 0; i < tracked_at(qp, position)->num_sge; i++)
		mapped &= region_check_mapping(qp_hca(&qp->verbs.qp), &sges[i], &finding, use);
	if (!mapped || !request_resolve(qp, position, iovs))
		return false;
	/* The thread that posted may be in munmap() this moment. */
	iovs->on_demand |= qp->poster != thread_pointer();
	sanitizers_check(iovs->iov, iovs->count, request_fetches(qp, position));
	return iovs->count;
}

/* A copy has failed. If that was for a munmap(), its event may not have come yet. */
static void explain_fault(const struct checked_qp *qp, uint32_t position, struct iov_list *iovs)
{
	mappings_settle();
	find_memory(qp, position, iovs);
}

static struct awaited_completion completion_of(const struct checked_qp *qp, uint32_t position)
{
	return (struct awaited_completion){ .cq = qp->verbs.qp.send_cq,
					    .wr_id = request_wqe(qp, position)->wr_id };
}

/* NULL if the memory is not there, or ours is short. */
static struct copy *copy_source(struct checked_qp *qp, const struct iov_list *iovs, uint32_t length)
{
	struct copy *copy = copy_get(spares_of(qp), length);
	size_t offset = 0;

	if (copy && iovs->on_demand) {
		if (iov_list_gather(qp->verbs.qp.lane, iovs, copy->bytes))
			return copy;
		copy_put(spares_of(qp), copy);
		return NULL;
	}
	/* That call may write past the caches, which suits a ring. */
	for (int i = 0; copy && i < iovs->count; offset += iovs->iov[i++].iov_len)
		memcpy(copy->bytes + offset, iovs->iov[i].iov_base, iovs->iov[i].iov_len);
	return copy;
}

void request_post(struct checked_qp *qp, const struct backtrace *posted)
{
	uint32_t position = qp->posted++;
	const struct send_wqe *wqe = request_wqe(qp, position);
	struct tracked *tracked = tracked_at(qp, position);
	struct iov_list iovs;

	qp->poster = thread_pointer();
	*tracked = (struct tracked){ .posted = posted,
				     .writes = writes_now(),
				     .num_sge = wqe->num_sge };
	sge_copy(request_sges(qp, position), wqe->sges, wqe->num_sge);
	order_note_post(qp, position);
	if (opcode_in(wqe->opcode, PAYLOAD_OPCODES) && qp->verbs.qp.qpc.state != IBV_QPS_ERR &&
	    find_memory(qp, position, &iovs))
		tracked->copy = copy_source(qp, &iovs, wqe->length);
	/* A program may watch its memory for one that is not signalled. */
	if (request_fetches(qp, position) && wqe->flags & IBV_SEND_SIGNALED &&
	    request_resolve(qp, position, &iovs))
		sanitizers_poison(&iovs, completion_of(qp, position));
}

static bool is_unchanged(const struct iov_list *iovs, const uint8_t *bytes)
{
	if (iovs->on_demand)
		return false;
	for (int i = 0; i < iovs->count; bytes += iovs->iov[i++].iov_len)
		if (memcmp(bytes, iovs->iov[i].iov_base, iovs->iov[i].iov_len) != 0)
			return false;
	return true;
}

/* The offset of the first byte that the program has changed, or else @iov's length. */
static size_t first_change(const struct iovec *iov, const uint8_t *then, const uint8_t *now,
			   uint32_t writes)
{
	size_t offset = memcmp(then, now, iov->iov_len) ? 0 : iov->iov_len;

	while (offset < iov->iov_len) {
		size_t innocent = then[offset] == now[offset]
					  ? 1
					  : writes_since(writes, (char *)iov->iov_base + offset);

		if (!innocent)
			break;
		offset += min(innocent, iov->iov_len - offset);
	}
	return offset;
}

/* Returns whether that was a finding. */
static bool judge_change(const struct checked_qp *qp, uint32_t position,
			 const struct iov_list *iovs, const uint8_t *now)
{
	const struct tracked *tracked = tracked_at(qp, position);
	const struct ibv_sge *sges = request_sges(qp, position), *sge = sges;
	const uint8_t *then = tracked->copy->bytes;

	for (const struct iovec *iov = iovs->iov; iov < iovs->iov + iovs->count; iov++, sge++) {
		size_t first = first_change(iov, then, now, tracked->writes), end = iov->iov_len;
		struct finding finding = request_finding(qp, position);

		while (!sge->length)
			sge++;
		if (first == end) {
			then += end;
			now += end;
			continue;
		}
		while (then[end - 1] == now[end - 1])
			end--;
		finding.rule = RULE_BUFFER_CHANGED;
		finding.address = (uintptr_t)iov->iov_base + first;
		finding.length = end - first;
		finding.stacks[1] =
			(struct finding_stack){ "registered",
						region_stack(qp_hca(&qp->verbs.qp), sge->lkey) };
		finding_raise(&finding,
			      "sg_list[%td] of %s changed before the device had read it: byte %zu "
			      "was 0x%02x at the post, and is 0x%02x",
			      sge - sges, request_name(qp, position), first, then[first],
			      now[first]);
		return true;
	}
	return false;
}

/* This is the moment at which the device reads it, so the peer gets what is there now. */
static void read_source(struct checked_qp *qp, uint32_t position)
{
	struct tracked *tracked = tracked_at(qp, position);
	struct copy *now = NULL;
	struct iov_list iovs;

	if (find_memory(qp, position, &iovs)) {
		if (is_unchanged(&iovs, tracked->copy->bytes))
			return;
		now = copy_source(qp, &iovs, request_wqe(qp, position)->length);
		if (!now)
			explain_fault(qp, position, &iovs);
	}
	/* A datagram's new bytes may be for another peer, and would end the run at this one. */
	if (now && judge_change(qp, position, &iovs, now->bytes) &&
	    qp->verbs.qp.type == IBV_QPT_UD) {
		copy_put(spares_of(qp), now);
		return;
	}
	drop_copy(qp, tracked);
	tracked->copy = now;
}

/* A fault in such a region must fail the request, which it cannot once that has completed. */
static bool is_on_demand(const struct checked_qp *qp, uint32_t position)
{
	const struct ibv_sge *sges = request_sges(qp, position);

	for (int i = 0; i < tracked_at(qp, position)->num_sge; i++)
		if (key_at(qp_hca(&qp->verbs.qp), sges[i].lkey)->access & IBV_ACCESS_ON_DEMAND)
			return true;
	return false;
}

static void use_copy(struct checked_qp *qp, uint32_t position)
{
	struct tracked *tracked = tracked_at(qp, position);
	struct send_wqe *wqe = request_wqe(qp, position);
	struct iov_list iovs;

	if (tracked->copy)
		read_source(qp, position);
	else if (request_fetches(qp, position) && find_memory(qp, position, &iovs) &&
		 !is_on_demand(qp, position))
		tracked->copy = copy_get(spares_of(qp), wqe->length);
	if (!tracked->copy)
		return;
	wqe->sges[0] =
		(struct ibv_sge){ (uintptr_t)tracked->copy->bytes, wqe->length, qp->copy_key };
	wqe->num_sge = 1;
}

bool request_start(struct checked_qp *checked)
{
	struct qp *qp = &checked->verbs.qp;
	const struct tracked *tracked = tracked_at(checked, qp->sq.tail);

	if (qp->qpc.state == IBV_QPS_RTS || qp->qpc.state == IBV_QPS_SQD) {
		if (is_before(qp->sq.done, tracked->after_done))
			return false;
		requests_finish(checked, tracked->after_finished);
		use_copy(checked, qp->sq.tail);
	}
	qp->sq.tail++;
	return true;
}

/* Only reliable QPs fetch, and on those nothing succeeds after a failure. */
static bool has_succeeded(const struct checked_qp *qp, uint32_t position)
{
	return is_before(position, qp->verbs.qp.requester.messages - qp->messages_at_reset);
}

static void deliver(struct checked_qp *qp, uint32_t position)
{
	const uint8_t *bytes = tracked_at(qp, position)->copy->bytes;
	struct lane *lane = qp->verbs.qp.lane;
	struct iov_list iovs;
	bool delivered;

	if (!has_succeeded(qp, position) || !find_memory(qp, position, &iovs))
		return;
	order_judge_fetch(qp, position, &iovs);
	writes_note(&iovs);
	if (checker_of(lane->hca)->setting.shuffle && choose(&qp->random) % 2)
		write_end_first(lane, &iovs, bytes);
	delivered = iov_list_scatter(lane, &iovs, bytes);
	writes_note(&iovs);
	if (!delivered)
		explain_fault(qp, position, &iovs);
	sanitizers_poison_again(completion_of(qp, position));
}

void requests_finish(struct checked_qp *qp, uint32_t end)
{
	for (; is_before(qp->finished, end); qp->finished++) {
		struct tracked *tracked = tracked_at(qp, qp->finished);

		if (tracked->copy && request_fetches(qp, qp->finished))
			deliver(qp, qp->finished);
		drop_copy(qp, tracked);
	}
}

void requests_forget(struct checked_qp *qp)
{
	for (; qp->finished != qp->posted; qp->finished++)
		drop_copy(qp, tracked_at(qp, qp->finished));
	if (list_empty(&to_checked_cq(qp->verbs.qp.send_cq)->active_qps))
		copies_free_spares(spares_of(qp));
	sanitizers_forget(qp_hca(&qp->verbs.qp));
	qp->finished = qp->posted = 0;
	qp->fetch_count = qp->fenced_fetches = 0;
	qp->messages_at_reset = qp->verbs.qp.requester.messages;
}
