// SPDX-License-Identifier: BSD-2-Clause
/* The service thread, which plays the NIC while the program makes no call, and its timers. */
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "providers/soft/local/local.h"
#include "providers/soft/wire/link.h"

#define TICK MILLISECOND
/* A program that makes BUSY_POLLS between ticks is visited less. */
#define BUSY_TICK (4 * MILLISECOND)
#define BUSY_TICKS_PER_VISIT 4

uint64_t clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static void wake_by(struct service *service, uint64_t deadline)
{
	uint64_t one = 1;

	if (atomic_load_explicit(&service->wake_at, memory_order_relaxed) <= deadline ||
	    !service->running)
		return;
	atomic_store_explicit(&service->wake_at, 0, memory_order_relaxed);
	syscall(SYS_write, service->alarm.fd, &one, sizeof(one));
}

void service_rouse(struct node *node)
{
	wake_by(&node->service, clock_now() + BUSY_TICK * BUSY_TICKS_PER_VISIT);
}

void timer_init(struct timer *timer, void (*expire)(struct node *, struct timer *))
{
	list_init(&timer->node);
	timer->expire = expire;
}

void timer_stop(struct timer *timer)
{
	list_remove(&timer->node);
}

void timer_start(struct node *node, struct timer *timer, uint64_t delay)
{
	struct service *service = &node->service;

	timer->deadline = clock_now() + delay;
	list_remove(&timer->node);
	list_append(&service->timers, &timer->node);
	service->next_timer = min(service->next_timer, timer->deadline);
	/* Polls run timers on time. Without them, a tick late is soon enough. */
	wake_by(service, timer->deadline + BUSY_TICK);
}

void timers_run(struct node *node)
{
	struct service *service = &node->service;
	struct timer *timer, *following;
	uint64_t now = clock_now();
	struct list due;

	if (now < service->next_timer)
		return;
	list_init(&due);
	service->next_timer = NEVER;
	list_for_each_safe(timer, following, &service->timers, node) {
		if (timer->deadline > now) {
			service->next_timer = min(service->next_timer, timer->deadline);
			continue;
		}
		list_remove(&timer->node);
		list_append(&due, &timer->node);
	}
	while ((timer = list_first(&due, struct timer, node))) {
		list_remove(&timer->node);
		timer->expire(node, timer);
	}
}

static bool make_room_for(struct service *service, int fd)
{
	int capacity = round_up_pow2(fd + 1);
	struct watch **watches;

	if (fd < service->watch_capacity)
		return true;
	watches = realloc(service->watches, capacity * sizeof(*watches));
	if (!watches)
		return false;
	memset(watches + service->watch_capacity, 0,
	       (capacity - service->watch_capacity) * sizeof(*watches));
	service->watches = watches;
	service->watch_capacity = capacity;
	return true;
}

int watch_start(struct node *node, struct watch *watch, int fd,
		void (*ready)(struct node *, struct watch *))
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = fd };
	struct service *service = &node->service;

	if (!make_room_for(service, fd) ||
	    epoll_ctl(service->epoll_fd, EPOLL_CTL_ADD, fd, &event)) {
		int error = fail_system("watch a descriptor");

		close(fd);
		return error;
	}
	*watch = (struct watch){ fd, ready };
	service->watches[fd] = watch;
	return 0;
}

int watch_detach(struct node *node, struct watch *watch)
{
	int fd = watch->fd;

	/* A child's epoll descriptor is its parent's set. */
	if (!node->inherited)
		epoll_ctl(node->service.epoll_fd, EPOLL_CTL_DEL, fd, NULL);
	node->service.watches[fd] = NULL;
	watch->fd = -1;
	return fd;
}

void watch_close(struct node *node, struct watch *watch)
{
	if (watch->fd >= 0)
		close(watch_detach(node, watch));
}

static void alarm_ready(struct node *node, struct watch *watch)
{
	eventfd_t count;

	eventfd_read(watch->fd, &count);
}

static void dispatch(struct node *node, const struct epoll_event *event)
{
	struct watch *watch = node->service.watches[event->data.u64];

	if (watch)
		watch->ready(node, watch);
}

void service_help(struct node *node)
{
	struct epoll_event events[8];
	int saved = errno, cancel_state, count;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	count = epoll_wait(node->service.epoll_fd, events, ARRAY_SIZE(events), 0);
	for (int i = 0; i < count; i++)
		if (events[i].data.u64 != (uint64_t)node->service.alarm.fd)
			dispatch(node, &events[i]);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
}

