// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/lane/busy_poll.h"

/* Descriptors and timers wait for this long. */
#define BETWEEN_ROUNDS (50 * MICROSECOND)
/* About what a doorbell costs between two threads on one processor. */
#define LOCAL_WAKEUP (10 * MICROSECOND)

bool busy_poll_is_due(struct service *service)
{
	/* Earlier spins say nothing of this one, and the requester spaces offers that fail. */
	if (service->stream_offered && !service->busy_polling)
		service->spin = (struct spin){ 0 };
	return service->one_sided || service->stream_offered || service->busy_polling;
}

/* Returns whether there was one-sided work. */
static bool poll_once(struct lane *lane)
{
	struct service *service = &lane->service;
	struct poller *poller;
	bool found;

	/* A thread that sleeps for the lock would never find it free. */
	if (atomic_load_explicit(&lane->lock.sleepers, memory_order_relaxed))
		return false;
	biased_lock_unbiased(&lane->lock);
	service->busy_polling = true;
	service->one_sided = false;
	list_for_each(poller, &lane->pollers, member)
		if (poller->busy && poller->ops->busy_poll)
			poller->ops->busy_poll(poller);
	found = service->one_sided;
	biased_unlock_unbiased(&lane->lock);
	return found;
}

/* Whether the program has left the work to us, and nobody has asked for a round at once. */
static bool is_undisturbed(const struct lane *lane, uint32_t polls)
{
	return atomic_load_explicit(&lane->polls, memory_order_relaxed) == polls &&
	       atomic_load_explicit(&lane->service.wake_at, memory_order_relaxed);
}

/* A requester on our own processor may keep it after it has posted, where a doorbell preempts. */
static bool was_too_slow(const struct spin *spin)
{
	return spin->crowded && spin->now - spin->began > LOCAL_WAKEUP;
}

bool busy_poll(struct lane *lane, uint32_t polls)
{
	uint64_t round_at = clock_now() + BETWEEN_ROUNDS;
	struct spin *spin = &lane->service.spin;
	bool found = true;

	while (found && is_undisturbed(lane, polls) && spin_begin(spin)) {
		while (!(found = poll_once(lane)) && is_undisturbed(lane, polls) &&
		       spin_again(spin))
			;
		spin_end(spin, found && !was_too_slow(spin));
		if (found && spin->now >= round_at)
			return true;
	}
	return false;
}

void busy_poll_end(struct lane *lane)
{
	struct poller *poller;

	if (!lane->service.busy_polling)
		return;
	biased_lock_unbiased(&lane->lock);
	lane->service.busy_polling = false;
	list_for_each(poller, &lane->pollers, member)
		if (poller->ops->busy_poll_end)
			poller->ops->busy_poll_end(poller);
	biased_unlock_unbiased(&lane->lock);
}
