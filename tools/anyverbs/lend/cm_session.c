/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's loop: the borrower's channels, its requests, and the kernel's events for it. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "cm.h"

/*
 * Small buffers leave events in the kernel, which counts them against a listener's backlog, and
 * bound the descriptors in replies that are not read. The kernel doubles this.
 */
#define SEND_BUFFER 8192

static struct relay_channel *channels[LEND_MAX_CHANNELS];
static int borrower, lender;

static void shrink_buffer(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER }, sizeof(int));
}

static void open_channel(void)
{
	struct relay_channel *channel;
	uint32_t number = 0;
	int kernel, ends[2];

	while (number < LEND_MAX_CHANNELS && channels[number])
		number++;
	if (number == LEND_MAX_CHANNELS) {
		lend_refuse(borrower, EMFILE,
			    "this process is at the lender's limit of %d channels",
			    LEND_MAX_CHANNELS);
		return;
	}
	kernel = open(UCMA_NODE, O_RDWR | O_CLOEXEC | O_NONBLOCK);
	if (kernel < 0) {
		lend_refuse(borrower, errno == ENOENT ? ENODEV : errno,
			    "the lender cannot open " UCMA_NODE ": %s%s", strerror(errno),
			    errno == ENOENT ? "; load the module rdma_ucm" : "");
		return;
	}
	channel = malloc(sizeof(*channel));
	if (!channel || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
		lend_refuse(borrower, errno, "the lender cannot make a channel: %s",
			    strerror(errno));
		free(channel);
		close(kernel);
		return;
	}
	*channel = (struct relay_channel){ kernel, ends[0], false, LIST_INIT(channel->ids) };
	channels[number] = channel;
	shrink_buffer(channel->events);
	/* Nothing is read from it, so nothing may pile up in it. */
	shutdown(channel->events, SHUT_RD);
	poller_watch(EPOLL_CTL_ADD, kernel, EPOLLIN, channel);
	lend_answer(borrower, &number, sizeof(number), ends[1]);
	close(ends[1]);
}

static void stop_events(struct relay_channel *channel)
{
	if (channel->events < 0)
		return;
	poller_watch(EPOLL_CTL_DEL, channel->blocked ? channel->events : channel->kernel, 0, NULL);
	close(channel->events);
	channel->events = -1;
}

static void close_channel(uint32_t number)
{
	struct relay_channel *channel = channels[number];
	struct relay_id *id, *following;

	stop_events(channel);
	close(channel->kernel);
	list_for_each_safe(id, following, &channel->ids, node)
		relay_id_forget(id);
	free(channel);
	channels[number] = NULL;
	lend_answer(borrower, NULL, 0, -1);
}

/* Returns false when the borrower has gone. */
static bool take_request(void)
{
	struct lend_cm_request request;
	const size_t head = offsetof(struct lend_cm_request, body);
	ssize_t length = unix_receive(borrower, &request, sizeof(request), NULL, 0, MSG_TRUNC);

	if (length <= 0)
		return length == -EINTR;
	if ((size_t)length > sizeof(request))
		lend_refuse(borrower, EMSGSIZE, "a command is limited to %d bytes",
			    LEND_COMMAND_SIZE);
	else if ((size_t)length < head || (size_t)length != head + request.header.in)
		lend_refuse(borrower, EMSGSIZE, "the request is not as long as it says");
	else if (request.type == LEND_CM_OPEN_CHANNEL && lender < 0)
		lend_refuse(borrower, ECONNRESET, LEND_GONE);
	else if (request.type == LEND_CM_OPEN_CHANNEL)
		open_channel();
	else if (request.channel >= LEND_MAX_CHANNELS || !channels[request.channel])
		lend_refuse(borrower, EBADF, "this process has no such channel");
	else if (request.type == LEND_CM_CLOSE_CHANNEL)
		close_channel(request.channel);
	else if (request.type == LEND_CM_COMMAND)
		relay_command(borrower, channels[request.channel], &request, lender < 0);
	else
		lend_refuse(borrower, EOPNOTSUPP, "the lender knows no request %u", request.type);
	return true;
}

/* Waits either for the kernel to have an event, or for the socket to have room. */
static void set_blocked(struct relay_channel *channel, bool blocked)
{
	if (blocked == channel->blocked)
		return;
	channel->blocked = blocked;
	poller_watch(EPOLL_CTL_DEL, blocked ? channel->kernel : channel->events, 0, NULL);
	poller_watch(EPOLL_CTL_ADD, blocked ? channel->events : channel->kernel,
		     blocked ? EPOLLOUT : EPOLLIN, channel);
}

static void attend(struct relay_channel *channel)
{
	struct pollfd room = { .fd = channel->events, .events = POLLOUT };

	poll(&room, 1, 0);
	if (room.revents & (POLLHUP | POLLERR)) {
		stop_events(channel);
		return;
	}
	set_blocked(channel, !room.revents);
	if (!channel->blocked)
		relay_event(channel);
}

/*
 * To close an id is to disconnect it, and on iWARP to stop its QP. So the worker stays for the ids
 * that carry data. The others go, which frees their ports for the next lender's borrowers.
 */
static void outlive_lender(void)
{
	struct relay_id *id, *following;

	poller_watch(EPOLL_CTL_DEL, lender, 0, NULL);
	close(lender);
	lender = -1;
	for (size_t i = 0; i < LEND_MAX_CHANNELS; i++) {
		if (!channels[i])
			continue;
		list_for_each_safe(id, following, &channels[i]->ids, node)
			if (!id->connected && list_empty(&id->groups))
				relay_id_destroy(id);
		stop_events(channels[i]);
	}
}

void cm_session_run(int connection, int alive)
{
	borrower = connection;
	lender = alive;
	poller_watch(EPOLL_CTL_ADD, borrower, EPOLLIN, &borrower);
	poller_watch(EPOLL_CTL_ADD, lender, EPOLLIN, &lender);
	shrink_buffer(borrower);
	lend_answer(borrower, NULL, 0, -1);
	for (;;) {
		void *ready = poller_wait();

		if (ready == &lender)
			outlive_lender();
		else if (ready != &borrower)
			attend(ready);
		else if (!take_request())
			return;
	}
}
