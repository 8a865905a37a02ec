// SPDX-License-Identifier: BSD-2-Clause
/*
 * Removing a QP's completions, at a cost that does not depend on how many others the CQ holds.
 *
 * The first purge of a long CQ chains its entries by QP number. A purged entry stays where it is,
 * with no pointer in freed, and polls step over it; the one at the head is never such. The index
 * goes when polls have passed all that it covers.
 */
#include <stdlib.h>

#include "providers/soft/queues/cq.h"

/* No more than this are cheaper to go through than to index. */
#define SHORT_CQ 64

struct cq_index {
	uint32_t end; /* entries from the head up to here are chained */
	uint32_t purged;
	uint32_t mask;
	uint32_t newest[]; /* of each chain, which ends at a position that is not chained */
};

static struct cqe *entry_at(const struct cq *cq, uint32_t position)
{
	return &cq->entries[position & cq->mask];
}

static bool purge_if_of(struct cqe *entry, const uint32_t *freed, uint32_t qp_num)
{
	if (!entry->freed || entry->freed != freed || (qp_num && entry->wc.qp_num != qp_num))
		return false;
	*entry->freed += entry->slots;
	entry->freed = NULL;
	return true;
}

static void drop_index(struct cq *cq)
{
	free(cq->index);
	cq->index = NULL;
}

static void close_gaps(struct cq *cq)
{
	uint32_t kept = cq->head;

	for (uint32_t i = cq->head; i != cq->tail; i++) {
		if (!entry_at(cq, i)->freed)
			continue;
		if (cq->timestamps)
			cq->timestamps[kept & cq->mask] = cq->timestamps[i & cq->mask];
		*entry_at(cq, kept++) = *entry_at(cq, i);
	}
	cq->tail = kept;
	drop_index(cq);
}

void cq_compact(struct cq *cq)
{
	if (cq->index)
		close_gaps(cq);
}

/* Makes the index cover every entry. Returns false if memory is short. */
static bool extend_index(struct cq *cq)
{
	uint32_t mask = min(cq->mask, MAX_QPS - 1);
	struct cq_index *index = cq->index;

	if (!index) {
		index = cq->index = malloc(sizeof(*index) + (mask + 1) * sizeof(index->newest[0]));
		if (!index)
			return false;
		*index = (struct cq_index){ .end = cq->head, .mask = mask };
		for (uint32_t i = 0; i <= mask; i++)
			index->newest[i] = cq->head - 1;
	}
	for (; index->end != cq->tail; index->end++) {
		struct cqe *entry = entry_at(cq, index->end);
		uint32_t *newest = &index->newest[entry->wc.qp_num & mask];

		entry->previous = *newest;
		*newest = index->end;
	}
	return true;
}

static void skip_purged(struct cq *cq)
{
	for (; cq->head != cq->index->end && !entry_at(cq, cq->head)->freed; cq->head++)
		cq->index->purged--;
	if (cq->head == cq->index->end)
		drop_index(cq);
}

static void purge_chain(struct cq *cq, const uint32_t *freed, uint32_t qp_num)
{
	uint32_t *link = &cq->index->newest[qp_num & cq->index->mask];

	/* Positions must fall, since one that is long past looks new when the counters wrap. */
	for (uint32_t end = cq->index->end; *link - cq->head < end - cq->head;) {
		struct cqe *entry = entry_at(cq, *link);

		end = *link;
		if (purge_if_of(entry, freed, qp_num)) {
			*link = entry->previous;
			cq->index->purged++;
		} else {
			link = &entry->previous;
		}
	}
	skip_purged(cq);
}

void cq_purge(struct cq *cq, const uint32_t *freed, uint32_t qp_num)
{
	if (qp_num && cq->tail - cq->head > SHORT_CQ && extend_index(cq)) {
		purge_chain(cq, freed, qp_num);
		return;
	}
	for (uint32_t i = cq->head; i != cq->tail; i++)
		purge_if_of(entry_at(cq, i), freed, qp_num);
	close_gaps(cq);
}

uint32_t cq_count(const struct cq *cq)
{
	return cq->tail - cq->head - (cq->index ? cq->index->purged : 0);
}

int cq_take_indexed(struct cq *cq, int wanted, struct ibv_wc *wc)
{
	int count = 0;

	while (count < wanted && cq->index) {
		count += cq_take(cq, 1, wc + count);
		skip_purged(cq);
	}
	return count + cq_take(cq, wanted - count, wc + count);
}
