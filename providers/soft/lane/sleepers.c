// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/lane/lane.h"

#define SPINNER_ABSENCE (200 * MICROSECOND)
/* Much longer than a tick, so that a late event adds little to the time that it was awaited. */
#define PERIOD (10 * MILLISECOND)

bool sleepers_note_arming(struct sleepers *sleepers)
{
	sleepers->has_armed = true;
	sleepers->polling = false;
	if (sleepers->spinner != thread_pointer())
		sleepers->spinner = NULL;
	return !sleepers->spinner;
}

static void expect_sleep(struct lane *lane)
{
	lane_drain(lane);
	if (lane->armed_cqs)
		lane_arm(lane);
}

void sleepers_end_spin(struct lane *lane)
{
	if (!lane->sleepers.spinner && !lane->sleepers.polling)
		return;
	lane->sleepers.spinner = NULL;
	lane->sleepers.polling = false;
	expect_sleep(lane);
}

static void end_period(struct lane *lane, uint64_t now)
{
	uint32_t polls = atomic_load_explicit(&lane->polls, memory_order_relaxed);
	struct sleepers *sleepers = &lane->sleepers;
	bool was_polling = sleepers->polling;

	sleepers->polling =
		!sleepers->has_armed && polls - sleepers->polls_before >= SERVICE_BUSY_POLLS;
	if (was_polling && !sleepers->polling)
		expect_sleep(lane);
	sleepers->has_armed = false;
	sleepers->polls_before = polls;
	sleepers->period_start = now;
}

void sleepers_tick(struct lane *lane, uint64_t now)
{
	struct sleepers *sleepers = &lane->sleepers;
	uint32_t armed_cqs = lane->armed_cqs;

	if (sleepers->spinner && now >= sleepers->spun_at + SPINNER_ABSENCE) {
		sleepers_end_spin(lane);
		sleepers->event_was_late |= lane->armed_cqs < armed_cqs;
	}
	if (now - sleepers->period_start >= PERIOD)
		end_period(lane, now);
}