/* Returns when to look again. */
static uint64_t visit(struct node *node, const struct epoll_event *events, int count, uint64_t tick)
{
	struct service *service = &node->service;
	uint64_t wake_at;

	atomic_store_explicit(&service->wake_at, 0, memory_order_relaxed);
	for (int i = 0; i < count; i++)
		dispatch(node, &events[i]);
	local_tick(node);
	timers_run(node);
	wake_at = list_empty(&service->timers) ? NEVER : service->next_timer;
	if (!list_empty(&node->busy_peers))
		wake_at = min(wake_at, clock_now() + tick);
	atomic_store_explicit(&service->wake_at, wake_at, memory_order_relaxed);
	return wake_at;
}

void service_linger(struct node *node, uint64_t delay)
{
	atomic_store_explicit(&node->service.linger_until, clock_now() + delay,
			      memory_order_relaxed);
}

static int wait_until(struct service *service, uint64_t deadline, struct epoll_event *events,
		      int most)
{
	uint64_t linger = atomic_load_explicit(&service->linger_until, memory_order_relaxed);
	uint64_t now, delay;
	int count;

	while ((now = clock_now()) < min(linger, deadline)) {
		count = epoll_wait(service->epoll_fd, events, most, 0);
		if (count > 0)
			return count;
	}
	delay = deadline > now ? min(deadline - now, 3600 * SECOND) : 0;
	count = epoll_wait(service->epoll_fd, events, most,
			   deadline == NEVER ? -1 : (int)((delay + MILLISECOND - 1) / MILLISECOND));
	return max(count, 0);
}

/* The start of the kernel's struct sched_attr. */
struct scheduling {
	uint32_t size;
	uint32_t policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime;
	uint64_t deadline;
	uint64_t period;
};

/* Since Linux 6.12, a short slice lets us in ahead of a program that spins on this processor. */
static void ask_for_prompt_wakeups(void)
{
	struct scheduling attr;

	prctl(PR_SET_TIMERSLACK, MICROSECOND);
	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = 100 * MICROSECOND;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

/* This thread takes no robust mutex of libc's, so its list is ours to use. */
static void pledge_life(struct service *service, struct directory *directory)
{
	atomic_store(&directory->life, syscall(SYS_gettid));
	service->robust_head.list.next = &service->robust_entry;
	service->robust_head.futex_offset =
		(char *)&directory->life - (char *)&service->robust_entry;
	service->robust_entry.next = &service->robust_head.list;
	syscall(SYS_set_robust_list, &service->robust_head, sizeof(service->robust_head));
}

static void *serve(void *argument)
{
	struct node *node = argument;
	struct service *service = &node->service;
	struct epoll_event events[64];
	uint32_t polls = 0, skipped = 0;
	uint64_t deadline = 0;
	bool stopping = false;

	prctl(PR_SET_NAME, "anyverbs-soft0");
	ask_for_prompt_wakeups();
	pledge_life(service, node->directory);
	while (!stopping) {
		int count = wait_until(service, deadline, events, ARRAY_SIZE(events));
		uint32_t before = polls;
		bool busy;

		polls = atomic_load_explicit(&node->polls, memory_order_relaxed);
		busy = polls - before >= BUSY_POLLS;
		if (busy && !count && ++skipped % BUSY_TICKS_PER_VISIT) {
			deadline = clock_now() + BUSY_TICK;
			continue;
		}
		biased_borrow(&node->lock);
		deadline = visit(node, events, count, busy ? BUSY_TICK : TICK);
		stopping = service->stopping;
		biased_return(&node->lock);
	}
	return NULL;
}

int service_init(struct node *node)
{
	struct service *service = &node->service;
	int fd;

	list_init(&service->timers);
	service->next_timer = NEVER;
	service->alarm.fd = -1;
	service->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	fd = service->epoll_fd < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fd < 0)
		return fail_system("make the service thread's descriptors");
	return watch_start(node, &service->alarm, fd, alarm_ready);
}

int service_start(struct node *node)
{
	int error = wire_open(node);
	sigset_t all, before;

	if (error)
		return error;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	node->service.running = true;
	errno = pthread_create(&node->service.thread, NULL, serve, node);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!errno)
		return 0;
	node->service.running = false;
	return fail_system("start the service thread");
}

void service_stop(struct node *node)
{
	struct service *service = &node->service;
	struct seat *seat;

	if (!service->running)
		return;
	seat = node_enter(node);
	service->stopping = true;
	eventfd_write(service->alarm.fd, 1);
	node_leave(node, seat);
	pthread_join(service->thread, NULL);
	service->running = false;
}

void service_release(struct node *node)
{
	struct service *service = &node->service;

	watch_close(node, &service->alarm);
	if (service->epoll_fd >= 0)
		close(service->epoll_fd);
	service->epoll_fd = -1;
	service->running = false;
}
