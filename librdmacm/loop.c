/* SPDX-License-Identifier: BSD-2-Clause */
/* The library's thread. It sleeps unless a message has come or a timer is due. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "librdmacm/cm.h"
#include "librdmacm/loop.h"
#include "util/descriptor.h"
#include "util/last_thread.h"
#include "util/thread.h"

#define NEVER UINT64_MAX
#define EXIT_WAIT_SECONDS 1
#define LAST_THREAD_INTERVAL_MS 500

static int epoll_fd = -1;
static pthread_t thread;
static _Atomic pid_t running_in; /* the process that has the thread, until it exits */

/* By descriptor: a watch can be closed between epoll_wait() and the lock, so epoll holds none. */
static struct watch **watches;
static size_t watch_capacity;

/*
 * A list for each power of two of the delay, soonest first. So a new timer belongs at the end of
 * its list, or near it, however many longer ones are running.
 */
static struct list timers[24];
static struct watch timerfd;
static uint64_t timerfd_due_ms = NEVER;

static struct timer last_thread_check;
static pthread_key_t starter_key; /* set in the thread that has started the loop */
static bool has_starter_key;

uint64_t loop_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * (1000 * NS_PER_MS) + now.tv_nsec;
}

static uint64_t now_ms(void)
{
	return loop_now_ns() / NS_PER_MS;
}

static void set_timerfd(uint64_t due_ms)
{
	struct itimerspec when = { 0 };

	if (due_ms != NEVER)
		when.it_value = (struct timespec){ due_ms / 1000, due_ms % 1000 * 1000000 };
	timerfd_due_ms = due_ms;
	timerfd_settime(fd_checked(timerfd.fd), TFD_TIMER_ABSTIME, &when, NULL);
}

/* Nearly every timer is cancelled, so the timerfd is only brought forward, and may fire idly. */
void timer_set(struct timer *timer, uint64_t delay_ms)
{
	size_t order = 63 - __builtin_clzll(delay_ms | 1);
	struct list *list = &timers[min(order, ARRAY_SIZE(timers) - 1)], *after = list;

	timer_cancel(timer);
	timer->due_ms = now_ms() + delay_ms;
	while (after->prev != list &&
	       container_of(after->prev, struct timer, node)->due_ms > timer->due_ms)
		after = after->prev;
	list_append(after, &timer->node);
	if (timer->due_ms < timerfd_due_ms)
		set_timerfd(timer->due_ms);
}

static struct timer *soonest_timer(void)
{
	struct timer *soonest = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(timers); i++) {
		struct timer *timer = list_first(&timers[i], struct timer, node);

		if (timer && (!soonest || timer->due_ms < soonest->due_ms))
			soonest = timer;
	}
	return soonest;
}

static void loop_run_timers(struct watch *unused)
{
	uint64_t now = now_ms();
	struct timer *timer;

	while ((timer = soonest_timer()) && timer->due_ms <= now) {
		timer_cancel(timer);
		timer->expired(timer);
	}
	set_timerfd(timer ? timer->due_ms : NEVER);
}

/* A process ends with its last thread, and this one must not keep it. */
static void check_last_thread(struct timer *timer)
{
	if (only_library_threads_remain())
		running_in = 0;
	else
		timer_set(timer, LAST_THREAD_INTERVAL_MS);
}

/* Until now the program certainly had a thread. */
static void starter_ends(void *unused)
{
	cm_lock();
	if (running_in)
		timer_set(&last_thread_check, 0);
	cm_unlock();
}

static __attribute__((constructor)) void create_starter_key(void)
{
	has_starter_key = !pthread_key_create(&starter_key, starter_ends);
}

static void *loop_thread(void *unused)
{
	struct epoll_event ready[32];

	pthread_setname_np(pthread_self(), LIBRARY_THREAD_PREFIX "cm");
	while (running_in) {
		int count = epoll_wait(fd_checked(epoll_fd), ready, ARRAY_SIZE(ready), -1);

		if (count < 0 && errno != EINTR)
			break;
		cm_lock();
		for (int i = 0; i < count && running_in; i++) {
			struct watch *watch = watches[ready[i].data.fd];

			/* The program has closed it, so it could never be taken out of the set. */
			if (watch && !watch->borrowed && !fd_is_ours(watch->fd))
				running_in = 0;
			else if (watch)
				watch->ready(watch);
		}
		cm_unlock();
	}
	return NULL;
}

