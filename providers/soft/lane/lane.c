// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdlib.h>

#include "providers/soft/lane/queue_set.h"

struct lane *lane_new(struct lanes *lanes)
{
	struct lane *lane = aligned_alloc(_Alignof(struct lane), sizeof(*lane));
	int error;

	if (!lane)
		return NULL;
	*lane = (struct lane){ .lanes = lanes, .index = lanes->count };
	biased_init(&lane->lock, lanes->may_bias);
	copier_init(&lane->copier, lanes->use_process_vm);
	list_init(&lane->pollers);
	list_init(&lane->wake_offers);
	list_init(&lane->misplaced_sets);
	list_init(&lane->watches.deferred);
	error = service_init(lane);
	if (!error)
		return lane;
	lane_free(lane);
	errno = -error;
	return NULL;
}

void lane_close(struct lane *lane)
{
	service_close(lane);
	copier_close(&lane->copier);
}

void lane_free(struct lane *lane)
{
	lane_close(lane);
	free(lane->watches.by_fd);
	free(lane);
}

void lanes_add(struct lanes *lanes, struct lane *lane)
{
	if (lanes->all_locked)
		biased_lock_unbiased(&lane->lock);
	lane_store(&lanes->lane[lanes->count], lane);
	lanes->count++;
}

static void end_wake_offers(struct lane *lane)
{
	struct wake_offer *offer;

	while ((offer = list_first(&lane->wake_offers, struct wake_offer, member)))
		offer->end(offer, NULL);
}

/* In the order of their indices. Whoever holds one lane alone never waits for another. */
void lanes_lock_all(struct lanes *lanes)
{
	struct biased_lock *first = &lanes->lane[0]->lock;
	struct bias_slot *slot = biased_enter(first);

	if (!slot)
		biased_lock_unbiased(first);
	for (unsigned int i = 1; i < lanes->count; i++)
		biased_lock_unbiased(&lanes->lane[i]->lock);
	lanes->slot = slot;
	lanes->all_locked = true;
	/* A thread that was cancelled in a system call would never release them. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lanes->cancel_state);
	/* What made an offer safe may now change. */
	for (unsigned int i = 0; i < lanes->count; i++)
		end_wake_offers(lanes->lane[i]);
}

void lanes_unlock_all(struct lanes *lanes)
{
	int cancel_state = lanes->cancel_state;

	lanes->all_locked = false;
	for (unsigned int i = lanes->count; --i;)
		biased_unlock_unbiased(&lanes->lane[i]->lock);
	if (lanes->slot)
		biased_leave(lanes->slot);
	else
		biased_unlock_unbiased(&lanes->lane[0]->lock);
	pthread_setcancelstate(cancel_state, NULL);
}

void lanes_unlock_after_fork(struct lanes *lanes)
{
	lanes_unlock_all(lanes);
	/* The threads that were waiting, or had the bias, are not here. */
	for (unsigned int i = 0; i < lanes->count; i++)
		biased_init(&lanes->lane[i]->lock, lanes->may_bias);
}

void lane_defer(struct lane *lane)
{
	lane->deferred = true;
	service_wake_by(&lane->service, 0);
}

/* The service thread may be out of reach, and then the next poll does the deferred work. */
void lane_lose_descriptors(struct lane *lane)
{
	if (!lane->service.running)
		return;
	lane->lanes->lost = true;
	lane->deferred = true;
}

void lanes_run_deferred(struct lanes *lanes)
{
	int saved = errno;

	lanes_lock_all(lanes);
	for (unsigned int i = 0; i < lanes->count; i++) {
		struct lane *lane = lanes->lane[i];

		if (!lane->deferred)
			continue;
		lane->deferred = false;
		watches_run_deferred(lane);
		lane_drain(lane);
		timers_run(lane);
	}
	if (lanes->lost)
		lanes->fail(lanes->lane[0]->hca);
	lanes_unlock_all(lanes);
	errno = saved;
}

void lane_drain(struct lane *lane)
{
	struct poller *poller;

	list_for_each(poller, &lane->pollers, member)
		if (poller->busy)
			poller->ops->drain(poller);
}

void lane_idle(struct lane *lane)
{
	struct poller *poller;

	if (lane->first_timer)
		timers_run(lane);
	list_for_each(poller, &lane->pollers, member)
		if (poller->ops->idle)
			poller->ops->idle(poller);
}

void lane_arm(struct lane *lane)
{
	struct poller *poller;

	lane->uses_events = true;
	if (!sleepers_note_arming(&lane->sleepers))
		return;
	list_for_each(poller, &lane->pollers, member)
		if (poller->ops->arm)
			poller->ops->arm(poller);
}
