/* SPDX-License-Identifier: BSD-2-Clause */
/* A UDP socket that only sends, to any host, and never waits. */
#ifndef SOFT_ROCE_TX_SOCKET_H
#define SOFT_ROCE_TX_SOCKET_H

#include <sys/socket.h>

#include "providers/soft/format/ip_udp.h"
#include "providers/soft/lane/watch.h"

/* Its traffic class is that of its first route. The watch is for ICMP errors. */
struct tx_socket {
	struct watch watch;
	struct roce_lane *lane;
	uint16_t port;
	uint8_t traffic_class;
	uint8_t hop_limit; /* the host's default */
};

/* Of @ip's family. Returns false with errno set. */
bool tx_socket_open(struct tx_socket *sock, struct roce_lane *lane, const struct ip_udp *ip);
/* Opens it anew on the same port, if it can. Returns the old descriptor, for fd_close(). */
int tx_socket_renew(struct tx_socket *sock, const struct ip_udp *ip);
void tx_socket_allow_fragments(const struct tx_socket *sock, bool allow);
/* Returns 0 or an errno, which is not that of an earlier packet. */
int tx_socket_send(const struct tx_socket *sock, const struct msghdr *message);

#endif
