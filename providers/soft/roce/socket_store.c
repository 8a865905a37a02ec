// SPDX-License-Identifier: BSD-2-Clause
/*
 * The port's UDP sockets, and the fd store that keeps them open. A socket is stored before it is
 * bound, and any member can bind it, so one that stops or dies half way does no harm.
 */
#include "providers/soft/roce/reuseport_table.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

#define FETCH_TIMEOUT (10 * SECOND)

/* For both families, where the kernel has IPv6. */
static int new_socket(void)
{
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return fd;
	set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	prepare_to_receive(fd);
	return fd;
}

static bool store_socket(const struct reuseport *port, struct hca *hca, struct slot *slot)
{
	uint64_t tag = hca_random(hca) | 1;
	bool stored;
	int fd;

	/* After setuid() it could not be bound beside the others. */
	if (geteuid() != port->user) {
		errno = EPERM;
		return false;
	}
	fd = new_socket();
	if (fd < 0)
		return false;
	slot->offset = port->table->stored;
	stored = unix_send(fd_checked(port->fds[REUSEPORT_STORE_IN]), &tag, sizeof(tag), &fd, 1,
			   MSG_DONTWAIT) > 0;
	close_nocancel(fd);
	if (stored) {
		port->table->stored++;
		slot->tag = tag;
	}
	return stored;
}

/* All members share the store's peek offset, so a peek may bring any message. */
static int fetch_socket(const struct reuseport *port, const struct slot *slot)
{
	int store = fd_checked(port->fds[REUSEPORT_STORE_OUT]), index = slot->offset;

	for (uint64_t limit = clock_now() + FETCH_TIMEOUT; clock_now() < limit;) {
		uint64_t tag = 0;
		int offset = index * sizeof(tag), fd;

		if (setsockopt(store, SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof(offset)))
			return -1;
		if (unix_receive(store, &tag, sizeof(tag), &fd, 1, MSG_PEEK | MSG_DONTWAIT) < 0) {
			if (errno != EAGAIN)
				return -1;
			index = slot->offset;
			continue;
		}
		if (tag == slot->tag)
			return fd;
		close_nocancel(fd);
		index++;
	}
	errno = ETIMEDOUT;
	return -1;
}

static bool bind_slot(const struct reuseport *port, const struct slot *slot)
{
	union inet_address address = { 0 };
	socklen_t size = sizeof(address);
	int fd = fetch_socket(port, slot);
	bool bound;

	if (fd < 0)
		return false;
	bound = !getsockname(fd, &address.any, &size);
	address.v4.sin_port = htons(ROCE_PORT);
	/* EINVAL: another member has done it. */
	bound = bound && (!bind(fd, &address.any, size) || errno == EINVAL);
	close_nocancel(fd);
	return bound;
}

/* The order of binding gives the positions, so those who are ahead are bound first. */
static bool bind_in_order(const struct reuseport *port, uint32_t slot)
{
	struct reuseport_table *table = port->table;

	for (uint32_t position = 0;; position++) {
		uint32_t next = 0;

		if (atomic_compare_exchange_strong(&table->bind_order[position], &next, slot + 1))
			next = slot + 1;
		if (position == table->bound) {
			if (!bind_slot(port, &table->slots[next - 1]))
				return false;
			atomic_compare_exchange_strong(&table->bound, &(uint32_t){ position },
						       position + 1);
		}
		if (next != slot + 1)
			continue;
		if (!table->displaced)
			steering_set_position(table, slot, position);
		return true;
	}
}

int socket_store_open(const struct reuseport *port, struct hca *hca, uint32_t slot)
{
	struct slot *place = &port->table->slots[slot];
	int fd = -1;

	if ((place->tag || store_socket(port, hca, place)) && bind_in_order(port, slot))
		fd = fetch_socket(port, place);
	if (fd >= 0)
		return fd;
	return errno == EADDRINUSE ? port_is_held(hca)
				   : hca_fail(hca, "open a socket on UDP port 4791");
}

int port_is_held(const struct hca *hca)
{
	return anyverbs_fail(EADDRINUSE,
			     "UDP port 4791 is held by the kernel's rxe or by another program, so "
			     "%s reaches no other host; see `ss -uap`. rxe keeps the port until "
			     "`modprobe -r rdma_rxe`, even with no device left",
			     hca_name(hca));
}
