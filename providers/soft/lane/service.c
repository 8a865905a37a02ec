// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "providers/soft/lane/busy_poll.h"
#include "util/descriptor.h"
#include "util/thread.h"

#define TICK MILLISECOND
#define BUSY_TICKS_PER_ROUND 4

/*
 * Once the program has closed its eventfd, nothing can wake a thread from epoll_wait(). The lane
 * must then be freed without it, so what the thread still uses is on its own stack.
 */
struct service_frame {
	_Atomic enum {
		AWAKE,
		ASLEEP,
		UNWAKEABLE,
	} state;
	struct robust_list_head robust_head;
	struct robust_list robust_entry;
};

void service_wake_by(struct service *service, uint64_t deadline)
{
	uint64_t one = 1;

	if (atomic_load_explicit(&service->wake_at, memory_order_relaxed) <= deadline ||
	    !service->running)
		return;
	atomic_store_explicit(&service->wake_at, 0, memory_order_relaxed);
	/* The raw call is no cancellation point. */
	if (fd_is_ours(service->wakeup.fd))
		syscall(SYS_write, service->wakeup.fd, &one, sizeof(one));
	else
		lane_lose_descriptors(container_of(service, struct lane, service));
}

void service_keep_ticking(struct service *service)
{
	service_wake_by(service, clock_now() + SERVICE_BUSY_TICK * BUSY_TICKS_PER_ROUND);
}

void service_spin_for(struct service *service, uint64_t delay)
{
	atomic_store_explicit(&service->spin_until, clock_now() + delay, memory_order_relaxed);
}

static void wakeup_ready(struct lane *lane, struct watch *watch)
{
	eventfd_t count;

	eventfd_read(watch->fd, &count);
}

void service_run_in_caller(struct lane *lane)
{
	struct epoll_event events[8];
	int saved = errno, cancel_state, count;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	count = epoll_wait(fd_checked(lane->watches.epoll_fd), events, ARRAY_SIZE(events), 0);
	if (count < 0 && errno == EBADF)
		lane_lose_descriptors(lane);
	for (int i = 0; i < count; i++)
		if (events[i].data.u64 != (uint64_t)lane->service.wakeup.fd)
			watches_dispatch(lane, &events[i], 1);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
}

/* Returns when to look again. */
static uint64_t service_round(struct lane *lane, const struct epoll_event *events, int count,
			      uint64_t tick)
{
	struct service *service = &lane->service;
	struct poller *poller;
	uint64_t wake_at;

	atomic_store_explicit(&service->wake_at, 0, memory_order_relaxed);
	if (count == -EBADF)
		lane_lose_descriptors(lane);
	service->one_sided = service->stream_offered = false;
	watches_dispatch(lane, events, count);
	lane->woken |= count > 0;
	list_for_each(poller, &lane->pollers, member)
		if (poller->ops->tick)
			poller->ops->tick(poller);
	timers_run(lane);
	wake_at = lane->first_timer ? lane->first_timer->deadline : NEVER;
	list_for_each(poller, &lane->pollers, member)
		if (poller->ops->tick && poller->busy)
			wake_at = min(wake_at, clock_now() + tick);
	atomic_store_explicit(&service->wake_at, wake_at, memory_order_relaxed);
	return wake_at;
}

static int wait_for_events(int epoll_fd, struct epoll_event *events, int most, int milliseconds)
{
	int count = epoll_wait(fd_checked(epoll_fd), events, most, milliseconds);

	return count < 0 && errno == EBADF ? -EBADF : max(count, 0);
}

/* Returns how many events there are; -EBADF if the set is lost; -ESRCH if @lane may be freed. */
static int service_wait(struct lane *lane, struct service_frame *frame, uint64_t deadline,
			struct epoll_event *events, int most)
{
	uint64_t spin = atomic_load_explicit(&lane->service.spin_until, memory_order_relaxed);
	int epoll_fd = lane->watches.epoll_fd, count;
	uint64_t now, delay;

	while ((now = clock_now()) < min(spin, deadline)) {
		count = wait_for_events(epoll_fd, events, most, 0);
		if (count)
			return count;
	}
	delay = deadline > now ? min(deadline - now, 3600 * SECOND) : 0;
	/* Both exchanges pair with the one in abandon_thread(). */
	if (atomic_exchange(&frame->state, ASLEEP) == UNWAKEABLE)
		return -EBADF;
	count = wait_for_events(epoll_fd, events, most,
				deadline == NEVER ? -1
						  : (int)((delay + MILLISECOND - 1) / MILLISECOND));
	return atomic_exchange(&frame->state, AWAKE) == UNWAKEABLE ? -ESRCH : count;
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
	struct scheduling attr = { 0 };

	prctl(PR_SET_TIMERSLACK, MICROSECOND);
	/* Filters often kill for sched_setattr(), and nothing tells whether this one would. */
	if (prctl(PR_GET_SECCOMP) > 0 || syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) ||
	    attr.policy != SCHED_OTHER)
		return;
	attr.runtime = 100 * MICROSECOND;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

