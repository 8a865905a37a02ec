// SPDX-License-Identifier: BSD-2-Clause
/* Waits for descriptors and for asynchronous events. */
#include <fcntl.h>
#include <poll.h>

#include "runner.h"

/* Events that were read while looking for another. Two ends may share a context. */
static struct ibv_async_event unclaimed[64];
static size_t unclaimed_count;

bool readable_by(int fd, uint64_t until)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };
	int ready;

	do {
		uint64_t now = now_us();

		ready = poll(&wanted, 1, now < until ? (until - now + 999) / 1000 : 0);
	} while (ready < 0 && errno == EINTR);
	return ready > 0;
}

void set_nonblocking(int fd)
{
	OK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));
}

static bool claim(enum ibv_event_type type, const void *element)
{
	for (size_t i = 0; i < unclaimed_count; i++) {
		if (unclaimed[i].event_type == type && (void *)unclaimed[i].element.qp == element) {
			unclaimed[i] = unclaimed[--unclaimed_count];
			return true;
		}
	}
	return false;
}

REMOTE(bool, took_event, enum ibv_event_type, type, void *, element, bool, must_come)
{
	uint64_t until = must_come ? deadline() : quiet_deadline();

	while (!claim(type, element)) {
		if (!readable_by(end->context->async_fd, until)) {
			for (size_t i = 0; must_come && i < unclaimed_count; i++)
				fprintf(stderr, "another event came: %s\n",
					ibv_event_type_str(unclaimed[i].event_type));
			return false;
		}
		MUST(unclaimed_count < ARRAY_SIZE(unclaimed));
		OK(ibv_get_async_event(end->context, &unclaimed[unclaimed_count]));
		ibv_ack_async_event(&unclaimed[unclaimed_count++]);
	}
	return true;
}
