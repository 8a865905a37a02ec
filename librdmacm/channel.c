/* SPDX-License-Identifier: BSD-2-Clause */
/* Event channels: the events of both back ends, behind one descriptor. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "librdmacm/cm.h"

static void channel_free(struct cm_channel *channel)
{
	int error = errno;

	if (channel->public.fd >= 0 && channel->public.fd != channel->bell)
		close(channel->public.fd);
	if (channel->kernel >= 0)
		close(channel->kernel);
	if (channel->bell >= 0)
		close(channel->bell);
	free(channel);
	errno = error;
}

static int open_descriptors(struct cm_channel *channel)
{
	struct epoll_event readable = { .events = EPOLLIN };

	channel->bell = eventfd(0, EFD_CLOEXEC);
	if (channel->bell < 0)
		return -1;
	if (channel->kernel < 0) {
		channel->public.fd = channel->bell;
		return 0;
	}
	channel->public.fd = epoll_create1(EPOLL_CLOEXEC);
	return channel->public.fd < 0 ||
	       epoll_ctl(channel->public.fd, EPOLL_CTL_ADD, channel->bell, &readable) ||
	       epoll_ctl(channel->public.fd, EPOLL_CTL_ADD, channel->kernel, &readable);
}

static int open_kernel(struct cm_channel *channel, bool has_devices)
{
	int fd = kernel_open_channel();

	if (fd >= 0) {
		channel->kernel = fd;
		return 0;
	}
	if (!has_devices)
		return 0;
	cm_fail(fd == -ENOENT ? ENODEV : -fd, "cannot open /dev/infiniband/rdma_cm: %s%s",
		strerror(-fd), fd == -ENOENT ? "; load the module rdma_ucm" : "");
	/* The software device is still of use, unless the trouble is ours and will pass. */
	return channel->software && fd != -EMFILE && fd != -ENFILE && fd != -ENOMEM ? 0 : -1;
}

struct cm_channel *cm_channel_create(void)
{
	struct cm_channel *channel;
	bool software, kernel;

