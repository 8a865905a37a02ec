/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The link within a host. A listener is an abstract Unix socket. All the connections of one process
 * to one address share one connected socket, whose end tells each side that the other has died,
 * unless FRAME_NO_ROOM came first.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <infiniband/anyverbs.h>

#include "librdmacm/soft/link.h"
#include "librdmacm/loop.h"
#include "librdmacm/soft/unix.h"
#include "util/descriptor.h"
#include "util/unix_socket.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK)

/* Bounds on what another process can take: memory, descriptors, and time of the thread. */
#define MAX_DROPPABLE 1024
#define MAX_IDLE_PEERS 128
#define READ_BUDGET 64

/* How long a listener pauses when the process is out of descriptors. */
#define ACCEPT_BACKOFF_MS 100

struct unix_listener {
	struct watch watch;
	struct timer backoff;
	uint32_t scope;
	struct list peers; /* those that it has accepted */
};

struct queued_frame {
	struct list node;
	struct frame frame;
};

struct unix_peer {
	struct peer peer;
	struct watch
		watch; /* on the active side, its descriptor is -1 while the other has no room */
	struct list send_queue; /* what the socket had no room for */
	size_t queued;
	bool active; /* we connected it, and we close it */

	/* Of the active side. */
	uint16_t space;
	union address destination;
	struct hash_node reusable_node;
	struct timer refused;

	/* Of the passive side. */
	struct list listener_node;
	struct list idle_node;
};

/* By key_of(): the active peers whose listeners are still open. */
static struct hash reusable;

/* The passive peers that have no connection, oldest first. */
static struct list idle = LIST_INIT(idle);
static size_t idle_count;

static uint64_t key_of(uint16_t space, const union address *destination)
{
	return address_to_gid(destination).global.interface_id ^ service_id(space, destination);
}

static void set_idle(struct unix_peer *remote, bool is_idle)
{
	if (is_idle && list_empty(&remote->idle_node)) {
		list_append(&idle, &remote->idle_node);
		idle_count++;
	} else if (!is_idle && !list_empty(&remote->idle_node)) {
		list_remove(&remote->idle_node);
		idle_count--;
	}
}

static struct unix_address listener_address(uint16_t space, const union address *address,
					    bool both_families)
{
	if (both_families)
		return unix_address(UNIX_NAME_PREFIX "%x/any:%u", space, address_port(address));
	return unix_address(UNIX_NAME_PREFIX "%x/%s", space, address_text(address).text);
}

/* False if there was no room. Any other failure means a dead peer, as reading will show. */
static bool try_send(const struct unix_peer *remote, const struct frame *frame)
{
	return send(fd_checked(remote->watch.fd), frame, sizeof(*frame), MSG_NOSIGNAL) >= 0 ||
	       (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM);
}

static void send_frame(struct unix_peer *remote, enum frame_kind kind, const uint8_t *mad,
		       bool droppable)
{
	struct frame frame = { .magic = FRAME_MAGIC, .version = FRAME_VERSION, .kind = kind };
	struct queued_frame *queued;

	if (mad)
		memcpy(frame.mad, mad, sizeof(frame.mad));
	if ((!remote->queued && try_send(remote, &frame)) ||
	    (droppable && remote->queued >= MAX_DROPPABLE))
		return;
	queued = malloc(sizeof(*queued));
	if (!queued)
		return;
	queued->frame = frame;
	list_append(&remote->send_queue, &queued->node);
	if (!remote->queued++)
		loop_rewatch(&remote->watch, EPOLLIN | EPOLLOUT);
}

static void flush_send_queue(struct unix_peer *remote, bool closing)
{
	struct queued_frame *queued, *following;

	if (!remote->queued)
		return;
	list_for_each_safe(queued, following, &remote->send_queue, node) {
		if (!try_send(remote, &queued->frame) && !closing)
			return;
		list_remove(&queued->node);
		remote->queued--;
		free(queued);
	}
	loop_rewatch(&remote->watch, EPOLLIN);
}

static void close_socket(struct unix_peer *remote)
{
	flush_send_queue(remote, true);
	loop_close(&remote->watch);
}

static void unix_peer_close(struct unix_peer *remote, bool incompatible)
{
	handshake_peer_lost(&remote->peer, incompatible);
	close_socket(remote);
	hash_remove(&reusable, &remote->reusable_node);
	timer_cancel(&remote->refused);
	list_remove(&remote->listener_node);
	set_idle(remote, false);
	free(remote);
}

