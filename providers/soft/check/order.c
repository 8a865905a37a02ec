// SPDX-License-Identifier: BSD-2-Clause
/*
 * A request is ordered behind a fetch by a completion, by a fence, or by max_rd_atomic later
 * fetches. Otherwise it may read its source before the fetch has delivered, and may change the
 * peer's memory before a read has seen it. Either is a finding only if the bytes differ.
 */
#include "providers/soft/abi/check_fetches.h"
#include "providers/soft/check/order.h"
#include "providers/soft/check/regions.h"

#define CHANGING_OPCODES (WRITE_OPCODES | ATOMIC_OPCODES | OPCODE_BIT(ATOMIC_WRITE))

/* The part that two ranges share, and where it begins in each. */
struct overlap {
	uint64_t length;
	uint64_t in_fetch;
	uint64_t in_later;
};

static struct overlap overlap_of(uint64_t fetch, uint64_t fetch_length, uint64_t later,
				 uint64_t later_length)
{
	uint64_t start = max(fetch, later), end = min(fetch + fetch_length, later + later_length);

	return (struct overlap){ start < end ? end - start : 0, start - fetch, start - later };
}

/* A responder carries out an atomic in its turn, so only a read can be overtaken there. */
static struct overlap remote_overlap(const struct send_wqe *read, const struct send_wqe *later)
{
	if (read->opcode != IBV_WR_RDMA_READ || !opcode_in(later->opcode, CHANGING_OPCODES) ||
	    read->remote.rkey != later->remote.rkey)
		return (struct overlap){ 0 };
	return overlap_of(read->remote.address, read->length, later->remote.address, later->length);
}

static uint32_t *fetch_at(struct checked_qp *qp, uint64_t number)
{
	return &qp->fetches[number % ARRAY_SIZE(qp->fetches)];
}

static bool is_unfinished(const struct checked_qp *qp, uint32_t position)
{
	return position - qp->finished < qp->posted - qp->finished && request_fetches(qp, position);
}

void order_note_post(struct checked_qp *qp, uint32_t position)
{
	uint64_t most = max(qp->verbs.qp.requester.max_rd_atomic, 1), first;
	struct tracked *tracked = tracked_at(qp, position);
	struct send_wqe *wqe = request_wqe(qp, position);
	bool fetches = request_fetches(qp, position), fenced = wqe->flags & IBV_SEND_FENCE;
	uint32_t outstanding = fetches;

	if (fenced)
		qp->fenced_fetches = qp->fetch_count;
	first = qp->fetch_count - min(most - fetches, qp->fetch_count - qp->fenced_fetches);
	tracked->after_finished = qp->finished;
	/* Nobody can tell when an unfenced fetch starts, so the transport may pace those. */
	if (first && (fenced || !fetches) && is_unfinished(qp, *fetch_at(qp, first - 1)))
		tracked->after_finished = *fetch_at(qp, first - 1) + 1;
	tracked->after_done = tracked->after_finished;
	tracked->overtakers_end = position + 1;

	for (uint64_t number = qp->fetch_count;
	     number > first && is_unfinished(qp, *fetch_at(qp, number - 1)); number--) {
		uint32_t fetch = *fetch_at(qp, number - 1);

		outstanding++;
		if (wqe->opcode != IBV_WR_RDMA_READ)
			tracked_at(qp, fetch)->overtakers_end = position + 1;
		/* The read must have the old bytes, or there would be nothing to compare. */
		if (remote_overlap(request_wqe(qp, fetch), wqe).length &&
		    is_before(tracked->after_done, fetch + 1))
			tracked->after_done = fetch + 1;
	}
	if (!fetches)
		return;
	*fetch_at(qp, qp->fetch_count++) = position;
	wqe->immediate = FETCH_COUNT_MARK | outstanding;
}