/* In place of libc's list. */
static void register_robust_futex(struct service_frame *frame, _Atomic uint32_t *futex)
{
	atomic_store(futex, syscall(SYS_gettid));
	frame->robust_head.list.next = &frame->robust_entry;
	frame->robust_head.futex_offset = (char *)futex - (char *)&frame->robust_entry;
	frame->robust_entry.next = &frame->robust_head.list;
	syscall(SYS_set_robust_list, &frame->robust_head, sizeof(frame->robust_head));
}

/* Under the lane: does now what the kernel would do at the thread's end. */
static void release_frame(struct service *service)
{
	if (service->robust_futex)
		atomic_store(service->robust_futex, FUTEX_OWNER_DIED);
	service->frame->robust_head.list.next = &service->frame->robust_head.list;
	service->frame = NULL;
}

static void serve(struct lane *lane, struct service_frame *frame)
{
	struct epoll_event events[64];
	uint32_t polls = 0, skipped = 0;
	uint64_t deadline = 0;
	bool stopping = false;

	while (!stopping) {
		int count = service_wait(lane, frame, deadline, events, ARRAY_SIZE(events));
		uint32_t before = polls;
		bool busy, deferred, misplaced, expects_more;

		if (count == -ESRCH)
			return;
		polls = atomic_load_explicit(&lane->polls, memory_order_relaxed);
		busy = polls - before >= SERVICE_BUSY_POLLS;
		if (busy && !count && !lane->service.busy_polling &&
		    ++skipped % BUSY_TICKS_PER_ROUND) {
			deadline = clock_now() + SERVICE_BUSY_TICK;
			continue;
		}
		biased_lock_unbiased(&lane->lock);
		deadline = service_round(lane, events, count, busy ? SERVICE_BUSY_TICK : TICK);
		stopping = lane->service.stopping || lane->lanes->lost;
		if (stopping && lane->service.frame)
			release_frame(&lane->service);
		deferred = lane->deferred || lane->lanes->lost;
		misplaced = !list_empty(&lane->misplaced_sets);
		expects_more = busy_poll_is_due(&lane->service);
		biased_unlock_unbiased(&lane->lock);
		if (deferred)
			lanes_run_deferred(lane->lanes);
		if (misplaced && !stopping)
			lane->lanes->move_misplaced(lane);
		if (expects_more && !stopping && busy_poll(lane, before))
			deadline = 0;
		else
			busy_poll_end(lane);
	}
}

static void *service_main(void *argument)
{
	struct service_frame frame = { .state = AWAKE };
	struct lane *lane = argument;

	prctl(PR_SET_NAME, lane->lanes->thread_name);
	ask_for_prompt_wakeups();
	if (lane->service.robust_futex)
		register_robust_futex(&frame, lane->service.robust_futex);
	lane->service.frame = &frame;
	sem_post(&lane->service.started);
	serve(lane, &frame);
	syscall(SYS_set_robust_list, NULL, sizeof(frame.robust_head));
	return NULL;
}

int service_init(struct lane *lane)
{
	lane->service.wakeup.fd = -1;
	lane->watches.epoll_fd = fd_own(epoll_create1(EPOLL_CLOEXEC));
	if (lane->watches.epoll_fd < 0)
		return -errno;
	return watch_start(lane, &lane->service.wakeup, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
			   wakeup_ready);
}

int service_start(struct lane *lane, _Atomic uint32_t *robust_futex)
{
	struct service *service = &lane->service;
	int error;

	service->robust_futex = robust_futex;
	service->running = true;
	sem_init(&service->started, 0, 0);
	error = thread_start(&service->thread, THREAD_STACK, service_main, lane);
	/* A thread allocates as it starts, and ASan's allocator would stay locked in a fork(). */
	while (!error && NOCANCEL(sem_wait(&service->started)))
		;
	if (error)
		service->running = false;
	errno = error;
	return -error;
}

void service_ask_to_stop(struct lane *lane)
{
	lane->service.stopping = true;
	service_wake_by(&lane->service, 0);
}

/* Under the lane. Returns false if the thread is awake, and so will see that it is to stop. */
static bool abandon_thread(struct service *service)
{
	struct service_frame *frame = service->frame;

	release_frame(service);
	return atomic_exchange(&frame->state, UNWAKEABLE) == ASLEEP;
}

void service_stop(struct lane *lane)
{
	struct service *service = &lane->service;
	bool running, abandoned;

	biased_lock_unbiased(&lane->lock);
	service_ask_to_stop(lane);
	running = service->running;
	abandoned = running && service->frame && !fd_is_ours(service->wakeup.fd) &&
		    abandon_thread(service);
	biased_unlock_unbiased(&lane->lock);
	if (abandoned)
		pthread_detach(service->thread);
	else if (running)
		NOCANCEL(pthread_join(service->thread, NULL));
}

void service_close(struct lane *lane)
{
	lane->service.running = false;
	watch_close(lane, &lane->service.wakeup);
	fd_close(lane->watches.epoll_fd);
	lane->watches.epoll_fd = -1;
}
