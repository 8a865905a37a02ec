/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Event queues of software devices.
 *
 * A reader waits in read() on the eventfd itself, which gives it O_NONBLOCK, EINTR, SA_RESTART and
 * cancellation for free. That read empties the counter, so whoever leaves events behind signals
 * again. A forked child shares the eventfd but not the list, and so leaves both alone.
 *
 * Before that a reader may spin in the provider, and soft0's peers may signal the eventfd too.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libibverbs/call.h"
#include "libibverbs/event_queue.h"
#include "libibverbs/held_signals.h"
#include "util/channel_wake.h"
#include "util/descriptor.h"

/* A peer that is this late with a signal has been stopped or killed in the very act. */
#define PROMISE_TIMEOUT_MS 250

static bool inherited(const struct event_queue *queue)
{
	return queue->generation != fork_generation;
}

/* These two run under the lock, so they bypass libc's cancellation points. */
static void signal_readable(struct event_queue *queue)
{
	const uint64_t one = 1;

	syscall(SYS_write, fd_checked(queue->fd), &one, sizeof(one));
	queue->signals++;
}

static void note_read(struct event_queue *queue, uint64_t count)
{
	queue->signals -= count % PEER_SIGNAL;
	queue->promised -= (int)(count / PEER_SIGNAL);
}

/* A peer's signal that is unknown to the provider stands for an event that it has yet to raise. */
static bool should_be_readable(const struct event_queue *queue)
{
	return queue->ended || !list_empty(&queue->events) || queue->promised < 0;
}

static bool await_promised(const struct event_queue *queue)
{
	struct pollfd channel = { .fd = fd_checked(queue->fd), .events = POLLIN };
	uint64_t start = monotonic_ns(), waited = 0;

	for (; channel.fd >= 0 && waited < PROMISE_TIMEOUT_MS;
	     waited = (monotonic_ns() - start) / 1000000)
		if (NOCANCEL(poll(&channel, 1, (int)(PROMISE_TIMEOUT_MS - waited))) > 0)
			return true;
	return false;
}

static void empty_counter(struct event_queue *queue)
{
	uint64_t count = 0;

	/* A cancelled reader may have emptied the counter unseen: make sure that this returns. */
	signal_readable(queue);
	syscall(SYS_read, fd_checked(queue->fd), &count, sizeof(count));
	note_read(queue, count);
	queue->signals = 0;
	if (!count)
		queue->promised = 0;
}

static void clear_if_stale(struct event_queue *queue)
{
	/* A reader could take the count first, and leave us blocked. It comes here in its turn. */
	if ((!queue->signals && !queue->promised) || queue->readers || should_be_readable(queue))
		return;
	/* A signal that came after its event was taken would make poll() tell of another. */
	do
		empty_counter(queue);
	while (queue->promised > 0 && await_promised(queue));
	if (queue->promised < 0)
		signal_readable(queue);
	else
		queue->promised = 0;
}

static void discard(struct event *event)
{
	list_remove(&event->node);
	if (event->count)
		list_remove(&event->sibling);
	event->repeats = 0;
	if (event->allocated)
		free(event);
}

int event_queue_init(struct event_queue *queue)
{
	queue->fd = fd_own(eventfd(0, EFD_CLOEXEC));
	if (queue->fd < 0)
		return fail_errno("create a descriptor for events");
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->call_ended, NULL);
	list_init(&queue->events);
	list_init(&queue->sources);
	queue->generation = fork_generation;
	return 0;
}

bool event_queue_destroy(struct event_queue *queue)
{
	struct event *event, *following;
	bool idle = true;

	if (!inherited(queue)) {
		pthread_mutex_lock(&queue->lock);
		list_for_each_safe(event, following, &queue->events, node)
			discard(event);
		queue->destroyed = true;
		idle = !queue->readers;
		pthread_mutex_unlock(&queue->lock);
	}
	if (idle)
		fd_close(queue->fd);
	return idle;
}

void event_queue_push(struct event_queue *queue, struct event *event)
{
	if (inherited(queue)) {
		if (event->allocated)
			free(event);
		return;
	}
	pthread_mutex_lock(&queue->lock);
	if (!event->repeats++) {
		list_append(&queue->events, &event->node);
		if (event->count)
			list_append(&event->count->queued, &event->sibling);
	}
	queue->promised += queue->promised_with_next;
	queue->promised_with_next = 0;
	if (queue->calling && !queue->raised)
		__atomic_store_n(&queue->raised, true, __ATOMIC_RELAXED);
	else
		signal_readable(queue);
	pthread_mutex_unlock(&queue->lock);
}

/* Under the lock, after a read() that emptied the counter. Returns -EAGAIN to read again. */
static int take(struct event_queue *queue, struct ibv_async_event *what)
{
	struct event *event = list_first(&queue->events, struct event, node);

	if (!event)
		return queue->ended ? -EIO : -EAGAIN;
	*what = event->what;
	if (event->ops) {
		list_remove(&event->source);
		list_append(queue->sources.next, &event->source);
	}
	if (event->count)
		event->count->delivered++;
	if (--event->repeats) {
		list_remove(&event->node);
		list_append(&queue->events, &event->node);
	} else {
		discard(event);
	}
	return 0;
}

