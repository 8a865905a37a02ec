// SPDX-License-Identifier: BSD-2-Clause
/* The one port, whose GIDs are the addresses of the network namespace. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <unistd.h>

#include "providers/soft/control/faults.h"
#include "providers/soft/local/local.h"
#include "providers/soft/wire/link.h"
#include "providers/soft/wire/roce.h"

#define LOOPBACK_IFINDEX 1
/* UDP header, base and datagram transport headers, and the CRC. */
#define DATAGRAM_OVERHEAD (8 + 12 + 8 + 4)

static const union ibv_gid loopback_gid = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

static bool is_empty(const struct gid *gid)
{
	return !gid->value.global.subnet_prefix && !gid->value.global.interface_id;
}

bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static unsigned int ifindex_of(const struct ifaddrs *entry)
{
	char name[IF_NAMESIZE];

	/* An IPv4 address may carry a label such as eth0:1. */
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
	return if_nametoindex(name);
}

static bool is_running(const struct ifaddrs *entry)
{
	return (entry->ifa_flags & (IFF_UP | IFF_RUNNING)) == (IFF_UP | IFF_RUNNING);
}

/* Lower comes first. Returns -1 for what is no address of a working interface. */
static int rank_of(const struct ifaddrs *entry, union ibv_gid *gid)
{
	const struct sockaddr *address = entry->ifa_addr;
	int rank = !is_running(entry) ? 4 : entry->ifa_flags & IFF_LOOPBACK ? 2 : 0;

	if (!address || !(entry->ifa_flags & IFF_UP))
		return -1;
	*gid = loopback_gid;
	if (address->sa_family == AF_INET)
		memcpy(&gid->raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
	else if (address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	else
		return -1;
	return rank + (address->sa_family == AF_INET6);
}

static int find(const struct gid *gids, const struct gid *wanted)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (!memcmp(&gids[i].value, &wanted->value, sizeof(wanted->value)) &&
		    gids[i].ifindex == wanted->ifindex)
			return i;
	return -1;
}

static void add(struct gid *gids, const struct gid *gid)
{
	int slot = find(gids, gid) < 0 ? find(gids, &(struct gid){ 0 }) : -1;

	if (slot >= 0)
		gids[slot] = *gid;
}

/* The addresses in order of preference. The first is IPv4, and always there. */
static void list_addresses(const struct ifaddrs *entries, struct gid *gids)
{
	for (int rank = 0; rank < 6; rank++) {
		for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
			struct gid gid;

			if (rank_of(entry, &gid.value) != rank)
				continue;
			gid.ifindex = ifindex_of(entry);
			add(gids, &gid);
		}
		if (is_empty(&gids[0]))
			gids[0] = (struct gid){ loopback_gid, LOOPBACK_IFINDEX };
	}
}

/* Returns whether the table changed. An address keeps its index for as long as it lasts. */
static bool update_gids(struct port *port, const struct ifaddrs *entries)
{
	struct gid present[MAX_GIDS] = { 0 };
	bool changed = false;

	list_addresses(entries, present);
	for (int i = 0; i < MAX_GIDS; i++) {
		if (is_empty(&port->gids[i]) || find(present, &port->gids[i]) >= 0)
			continue;
		port->gids[i] = (struct gid){ 0 };
		changed = true;
	}
	if (is_empty(&port->gids[0])) {
		int slot = find(port->gids, &present[0]);

		/* An address that moves up to index 0 stays valid at its old index too. */
		port->gids[0] = slot < 0 ? present[0] : port->gids[slot];
	}
	for (int i = 0; i < MAX_GIDS && !is_empty(&present[i]); i++) {
		changed |= find(port->gids, &present[i]) < 0;
		add(port->gids, &present[i]);
	}
	return changed;
}

static bool is_link_up(const struct ifaddrs *entries, unsigned int ifindex)
{
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		if (is_running(entry) && ifindex_of(entry) == ifindex)
			return true;
	return false;
}

static void raise_port_event(struct node *node, enum ibv_event_type type)
{
	raise_event(node, (struct ibv_async_event){ .element.port_num = 1, .event_type = type });
}

