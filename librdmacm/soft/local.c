/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The local carrier. A listener has a door: a named socket. All the connections of one process to
 * one address share a link through that door, whose end tells each side that the other has died.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include <infiniband/anyverbs.h>

#include "librdmacm/soft/carrier.h"
#include "librdmacm/soft/local.h"
#include "librdmacm/soft/loop.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

/* Bounds on what a stranger can take: memory, descriptors, and turns of the thread. */
#define MOST_EXPENDABLE 1024
#define MOST_IDLE_LINKS 128
#define FRAMES_PER_TURN 64

/* How long a door rests when the process is out of descriptors. */
#define REST_MS 100

struct door {
	struct watch watch;
	struct timer rest;
};

struct waiting_frame {
	struct list node;
	struct frame frame;
};

struct link {
	struct peer peer;
	struct list node;
	struct watch watch;
	struct list outbox; /* what the socket had no room for */
	size_t waiting;
	bool ours;     /* we connected it, and we close it */
	bool reusable; /* ours, and the door to @destination still stands */
	uint16_t space;
	union address destination;
	const struct door *door; /* theirs came through this */
};

static struct list links = LIST_INIT(links); /* oldest first */

static socklen_t name_door(struct sockaddr_un *name, uint16_t space, const union address *address,
			   bool both_families)
{
	struct address_text host = address_text(address);

	if (both_families)
		snprintf(host.text, sizeof(host.text), "any:%u", address_port(address));
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, LOCAL_NAME_PREFIX "%x/%s",
			space, host.text);
}

/* False if there was no room. Any other failure means a dead peer, as reading will show. */
static bool try_send(const struct link *link, const struct frame *frame)
{
	return send(link->watch.fd, frame, sizeof(*frame), MSG_NOSIGNAL) >= 0 ||
	       (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM);
}

static void send_frame(struct link *link, enum frame_kind kind, const uint8_t *mad, bool expendable)
{
	struct frame frame = { .magic = LOCAL_MAGIC, .version = LOCAL_VERSION, .kind = kind };
	struct waiting_frame *waiting;

	if (mad)
		memcpy(frame.mad, mad, sizeof(frame.mad));
	if ((!link->waiting && try_send(link, &frame)) ||
	    (expendable && link->waiting >= MOST_EXPENDABLE))
		return;
	waiting = malloc(sizeof(*waiting));
	if (!waiting)
		return;
	waiting->frame = frame;
	list_append(&link->outbox, &waiting->node);
	if (!link->waiting++)
		loop_rewatch(&link->watch, EPOLLIN | EPOLLOUT);
}

static void empty_outbox(struct link *link, bool closing)
{
	struct waiting_frame *waiting, *following;

	if (!link->waiting)
		return;
	list_for_each_safe(waiting, following, &link->outbox, node) {
		if (!try_send(link, &waiting->frame) && !closing)
			return;
		list_remove(&waiting->node);
		link->waiting--;
		free(waiting);
	}
	loop_rewatch(&link->watch, EPOLLIN);
}

static void link_close(struct link *link, bool incompatible)
{
	handshake_peer_lost(&link->peer, incompatible);
	empty_outbox(link, true);
	loop_close(&link->watch);
	list_remove(&link->node);
	free(link);
}

/* False if the frame has ended the link. */
static bool take_frame(struct link *link, const struct frame *frame, size_t size)
{
	bool framed = size >= offsetof(struct frame, kind) && frame->magic == LOCAL_MAGIC;

	if (framed && frame->version != LOCAL_VERSION) {
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "librdmacm: refused a peer that speaks version %u of the local "
			     "protocol; this is version %u",
			     frame->version, LOCAL_VERSION);
		send_frame(link, FRAME_REFUSED, NULL, true);
		link_close(link, true);
		return false;
	}
	if (!framed || size != sizeof(*frame) ||
	    (frame->kind != FRAME_MAD && frame->kind != FRAME_RETIRED)) {
		link_close(link, false);
		return false;
	}
	if (frame->kind == FRAME_MAD)
		handshake_receive(&link->peer, frame->mad);
	else
		link->reusable = false;
	return true;
}

/* Returns 1 if more may be waiting, 0 if nothing is, and -1 if the link is no more. */
static int link_read(struct link *link)
{
	for (int turn = 0; turn < FRAMES_PER_TURN; turn++) {
		struct frame frame;
		ssize_t size = recv(link->watch.fd, &frame, sizeof(frame), MSG_TRUNC);

		/* A reset is reported once, ahead of what the peer had sent. */
		if (size < 0 && errno == ECONNRESET)
			continue;
		if (size < 0 && errno == EAGAIN)
			return 0;
		if (!take_frame(link, &frame, max(size, 0)))
			return -1;
	}
	return 1;
}

static void link_ready(struct watch *watch)
{
	struct link *link = container_of(watch, struct link, watch);

	empty_outbox(link, false);
	link_read(link);
}

