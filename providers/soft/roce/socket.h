/* SPDX-License-Identifier: BSD-2-Clause */
/* What this link's UDP sockets have in common. */
#ifndef SOFT_ROCE_SOCKET_H
#define SOFT_ROCE_SOCKET_H

#include <netinet/in.h>

#include "kernel-headers/udp.h"
#include "providers/soft/format/gid.h"

#define SOCKET_BUFFER_BYTES (4 << 20)
#define FLOW_INFO_OPTION 11	/* IPV6_FLOWINFO, which libc does not name */
#define MULTICAST_ALL_OPTION 29 /* IPV6_MULTICAST_ALL, which older ones do not */

union inet_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Returns the address's length. */
static inline socklen_t inet_address_of(union inet_address *address, const union ibv_gid *gid,
					uint16_t port, uint32_t ifindex)
{
	if (gid_is_ipv4(gid)) {
		address->v4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&address->v4.sin_addr, &gid->raw[12], 4);
		return sizeof(address->v4);
	}
	/* The scope matters only to a link-local address. */
	address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					     .sin6_port = htons(port),
					     .sin6_scope_id = ifindex };
	memcpy(&address->v6.sin6_addr, gid, 16);
	return sizeof(address->v6);
}

/* For options that we can do without, or that the socket's family lacks. */
static inline void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/* Whether the socket reports what only a datagram's GRH and a capture need. */
static inline void receive_ip_headers(int fd, bool on)
{
	set_option(fd, IPPROTO_IP, IP_RECVTOS, on);
	set_option(fd, IPPROTO_IP, IP_RECVTTL, on);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, on);
	set_option(fd, IPPROTO_IPV6, FLOW_INFO_OPTION, on);
}

/* For a socket that is to be bound to port 4791. */
static inline void prepare_to_receive(int fd)
{
	set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
	set_option(fd, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
	/* IP_PKTINFO would cost a look at the routing table for each packet. */
	set_option(fd, IPPROTO_IP, IP_RECVORIGDSTADDR, 1);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVORIGDSTADDR, 1);
	/* Only the groups that it has joined itself. */
	set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0);
	set_option(fd, IPPROTO_IPV6, MULTICAST_ALL_OPTION, 0);
	receive_ip_headers(fd, true);
}

#endif
