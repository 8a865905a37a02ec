// SPDX-License-Identifier: BSD-2-Clause
/* A context's share of the port: taking it, giving each lane a slot, and leaving. */
#include <sys/epoll.h>
#include <sys/mman.h>

#include "providers/soft/roce/reuseport_table.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

#define REJOIN_INTERVAL SECOND

/* A slot is a lane's for as long as that holds its name. Returns it, or a negative errno. */
static int reserve_slot(struct roce *roce, unsigned int lane_index)
{
	for (int slot = COMMON_SLOT + 1; slot < (lane_index ? MAX_SLOTS / 2 : MAX_SLOTS); slot++) {
		struct unix_address name =
			unix_address(GENERATION_NAME "/%d", roce->port.generation, slot);
		int fd = fd_own(unix_bind(SOCK_SEQPACKET, &name));

		roce->port.name_fds[lane_index] = fd;
		if (fd >= 0)
			return slot;
		if (fd != -EADDRINUSE)
			return hca_fail(roce->link.hca, "claim a share of UDP port 4791");
	}
	return anyverbs_fail(EUSERS, "%d sockets of this host share UDP port 4791, and no more can",
			     MAX_SLOTS - 1);
}

int reuseport_add_lane(struct roce_lane *lane)
{
	struct reuseport *port = &lane->roce->port;
	unsigned int index = lane->lane->index;
	struct hca *hca = lane->lane->hca;
	int slot, fd;

	if (!port->table)
		return anyverbs_fail(ENETDOWN, "%s has lost UDP port 4791", hca_name(hca));
	slot = reserve_slot(lane->roce, index);
	fd = slot < 0 ? slot : socket_store_open(port, hca, slot);
	if (fd < 0)
		return fd;
	if (watch_start(lane->lane, &lane->rx.socket, fd, rx_socket_ready))
		return hca_fail(hca, "watch a descriptor");
	port->slots[index] = slot;
	lane->rx.masked = lane->rx.has_ip_headers = false;
	receive_ip_headers(lane->rx.socket.fd, false);
	/* What was sent to its last owner. The bound is for a flood that is still on. */
	for (int i = 0; i < 65536 && recv(lane->rx.socket.fd, NULL, 0, MSG_DONTWAIT) >= 0; i++)
		;
	steering_add_lane(port->table, hca->number, slot, !index);
	if (!steering_attach(port))
		return hca_fail(hca, "steer packets among the processes of this host");
	return position_find(lane);
}

void reuseport_steer(struct roce *roce)
{
	struct reuseport *port = &roce->port;

	if (port->table && steering_update(port->table, roce->link.hca, port->slots))
		steering_attach(port);
}

void reuseport_check_position(struct roce_lane *lane)
{
	int fd = lane->roce->port.name_fds[lane->lane->index];

	if (fd >= 0 && !fd_is_ours(fd))
		lane_lose_descriptors(lane->lane);
}

static void close_share(struct roce *roce)
{
	struct lane *lane = hca_first_lane(roce->link.hca);
	struct reuseport *port = &roce->port;

	roce->link.hca->port_listener_fd = -1;
	timer_stop(&port->position_check);
	timer_stop(&port->common_retry);
	timer_stop(&port->mad_retry);
	watch_close(lane, &port->common);
	watch_close(lane, &port->mad_event);
	for (int i = 0; i < MAX_LANES; i++) {
		if (roce->lanes[i])
			watch_close(roce->lanes[i]->lane, &roce->lanes[i]->rx.socket);
		fd_close(port->name_fds[i]);
		port->name_fds[i] = -1;
		port->slots[i] = 0;
	}
	/* The listener goes last, so that whoever next has its name finds the port free. */
	for (int i = REUSEPORT_FDS; i--;) {
		fd_close(port->fds[i]);
		port->fds[i] = -1;
	}
	watch_close(lane, &port->listener);
	if (port->table && !hca_is_inherited(roce->link.hca))
		munmap(port->table, sizeof(*port->table));
	port->table = NULL;
}

