// SPDX-License-Identifier: BSD-2-Clause
/* Reads a port's counter, once the user's contexts have brought it up to date. */
#include <poll.h>

#include "device.h"
#include "providers/soft/abi/control.h"
#include "providers/soft/abi/limits.h"

#define TIMEOUT_MS 2000
/* After one silence the wait is shorter, so that a frozen job does not cost that for each rank. */
#define SHORT_TIMEOUT_MS 50

/* Returns false if the context stays silent. */
static bool ask_to_count(int fd, int timeout)
{
	static const struct control_request request = {
		.header = { CONTROL_MAGIC, CONTROL_VERSION }, .command = CONTROL_COUNT
	};
	struct pollfd reply = { .fd = fd, .events = POLLIN };
	struct ucred owner;
	int ready;

	if (unix_peer_credentials(fd, &owner) || owner.uid != geteuid() ||
	    unix_send(fd, &request, sizeof(request), NULL, 0, 0) < 0)
		return true;
	do
		ready = poll(&reply, 1, timeout);
	while (ready < 0 && errno == EINTR);
	return ready;
}

static void ask_contexts(void)
{
	int timeout = TIMEOUT_MS, fd = -1;

	for (uint32_t number = 1; number < MAX_CONTEXTS; number++) {
		struct unix_address address = unix_address(CONTROL_SOCKET, number);

		/* Most numbers are free, and a socket that was refused can try the next. */
		if (fd < 0)
			fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		if (fd < 0 || connect(fd, &address.any, address.size))
			continue;
		if (!ask_to_count(fd, timeout))
			timeout = SHORT_TIMEOUT_MS;
		close(fd);
		fd = -1;
	}
	if (fd >= 0)
		close(fd);
}

bool counter_read(const struct place *place, enum counter counter, uint64_t *value)
{
	struct counter_segment *segment =
		counters_attach(counters_identity(place->device->node_guid, place->port), true);

	if (!segment) {
		errno = EIO;
		return false;
	}
	ask_contexts();
	*value = segment->values[counter];
	shmdt(segment);
	return true;
}
