// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/hca/hca.h"
#include "providers/soft/queues/cq.h"

/* Entries have one more at their end, which takes what an overrun loses. */
struct cqe *cq_reserve_when_full(struct cq *cq)
{
	struct lane *lane = cq->member.lane;

	cq_compact(cq);
	if (cq->tail - cq->head < cq->depth)
		return &cq->entries[cq->tail & cq->mask];
	if (cq->ignore_overrun) {
		const struct cqe *oldest = &cq->entries[cq->head & cq->mask];

		*oldest->freed += oldest->slots;
		cq->head++;
		return &cq->entries[cq->tail & cq->mask];
	}
	if (!cq->overrun) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "a CQ of %u entries overran; poll it sooner, or raise cqe", cq->depth);
		hca_raise_event(lane->hca,
				(struct ibv_async_event){ .element.cq = &cq->base.base.ibv,
							  .event_type = IBV_EVENT_CQ_ERR });
		timer_start(lane, &cq->overrun_timer, 0);
	}
	cq->overrun = true;
	return &cq->entries[cq->mask + 1];
}

void cq_set_arming(struct cq *cq, enum cq_arming arming)
{
	cq->member.lane->armed_cqs += (arming != CQ_UNARMED) - (cq->arming != CQ_UNARMED);
	cq->arming = arming;
}

void cq_move(struct set_member *member, struct lane *lane)
{
	struct cq *cq = container_of(member, struct cq, member);

	timer_move(&cq->overrun_timer, lane);
	member->lane->armed_cqs -= cq->arming != CQ_UNARMED;
	lane->armed_cqs += cq->arming != CQ_UNARMED;
}

void cq_raise_event(struct cq *cq)
{
	struct lane *lane = cq->member.lane;
	struct wake_offer *offer, *following;

	cq_set_arming(cq, CQ_UNARMED);
	if (hca_is_inherited(lane->hca))
		return;
	list_for_each_safe(offer, following, &lane->wake_offers, member)
		offer->end(offer, cq);
	anyverbs_raise_cq_event(&cq->base.base.ibv);
}

void cq_commit_slow(struct cq *cq, bool solicited)
{
	if (cq->overrun)
		return;
	if (cq->timestamps)
		cq->timestamps[cq->tail & cq->mask] = clock_now();
	cq->tail++;
	if (cq->arming == CQ_ARMED || (cq->arming && solicited))
		cq_raise_event(cq);
}

int cq_reallocate(struct cq *cq, uint32_t depth, bool timestamps)
{
	uint32_t mask = round_up_pow2(depth) - 1;
	struct cqe *entries = calloc(mask + 2, sizeof(*entries));
	uint64_t *times = timestamps ? calloc(mask + 1, sizeof(*times)) : NULL;

	if (!entries || (timestamps && !times)) {
		free(entries);
		free(times);
		return anyverbs_fail(ENOMEM, "no memory for %u completions", depth);
	}
	cq_compact(cq);
	for (uint32_t i = cq->head; i != cq->tail; i++) {
		entries[i & mask] = cq->entries[i & cq->mask];
		if (times)
			times[i & mask] = cq->timestamps[i & cq->mask];
	}
	free(cq->entries);
	free(cq->timestamps);
	cq->entries = entries;
	cq->timestamps = times;
	cq->mask = mask;
	cq->depth = depth;
	cq->base.base.ibv.cqe = depth;
	return 0;
}
