/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whether a program with armed CQs is likely to sleep. If not, peers need send no doorbells, and
 * a wrong guess delays an event until the next tick.
 */
#ifndef SOFT_LANE_SLEEPERS_H
#define SOFT_LANE_SLEEPERS_H

#include <stdbool.h>
#include <stdint.h>

struct lane;

struct sleepers {
	/* The thread whose last ibv_get_cq_event() ended while it spun, or NULL. */
	void *spinner;
	uint64_t spun_at;
	bool event_was_late; /* because that thread did not come back */

	/* It polled throughout the last period and armed nothing, as UCX does. */
	bool polling;
	bool has_armed; /* in this period */
	uint32_t polls_before;
	uint64_t period_start;
};

/* All are called under the lane. This one returns whether the caller may go on to sleep. */
bool sleepers_note_arming(struct sleepers *sleepers);
/* A thread is about to sleep, or the spinner has gone. */
void sleepers_end_spin(struct lane *lane);
/* A link that minds lane_has_sleepers() calls this at each tick. */
void sleepers_tick(struct lane *lane, uint64_t now);

#endif
