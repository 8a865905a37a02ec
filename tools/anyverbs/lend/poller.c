/* SPDX-License-Identifier: BSD-2-Clause */
/* How the lender or a worker waits: in its one epoll set, and elsewhere until an alarm. */
#include <err.h>
#include <stdlib.h>

#include "lend.h"

static int poller = -1;

static void on_alarm(int number)
{
}

void alarm_catch(int flags)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm, .sa_flags = flags }, NULL);
}

void poller_reset(void)
{
	if (poller >= 0)
		close(poller);
	poller = epoll_create1(EPOLL_CLOEXEC);
	if (poller < 0)
		err(EXIT_FAILURE, "cannot make an epoll set");
}

void poller_watch(int operation, int fd, uint32_t events, void *subject)
{
	struct epoll_event event = { .events = events, .data.ptr = subject };

	if (epoll_ctl(poller, operation, fd, &event))
		err(EXIT_FAILURE, "cannot watch a descriptor");
}

/* One at a time: epoll then takes the ready ones in turn, and none is freed while it waits. */
void *poller_wait(void)
{
	struct epoll_event event;

	while (epoll_wait(poller, &event, 1, -1) != 1)
		;
	return event.data.ptr;
}
