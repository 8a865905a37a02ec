// SPDX-License-Identifier: BSD-2-Clause
/*
 * What makes the card work: a thread, or the test's own steps.
 *
 * A store to plain memory wakes nobody, so the card finds work by reading doorbell records.
 * Doorbells proper are checked in the trace.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

#include "transport.h"

#define SHORTEST_NAP_NS 10000
#define LONGEST_NAP_NS 500000
/* Longer than any timer that a QP can set. */
#define STEP_NS (UINT64_C(1) << 44)

static bool stepped;
static uint64_t stepped_clock;
static bool thread_running;

static uint64_t monotonic_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

/*
 * The clock that programs can read moves only here, so no timestamp is ever ahead of it. It ticks
 * from inside mmap() on, which ThreadSanitizer would take for a race.
 */
__attribute__((no_sanitize("thread"))) uint64_t engine_now(void)
{
	uint64_t now = stepped ? ++stepped_clock : monotonic_ns();
	struct context *context;

	list_for_each(context, &contexts, link)
		if (context->pages[CLOCK_PAGE])
			*(volatile uint64_t *)(context->pages[CLOCK_PAGE] + CLOCK_OFFSET) =
				htobe64(now);
	return now;
}

bool engine_is_stepped(void)
{
	return stepped;
}

/* True if there was any work. */
bool engine_run(void)
{
	bool worked = false;
	struct cq *cq;
	struct qp *qp;

	engine_now();
	trace_doorbells();
	list_for_each(cq, &objects[KIND_CQ], object.link)
		if (!cq->object.context->unplugged)
			cq_take_arm_request(cq);
	list_for_each(qp, &objects[KIND_QP], object.link)
		if (!qp->object.context->unplugged)
			worked |= requester_run(qp);
	/* A QP may have failed as a responder after its own turn. */
	list_for_each(qp, &objects[KIND_QP], object.link)
		if (!qp->object.context->unplugged && qp->attr.qp_state == IBV_QPS_ERR) {
			worked |= requester_run(qp);
			worked |= flush_receives(qp);
		}
	return worked;
}

static void *run_thread(void *unused)
{
	struct timespec nap = { .tv_nsec = SHORTEST_NAP_NS };

	prctl(PR_SET_TIMERSLACK, 1);
	pthread_mutex_lock(&model_lock);
	while (!list_empty(&contexts)) {
		nap.tv_nsec =
			engine_run() ? SHORTEST_NAP_NS : min(nap.tv_nsec * 5 / 4, LONGEST_NAP_NS);
		pthread_mutex_unlock(&model_lock);
		nanosleep(&nap, NULL);
		pthread_mutex_lock(&model_lock);
	}
	thread_running = false;
	pthread_mutex_unlock(&model_lock);
	return NULL;
}

int engine_start(void)
{
	sigset_t all, before;
	pthread_t thread;
	int error;

	if (stepped || thread_running)
		return 0;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&thread, NULL, run_thread, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error)
		return -error;
	pthread_detach(thread);
	thread_running = true;
	return 0;
}

/* A child has a copy of the model but not its thread, and starts one if it opens a device. */
void engine_forked(void)
{
	thread_running = false;
}

void mlx5_model_use_steps(FILE *trace)
{
	stepped = true;
	trace_file = trace;
}

void mlx5_model_step(void)
{
	pthread_mutex_lock(&model_lock);
	stepped_clock += STEP_NS;
	engine_run();
	pthread_mutex_unlock(&model_lock);
}
