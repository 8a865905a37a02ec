/* SPDX-License-Identifier: BSD-2-Clause */
/* The software back end's thread. It sleeps unless a message has come or a timer is due. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "librdmacm/cm.h"
#include "librdmacm/soft/loop.h"

#define NEVER UINT64_MAX

static int epoll_fd = -1;

/* By descriptor: a watch can be closed between epoll_wait() and the lock, so epoll holds none. */
static struct watch **watches;
static size_t watch_room;

static struct list timers = LIST_INIT(timers); /* soonest first */
static struct watch alarm_clock;
static uint64_t alarm_ms = NEVER;

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void set_alarm(uint64_t due_ms)
{
	struct itimerspec when = { 0 };

	if (due_ms != NEVER)
		when.it_value = (struct timespec){ due_ms / 1000, due_ms % 1000 * 1000000 };
	alarm_ms = due_ms;
	timerfd_settime(alarm_clock.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

/* Nearly every timer is cancelled, so the alarm is only ever brought forward, and may ring idly. */
void timer_set(struct timer *timer, uint64_t delay_ms)
{
	struct list *after = &timers;

	timer_cancel(timer);
	timer->due_ms = now_ms() + delay_ms;
	while (after->prev != &timers &&
	       container_of(after->prev, struct timer, node)->due_ms > timer->due_ms)
		after = after->prev;
	list_append(after, &timer->node);
	if (timer->due_ms < alarm_ms)
		set_alarm(timer->due_ms);
}

static void ring(struct watch *unused)
{
	uint64_t now = now_ms();
	struct timer *timer;

	while ((timer = list_first(&timers, struct timer, node)) && timer->due_ms <= now) {
		timer_cancel(timer);
		timer->expired(timer);
	}
	set_alarm(timer ? timer->due_ms : NEVER);
}

static void *run(void *argument)
{
	int fd = (int)(intptr_t)argument;
	struct epoll_event ready[32];

	pthread_setname_np(pthread_self(), "anyverbs-cm");
	for (;;) {
		int count = epoll_wait(fd, ready, ARRAY_SIZE(ready), -1);

		if (count < 0 && errno != EINTR)
			return NULL;
		cm_lock();
		for (int i = 0; i < count; i++) {
			struct watch *watch = watches[ready[i].data.fd];

			if (watch)
				watch->ready(watch);
		}
		cm_unlock();
	}
}

int loop_watch(struct watch *watch, uint32_t events)
{
	struct epoll_event wanted = { .events = events, .data.fd = watch->fd };

	if ((size_t)watch->fd >= watch_room) {
		size_t room = round_up_pow2(watch->fd + 64);
		struct watch **grown = realloc(watches, room * sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		memset(grown + watch_room, 0, (room - watch_room) * sizeof(*grown));
		watches = grown;
		watch_room = room;
	}
	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &wanted))
		return -errno;
	watches[watch->fd] = watch;
	return 0;
}

void loop_rewatch(struct watch *watch, uint32_t events)
{
	struct epoll_event wanted = { .events = events, .data.fd = watch->fd };

	epoll_ctl(epoll_fd, EPOLL_CTL_MOD, watch->fd, &wanted);
}

void loop_close(struct watch *watch)
{
	/* A child that has yet to exec may hold a copy, which would keep it in the set. */
	epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	watches[watch->fd] = NULL;
	close(watch->fd);
}

void loop_forget(void)
{
	for (size_t fd = 0; fd < watch_room; fd++) {
		if (watches[fd])
			close(fd);
		watches[fd] = NULL;
	}
	if (epoll_fd >= 0)
		close(epoll_fd);
	epoll_fd = -1;
	alarm_ms = NEVER;
	list_remove(&timers);
}

int loop_start(void)
{
	int error;

	if (epoll_fd >= 0)
		return 0;
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (epoll_fd < 0)
		return -errno;
	alarm_clock.ready = ring;
	alarm_clock.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	error = alarm_clock.fd < 0 ? -errno : loop_watch(&alarm_clock, EPOLLIN);
	if (!error)
		error = cm_start_thread(run, (void *)(intptr_t)epoll_fd);
	else if (alarm_clock.fd >= 0)
		close(alarm_clock.fd);
	if (error)
		loop_forget();
	return error;
}