static void raise_missing_fence(const struct checked_qp *qp, uint32_t fetch, uint32_t later,
				uint64_t address, uint64_t length, const char *does)
{
	struct finding finding = request_finding(qp, later);

	finding.rule = RULE_MISSING_FENCE;
	finding.address = address;
	finding.length = length;
	finding.stacks[1] = (struct finding_stack){ "fetch posted", tracked_at(qp, fetch)->posted };
	finding.stacks[2] =
		(struct finding_stack){ "registered", region_stack(qp_hca(&qp->verbs.qp),
								   request_sges(qp, fetch)->lkey) };
	finding_raise(&finding, "%s has no fence, and %s that the %s with wr_id %#llx is fetching",
		      request_name(qp, later), does, request_name(qp, fetch),
		      (unsigned long long)request_wqe(qp, fetch)->wr_id);
}

static void judge_source(const struct checked_qp *qp, uint32_t fetch, uint32_t later,
			 const struct iov_list *targets)
{
	const uint8_t *fetched = tracked_at(qp, fetch)->copy->bytes;
	const struct copy *sent = tracked_at(qp, later)->copy;
	struct iov_list sources;

	if (!sent || request_fetches(qp, later) || !request_resolve(qp, later, &sources))
		return;
	for (int i = 0; i < targets->count; fetched += targets->iov[i++].iov_len) {
		uintptr_t target = (uintptr_t)targets->iov[i].iov_base;
		const uint8_t *old = sent->bytes;

		for (int j = 0; j < sources.count; old += sources.iov[j++].iov_len) {
			struct overlap both = overlap_of(target, targets->iov[i].iov_len,
							 (uintptr_t)sources.iov[j].iov_base,
							 sources.iov[j].iov_len);

			if (both.length &&
			    memcmp(fetched + both.in_fetch, old + both.in_later, both.length) != 0)
				raise_missing_fence(qp, fetch, later, target + both.in_fetch,
						    both.length, "sends bytes");
		}
	}
}

/* What @later leaves at the peer, or NULL if that is not known. @word holds what was there. */
static const uint8_t *written_by(const struct checked_qp *qp, uint32_t later, uint64_t *word)
{
	const struct send_wqe *wqe = request_wqe(qp, later);
	const struct copy *copy = tracked_at(qp, later)->copy;

	if (wqe->flags & IBV_SEND_INLINE)
		return (const uint8_t *)wqe->sges;
	if (opcode_in(wqe->opcode, WRITE_OPCODES))
		return copy ? copy->bytes : NULL;
	atomic_apply(wqe->opcode, word, wqe->remote.operands[0], wqe->remote.operands[1]);
	return (const uint8_t *)word;
}

static void judge_target(struct checked_qp *qp, uint32_t read, uint32_t later)
{
	const struct send_wqe *wqe = request_wqe(qp, later);
	struct overlap both = remote_overlap(request_wqe(qp, read), wqe);
	const uint8_t *written;
	_Alignas(8) uint64_t word = 0;
	uint8_t *fetched;

	if (!both.length)
		return;
	fetched = tracked_at(qp, read)->copy->bytes + both.in_fetch;
	if (wqe->length == sizeof(word))
		memcpy((char *)&word + both.in_later, fetched, both.length);
	written = written_by(qp, later, &word);
	if (!written || !memcmp(fetched, written + both.in_later, both.length))
		return;
	raise_missing_fence(qp, read, later, wqe->remote.address + both.in_later, both.length,
			    "changes bytes of the peer's");
	if (choose(&qp->random) % 4)
		memcpy(fetched, written + both.in_later, both.length);
}

void order_judge_fetch(struct checked_qp *qp, uint32_t position, const struct iov_list *iovs)
{
	uint32_t end = tracked_at(qp, position)->overtakers_end;

	for (uint32_t later = position + 1; later != end; later++)
		judge_source(qp, position, later, iovs);
	for (uint32_t later = position + 1; later != end; later++)
		judge_target(qp, position, later);
}