static void listener_ready(struct lane *lane, struct watch *listener)
{
	struct reuseport *port = container_of(listener, struct reuseport, listener);

	/* The connection stays in the backlog, so that every member is woken. */
	if (generation_is_superseded(port)) {
		timer_start(lane, &port->rejoin, 0);
		return;
	}
	/* A newer generation may have come and gone, and left its filter. */
	steering_attach(port);
	generation_admit_newcomers(port, lane);
}

/* Every member watches these, so each must hear of a change once, whoever deals with it. */
static int watch_edges(struct hca *hca, struct watch *watch, int fd,
		       void (*ready)(struct lane *, struct watch *))
{
	if (fd < 0)
		return fd;
	if (watch_start(hca_first_lane(hca), watch, fd, ready))
		return hca_fail(hca, "watch a descriptor");
	watch_set_events(hca_first_lane(hca), watch, EPOLLIN | EPOLLET);
	return 0;
}

static int take_descriptor(struct reuseport *port, enum reuseport_fd which)
{
	int fd = port->fds[which];

	port->fds[which] = -1;
	fd_disown(fd);
	return fd;
}

static int open_share(struct roce *roce)
{
	struct reuseport *port = &roce->port;
	struct hca *hca = roce->link.hca;
	int error;

	port->user = geteuid();
	error = generation_join(port, hca);
	if (error)
		return error;
	hca->port_listener_fd = port->fds[REUSEPORT_LISTENER];
	port->mads = (struct mad_cursor){ 0 };
	mad_ring_skip_all(&port->table->mads, &port->mads);
	error = watch_edges(hca, &port->listener, take_descriptor(port, REUSEPORT_LISTENER),
			    listener_ready);
	error = error
			?: watch_edges(hca, &port->mad_event,
				       take_descriptor(port, REUSEPORT_EVENTFD),
				       gsi_mad_event_ready);
	return error
		       ?: watch_edges(hca, &port->common, socket_store_open(port, hca, COMMON_SLOT),
				      gsi_common_ready);
}

/* Moves to the newest generation, with what has arrived in this one. */
static void rejoin(struct lane *lane, struct timer *timer)
{
	struct roce *roce = container_of(timer, struct roce, port.rejoin);
	struct reuseport *port = &roce->port;
	int error;

	if (!timer_need_all(lane, timer))
		return;
	if (port->table) {
		for (int i = 0; i < MAX_LANES; i++)
			if (roce->lanes[i])
				rx_drain(roce->lanes[i]);
		gsi_common_ready(lane, &port->common);
		gsi_mad_event_ready(lane, &port->mad_event);
	}
	roce_groups_close(roce);
	close_share(roce);
	error = open_share(roce) ?: reuseport_add_lane(roce->lanes[0]);
	/* Any other lane can do without a socket of its own. */
	for (int i = 1; i < MAX_LANES && !error; i++)
		if (roce->lanes[i])
			reuseport_add_lane(roce->lanes[i]);
	if (error && !port->rejoin_failed)
		anyverbs_log_unasked(
			"%s lost UDP port 4791 while this process was stopped, and hears "
			"no other host until it has it again: %s",
			hca_name(lane->hca), strerror(-error));
	port->rejoin_failed = error;
	if (error) {
		close_share(roce);
		timer_start(lane, timer, REJOIN_INTERVAL);
	} else {
		roce_groups_open(roce);
	}
}

int reuseport_join(struct roce *roce)
{
	struct reuseport *port = &roce->port;

	*port = (struct reuseport){ .listener.fd = -1, .mad_event.fd = -1, .common.fd = -1 };
	memset(port->fds, -1, sizeof(port->fds));
	memset(port->name_fds, -1, sizeof(port->name_fds));
	timer_init(&port->rejoin, rejoin);
	timer_init(&port->position_check, position_check_expired);
	timer_init(&port->common_retry, gsi_common_retry);
	timer_init(&port->mad_retry, gsi_mad_retry);
	return open_share(roce);
}

void reuseport_leave(struct roce *roce)
{
	timer_stop(&roce->port.rejoin);
	close_share(roce);
}
