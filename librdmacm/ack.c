/* SPDX-License-Identifier: BSD-2-Clause */
/* Events that the program has fetched and not acknowledged, and the calls that wait for them. */
#include "librdmacm/cm.h"

#define REPORT_AFTER_SECONDS 1

/* By address, so that an event that was acknowledged and freed is known without reading it. */
static struct hash unacked;

void cm_event_hand_out(struct cm_event *event)
{
	hash_add(&unacked, &event->address_node, (uintptr_t)event);
	list_append(&event->owner->unacked, &event->owner_node);
}

bool cm_event_ack(struct rdma_cm_event *address, const struct cm_id *owner)
{
	struct cm_event *event;

	cm_lock();
	event = hash_find(&unacked, (uintptr_t)address, struct cm_event, address_node);
	if (event && owner && event->owner != owner)
		event = NULL;
	if (event) {
		hash_remove(&unacked, &event->address_node);
		list_remove(&event->owner_node);
		cm_wake_waiters();
	}
	cm_unlock();
	if (!event)
		return false;
	free(event);
	return true;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	cm_enter(__func__);
	if (!event)
		return cm_result(cm_fail(EINVAL, "the event is NULL"));
	if (cm_event_ack(event, NULL))
		return 0;
	cm_fail(EINVAL, "event %p was acknowledged already, or is not from rdma_get_cm_event()",
		event);
	/* Few programs look at the result. */
	if (!anyverbs_log_enabled(ANYVERBS_LOG_WARN))
		anyverbs_log_unasked("%s", anyverbs_last_error());
	return cm_result(-EINVAL);
}

/* Returns how many there are, and gives the type of the oldest. */
static unsigned int count_unacked(const struct cm_id *id, const struct cm_group *group,
				  enum rdma_cm_event_type *oldest)
{
	const struct cm_event *event;
	unsigned int count = 0;

	list_for_each(event, &id->unacked, owner_node)
		if ((!group || event->group == group) && !count++ && oldest)
			*oldest = event->public.event;
	return count;
}

static bool has_unacked(const struct cm_id *id, const struct cm_group *group)
{
	return group ? count_unacked(id, group, NULL) : !list_empty(&id->unacked);
}

static void wait_until_acked(const struct cm_id *id, const struct cm_group *group)
{
	enum rdma_cm_event_type oldest = 0;
	struct timespec deadline;
	unsigned int count;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += REPORT_AFTER_SECONDS;
	while (has_unacked(id, group) && cm_wait_cancellable(&deadline))
		;
	count = count_unacked(id, group, &oldest);
	if (count)
		anyverbs_log_unasked(
			"%s: waiting for rdma_ack_cm_event() of %s on id %p (%u unacknowledged)",
			cm_current_verb(), rdma_event_str(oldest), id, count);
	while (has_unacked(id, group))
		cm_wait_cancellable(NULL);
}

static void abandon_wait(void *closing)
{
	if (closing)
		*(bool *)closing = false;
	cm_unlock();
}

static NOINLINE void wait_or_abandon(const struct cm_id *id, const struct cm_group *group,
				     bool *closing)
{
	pthread_cleanup_push(abandon_wait, closing);
	wait_until_acked(id, group);
	pthread_cleanup_pop(0);
}

void cm_await_acks(const struct cm_id *id, const struct cm_group *group, bool *closing)
{
	cm_lock();
	if (closing)
		*closing = true;
	if (has_unacked(id, group))
		wait_or_abandon(id, group, closing);
	cm_unlock();
}
