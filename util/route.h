/* SPDX-License-Identifier: BSD-2-Clause */
/* What the kernel's routing table says about a destination. */
#ifndef UTIL_ROUTE_H
#define UTIL_ROUTE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "util/descriptor.h"

/*
 * Returns the MTU of the route to @to, IP header included, or a negative errno, which is in errno
 * as well. The route starts at @from, of the same family, or if that is NULL wherever the kernel
 * chooses. @source, unless NULL, gets the address where it starts.
 *
 * Connecting a UDP socket looks the route up and sends nothing. Not a cancellation point.
 */
static inline int route_query_mtu(const struct sockaddr *from, const struct sockaddr *to,
				  struct sockaddr_storage *source)
{
	bool ipv4 = to->sa_family == AF_INET;
	socklen_t size = ipv4 ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	socklen_t mtu_size = sizeof(int), source_size = sizeof(*source);
	int fd = fd_own(socket(to->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)), mtu = 0, on = 1;

	if (fd < 0)
		return -errno;
	/* A new IPv6 address cannot be bound until duplicate address detection has ended. */
	if (from && !ipv4)
		setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on));
	if ((from && bind(fd, from, size)) || NOCANCEL(connect(fd, to, size)) ||
	    (source && getsockname(fd, (struct sockaddr *)source, &source_size)) ||
	    getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU, &mtu,
		       &mtu_size))
		mtu = -errno;
	fd_close(fd);
	return mtu;
}

#endif