/*
 * At exit, so that the thread calls no library that has ended, and a leak checker does not find it.
 * The caller may be a signal handler that has interrupted the holder of the lock.
 */
static __attribute__((destructor)) void loop_stop(void)
{
	static const struct itimerspec at_once = { .it_value.tv_nsec = 1 };
	struct timespec deadline;

	if (running_in != getpid())
		return;
	running_in = 0;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += EXIT_WAIT_SECONDS;
	if (!cm_is_locked_here() && !timerfd_settime(fd_checked(timerfd.fd), 0, &at_once, NULL))
		NOCANCEL(pthread_timedjoin_np(thread, NULL, &deadline));
}

static int epoll_change(int operation, const struct watch *watch, uint32_t events)
{
	struct epoll_event wanted = { .events = events, .data.fd = watch->fd };

	return epoll_ctl(fd_checked(epoll_fd), operation, watch->fd, &wanted) ? -errno : 0;
}

static int make_room(int fd)
{
	size_t capacity = round_up_pow2(fd + 64);
	struct watch **grown;

	if ((size_t)fd < watch_capacity)
		return 0;
	grown = realloc(watches, capacity * sizeof(*grown));
	if (!grown)
		return -ENOMEM;
	memset(grown + watch_capacity, 0, (capacity - watch_capacity) * sizeof(*grown));
	watches = grown;
	watch_capacity = capacity;
	return 0;
}

static void let_go(struct watch *watch)
{
	if (!watch->borrowed)
		fd_close(watch->fd);
	watch->fd = -1;
}

int loop_watch(struct watch *watch, int fd, uint32_t events)
{
	int error;

	watch->fd = watch->borrowed ? fd : fd_own(fd);
	if (watch->fd < 0)
		error = watch->fd;
	else
		error = make_room(watch->fd) ?: epoll_change(EPOLL_CTL_ADD, watch, events);
	if (error)
		let_go(watch);
	else
		watches[watch->fd] = watch;
	return error;
}

void loop_rewatch(struct watch *watch, uint32_t events)
{
	epoll_change(EPOLL_CTL_MOD, watch, events);
}

void loop_close(struct watch *watch)
{
	if (watch->fd < 0)
		return;
	/* A child that has yet to exec may hold a copy, which would keep it in the set. */
	epoll_change(EPOLL_CTL_DEL, watch, 0);
	watches[watch->fd] = NULL;
	let_go(watch);
}

void loop_reset(void)
{
	for (size_t fd = 0; fd < watch_capacity; fd++) {
		if (watches[fd])
			let_go(watches[fd]);
		watches[fd] = NULL;
	}
	fd_close(epoll_fd);
	epoll_fd = -1;
	running_in = 0;
}

int loop_start(void)
{
	int error;

	if (epoll_fd >= 0)
		return running_in && fd_is_ours(epoll_fd) ? 0 : -EBADF;
	epoll_fd = fd_own(epoll_create1(EPOLL_CLOEXEC));
	if (epoll_fd < 0)
		return epoll_fd;
	for (size_t i = 0; i < ARRAY_SIZE(timers); i++)
		list_init(&timers[i]);
	timerfd_due_ms = NEVER;
	timerfd.ready = loop_run_timers;
	last_thread_check =
		(struct timer){ LIST_INIT(last_thread_check.node), 0, check_last_thread };
	if (has_starter_key)
		pthread_setspecific(starter_key, &thread);
	running_in = getpid();
	error = loop_watch(&timerfd, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
			   EPOLLIN);
	error = error ?: -thread_start(&thread, THREAD_STACK, loop_thread, NULL);
	if (error)
		loop_reset();
	return error;
}