static void addresses_changed(struct node *node, struct watch *watch)
{
	struct port *port = &node->port;
	struct ifaddrs *entries;
	char ignored;
	bool down;

	while (recv(watch->fd, &ignored, 1, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		;
	if (getifaddrs(&entries))
		return;
	if (update_gids(port, entries))
		raise_port_event(node, IBV_EVENT_GID_CHANGE);
	down = faults_cut_port(node) || (port->ifindex && !is_link_up(entries, port->ifindex));
	if (down != port->down)
		raise_port_event(node, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
	port->down = down;
	freeifaddrs(entries);
}

/* A sandbox may forbid netlink. The port then has 127.0.0.1 alone. */
int port_open(struct node *node)
{
	struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct port *port = &node->port;
	struct ifaddrs *entries;

	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address))) {
		close(fd);
		fd = -1;
	}
	if (getifaddrs(&entries))
		entries = NULL;
	update_gids(port, entries);
	if (is_link_up(entries, port->gids[0].ifindex))
		port->ifindex = port->gids[0].ifindex;
	freeifaddrs(entries);
	return fd < 0 ? 0 : watch_start(node, &port->changes, fd, addresses_changed);
}

int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	enum {
		PHYSICAL_DISABLED = 3,
		PHYSICAL_LINK_UP = 5,
		WIDTH_4X = 2,
		SPEED_25_GBPS = 32
	};
	struct node *node = to_node(context);
	struct seat *seat = node_enter(node);

	attr->state = node->port.down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attr->phys_state = node->port.down ? PHYSICAL_DISABLED : PHYSICAL_LINK_UP;
	node_leave(node, seat);
	attr->max_mtu = attr->active_mtu = IBV_MTU_4096;
	attr->gid_tbl_len = MAX_GIDS;
	attr->port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
	attr->max_msg_sz = MAX_MESSAGE;
	attr->pkey_tbl_len = 1;
	attr->max_vl_num = 1;
	attr->active_width = WIDTH_4X;
	attr->active_speed = SPEED_25_GBPS;
	attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	attr->flags = IBV_QPF_GRH_REQUIRED;
	return 0;
}

int port_query_gid(struct ibv_context *context, uint8_t port, uint32_t index,
		   struct ibv_gid_entry *entry)
{
	struct node *node = to_node(context);
	struct seat *seat = biased_lock(&node->lock);
	struct gid gid = node->port.gids[index];

	biased_unlock(&node->lock, seat);
	if (is_empty(&gid))
		return -ENODATA;
	entry->gid = gid.value;
	entry->gid_type = IBV_GID_TYPE_ROCE_V2;
	entry->ndev_ifindex = gid.ifindex;
	return 0;
}

static bool is_local(const struct port *port, const union ibv_gid *gid)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (!is_empty(&port->gids[i]) && !memcmp(&port->gids[i].value, gid, sizeof(*gid)))
			return true;
	return gid_is_ipv4(gid) && gid->raw[12] == 127;
}

int port_route(struct node *node, const struct ibv_ah_attr *attr, struct path *path,
	       const struct link_ops **link)
{
	*path = (struct path){
		.gid = attr->grh.dgid,
		.flow_label = attr->grh.flow_label,
		.sgid_index = attr->grh.sgid_index % MAX_GIDS,
		.hop_limit = attr->grh.hop_limit,
		.traffic_class = attr->grh.traffic_class,
	};
	*link = &local_link;
	if (gid_is_multicast(&path->gid) || is_local(&node->port, &path->gid))
		return 0;
	return wire_route(node, path, link);
}

static uint16_t internet_checksum(const struct iphdr *header)
{
	uint16_t words[sizeof(*header) / 2];
	uint32_t sum = 0;

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* RoCE v2 puts an IPv6 header there, or an IPv4 one in the second half. */
void grh_build(void *grh, const union ibv_gid *source, const struct path *path, uint32_t length)
{
	uint32_t udp_length = align_up(length, 4) + DATAGRAM_OVERHEAD;
	struct ibv_grh ipv6 = {
		.version_tclass_flow =
			htonl(6U << 28 | path->traffic_class << 20 | (path->flow_label & 0xfffff)),
		.paylen = htons(udp_length),
		.next_hdr = IPPROTO_UDP,
		.hop_limit = path->hop_limit,
		.sgid = *source,
		.dgid = path->gid,
	};
	struct iphdr ipv4 = {
		.version = 4,
		.ihl = sizeof(ipv4) / 4,
		.tos = path->traffic_class,
		.tot_len = htons(sizeof(ipv4) + udp_length),
		.frag_off = htons(IP_DF),
		.ttl = path->hop_limit,
		.protocol = IPPROTO_UDP,
	};

	if (!gid_is_ipv4(source) || !gid_is_ipv4(&path->gid)) {
		memcpy(grh, &ipv6, sizeof(ipv6));
		return;
	}
	memcpy(&ipv4.saddr, &source->raw[12], 4);
	memcpy(&ipv4.daddr, &path->gid.raw[12], 4);
	ipv4.check = internet_checksum(&ipv4);
	memset(grh, 0, GRH_BYTES - sizeof(ipv4));
	memcpy((char *)grh + GRH_BYTES - sizeof(ipv4), &ipv4, sizeof(ipv4));
}