/* False if the frame has freed the peer. */
static bool receive_frame(struct unix_peer *remote, const struct frame *frame, size_t size)
{
	bool framed = size >= offsetof(struct frame, kind) && frame->magic == FRAME_MAGIC;

	if (framed && frame->version != FRAME_VERSION) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "librdmacm: refused a peer that speaks version %u of the local "
			     "protocol; this is version %u",
			     frame->version, FRAME_VERSION);
		send_frame(remote, FRAME_BAD_VERSION, NULL, true);
		unix_peer_close(remote, true);
		return false;
	}
	switch (framed && size == sizeof(*frame) ? frame->kind : 0) {
	case FRAME_MAD:
		handshake_receive(&remote->peer, frame->mad);
		set_idle(remote, !remote->active && list_empty(&remote->peer.connections));
		return true;
	case FRAME_LISTENER_CLOSED:
		hash_remove(&reusable, &remote->reusable_node);
		return true;
	case FRAME_NO_ROOM:
		if (!remote->active)
			break;
		close_socket(remote);
		return true;
	default:
		break;
	}
	unix_peer_close(remote, false);
	return false;
}

/* Returns 1 if more may be waiting, 0 if nothing is, and -ECONNRESET if the peer is freed. */
static int unix_peer_read(struct unix_peer *remote)
{
	for (int i = 0; i < READ_BUDGET; i++) {
		struct frame frame;
		ssize_t size;

		if (remote->watch.fd < 0)
			return 0;
		size = recv(fd_checked(remote->watch.fd), &frame, sizeof(frame), MSG_TRUNC);
		/* A reset is reported once, ahead of what the peer had sent. */
		if (size < 0 && errno == ECONNRESET)
			continue;
		if (size < 0 && errno == EAGAIN)
			return 0;
		if (!receive_frame(remote, &frame, max(size, 0)))
			return -ECONNRESET;
	}
	return 1;
}

static void unix_peer_ready(struct watch *watch)
{
	struct unix_peer *remote = container_of(watch, struct unix_peer, watch);

	flush_send_queue(remote, false);
	unix_peer_read(remote);
}

static void unix_peer_refused(struct timer *timer)
{
	unix_peer_close(container_of(timer, struct unix_peer, refused), false);
}

/* It has no socket yet. */
static struct unix_peer *unix_peer_new(void)
{
	struct unix_peer *remote = calloc(1, sizeof(*remote));

	if (!remote)
		return NULL;
	remote->peer.link = &unix_link;
	remote->watch = (struct watch){ .fd = -1, .ready = unix_peer_ready };
	remote->refused.expired = unix_peer_refused;
	list_init(&remote->peer.connections);
	list_init(&remote->send_queue);
	list_init(&remote->refused.node);
	list_init(&remote->listener_node);
	list_init(&remote->idle_node);
	return remote;
}

/*
 * Closes the oldest idle socket, if there are over @allowed. Its peer may have requests that found
 * the backlog full, or are yet to be sent, and brings those again on a new socket.
 */
static void evict_idle(size_t allowed)
{
	struct unix_peer *oldest = list_first(&idle, struct unix_peer, idle_node);

	if (idle_count <= allowed || unix_peer_read(oldest) < 0 ||
	    !list_empty(&oldest->peer.connections))
		return;
	send_frame(oldest, FRAME_NO_ROOM, NULL, false);
	unix_peer_close(oldest, false);
}

static int accept_peer(struct unix_listener *listener)
{
	struct unix_peer *remote = unix_peer_new();
	int fd = remote ? unix_accept(fd_checked(listener->watch.fd), SOCK_NONBLOCK) : -ENOMEM;
	int error = fd < 0 ? fd : loop_watch(&remote->watch, fd, EPOLLIN);

	if (error) {
		free(remote);
		return error;
	}
	remote->peer.scope = listener->scope;
	evict_idle(MAX_IDLE_PEERS - 1);
	list_append(&listener->peers, &remote->listener_node);
	set_idle(remote, true);
	unix_peer_read(remote);
	return 0;
}

static void unix_listener_ready(struct watch *watch)
{
	struct unix_listener *listener = container_of(watch, struct unix_listener, watch);
	int error = accept_peer(listener);

	if (!error || error == -EAGAIN || error == -ECONNABORTED)
		return;
	anyverbs_log(ANYVERBS_LOG_WARN, "librdmacm: a connection request has to wait: %s",
		     strerror(-error));
	evict_idle(0);
	loop_rewatch(watch, 0);
	timer_set(&listener->backoff, ACCEPT_BACKOFF_MS);
}

static void unix_listener_resume(struct timer *timer)
{
	loop_rewatch(&container_of(timer, struct unix_listener, backoff)->watch, EPOLLIN);
}

