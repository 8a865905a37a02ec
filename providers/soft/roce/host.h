/* SPDX-License-Identifier: BSD-2-Clause */
/* What a lane knows of each host that it sends to. */
#ifndef SOFT_ROCE_HOST_H
#define SOFT_ROCE_HOST_H

#include <errno.h>

#include "providers/soft/format/roce_packet.h"
#include "providers/soft/hca/port.h"
#include "util/hash.h"

#define HOST_INTERFACES 8

struct route {
	struct ip_udp ip; /* without the source port, which is the TX socket's */
	uint32_t ifindex;
	uint32_t qp_num;
};

struct icmp_error {
	uint64_t arrived; /* 0 if there has been none */
	union ibv_gid sender;
	int error;    /* the errno that the kernel makes of it */
	uint32_t mtu; /* with EMSGSIZE */
	uint8_t type;
	uint8_t code;
};

struct remote_host {
	struct hash_node node;
	struct remote_host *next;
	union ibv_gid gid;
	uint32_t scope;		/* the interface, if its address is link-local */
	int send_error;		/* of the last batch */
	struct icmp_error icmp; /* the latest */
	struct host_interface {
		uint64_t expires_at;
		uint32_t ifindex;
		bool has_route;
	} interfaces[HOST_INTERFACES]; /* of the source addresses that have been used */
	bool has_had_datagram;
	uint8_t first_datagram[BTH_BYTES];
	uint16_t rank_count;
	uint16_t ranks[MAX_CONTEXTS + 1]; /* each plus 1; the last is QP 1's */
};

struct remote_hosts {
	struct hash table;
	struct remote_host *first;
};

/* NULL if it is not known. @ifindex counts only for a link-local address. */
struct remote_host *host_find(struct remote_hosts *hosts, const union ibv_gid *gid,
			      uint32_t ifindex);
/* NULL if memory is short. It may forget all others. */
struct remote_host *host_get(struct remote_hosts *hosts, const struct route *route);
void hosts_free(struct remote_hosts *hosts);
/*
 * The interface to send by, or 0 for the routing table's choice. As in the kernel it is that of the
 * source GID, unless that has no route to the host. @host may be NULL.
 */
uint32_t host_interface_for(struct remote_host *host, const struct route *route);

/* Numbers the host's contexts, and its QP 1, from 0 in the order in which they are asked for. */
static inline unsigned int host_rank_of(struct remote_host *host, uint32_t qp_num)
{
	uint16_t *rank = &host->ranks[qp_num == GSI_QP_NUM ? MAX_CONTEXTS : qp_num_context(qp_num)];

	if (unlikely(!*rank))
		*rank = ++host->rank_count;
	return *rank - 1;
}

/* Whether the host at the end of @route has said after @time that its port is closed. */
static inline bool host_refused_since(struct remote_hosts *hosts, const struct route *route,
				      uint64_t time)
{
	const struct remote_host *host = host_find(hosts, &route->ip.destination, route->ifindex);

	return host && host->icmp.error == ECONNREFUSED && host->icmp.arrived > time;
}

#endif
