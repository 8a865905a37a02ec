/* SPDX-License-Identifier: BSD-2-Clause */
/* Event channels: the events of all back ends, behind one descriptor. */
#include <fcntl.h>
#include <sys/eventfd.h>

#include "librdmacm/cm.h"
#include "util/descriptor.h"

/* So many destroyed channels stay readable: see wait_on_destroyed(). */
#define KEPT_CHANNELS 16
#define SECONDS_ON_DESTROYED 1

static void channel_free(struct cm_channel *channel)
{
	static struct cm_channel *kept[KEPT_CHANNELS];
	static unsigned int next;
	const struct cm_backend *backend;

	for_each_backend(backend, channel->backends)
		if (backend->close_channel)
			backend->close_channel(channel);
	if (!channel->owner)
		fd_close(channel->public.fd);
	sem_destroy(&channel->wake);
	free(__atomic_exchange_n(
		&kept[__atomic_fetch_add(&next, 1, __ATOMIC_RELAXED) % KEPT_CHANNELS], channel,
		__ATOMIC_ACQ_REL));
}

/* One back end that fails leaves the others of use, unless the trouble is ours and will pass. */
static int open_backends(struct cm_channel *channel)
{
	unsigned int usable = channel->with_devices;
	const struct cm_backend *backend;
	int fd;

	for_each_backend(backend, CM_ALL_BACKENDS) {
		bool has_devices = channel->with_devices & cm_backend_bit(backend);
		int error = backend->open_channel(channel, has_devices);

		if (!error) {
			cm_lock();
			channel->backends |= cm_backend_bit(backend);
			cm_unlock();
		} else if (has_devices) {
			usable &= ~cm_backend_bit(backend);
			if (!usable || error == -EMFILE || error == -ENFILE || error == -ENOMEM)
				return error;
		}
	}
	if (channel->owner)
		return 0;
	fd = fd_own(eventfd(0, EFD_CLOEXEC));
	if (fd < 0)
		return cm_fail_action(fd, "create the channel's descriptor");
	cm_lock();
	channel->public.fd = fd;
	cm_unlock();
	return 0;
}

int cm_channel_create(struct cm_channel **result)
{
	struct cm_channel *channel;
	unsigned int with_devices;
	int error = cm_devices_present(&with_devices);

	if (error)
		return error;
	channel = malloc(sizeof(*channel));
	if (!channel)
		return cm_fail_action(-ENOMEM, "allocate a channel");
	*channel = (struct cm_channel){
		.public.fd = -1,
		.queue = LIST_INIT(channel->queue),
		.with_devices = with_devices,
		.users = 1,
		.generation = cm_generation,
	};
	sem_init(&channel->wake, 0, 0);
	error = open_backends(channel);
	if (error)
		channel_free(channel);
	else
		*result = channel;
	return error;
}

int cm_channel_check(const struct cm_channel *channel)
{
	if (channel->generation == cm_generation)
		return 0;
	return cm_fail(EACCES,
		       "this channel belongs to the parent process; create another after fork()");
}

void cm_channel_release(struct cm_channel *channel)
{
	bool last;

	cm_lock();
	last = !--channel->users;
	cm_unlock();
	if (last)
		channel_free(channel);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct cm_channel *channel = NULL;

	cm_enter(__func__);
	return cm_result(cm_channel_create(&channel)) ? NULL : &channel->public;
}

/* A thread that waits on the channel goes on waiting, as it would on a closed descriptor. */
void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	if (channel)
		cm_channel_release(to_channel(channel));
}

struct cm_event *cm_event_new(struct cm_id *id, enum rdma_cm_event_type type, int status)
{
	struct cm_event *event = calloc(1, sizeof(*event));

	if (event) {
		event->owner = id;
		event->public.id = &id->public;
		event->public.event = type;
		event->public.status = status;
	}
	return event;
}

static bool has_event(const struct cm_channel *channel)
{
	const struct cm_backend *backend;

	if (!list_empty(&channel->queue))
		return true;
	for_each_backend(backend, channel->backends)
		if (backend->has_event && backend->has_event(channel))
			return true;
	return false;
}

