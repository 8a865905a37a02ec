// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/os/neighbour.h"
#include "providers/soft/roce/host.h"

/* A UD QP may answer any number of them. */
#define MAX_HOSTS 4096
/* Routes change, and nothing tells a UDP socket. */
#define ROUTE_LIFETIME (100 * MILLISECOND)

static uint32_t scope_of(const union ibv_gid *gid, uint32_t ifindex)
{
	return gid_is_link_local(gid) ? ifindex : 0;
}

struct remote_host *host_find(struct remote_hosts *hosts, const union ibv_gid *gid,
			      uint32_t ifindex)
{
	uint64_t key = gid_hash(gid);
	struct remote_host *host;

	hash_for_each(host, &hosts->table, key,
		      node) if (gid_equal(&host->gid, gid) &&
				host->scope == scope_of(gid, ifindex)) break;
	return host;
}

struct remote_host *host_get(struct remote_hosts *hosts, const struct route *route)
{
	const union ibv_gid *gid = &route->ip.destination;
	struct remote_host *host = host_find(hosts, gid, route->ifindex);

	if (likely(host))
		return host;
	if (hosts->table.count == MAX_HOSTS)
		hosts_free(hosts);
	host = calloc(1, sizeof(*host));
	if (!host)
		return NULL;
	host->gid = *gid;
	host->scope = scope_of(gid, route->ifindex);
	host->next = hosts->first;
	hosts->first = host;
	hash_add(&hosts->table, &host->node, gid_hash(gid));
	return host;
}

uint32_t host_interface_for(struct remote_host *host, const struct route *route)
{
	const struct ip_udp *ip = &route->ip;
	struct host_interface *known;
	uint64_t now;

	/* To IPv6 an interface is a preference; to IPv4, a claim that the host is on its link. */
	if (!gid_is_ipv4(&ip->destination) || gid_is_multicast(&ip->destination))
		return route->ifindex;
	if (unlikely(!host))
		return 0;
	known = &host->interfaces[route->ifindex % HOST_INTERFACES];
	now = clock_now();
	if (unlikely(known->ifindex != route->ifindex || now >= known->expires_at)) {
		known->expires_at = now + ROUTE_LIFETIME;
		known->ifindex = route->ifindex;
		known->has_route = interface_has_ipv4_route(route->ifindex, &ip->source.raw[12],
							    &ip->destination.raw[12]);
	}
	return known->has_route ? route->ifindex : 0;
}

void hosts_free(struct remote_hosts *hosts)
{
	while (hosts->first) {
		struct remote_host *host = hosts->first;

		hosts->first = host->next;
		hash_remove(&hosts->table, &host->node);
		free(host);
	}
}
