// SPDX-License-Identifier: BSD-2-Clause
#include <sys/epoll.h>

#include "providers/soft/os/peer_file.h"
#include "providers/soft/shm/listener.h"
#include "providers/soft/shm/peer.h"
#include "util/descriptor.h"

#define LISTENER_PAUSE (50 * MILLISECOND)

/* The listener and what it has accepted are the first lane's. */
static struct shm *shm_of(struct lane *lane)
{
	struct link *link;

	for_each_link(link, lane->hca) {
		if (link->ops == &shm_link_ops)
			break;
	}
	return to_shm(link);
}

/* Leaves what @watch has queued until later. The peer is alive, and merely waits. */
static void pause_for_shortage(struct lane *lane, struct watch *watch, int error)
{
	struct shm *shm = shm_of(lane);

	if (!shm->shortage_reported)
		anyverbs_log(ANYVERBS_LOG_WARN, "%s cannot accept a peer for now: %s",
			     hca_name(lane->hca), strerror(-error));
	shm->shortage_reported = true;
	/* Level-triggered, it would keep the service thread spinning. */
	watch_set_events(lane, watch, EPOLLIN | EPOLLET);
	watch_set_events(lane, &shm->listener, 0);
	if (!timer_pending(&shm->resume_listening))
		timer_start(lane, &shm->resume_listening, LISTENER_PAUSE);
}

static void accepted_ready(struct lane *lane, struct watch *socket)
{
	struct hello hello;
	int fd, error = 0;
	ssize_t length;

	if (!watch_need_all(lane, socket))
		return;
	length = hello_peek(fd_checked(socket->fd), &hello, &fd);
	if (length == -EAGAIN)
		return;
	if (length == -EMFILE) {
		error = length;
	} else if (is_hello(&hello, length) && hello.version != LAYOUT_VERSION) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "%s refuses a process whose shared memory has layout version %u, "
			     "where ours has %u; use one release of anyverbs in both",
			     hca_name(lane->hca), hello.version, LAYOUT_VERSION);
		hello_send(socket->fd, (struct hello){ .context_number = lane->hca->number }, -1);
	} else if (is_hello(&hello, length) && length == sizeof(hello) && fd >= 0) {
		error = peer_accept(shm_of(lane), socket, &hello, fd);
	}
	if (fd >= 0)
		peer_file_close(fd);
	if (error) {
		pause_for_shortage(lane, socket, error);
	} else if (socket->fd >= 0) {
		/* Closing with a message unread would reset the connection, and lose our reply. */
		hello_discard(fd_checked(socket->fd));
		watch_close(lane, socket);
	}
}

static struct watch *find_free_watch(struct shm *shm, struct lane *lane)
{
	struct watch *watch;

	for (int i = 0; i < MAX_ACCEPTED; i++)
		if (shm->accepted[i].fd < 0)
			return &shm->accepted[i];
	/* Those who never send a hello must not keep others out. */
	watch = &shm->accepted[shm->next_evicted++ % MAX_ACCEPTED];
	accepted_ready(lane, watch);
	watch_close(lane, watch);
	return watch;
}

void listener_accept(struct shm *shm)
{
	struct lane *lane = hca_first_lane(shm->link.hca);

	for (int i = 0; i < MAX_ACCEPTED; i++)
		if (shm->accepted[i].fd >= 0)
			accepted_ready(lane, &shm->accepted[i]);
	/* Sockets must not take the descriptors that their hellos need. */
	for (int i = 0; i < MAX_ACCEPTED && !timer_pending(&shm->resume_listening); i++) {
		int fd = unix_accept(fd_checked(shm->listener.fd), SOCK_NONBLOCK);
		struct watch *watch;

		if (fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED && fd != -EBADF)
			pause_for_shortage(lane, &shm->listener, fd);
		if (fd < 0)
			return;
		watch = find_free_watch(shm, lane);
		if (!watch_start(lane, watch, fd, accepted_ready))
			accepted_ready(lane, watch);
	}
}

static void listener_ready(struct lane *lane, struct watch *listener)
{
	if (watch_need_all(lane, listener))
		listener_accept(container_of(listener, struct shm, listener));
}

static void resume_listening(struct lane *lane, struct timer *timer)
{
	struct shm *shm = container_of(timer, struct shm, resume_listening);

	if (!timer_need_all(lane, timer))
		return;
	watch_set_events(lane, &shm->listener, EPOLLIN);
	listener_accept(shm);
	shm->shortage_reported = timer_pending(timer);
}

/* Numbers at both ends are left out: QPs 0 and 1 are special, and 0xffffff means multicast. */
int listener_open(struct shm *shm)
{
	struct hca *hca = shm->link.hca;
	uint32_t start = hca_random(hca) % MAX_CONTEXTS;

	timer_init(&shm->resume_listening, resume_listening);
	shm->listener.fd = -1;
	for (int i = 0; i < MAX_ACCEPTED; i++)
		shm->accepted[i].fd = -1;
	for (uint32_t i = 0; i < MAX_CONTEXTS - 2; i++) {
		uint32_t number = 1 + (start + i) % (MAX_CONTEXTS - 2);
		struct unix_address address = unix_address(CONTEXT_SOCKET, number);
		int fd = unix_listen(SOCK_SEQPACKET | SOCK_NONBLOCK, &address);

		if (fd == -EADDRINUSE)
			continue;
		if (fd < 0 || watch_start(hca_first_lane(hca), &shm->listener, fd, listener_ready))
			return hca_fail(hca, "listen on an abstract Unix socket");
		hca->number = number;
		return 0;
	}
	return anyverbs_fail(ENOMEM, "%s is open %d times in this network namespace, its limit",
			     hca_name(hca), MAX_CONTEXTS - 2);
}

void listener_close(struct shm *shm)
{
	struct lane *lane = hca_first_lane(shm->link.hca);

	for (int i = 0; i < MAX_ACCEPTED; i++)
		watch_close(lane, &shm->accepted[i]);
	watch_close(lane, &shm->listener);
	timer_stop(&shm->resume_listening);
}