/* Closes @fd if it fails. */
static int link_new(int fd, struct link **result)
{
	struct link *link = calloc(1, sizeof(*link));
	int error = -ENOMEM;

	if (link) {
		link->watch = (struct watch){ fd, link_ready };
		error = loop_watch(&link->watch, EPOLLIN);
	}
	if (error) {
		close(fd);
		free(link);
		return error;
	}
	link->peer.carrier = &local_carrier;
	list_init(&link->peer.connections);
	list_init(&link->outbox);
	list_append(&links, &link->node);
	*result = link;
	return 0;
}

/* Closes the oldest of the links that strangers hold open for nothing, if over @allowed do. */
static void evict_idle(size_t allowed)
{
	struct link *link, *oldest = NULL;
	size_t idle = 0;

	list_for_each(link, &links, node)
		if (!link->ours && list_empty(&link->peer.connections) && !idle++)
			oldest = link;
	if (idle > allowed && link_read(oldest) >= 0 && list_empty(&oldest->peer.connections))
		link_close(oldest, false);
}

static void door_ready(struct watch *watch)
{
	struct door *door = container_of(watch, struct door, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct link *link;

	if (fd >= 0) {
		evict_idle(MOST_IDLE_LINKS - 1);
		if (!link_new(fd, &link)) {
			link->door = door;
			link_read(link);
		}
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		anyverbs_log(ANYVERBS_LOG_WARN, "librdmacm: a connection request has to wait: %s",
			     strerror(errno));
		evict_idle(0);
		loop_rewatch(watch, 0);
		timer_set(&door->rest, REST_MS);
	}
}

static void door_rested(struct timer *timer)
{
	loop_rewatch(&container_of(timer, struct door, rest)->watch, EPOLLIN);
}

static int local_open(const struct service *service, void **result)
{
	bool both = address_is_wildcard(&service->address) && !service->one_family;
	struct sockaddr_un name;
	socklen_t size = name_door(&name, service->space, &service->address, both);
	struct door *door = malloc(sizeof(*door));
	int fd, error;

	if (!door)
		return -ENOMEM;
	fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	*door = (struct door){
		.watch = { fd, door_ready },
		.rest = { .node = LIST_INIT(door->rest.node), .expired = door_rested },
	};
	if (fd < 0 || bind(fd, (struct sockaddr *)&name, size) || listen(fd, SOMAXCONN))
		error = -errno;
	else
		error = loop_watch(&door->watch, EPOLLIN);
	if (!error) {
		*result = door;
		return 0;
	}
	if (fd >= 0)
		close(fd);
	free(door);
	return error;
}

/* The links hear of it before the name is free, and so before anybody else can listen there. */
static void local_close(void *argument)
{
	struct door *door = argument;
	struct link *link;

	list_for_each(link, &links, node) {
		if (link->door == door) {
			link->door = NULL;
			send_frame(link, FRAME_RETIRED, NULL, false);
		}
	}
	timer_cancel(&door->rest);
	loop_close(&door->watch);
	free(door);
}

static struct link *find_reusable(uint16_t space, const union address *destination)
{
	struct link *link;
	int more = 1;

	list_for_each(link, &links, node)
		if (link->reusable && link->space == space &&
		    address_port(&link->destination) == address_port(destination) &&
		    address_same_host(&link->destination, destination))
			break;
	/* Its retirement or its end may lie unread. */
	for (int turn = 0; link && more > 0 && turn < 16; turn++)
		more = link_read(link);
	return link && more >= 0 && link->reusable ? link : NULL;
}

/* A listener is on the address itself, on its family's wildcard, or on that of both families. */
static int knock(int fd, uint16_t space, const union address *destination)
{
	union address wildcard = address_from(NULL);
	int error = -ECONNREFUSED;

	wildcard.any.sa_family = destination->any.sa_family;
	address_set_port(&wildcard, address_port(destination));
	for (int door = 0; door < 3 && error == -ECONNREFUSED; door++) {
		struct sockaddr_un name;
		socklen_t size = name_door(&name, space, door ? &wildcard : destination, door == 2);

		error = connect(fd, (struct sockaddr *)&name, size) ? -errno : 0;
	}
	return error;
}

static int local_reach(uint16_t space, const union address *destination, struct peer **peer)
{
	struct link *link = find_reusable(space, destination);

	if (!link) {
		int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
		int error;

		if (fd < 0)
			return -errno;
		error = knock(fd, space, destination);
		if (error)
			close(fd);
		else
			error = link_new(fd, &link);
		if (error)
			return error;
		link->ours = link->reusable = true;
		link->space = space;
		link->destination = *destination;
	}
	*peer = &link->peer;
	return 0;
}

static void local_send(struct peer *peer, const uint8_t mad[MAD_SIZE], bool expendable)
{
	send_frame(container_of(peer, struct link, peer), FRAME_MAD, mad, expendable);
}

/* Only the side that makes requests knows that none is on its way. */
static void local_release(struct peer *peer)
{
	struct link *link = container_of(peer, struct link, peer);

	if (link->ours)
		link_close(link, false);
}

static void local_forget(void)
{
	list_remove(&links);
}

const struct carrier local_carrier = {
	.open = local_open,
	.close = local_close,
	.reach = local_reach,
	.send = local_send,
	.release = local_release,
	.forget = local_forget,
};
