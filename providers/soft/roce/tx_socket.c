// SPDX-License-Identifier: BSD-2-Clause
#include <linux/filter.h>
#include <sys/syscall.h>

#include "providers/soft/roce/icmp.h"
#include "providers/soft/roce/roce.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

/* Each may fail for an ICMP error that has just come for somebody else. */
#define SEND_ATTEMPTS 8

void tx_socket_allow_fragments(const struct tx_socket *sock, bool allow)
{
	int fd = fd_checked(sock->watch.fd);

	set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, allow ? IP_PMTUDISC_DONT : IP_PMTUDISC_DO);
	set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER,
		   allow ? IPV6_PMTUDISC_DONT : IPV6_PMTUDISC_DO);
}

static void errors_ready(struct lane *lane, struct watch *watch)
{
	icmp_read_errors(container_of(watch, struct tx_socket, watch)->lane, watch->fd);
}

/* On any port, or on @port beside the socket that has it now. */
static bool open_on(struct tx_socket *sock, struct roce_lane *lane, const struct ip_udp *ip,
		    uint16_t port)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	bool ipv4 = gid_is_ipv4(&ip->destination);
	int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6, hop_limit = DEFAULT_HOP_LIMIT;
	union inet_address address = { .v6 = { .sin6_family = ipv4 ? AF_INET : AF_INET6,
					       .sin6_port = htons(port) } };
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t size = sizeof(address);
	struct sock_fprog filter;

	if (watch_start(lane->lane, &sock->watch, fd, errors_ready))
		return false;
	fd = sock->watch.fd;
	watch_set_events(lane->lane, &sock->watch, 0);
	/* Its receive buffer is for errors alone. */
	memset(&filter, 0, sizeof(filter));
	filter.len = 1;
	filter.filter = &drop;
	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
	set_option(fd, level, ipv4 ? IP_RECVERR : IPV6_RECVERR, 1);
	set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
	set_option(fd, level, ipv4 ? IP_TOS : IPV6_TCLASS, ip->traffic_class);
	set_option(fd, level, ipv4 ? IP_MULTICAST_LOOP : IPV6_MULTICAST_LOOP, 0);
	getsockopt(fd, level, ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, &hop_limit,
		   &(socklen_t){ sizeof(hop_limit) });
	tx_socket_allow_fragments(sock, false);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, port != 0);
	if (bind(fd, &address.any, size) || getsockname(fd, &address.any, &size)) {
		int error = errno;

		watch_close(lane->lane, &sock->watch);
		errno = error;
		return false;
	}
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 0);
	sock->lane = lane;
	sock->port = ntohs(address.v4.sin_port);
	sock->traffic_class = ip->traffic_class;
	sock->hop_limit = hop_limit;
	return true;
}

bool tx_socket_open(struct tx_socket *sock, struct roce_lane *lane, const struct ip_udp *ip)
{
	return open_on(sock, lane, ip, 0);
}

int tx_socket_renew(struct tx_socket *sock, const struct ip_udp *ip)
{
	int old;

	icmp_read_errors(sock->lane, fd_checked(sock->watch.fd));
	old = fd_own(watch_detach(sock->lane->lane, &sock->watch));
	set_option(old, SOL_SOCKET, SO_REUSEADDR, 1);
	open_on(sock, sock->lane, ip, sock->port);
	return old;
}

int tx_socket_send(const struct tx_socket *sock, const struct msghdr *message)
{
	/* The raw call is no cancellation point. */
	for (int attempt = 1; syscall(SYS_sendmsg, fd_checked(sock->watch.fd), message, 0) < 0;
	     attempt++) {
		int error = errno;

		/* A pending error may have found no room in the queue, so once is not enough. */
		if (error == EAGAIN || error == ENOBUFS || error == EIO ||
		    attempt == SEND_ATTEMPTS ||
		    (!icmp_read_errors(sock->lane, fd_checked(sock->watch.fd)) && attempt > 1))
			return error;
	}
	return 0;
}
