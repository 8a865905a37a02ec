/* SPDX-License-Identifier: BSD-2-Clause */
/* From a RoCE address to the Ethernet address of its next hop. */
#include <net/if.h>
#include <netinet/in.h>
#include <netlink/route/link.h>
#include <netlink/route/link/vlan.h>
#include <netlink/route/neighbour.h>
#include <unistd.h>

#include "libibverbs/core.h"
#include "libibverbs/lend/borrow.h"
#include "libibverbs/uverbs/netlink.h"

#define NO_VLAN 0xffff
#define DISCARD_PORT 9
#define LOOKUPS 150 /* together, the three seconds for which the kernel asks */
#define LOOKUP_INTERVAL_US 20000

struct hop {
	int ifindex;
	int family;
	size_t size;
	union ibv_gid gid;
	uint8_t *address; /* within gid */
	bool local;
};

static int on_route(struct nl_msg *reply, void *argument)
{
	const struct rtmsg *route = nlmsg_data(nlmsg_hdr(reply));
	struct hop *hop = argument;
	struct nlattr *gateway = netlink_find(reply, sizeof(*route), RTA_GATEWAY, hop->size);

	hop->local = route->rtm_type == RTN_LOCAL;
	if (gateway)
		memcpy(hop->address, nla_data(gateway), hop->size);
	return NL_OK;
}

/* Replaces the hop's address with that of a gateway, if the way leads through one. */
static int follow_route(struct nl_sock *socket, struct hop *hop)
{
	struct rtmsg route = { .rtm_family = hop->family, .rtm_dst_len = hop->size * 8 };
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETROUTE, 0);
	int error;

	if (request && (nlmsg_append(request, &route, sizeof(route), NLMSG_ALIGNTO) ||
			nla_put(request, RTA_DST, (int)hop->size, hop->address) ||
			nla_put_u32(request, RTA_OIF, hop->ifindex))) {
		nlmsg_free(request);
		return -ENOMEM;
	}
	error = netlink_ask(socket, request, on_route, hop);
	if (error)
		return fail(ENETUNREACH, "there is no route to grh.dgid %s: %s",
			    anyverbs_gid_text(&hop->gid).text, nl_geterror(error));
	return 0;
}

static bool copy_mac(uint8_t *mac, struct nl_addr *address)
{
	if (!address || nl_addr_get_len(address) != ETHERNET_LL_SIZE)
		return false;
	memcpy(mac, nl_addr_get_binary_addr(address), ETHERNET_LL_SIZE);
	return true;
}

static bool find_neighbour(struct nl_sock *socket, const struct hop *hop, uint8_t *mac)
{
	struct nl_addr *address = nl_addr_build(hop->family, hop->address, hop->size);
	struct rtnl_neigh *neighbour = NULL;
	struct nl_cache *cache = NULL;
	bool found;

	if (address && !rtnl_neigh_alloc_cache(socket, &cache))
		neighbour = rtnl_neigh_get(cache, hop->ifindex, address);
	found = neighbour && copy_mac(mac, rtnl_neigh_get_lladdr(neighbour));
	rtnl_neigh_put(neighbour);
	nl_cache_free(cache);
	nl_addr_put(address);
	return found;
}

/* Without privileges, the way to make the kernel ask for a neighbour is to send it something. */
static void provoke(const struct hop *hop)
{
	struct sockaddr_in6 ipv6 = {
		.sin6_family = AF_INET6,
		.sin6_port = htons(DISCARD_PORT),
		.sin6_scope_id = hop->ifindex,
	};
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = ipv6.sin6_port };
	int fd = socket(hop->family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	uint32_t ifindex = htonl(hop->ifindex);

	if (fd < 0)
		return;
	if (hop->family == AF_INET) {
		memcpy(&ipv4.sin_addr, hop->address, sizeof(ipv4.sin_addr));
		setsockopt(fd, IPPROTO_IP, IP_UNICAST_IF, &ifindex, sizeof(ifindex));
		sendto(fd, "", 0, 0, (struct sockaddr *)&ipv4, sizeof(ipv4));
	} else {
		memcpy(&ipv6.sin6_addr, hop->address, sizeof(ipv6.sin6_addr));
		setsockopt(fd, IPPROTO_IPV6, IPV6_UNICAST_IF, &ifindex, sizeof(ifindex));
		sendto(fd, "", 0, 0, (struct sockaddr *)&ipv6, sizeof(ipv6));
	}
	close(fd);
}