	if (cm_devices_present(&software, &kernel))
		return NULL;
	channel = malloc(sizeof(*channel));
	if (!channel) {
		cm_refused(-ENOMEM, "allocate a channel");
		return NULL;
	}
	*channel = (struct cm_channel){
		.public.fd = -1,
		.queue = LIST_INIT(channel->queue),
		.bell = -1,
		.kernel = -1,
		.software = software,
		.users = 1,
		.generation = cm_generation,
	};
	if (!open_kernel(channel, kernel)) {
		if (!open_descriptors(channel))
			return channel;
		cm_refused(-errno, "create the channel's descriptor");
	}
	channel_free(channel);
	return NULL;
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
	cm_enter(__func__);
	return (struct rdma_event_channel *)cm_channel_create();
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

static void enqueue(struct cm_channel *channel, struct cm_event *event)
{
	list_append(&channel->queue, &event->node);
	eventfd_write(channel->bell, 1);
}

static void dequeue(struct cm_channel *channel, struct cm_event *event)
{
	eventfd_t rings;

	list_remove(&event->node);
	/* A child shares the bell with its parent, but not the queue. */
	if (list_empty(&channel->queue) && channel->generation == cm_generation)
		eventfd_read(channel->bell, &rings);
}

void cm_event_post(struct cm_event *event)
{
	enqueue(to_channel(event->owner->public.channel), event);
}

int cm_event_raise(struct cm_id *id, enum rdma_cm_event_type type, int status, const char *cause)
{
	struct cm_event *event = cm_event_new(id, type, status);

	if (!event)
		return -ENOMEM;
	event->cause = cause;
	cm_lock();
	cm_event_post(event);
	cm_unlock();
	return 0;
}

/* The id that a connection request brings with it, or NULL for any other event. */
static struct cm_id *newborn(const struct cm_event *event)
{
	return event->public.listen_id ? to_id(event->public.id) : NULL;
}

static void discard(struct cm_event *event)
{
	if (newborn(event))
		cm_id_destroy(newborn(event));
	free(event);
}

void cm_channel_purge(struct cm_id *id, const struct cm_group *group)
{
	struct cm_channel *channel = to_channel(id->public.channel);
	struct list purged = LIST_INIT(purged);
	struct cm_event *event, *following;

	cm_lock();
	list_for_each_safe(event, following, &channel->queue, node) {
		if (event->owner == id && (!group || event->group == group)) {
			dequeue(channel, event);
			list_append(&purged, &event->node);
		}
	}
	cm_unlock();
	list_for_each_safe(event, following, &purged, node)
		discard(event);
}

/* The caller holds the old channel, so this is not its last user. */
static int move_id(struct cm_id *id, struct cm_channel *channel)
{
	int error = id_uses(id, &kernel_backend) ? kernel_migrate(id, channel) : 0;

	if (error)
		return error;
	to_channel(id->public.channel)->users--;
	channel->users++;
	id->public.channel = &channel->public;
	return 0;
}

int cm_channel_adopt(struct cm_channel *channel, struct cm_id *id)
{
	struct cm_channel *old = to_channel(id->public.channel);
	struct cm_event *event, *following;
	int error;

	if (old == channel)
		return 0;
	cm_lock();
	old->users++;
	/* The kernel would move a waiting request, but leave its new id on the old channel. */
	if (id->stage == STAGE_LISTENING && id_uses(id, &kernel_backend))
		while (!kernel_fetch(old))
			;
	error = move_id(id, channel);
	list_for_each_safe(event, following, &old->queue, node) {
		if (error || event->owner != id ||
		    (newborn(event) && move_id(newborn(event), channel)))
			continue;
		dequeue(old, event);
		enqueue(channel, event);
	}
	cm_unlock();
	cm_channel_release(old);
	return error;
}

/* Gives -EAGAIN if no event waits. *@taken stays NULL if the one that did was not wanted. */
static int take_now(struct cm_channel *channel, struct cm_event **taken)
{
	struct cm_event *event;
	int error = -EAGAIN;

	cm_lock();
	if (list_empty(&channel->queue) && channel->kernel >= 0)
		error = kernel_fetch(channel);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an event is unlinked before it is freed. */
	event = list_first(&channel->queue, struct cm_event, node);
	if (!event) {
		cm_unlock();
		return error;
	}
	dequeue(channel, event);
	if (!event->owner->tally.closing && !(event->group && event->group->tally.closing)) {
		event->owner->tally.unacknowledged++;
		if (event->group)
			event->group->tally.unacknowledged++;
		if (newborn(event) && newborn(event)->backend == &soft_backend)
			soft_request_taken(event->owner);
		*taken = event;
	}
	cm_unlock();
	if (!*taken)
		discard(event);
	return 0;
}

/*
 * The kernel resumes a wait for an event after a handler that has SA_RESTART, but never resumes
 * poll(). Nothing tells us which signal came, so resume if each one that could have asks for it.
 */
static bool handlers_restart(void)
{
	bool any = false;
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	for (int number = 1; number < NSIG; number++) {
		bool fault = number == SIGSEGV || number == SIGBUS || number == SIGILL ||
			     number == SIGFPE || number == SIGABRT || number == SIGTRAP;
		struct sigaction action;

		if (fault || sigismember(&blocked, number) || sigaction(number, NULL, &action) ||
		    action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
			continue;
		if (!(action.sa_flags & SA_RESTART))
			return false;
		any = true;
	}
	return any;
}

static void stop_waiting(void *channel)
{
	cm_channel_release(channel);
}

/* A thread that is cancelled here lets go of the channel. */
static NOINLINE int sleep_on(struct cm_channel *channel)
{
	struct pollfd wanted = { .fd = channel->public.fd, .events = POLLIN };
	int error;

	pthread_cleanup_push(stop_waiting, channel);
	error = poll(&wanted, 1, -1) < 0 ? -errno : 0;
	pthread_cleanup_pop(0);
	return error;
}

static int await_readable(struct cm_channel *channel)
{
	int flags = fcntl(channel->public.fd, F_GETFL), error;

	if (flags < 0)
		return -errno;
	if (flags & O_NONBLOCK)
		return -EAGAIN;
	error = sleep_on(channel);
	return error == -EINTR && handlers_restart() ? 0 : error;
}

struct cm_event *cm_channel_take(struct cm_channel *channel)
{
	struct cm_event *event = NULL;
	int error = 0;

	cm_lock();
	channel->users++;
	cm_unlock();
	while (!event && !error) {
		error = take_now(channel, &event);
		if (error == -EAGAIN)
			error = await_readable(channel);
	}
	cm_channel_release(channel);
	if (error)
		errno = -error;
	return event;
}
