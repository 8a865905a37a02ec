// SPDX-License-Identifier: BSD-2-Clause
/*
 * Finding a socket's position, where the order of binding does not tell it. Older generations have
 * an unknown number of sockets ahead of ours, and when those close, ours move. So until they have
 * gone, each member keeps sending itself probes over loopback. The filter steers a probe to the
 * position that it names.
 */
#include "providers/soft/roce/reuseport_table.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

/* Well within the time for which a reliable QP retries. */
#define CHECK_INTERVAL (20 * MILLISECOND)
/* Between two looks for older generations. A dead one's sockets may outlast its name. */
#define CHECKS_PER_LOOK 50
#define SEARCHES 3
#define MAX_POSITIONS (2 * MAX_SLOTS)

struct position_probe {
	uint32_t magic;	   /* big-endian, */
	uint32_t position; /* for the filter */
	uint64_t key;
	uint64_t slot;
};

bool position_take_probe(struct roce_lane *lane, int fd, size_t size)
{
	struct reuseport *port = &lane->roce->port;
	struct position_probe probe;

	memcpy(&probe, lane->buffers->received, sizeof(probe));
	if (size != sizeof(probe))
		return false;
	/* A position that no socket has is replaced by a hash, so it may be for another slot. */
	if (probe.key == port->table->key &&
	    probe.slot == (fd == port->common.fd ? COMMON_SLOT : port->slots[lane->lane->index]) &&
	    !atomic_exchange(&port->table->slots[probe.slot].confirmed, true))
		steering_set_position(port->table, probe.slot, ntohl(probe.position));
	return true;
}

static void receive(struct roce_lane *lane, uint32_t slot)
{
	if (slot == COMMON_SLOT)
		gsi_common_ready(lane->lane, &lane->roce->port.common);
	else
		rx_drain_quietly(lane);
}

/* Tries the positions from @first to @last in turn. */
static bool search(struct roce_lane *lane, uint32_t slot, uint32_t first, uint32_t last)
{
	struct reuseport_table *table = lane->roce->port.table;
	_Atomic bool *confirmed = &table->slots[slot].confirmed;
	struct sockaddr_in to = { .sin_family = AF_INET,
				  .sin_port = htons(ROCE_PORT),
				  .sin_addr = { htonl(INADDR_LOOPBACK) } };
	/* A new source port, so that no hash favours our socket twice. */
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool found = false;

	receive(lane, slot);
	*confirmed = false;
	for (uint32_t position = first; position <= last && !found; position++) {
		struct position_probe probe = { htonl(position_probe_magic(table)), htonl(position),
						table->key, slot };

		if (NOCANCEL(sendto(fd, &probe, sizeof(probe), 0, (struct sockaddr *)&to,
				    sizeof(to))) < 0)
			break;
		receive(lane, slot);
		found = *confirmed;
	}
	if (fd >= 0)
		close_nocancel(fd);
	return found;
}

/* Unless @verify_first finds it right. The filter in force may be an older generation's. */
static bool locate(struct roce_lane *lane, uint32_t slot, bool verify_first)
{
	struct reuseport *port = &lane->roce->port;
	uint32_t position = port->table->slots[slot].position;
	bool found;

	if (verify_first && search(lane, slot, position, position))
		return true;
	/* A newer generation's filter must stay. */
	if (generation_is_superseded(port))
		return true;
	steering_attach(port);
	found = search(lane, slot, 0, MAX_POSITIONS - 1);
	steering_attach(port);
	generation_notify_older(port);
	return found;
}

/* Another member may be reading the common socket, so a probe missed there is no failure. */
static bool locate_lane(struct roce_lane *lane, bool verify_first)
{
	uint32_t slot = lane->roce->port.slots[lane->lane->index];

	if (!lane->lane->index)
		locate(lane, COMMON_SLOT, verify_first);
	return !slot || locate(lane, slot, verify_first);
}

int position_find(struct roce_lane *lane)
{
	struct reuseport *port = &lane->roce->port;

	if (!port->table->displaced)
		return 0;
	port->checks_left = 2 * CHECKS_PER_LOOK;
	timer_start(hca_first_lane(lane->lane->hca), &port->position_check, CHECK_INTERVAL);
	/* A member of an older generation may put its own filter in force during a search. */
	for (int i = 0; i < SEARCHES; i++)
		if (locate_lane(lane, false))
			return 0;
	return anyverbs_fail(ENETDOWN, "UDP port 4791 has been taken over from stopped processes, "
				       "and sharing it now needs UDP to 127.0.0.1 to get through");
}

void position_check_expired(struct lane *lane, struct timer *timer)
{
	struct roce *roce = container_of(timer, struct roce, port.position_check);
	struct reuseport *port = &roce->port;

	if (!timer_need_all(lane, timer))
		return;
	for (int i = 0; i < MAX_LANES; i++)
		if (roce->lanes[i])
			locate_lane(roce->lanes[i], true);
	if (--port->checks_left == CHECKS_PER_LOOK && generation_notify_older(port))
		port->checks_left += CHECKS_PER_LOOK;
	if (port->checks_left)
		timer_start(lane, timer, CHECK_INTERVAL);
}
