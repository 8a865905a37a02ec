// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>

#include "providers/soft/lane/queue_set.h"

static void set_insert(struct queue_set *set, struct set_member *member)
{
	member->set = set;
	list_append(&set->members, &member->list);
	set->member_count++;
}

bool queue_set_add(struct set_member *member, struct lane *lane)
{
	/* A line to itself: calls on a contended lane write it. */
	struct queue_set *set = aligned_alloc(CACHE_LINE, align_up(sizeof(*set), CACHE_LINE));

	if (!set)
		return false;
	*set = (struct queue_set){ .lane = lane };
	list_init(&set->members);
	list_init(&set->qps);
	list_init(&set->misplaced);
	lane->queue_sets++;
	lane_store(&member->lane, lane);
	set_insert(set, member);
	return true;
}

static void set_free(struct queue_set *set)
{
	set->lane->queue_sets--;
	list_remove(&set->misplaced);
	free(set);
}

void queue_set_remove(struct set_member *member)
{
	list_remove(&member->list);
	if (!--member->set->member_count)
		set_free(member->set);
}

static uint32_t size_of(const struct queue_set *set)
{
	return set->member_count + set->qp_count;
}

void queue_set_merge(struct queue_set *one, struct queue_set *other)
{
	struct queue_set *kept = size_of(one) >= size_of(other) ? one : other;
	struct queue_set *emptied = kept == one ? other : one;

	if (one == other)
		return;
	kept->qp_count += emptied->qp_count;
	while (!list_empty(&emptied->qps)) {
		struct list *node = emptied->qps.next;

		list_remove(node);
		list_append(&kept->qps, node);
	}
	while (!list_empty(&emptied->members)) {
		struct set_member *member = list_first(&emptied->members, struct set_member, list);

		list_remove(&member->list);
		set_insert(kept, member);
	}
	set_free(emptied);
}

void queue_set_move(struct queue_set *set, struct lane *lane)
{
	struct set_member *member;

	list_for_each(member, &set->members, list) {
		if (member->move)
			member->move(member, lane);
		lane_store(&member->lane, lane);
	}
	list_remove(&set->misplaced);
	set->lane->queue_sets--;
	lane->queue_sets++;
	set->lane = lane;
}
