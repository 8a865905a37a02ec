/* SPDX-License-Identifier: BSD-2-Clause */
/* A lane's service thread, which does the adapter's work while the program makes no call. */
#ifndef SOFT_LANE_SERVICE_H
#define SOFT_LANE_SERVICE_H

#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "providers/soft/lane/watch.h"
#include "providers/soft/os/spin.h"

/* A program that has polled this often since the thread last looked needs no help. */
#define SERVICE_BUSY_POLLS 200
/* The thread looks at such a program this often. */
#define SERVICE_BUSY_TICK (4 * MILLISECOND)

struct service {
	pthread_t thread;
	sem_t started;
	struct watch wakeup;	  /* an eventfd */
	_Atomic uint64_t wake_at; /* the thread looks again by then; NEVER while it is idle */
	_Atomic uint64_t spin_until;
	_Atomic uint32_t *robust_futex;
	struct service_frame *frame; /* on the thread's stack, until it ends */
	bool running;
	bool stopping;

	/* See busy_poll.h. Links set the first two, under the lane. The rest are the thread's. */
	bool one_sided;	     /* such work has been served */
	bool stream_offered; /* a peer will send some if the thread polls */
	bool busy_polling;
	struct spin spin;
};

/* These two return 0, or a negative errno that is in errno too. */
int service_init(struct lane *lane);
/* The kernel marks @robust_futex, unless that is NULL, when the thread dies. */
int service_start(struct lane *lane, _Atomic uint32_t *robust_futex);
/* Under the lane: the thread ends soon. */
void service_ask_to_stop(struct lane *lane);
/* Without any lock. Afterwards the thread touches nothing of the lane's. */
void service_stop(struct lane *lane);
void service_close(struct lane *lane);

void service_wake_by(struct service *service, uint64_t deadline);
/* Makes sure that the thread is not asleep for good. */
void service_keep_ticking(struct service *service);
/* More is about to come: the thread polls for it for @delay before it sleeps. */
void service_spin_for(struct service *service, uint64_t delay);
/* Does the thread's work in its place: a program that spins at a higher priority keeps it out. */
void service_run_in_caller(struct lane *lane);

#endif
