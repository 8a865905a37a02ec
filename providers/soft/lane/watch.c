// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/epoll.h>

#include "providers/soft/lane/lane.h"
#include "util/descriptor.h"

static bool make_room_for(struct watch_table *table, int fd)
{
	int capacity = round_up_pow2(fd + 1);
	struct watch **by_fd;

	if (fd < table->capacity)
		return true;
	by_fd = realloc(table->by_fd, capacity * sizeof(*by_fd));
	if (!by_fd)
		return false;
	memset(by_fd + table->capacity, 0, (capacity - table->capacity) * sizeof(*by_fd));
	table->by_fd = by_fd;
	table->capacity = capacity;
	return true;
}

static int change_set(struct lane *lane, int operation, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = fd };

	return epoll_ctl(fd_checked(lane->watches.epoll_fd), operation, fd_checked(fd), &event);
}

int watch_start(struct lane *lane, struct watch *watch, int fd,
		void (*ready)(struct lane *, struct watch *))
{
	fd = fd_own(fd);
	if (fd < 0 || !make_room_for(&lane->watches, fd) ||
	    change_set(lane, EPOLL_CTL_ADD, fd, EPOLLIN)) {
		fd_close(fd);
		return -errno;
	}
	*watch = (struct watch){ .fd = fd, .deferred = LIST_INIT(watch->deferred), .ready = ready };
	lane->watches.by_fd[fd] = watch;
	return 0;
}

void watch_set_events(struct lane *lane, const struct watch *watch, uint32_t events)
{
	if (watch->fd >= 0)
		change_set(lane, EPOLL_CTL_MOD, watch->fd, events);
}

int watch_detach(struct lane *lane, struct watch *watch)
{
	int fd = fd_checked(watch->fd);

	/* A child's epoll descriptor is its parent's set. */
	if (!lane->lanes->inherited)
		change_set(lane, EPOLL_CTL_DEL, fd, 0);
	list_remove(&watch->deferred);
	lane->watches.by_fd[watch->fd] = NULL;
	fd_disown(watch->fd);
	watch->fd = -1;
	if (fd < 0)
		lane_lose_descriptors(lane);
	return fd;
}

void watch_close(struct lane *lane, struct watch *watch)
{
	int fd = watch->fd < 0 ? -1 : watch_detach(lane, watch);

	if (fd >= 0)
		close_nocancel(fd);
}

bool watch_need_all(struct lane *lane, struct watch *watch)
{
	list_remove(&watch->deferred);
	if (lane_need_all(lane))
		return true;
	list_append(&lane->watches.deferred, &watch->deferred);
	return false;
}

/* A file that is still open elsewhere stays in the set, and without its number for good. */
static void watch_run(struct lane *lane, struct watch *watch)
{
	if (fd_is_ours(watch->fd))
		watch->ready(lane, watch);
	else
		lane_lose_descriptors(lane);
}

void watches_dispatch(struct lane *lane, const struct epoll_event *events, int count)
{
	const struct watch_table *table = &lane->watches;

	for (int i = 0; i < count; i++)
		if (events[i].data.u64 < (uint64_t)table->capacity &&
		    table->by_fd[events[i].data.u64])
			watch_run(lane, table->by_fd[events[i].data.u64]);
}

void watches_run_deferred(struct lane *lane)
{
	struct watch *watch;

	while ((watch = list_first(&lane->watches.deferred, struct watch, deferred))) {
		list_remove(&watch->deferred);
		watch_run(lane, watch);
	}
}
