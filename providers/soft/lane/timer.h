/* SPDX-License-Identifier: BSD-2-Clause */
/* A lane's timers. Polls run them on time; without polls the service thread does, a little late. */
#ifndef SOFT_LANE_TIMER_H
#define SOFT_LANE_TIMER_H

#include <stdbool.h>

#include "providers/soft/os/clock.h"

struct lane;

/* A node of a pairing heap, so that no operation looks at every timer. */
struct timer {
	struct timer **link; /* what points to it; NULL unless it is pending */
	struct timer *child;
	struct timer *sibling;
	uint64_t deadline;
	void (*expire)(struct lane *lane, struct timer *timer);
};

static inline void timer_init(struct timer *timer, void (*expire)(struct lane *, struct timer *))
{
	*timer = (struct timer){ .expire = expire };
}

static inline bool timer_pending(const struct timer *timer)
{
	return timer->link;
}

void timer_remove(struct timer *timer);

static inline void timer_stop(struct timer *timer)
{
	if (timer_pending(timer))
		timer_remove(timer);
}

void timer_start(struct lane *lane, struct timer *timer, uint64_t delay);
/* With all lanes locked. */
void timer_move(struct timer *timer, struct lane *lane);
/* lane_need_all() for an expiry: after false, @timer expires again with all lanes locked. */
bool timer_need_all(struct lane *lane, struct timer *timer);
/* Earliest first. After a few milliseconds it leaves the rest for the next call. */
void timers_run(struct lane *lane);

#endif