int cm_channel_update(struct cm_channel *channel)
{
	eventfd_t posted;
	bool readable;
	int fd;

	/* A child shares the descriptor with its parent, but not the queue. */
	if (channel->generation != cm_generation)
		return 0;
	if (channel->owner)
		return channel->owner->set_readable(channel, !list_empty(&channel->queue));
	readable = has_event(channel);
	/* One thread wakes, and comes here again when it has taken its event. */
	sem_trywait(&channel->wake);
	if (readable)
		sem_post(&channel->wake);
	if (readable == channel->readable)
		return 0;
	fd = fd_checked(channel->public.fd);
	if (readable ? eventfd_write(fd, 1) : eventfd_read(fd, &posted))
		return -errno;
	channel->readable = readable;
	return 0;
}

static struct cm_channel *channel_of(const struct cm_event *event)
{
	return to_channel(event->owner->public.channel);
}

static void event_enqueue(struct cm_event *event)
{
	list_append(&channel_of(event)->queue, &event->node);
	list_append(&event->owner->queued, &event->owner_node);
}

static void event_dequeue(struct cm_event *event)
{
	list_remove(&event->node);
	list_remove(&event->owner_node);
}

void cm_event_post(struct cm_event *event)
{
	event_enqueue(event);
	cm_channel_update(channel_of(event));
}

int cm_event_post_or_free(struct cm_event *event)
{
	int error;

	event_enqueue(event);
	error = cm_channel_update(channel_of(event));
	if (error) {
		event_dequeue(event);
		free(event);
	}
	return error;
}

int cm_event_raise(struct cm_id *id, enum rdma_cm_event_type type, int status, const char *cause)
{
	struct cm_event *event = cm_event_new(id, type, status);
	int error;

	if (!event)
		return -ENOMEM;
	event->cause = cause;
	cm_lock();
	error = cm_event_post_or_free(event);
	cm_unlock();
	return error;
}

/* The id that a connection request brings with it, or NULL for any other event. */
static struct cm_id *request_id(const struct cm_event *event)
{
	return event->public.listen_id ? to_id(event->public.id) : NULL;
}

static void event_discard(struct cm_event *event)
{
	if (request_id(event))
		cm_id_destroy(request_id(event));
	free(event);
}

void cm_channel_purge(struct cm_id *id, const struct cm_group *group)
{
	struct cm_channel *channel = to_channel(id->public.channel);
	struct list purged = LIST_INIT(purged);
	struct cm_event *event, *following;

	cm_lock();
	list_for_each_safe(event, following, &id->queued, owner_node) {
		if (!group || event->group == group) {
			event_dequeue(event);
			list_append(&purged, &event->node);
		}
	}
	cm_channel_update(channel);
	cm_unlock();
	list_for_each_safe(event, following, &purged, node)
		event_discard(event);
}

/* Under the lock: queues what one back end of @backends has, or gives -EAGAIN. */
static int fetch_event(struct cm_channel *channel, unsigned int backends)
{
	const struct cm_backend *backend;
	struct cm_event *event = NULL;
	int error = -EAGAIN;

	for_each_backend(backend, backends)
		if (error == -EAGAIN && backend->fetch_event)
			error = backend->fetch_event(channel, &event);
	if (event)
		event_enqueue(event);
	return error;
}

/* The caller holds the old channel, so this is not its last user. */
static int move_id(struct cm_id *id, struct cm_channel *channel)
{
	const struct cm_backend *backend;

	for_each_backend(backend, id->backends) {
		int error = backend->migrate_id ? backend->migrate_id(id, channel) : 0;

		if (error)
			return error;
	}
	to_channel(id->public.channel)->users--;
	channel->users++;
	id->public.channel = &channel->public;
	return 0;
}

