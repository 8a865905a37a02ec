/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Event queues of software devices.
 *
 * A reader waits in read() on the eventfd itself, which gives it O_NONBLOCK, EINTR, SA_RESTART and
 * cancellation for free. That read empties the counter, so whoever leaves events behind signals
 * again. A forked child shares the eventfd but not the list, and so leaves both alone.
 */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libibverbs/call.h"
#include "libibverbs/event_queue.h"

static bool inherited(const struct event_queue *queue)
{
	return queue->generation != fork_generation;
}

/* These two run under the lock, so they bypass libc's cancellation points. */
static void signal_readable(struct event_queue *queue)
{
	const uint64_t one = 1;

	syscall(SYS_write, queue->fd, &one, sizeof(one));
	queue->signals++;
}

static void clear_if_stale(struct event_queue *queue)
{
	uint64_t count;

	/* A reader could take the count first, and leave us blocked. It comes here in its turn. */
	if (!queue->signals || queue->readers || queue->ended || !list_empty(&queue->events))
		return;
	/* A cancelled reader may have emptied the counter unseen: make sure that this returns. */
	signal_readable(queue);
	syscall(SYS_read, queue->fd, &count, sizeof(count));
	queue->signals = 0;
}

static void discard(struct event *event)
{
	list_remove(&event->node);
	event->repeats = 0;
	if (event->allocated)
		free(event);
}

int event_queue_init(struct event_queue *queue)
{
	queue->fd = eventfd(0, EFD_CLOEXEC);
	if (queue->fd < 0)
		return fail_errno("create a descriptor for events");
	pthread_mutex_init(&queue->lock, NULL);
	list_init(&queue->events);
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
		close(queue->fd);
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
	if (!event->repeats++)
		list_append(&queue->events, &event->node);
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

/* Also runs when a reader is cancelled. */
static void stop_reading(void *argument)
{
	struct event_queue *queue = argument;
	bool last;

	pthread_mutex_lock(&queue->lock);
	last = !--queue->readers && queue->destroyed;
	clear_if_stale(queue);
	pthread_mutex_unlock(&queue->lock);
	if (last)
		close(queue->fd);
}

static NOINLINE int read_event(struct event_queue *queue, struct ibv_async_event *what)
{
	uint64_t count;
	int error;

	do {
		if (read(queue->fd, &count, sizeof(count)) < 0)
			return -errno;
		pthread_mutex_lock(&queue->lock);
		queue->signals -= count;
		error = take(queue, what);
		if (queue->ended || !list_empty(&queue->events))
			signal_readable(queue);
		pthread_mutex_unlock(&queue->lock);
	} while (error == -EAGAIN);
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

void event_queue_drop(struct event_queue *queue, const struct event_count *count)
{
	struct event *event, *following;

	if (inherited(queue))
		return;
	pthread_mutex_lock(&queue->lock);
	list_for_each_safe(event, following, &queue->events, node)
		if (event->count == count)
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
