// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/lane/lane.h"

/* Others wait for the lane meanwhile. */
#define LONGEST_RUN (2 * MILLISECOND)

static void set_link(struct timer **link, struct timer *timer)
{
	*link = timer;
	if (timer)
		timer->link = link;
}

/* Of two heaps, either of which may be NULL. The caller links the result, and sets its sibling. */
static struct timer *meld(struct timer *one, struct timer *other)
{
	struct timer *earlier, *later;

	if (!one || !other)
		return one ?: other;
	earlier = other->deadline < one->deadline ? other : one;
	later = earlier == one ? other : one;
	set_link(&later->sibling, earlier->child);
	set_link(&earlier->child, later);
	return earlier;
}

/* In pairs from the first, and then from the last pair back, which keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
	struct timer *pairs = NULL, *heap = NULL, *pair, *rest;

	for (; first; first = rest) {
		rest = first->sibling ? first->sibling->sibling : NULL;
		pair = meld(first, first->sibling);
		pair->sibling = pairs;
		pairs = pair;
	}
	for (; pairs; pairs = rest) {
		rest = pairs->sibling;
		heap = meld(heap, pairs);
	}
	return heap;
}

void timer_remove(struct timer *timer)
{
	struct timer *heir = meld_siblings(timer->child);

	if (heir)
		set_link(&heir->sibling, timer->sibling);
	set_link(timer->link, heir ?: timer->sibling);
	timer->link = NULL;
	timer->child = timer->sibling = NULL;
}

static void timer_add(struct lane *lane, struct timer *timer)
{
	timer_stop(timer);
	set_link(&lane->first_timer, meld(lane->first_timer, timer));
	service_wake_by(&lane->service, timer->deadline + SERVICE_BUSY_TICK);
}

void timer_start(struct lane *lane, struct timer *timer, uint64_t delay)
{
	timer->deadline = clock_now() + delay;
	timer_add(lane, timer);
}

void timer_move(struct timer *timer, struct lane *lane)
{
	if (timer_pending(timer))
		timer_add(lane, timer);
}

bool timer_need_all(struct lane *lane, struct timer *timer)
{
	if (lane_need_all(lane))
		return true;
	timer_start(lane, timer, 0);
	return false;
}

static bool is_due(const struct timer *timer, uint64_t now)
{
	/* Not one that an expiry has started again, even if the clock is coarse. */
	return timer && timer->deadline < now;
}

void timers_run(struct lane *lane)
{
	uint64_t now = clock_now();
	int cancel_state;

	if (!is_due(lane->first_timer, now))
		return;
	/* Polls come here, and an expiry may make any system call. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	do {
		struct timer *timer = lane->first_timer;

		timer_remove(timer);
		timer->expire(lane, timer);
	} while (is_due(lane->first_timer, now) && clock_now() - now < LONGEST_RUN);
	pthread_setcancelstate(cancel_state, NULL);
}
