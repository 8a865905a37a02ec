/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The thread that does what a kernel does while the program makes no call: it answers messages
 * and runs timers. Every function here is called, and calls back, under cm_lock().
 */
#ifndef LIBRDMACM_SOFT_LOOP_H
#define LIBRDMACM_SOFT_LOOP_H

#include "util/list.h"

/* @ready may be called when nothing is, so @fd must not block. */
struct watch {
	int fd; /* -1 once it is closed, and in a forked child */
	bool borrowed;
	void (*ready)(struct watch *watch);
};

/* The node must be initialised, as a list is. */
struct timer {
	struct list node;
	uint64_t due_ms;
	void (*expired)(struct timer *timer);
};

#define NS_PER_MS UINT64_C(1000000)

uint64_t loop_now_ns(void);

/* Starts the thread, unless it runs already. The other functions need it. */
int loop_start(void);

/* @events are epoll's. Unless the watch has @borrowed it, this takes over @fd, also if it fails. */
int loop_watch(struct watch *watch, int fd, uint32_t events);
void loop_rewatch(struct watch *watch, uint32_t events);
/* Harmless on a watch that is closed. */
void loop_close(struct watch *watch);

void timer_set(struct timer *timer, uint64_t delay_ms);

static inline void timer_cancel(struct timer *timer)
{
	list_remove(&timer->node);
}

/* In a forked child: closes every descriptor, so that the parent's death is seen. */
void loop_reset(void);

#endif