/* Also runs when a reader is cancelled, which may be just after its read() took the count. */
static void stop_reading(void *argument)
{
	struct event_queue *queue = argument;
	bool last;

	pthread_mutex_lock(&queue->lock);
	last = !--queue->readers && queue->destroyed;
	if (should_be_readable(queue))
		signal_readable(queue);
	clear_if_stale(queue);
	pthread_mutex_unlock(&queue->lock);
	if (last)
		fd_close(queue->fd);
}

static bool may_block(const struct event_queue *queue)
{
	int flags = fcntl(fd_checked(queue->fd), F_GETFL);

	return flags >= 0 && !(flags & O_NONBLOCK);
}

/* Under the lock: whether the reader has use for the provider, and no other is there. */
static bool may_call_source(const struct event_queue *queue)
{
	return !queue->calling && !queue->ended && list_empty(&queue->events) &&
	       !list_empty(&queue->sources);
}

/* Under the lock, which it gives up meanwhile. */
static void call_source(struct event_queue *queue, bool spin)
{
	struct event *source = container_of(queue->sources.next, struct event, source);
	void (*op)(struct ibv_cq * cq, const int *raised) =
		spin ? source->ops->spin_for_event : source->ops->collect_events;

	if (!op)
		return;
	queue->calling = source;
	queue->raised = false;
	pthread_mutex_unlock(&queue->lock);
	op(source->what.element.cq, &queue->raised);
	pthread_mutex_lock(&queue->lock);
	queue->calling = NULL;
	pthread_cond_broadcast(&queue->call_ended);
}

/* As take(), but first has the provider raise the event that a peer has signalled. */
static int collect(struct event_queue *queue, struct ibv_async_event *what)
{
	int promised = queue->promised;

	if (promised < 0 && may_call_source(queue))
		call_source(queue, false);
	/* With no event, those were signals that we had given up waiting for. */
	if (promised < 0 && !queue->calling && list_empty(&queue->events))
		queue->promised = min(queue->promised - promised, 0);
	return take(queue, what);
}

/* Returns -EAGAIN if the reader must sleep after all. */
static int spin_for_event(struct event_queue *queue, struct ibv_async_event *what)
{
	sigset_t mask;
	int error;

	CANCELLABLE((pthread_testcancel(), 0));
	pthread_mutex_lock(&queue->lock);
	if (!may_call_source(queue) || !may_block(queue)) {
		pthread_mutex_unlock(&queue->lock);
		return -EAGAIN;
	}
	signals_hold(&mask);
	call_source(queue, true);
	error = collect(queue, what);
	pthread_mutex_unlock(&queue->lock);
	if (error == -EAGAIN && signals_interrupt(&mask))
		error = -EINTR;
	/* Handlers run here, outside the call as they would be in read(). */
	CANCELLABLE(pthread_sigmask(SIG_SETMASK, &mask, NULL));
	return error;
}

static NOINLINE int read_event(struct event_queue *queue, struct ibv_async_event *what)
{
	int error = spin_for_event(queue, what);
	uint64_t count;

	while (error == -EAGAIN) {
		if (CANCELLABLE(read(fd_checked(queue->fd), &count, sizeof(count))) < 0)
			return -errno;
		pthread_mutex_lock(&queue->lock);
		note_read(queue, count);
		error = collect(queue, what);
		pthread_mutex_unlock(&queue->lock);
	}
	return error;
}

int event_queue_pop(struct event_queue *queue, struct ibv_async_event *what)
{
	int error;

	if (inherited(queue))
		return fail(EINVAL, "these events belong to the parent process; open the device "
				    "again after fork()");
	pthread_mutex_lock(&queue->lock);
	queue->readers++;
	pthread_mutex_unlock(&queue->lock);
	pthread_cleanup_push(stop_reading, queue);
	error = read_event(queue, what);
	pthread_cleanup_pop(1);
	return error;
}

void event_queue_add_source(struct event_queue *queue, struct event *event,
			    const struct anyverbs_ops *ops)
{
	if (inherited(queue) || !ops->spin_for_event)
		return;
	pthread_mutex_lock(&queue->lock);
	event->ops = ops;
	list_append(&queue->sources, &event->source);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_remove_source(struct event_queue *queue, struct event *event)
{
	if (inherited(queue))
		return;
	pthread_mutex_lock(&queue->lock);
	if (event->ops)
		list_remove(&event->source);
	event->ops = NULL;
	while (queue->calling == event)
		pthread_cond_wait(&queue->call_ended, &queue->lock);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_promise(struct event_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->promised_with_next++;
	pthread_mutex_unlock(&queue->lock);
}

bool event_queue_is_empty(struct event_queue *queue)
{
	bool empty;

	pthread_mutex_lock(&queue->lock);
	empty = list_empty(&queue->events);
	pthread_mutex_unlock(&queue->lock);
	return empty;
}

void event_queue_drop(struct event_queue *queue, struct event_count *count)
{
	struct event *event, *following;

	if (inherited(queue))
		return;
	pthread_mutex_lock(&queue->lock);
	list_for_each_safe(event, following, &count->queued, sibling)
		discard(event);
	clear_if_stale(queue);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_end(struct event_queue *queue)
{
	if (inherited(queue))
		return;
	pthread_mutex_lock(&queue->lock);
	queue->ended = true;
	signal_readable(queue);
	pthread_mutex_unlock(&queue->lock);
}