int cm_channel_move_id(struct cm_channel *channel, struct cm_id *id)
{
	struct cm_channel *old = to_channel(id->public.channel);
	struct cm_event *event;
	int error;

	if (old == channel)
		return 0;
	cm_lock();
	old->users++;
	/* The kernel would move a waiting request, but leave its new id on the old channel. */
	if (id->state == ID_LISTENING)
		while (!fetch_event(old, id->backends))
			;
	error = move_id(id, channel);
	list_for_each(event, &id->queued, owner_node) {
		if (error || (request_id(event) && move_id(request_id(event), channel)))
			continue;
		list_remove(&event->node);
		list_append(&channel->queue, &event->node);
	}
	cm_channel_update(old);
	cm_channel_update(channel);
	cm_unlock();
	cm_channel_release(old);
	return error;
}

/* Under the lock: gives -EAGAIN if the program does not want to wait. */
static int check_blocking(const struct cm_channel *channel)
{
	int flags = fcntl(fd_checked(channel->public.fd), F_GETFL);

	if (flags < 0)
		return -errno;
	return flags & O_NONBLOCK ? -EAGAIN : 0;
}

/*
 * The kernel resumes a wait for an event after a handler with SA_RESTART, and after no other. It
 * does the same for a semaphore, and never resumes poll().
 */
static int wait_on_semaphore(struct cm_channel *channel)
{
	int error = fetch_event(channel, channel->backends);

	if (error != -EAGAIN)
		return error;
	error = check_blocking(channel);
	if (error)
		return error;
	cm_channel_update(channel);
	cm_unlock();
	error = sem_wait(&channel->wake) ? -errno : 0;
	cm_lock();
	return error;
}

static int wait_in_owner(struct cm_channel *channel)
{
	struct cm_event *event = NULL;
	int error = channel->owner->wait_event(channel, &event);

	/* Its id may have migrated meanwhile. */
	if (event && channel_of(event) != channel)
		cm_event_post(event);
	else if (event)
		event_enqueue(event);
	/* fetch_event() sets O_NONBLOCK for a moment. */
	return error == -EAGAIN ? check_blocking(channel) : error;
}

/* Both kinds of wait let go of the lock, and a thread that is cancelled there has to do no more. */
static void stop_waiting(void *channel)
{
	cm_channel_release(channel);
}

/* Under the lock: returns with an event in the queue, or fails. */
static NOINLINE int fill_queue(struct cm_channel *channel)
{
	int error;

	pthread_cleanup_push(stop_waiting, channel);
	do
		error = channel->owner ? wait_in_owner(channel) : wait_on_semaphore(channel);
	while (!error && list_empty(&channel->queue));
	pthread_cleanup_pop(0);
	return error;
}

/* *@taken stays NULL if the event that came was not wanted. */
static int take_event(struct cm_channel *channel, struct cm_event **taken)
{
	struct cm_event *event;
	int error;

	cm_lock();
	error = list_empty(&channel->queue) ? fill_queue(channel) : 0;
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an event is unlinked before it is freed. */
	event = list_first(&channel->queue, struct cm_event, node);
	if (event)
		event_dequeue(event);
	if (event && !event->owner->closing && !(event->group && event->group->closing)) {
		cm_event_hand_out(event);
		if (request_id(event) && request_id(event)->backend->request_dequeued)
			request_id(event)->backend->request_dequeued(event->owner);
		*taken = event;
	}
	cm_channel_update(channel);
	cm_unlock();
	if (!event)
		return error;
	if (!*taken)
		event_discard(event);
	return 0;
}

/*
 * Many programs destroy the channel and exit while a thread of theirs still loops on it. The kernel
 * takes long enough over that for the thread to be waiting again, and we may not.
 */
static int wait_on_destroyed(void)
{
	sleep(SECONDS_ON_DESTROYED);
	return -ESHUTDOWN;
}

int cm_channel_get_event(struct cm_channel *channel, struct cm_event **event)
{
	bool destroyed;
	int error = 0;

	*event = NULL;
	cm_lock();
	destroyed = !channel->users;
	channel->users += !destroyed;
	cm_unlock();
	if (destroyed)
		return wait_on_destroyed();
	while (!*event && !error)
		error = take_event(channel, event);
	cm_channel_release(channel);
	return error;
}
