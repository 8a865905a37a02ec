/* SPDX-License-Identifier: BSD-2-Clause */
/* The host's network interfaces, by getifaddrs() and a netlink socket. */
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/epoll.h>

#include <linux/rtnetlink.h>

#include "librdmacm/loop.h"
#include "librdmacm/soft/interfaces.h"
#include "util/descriptor.h"

static void (*on_change)(void);

bool interfaces_have_network(void)
{
	struct ifaddrs *entries, *entry;

	if (NOCANCEL(getifaddrs(&entries)))
		return true;
	for (entry = entries; entry; entry = entry->ifa_next)
		if (entry->ifa_flags & IFF_UP && !(entry->ifa_flags & IFF_LOOPBACK))
			break;
	freeifaddrs(entries);
	return entry;
}

static void netlink_ready(struct watch *watch)
{
	char ignored;

	while (recv(watch->fd, &ignored, 1, 0) >= 0 || errno == ENOBUFS)
		;
	on_change();
}

/* A sandbox may forbid netlink, and there is then no news. */
void interfaces_watch(void (*changed)(void))
{
	static const struct sockaddr_nl links = { .nl_family = AF_NETLINK,
						  .nl_groups = RTMGRP_LINK };
	static struct watch netlink = { .fd = -1, .ready = netlink_ready };

	on_change = changed;
	if (changed && netlink.fd >= 0)
		return;
	if (!changed ||
	    loop_watch(&netlink,
		       socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE),
		       EPOLLIN) ||
	    bind(netlink.fd, (const struct sockaddr *)&links, sizeof(links)))
		loop_close(&netlink);
}