static int resolve_hop(struct nl_sock *socket, struct hop *hop, struct rtnl_link *link,
		       uint8_t *mac)
{
	const uint8_t *last = &hop->gid.raw[12];
	int error;

	/* A group's MAC address follows from its own. */
	if (hop->family == AF_INET6 && hop->address[0] == 0xff) {
		memcpy(mac, (uint8_t[]){ 0x33, 0x33, last[0], last[1], last[2], last[3] },
		       ETHERNET_LL_SIZE);
		return 0;
	}
	if (hop->family == AF_INET && last[0] >> 4 == 0xe) {
		memcpy(mac, (uint8_t[]){ 0x01, 0x00, 0x5e, last[1] & 0x7f, last[2], last[3] },
		       ETHERNET_LL_SIZE);
		return 0;
	}
	error = follow_route(socket, hop);
	if (error)
		return error;
	if (hop->local || rtnl_link_get_flags(link) & IFF_NOARP)
		return copy_mac(mac, rtnl_link_get_addr(link))
			       ? 0
			       : fail(ENODEV, "the interface %s has no MAC address",
				      rtnl_link_get_name(link));
	for (int i = 0; i < LOOKUPS; i++) {
		if (find_neighbour(socket, hop, mac))
			return 0;
		if (!i)
			provoke(hop);
		usleep(LOOKUP_INTERVAL_US);
	}
	return fail(ETIMEDOUT, "%s did not tell its MAC address on %s",
		    anyverbs_gid_text(&hop->gid).text, rtnl_link_get_name(link));
}

static int resolve(struct ibv_context *context, const struct ibv_ah_attr *attr, uint8_t *mac,
		   uint16_t *vid)
{
	struct ibv_gid_entry source;
	struct nl_sock *socket;
	struct rtnl_link *link;
	struct hop hop = { 0 };
	int error = context_check(context);

	if (error)
		return error;
	if (!attr || !mac)
		return fail_null(attr ? "eth_mac" : "attr");
	address_trace("attr", attr);
	error = gid_require(context, "grh.sgid_index", attr->port_num, attr->grh.sgid_index,
			    &source);
	if (error)
		return error;
	if (!source.ndev_ifindex)
		return fail(EINVAL, "grh.sgid_index %u belongs to no network interface",
			    attr->grh.sgid_index);
	/* The interface is in the lender's network namespace. */
	if (to_context(context)->device->kernel.borrowed)
		return borrow_resolve_l2(&to_context(context)->device->kernel, attr, mac, vid);
	hop.ifindex = (int)source.ndev_ifindex;
	hop.gid = attr->grh.dgid;
	hop.family = gid_is_ipv4(&hop.gid) ? AF_INET : AF_INET6;
	hop.size = hop.family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	hop.address = hop.gid.raw + sizeof(hop.gid) - hop.size;

	socket = netlink_open(NETLINK_ROUTE);
	if (!socket)
		return fail(EIO, "cannot open a netlink socket to ask for routes");
	if (rtnl_link_get_kernel(socket, hop.ifindex, NULL, &link)) {
		error = fail(ENODEV, "the network interface with index %d is gone", hop.ifindex);
	} else {
		error = resolve_hop(socket, &hop, link, mac);
		if (!error && vid)
			*vid = rtnl_link_is_vlan(link) ? rtnl_link_vlan_get_id(link) : NO_VLAN;
		rtnl_link_put(link);
	}
	nl_socket_free(socket);
	return error;
}

int own_ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				    uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	return (int)VERB_NEGATIVE("ibv_resolve_eth_l2_from_gid",
				  resolve(context, attr, eth_mac, vid));
}
