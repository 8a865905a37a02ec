// SPDX-License-Identifier: BSD-2-Clause
/* A lane's timers, on their own. */
#include "providers/soft/lane/lane.h"
#include "tests/process/work.h"

#define TIMERS 1000

static struct timer timers[TIMERS];
static bool pending[TIMERS];
static uint64_t last_deadline;
static int expiries;

void service_wake_by(struct service *service, uint64_t deadline)
{
}

void lane_defer(struct lane *lane)
{
}

static void expire_in_order(struct lane *lane, struct timer *timer)
{
	MUST(pending[timer - timers] && !timer_pending(timer));
	MUST(timer->deadline >= last_deadline && timer->deadline <= clock_now());
	last_deadline = timer->deadline;
	pending[timer - timers] = false;
}

static void expire_slowly(struct lane *lane, struct timer *timer)
{
	MUST(timer == &timers[expiries++ % 8]);
	usleep(1000);
	timer_start(lane, timer, 0);
}

void test_timers(void)
{
	static struct lane lane;
	unsigned int seed = 1;

	for (int i = 0; i < TIMERS; i++)
		timer_init(&timers[i], expire_in_order);
	for (int step = 0; step < 200000; step++) {
		int i = rand_r(&seed) % TIMERS;

		MUST(timer_pending(&timers[i]) == pending[i]);
		pending[i] = rand_r(&seed) % 4;
		if (pending[i])
			timer_start(&lane, &timers[i], rand_r(&seed) % MILLISECOND);
		else
			timer_stop(&timers[i]);
		if (step % 16 == 0)
			timers_run(&lane);
	}
	while (lane.first_timer)
		timers_run(&lane);
	MUST(is_all((uint8_t *)pending, TIMERS, false));

	/* Timers that are always due take turns, and no run holds the lane for all of them. */
	for (int i = 0; i < 8; i++) {
		timer_init(&timers[i], expire_slowly);
		timer_start(&lane, &timers[i], 0);
		usleep(1);
	}
	for (int before; (before = expiries) < 24;) {
		timers_run(&lane);
		MUST(expiries - before <= 2);
	}
}