static int unix_link_listen(struct soft_port *port, const struct service *service, void **result)
{
	bool both = address_is_wildcard(&service->address) && !service->afonly;
	struct unix_address name = listener_address(service->space, &service->address, both);
	struct unix_listener *listener = malloc(sizeof(*listener));
	int fd, error;

	if (!listener)
		return -ENOMEM;
	fd = unix_listen(SOCKET_TYPE, &name);
	*listener = (struct unix_listener){
		.watch.ready = unix_listener_ready,
		.scope = address_scope(&service->address),
		.peers = LIST_INIT(listener->peers),
		.backoff = { .node = LIST_INIT(listener->backoff.node),
			     .expired = unix_listener_resume },
	};
	error = fd < 0 ? fd : loop_watch(&listener->watch, fd, EPOLLIN);
	if (error)
		free(listener);
	else
		*result = listener;
	return error;
}

/* The peers are told before the name is free, and so before anybody else can listen there. */
static void unix_link_unlisten(void *argument)
{
	struct unix_listener *listener = argument;
	struct unix_peer *remote;

	while ((remote = list_first(&listener->peers, struct unix_peer, listener_node))) {
		list_remove(&remote->listener_node);
		send_frame(remote, FRAME_LISTENER_CLOSED, NULL, false);
	}
	timer_cancel(&listener->backoff);
	loop_close(&listener->watch);
	free(listener);
}

static struct unix_peer *find_reusable(uint16_t space, const union address *destination)
{
	uint64_t key = key_of(space, destination);
	struct unix_peer *remote;
	int more = 1;

	hash_for_each(
		remote, &reusable, key,
		reusable_node) if (service_id(remote->space, &remote->destination) ==
					   service_id(space, destination) &&
				   address_same_host(&remote->destination, destination)) break;
	/* FRAME_LISTENER_CLOSED, or the end of the socket, may lie unread. */
	for (int i = 0; remote && more > 0 && i < 16; i++)
		more = unix_peer_read(remote);
	return remote && more >= 0 && remote->reusable_node.link ? remote : NULL;
}

/* A listener is on the address itself, on its family's wildcard, or on that of both families. */
static int connect_to_listener(uint16_t space, const union address *destination)
{
	union address wildcard = address_from(NULL);
	int fd = -ECONNREFUSED;

	wildcard.any.sa_family = destination->any.sa_family;
	address_set_port(&wildcard, address_port(destination));
	for (int i = 0; i < 3 && fd == -ECONNREFUSED; i++) {
		struct unix_address name =
			listener_address(space, i ? &wildcard : destination, i == 2);

		fd = unix_connect(SOCKET_TYPE, &name);
	}
	return fd;
}

/* Unless it has a socket. If the listener has no room for one, it is left without. */
static int unix_peer_connect(struct unix_peer *remote)
{
	int fd;

	if (remote->watch.fd >= 0)
		return 0;
	fd = connect_to_listener(remote->space, &remote->destination);
	if (fd < 0)
		return fd == -EAGAIN ? 0 : fd;
	return loop_watch(&remote->watch, fd, EPOLLIN);
}

static int unix_link_connect(struct soft_port *port, const struct service *source,
			     const union address *destination, struct peer **peer)
{
	struct unix_peer *remote = find_reusable(source->space, destination);
	int error;

	if (!remote) {
		remote = unix_peer_new();
		if (!remote)
			return -ENOMEM;
		remote->active = true;
		remote->space = source->space;
		remote->destination = *destination;
		hash_add(&reusable, &remote->reusable_node, key_of(source->space, destination));
	}
	error = unix_peer_connect(remote);
	if (!error)
		*peer = &remote->peer;
	else if (list_empty(&remote->peer.connections))
		unix_peer_close(remote, false);
	return error;
}

/* With no socket to be had, the MAD is lost. Only a listener that has gone ends the peer. */
static void unix_link_send(struct peer *peer, const uint8_t mad[MAD_SIZE], bool droppable)
{
	struct unix_peer *remote = container_of(peer, struct unix_peer, peer);

	if (remote->active && unix_peer_connect(remote) == -ECONNREFUSED) {
		hash_remove(&reusable, &remote->reusable_node);
		timer_set(&remote->refused, 0);
	}
	if (remote->watch.fd >= 0)
		send_frame(remote, FRAME_MAD, mad, droppable);
}

/* Only the side that makes requests knows that none is on its way. */
static void unix_link_release(struct peer *peer)
{
	struct unix_peer *remote = container_of(peer, struct unix_peer, peer);

	if (remote->active)
		unix_peer_close(remote, false);
	else
		set_idle(remote, true);
}

static void unix_link_after_fork(void)
{
	reusable = (struct hash){ 0 };
	list_remove(&idle);
	idle_count = 0;
}

const struct link_ops unix_link = {
	.listen = unix_link_listen,
	.unlisten = unix_link_unlisten,
	.connect = unix_link_connect,
	.send = unix_link_send,
	.release = unix_link_release,
	.after_fork = unix_link_after_fork,
};
