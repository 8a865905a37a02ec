// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "providers/soft/hca/infiniband.h"

#define LOOPBACK_IFINDEX 1
#define RANK_DOWN 6
#define RANKS 8
/* Link-local addresses leave this many slots for addresses that come later. */
#define SPARE_GIDS 32
/* Of the ranks in the link-local GIDs of Ethernet ports, beyond any InfiniBand port's. */
#define FIRST_ETHERNET_RANK 0x8000

/* Who gets a slot when there are too few. A host of containers has hundreds of the last kind. */
enum precedence {
	LOOPBACK,
	ROUTABLE,
	LINK_LOCAL,
	PRECEDENCES
};

struct address {
	struct gid_entry entry;
	bool admitted;
};

static const union ibv_gid loopback_gid = LOOPBACK_GID;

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

/* Lower comes first. Returns -1 for what is no address. */
static int rank_of(const struct ifaddrs *entry, union ibv_gid *gid)
{
	const struct sockaddr *address = entry->ifa_addr;
	int rank = !is_running(entry) ? 4 : entry->ifa_flags & IFF_LOOPBACK ? 2 : 0;

	if (!address)
		return -1;
	if (!(entry->ifa_flags & IFF_UP))
		rank = RANK_DOWN;
	*gid = loopback_gid;
	if (address->sa_family == AF_INET)
		memcpy(&gid->raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
	else if (address->sa_family == AF_INET6)
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	else
		return -1;
	return rank + (address->sa_family == AF_INET6);
}

static enum precedence precedence_of(const union ibv_gid *gid)
{
	if (gid_is_ipv4(gid) ? gid_equal(gid, &loopback_gid) : gid_is_loopback(gid))
		return LOOPBACK;
	return gid_is_link_local(gid) ? LINK_LOCAL : ROUTABLE;
}

static bool is_same_address(const struct gid_entry *one, const struct gid_entry *other)
{
	return one->ifindex == other->ifindex && gid_equal(&one->gid, &other->gid);
}

/* The slot that has @wanted, or remembers it; else -1. */
static int find_slot(const struct port *port, const struct gid_entry *wanted)
{
	int moved = -1;

	for (int i = 0; i < port->slot_count; i++) {
		const struct gid_entry *slot = &port->gids[i];

		if (is_same_address(slot, wanted))
			return i;
		/* It has moved to another interface, or its own has been made anew. */
		if (slot->gone_at && gid_equal(&slot->gid, &wanted->gid) &&
		    !gid_is_link_local(&slot->gid))
			moved = i;
	}
	return moved;
}

static bool has_slot(const struct port *port, const struct gid_entry *address)
{
	int slot = find_slot(port, address);

	return slot >= 0 && !port->gids[slot].gone_at;
}

/* In order of preference. The first is IPv4, and always there. Returns how many there are. */
static size_t list_addresses(const struct port *port, const struct ifaddrs *entries,
			     struct address *addresses)
{
	size_t count = 0;

	for (int rank = 0; rank < RANKS; rank++) {
		for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
			struct gid_entry found = { 0 };

			if (rank_of(entry, &found.gid) != rank)
				continue;
			found.ifindex = ifindex_of(entry);
			/* As in the kernel, a GID does not go when its interface goes down. */
			if (rank < RANK_DOWN || has_slot(port, &found))
				addresses[count++].entry = found;
		}
		if (!count)
			addresses[count++].entry =
				(struct gid_entry){ .gid = loopback_gid,
						    .ifindex = LOOPBACK_IFINDEX };
	}
	return count;
}

/* Empties the slots of addresses that have gone. Returns whether there were any. */
static bool remove_gids(struct port *port, const struct address *addresses, size_t count)
{
	uint32_t before = port->removals;

	for (int i = 0; i < port->slot_count; i++) {
		struct gid_entry *slot = &port->gids[i];
		bool stays = gid_entry_is_empty(slot);

		for (size_t j = 0; j < count && !stays; j++)
			stays = is_same_address(&addresses[j].entry, slot);
		if (!stays)
			slot->gone_at = ++port->removals;
	}
	return port->removals != before;
}

/* Gives addresses that have come back their old slots. Returns whether there were any. */
static bool restore_gids(struct port *port, const struct address *addresses, size_t count)
{
	bool changed = false;

	for (size_t i = 0; i < count; i++) {
		int slot = find_slot(port, &addresses[i].entry);

		if (slot >= 0 && port->gids[slot].gone_at) {
			port->gids[slot] = addresses[i].entry;
			changed = true;
		}
	}
	return changed;
}

/* The first that has never been used, or else the one that has been empty for longest. */
static struct gid_entry *choose_empty_slot(struct port *port)
{
	struct gid_entry *best = NULL;

	for (int i = 0; i < port->slot_count; i++)
		if (gid_entry_is_empty(&port->gids[i]) &&
		    (!best || port->gids[i].gone_at < best->gone_at))
			best = &port->gids[i];
	return best;
}

/* Gives empty slots to addresses that have none. Returns whether there were any. */
static bool add_gids(struct port *port, struct address *addresses, size_t count)
{
	bool changed = false;
	int room = 0;

	for (int i = 0; i < port->slot_count; i++)
		room += gid_entry_is_empty(&port->gids[i]);
	for (enum precedence precedence = 0; precedence < PRECEDENCES; precedence++) {
		for (size_t i = 0; i < count && room > (precedence == LINK_LOCAL ? SPARE_GIDS : 0);
		     i++) {
			if (precedence_of(&addresses[i].entry.gid) != precedence ||
			    has_slot(port, &addresses[i].entry))
				continue;
			addresses[i].admitted = changed = true;
			room--;
		}
	}
	/* No more were admitted than there are empty slots. */
	for (size_t i = 0; i < count; i++)
		if (addresses[i].admitted && !has_slot(port, &addresses[i].entry))
			*choose_empty_slot(port) = addresses[i].entry;
	return changed;
}

/* Programs take index 0 for granted, so while its address is gone it shows the next best. */
static void choose_first_slot(struct port *port, const struct address *addresses, size_t count)
{
	port->first_slot = 0;
	for (size_t i = 0; i < count && port->gids[port->first_slot].gone_at; i++)
		port->first_slot = max(find_slot(port, &addresses[i].entry), 0);
}

static int compare_gids(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(union ibv_gid));
}

static int compare_addresses(const void *one, const void *other)
{
	return memcmp(one, other, offsetof(struct gid_entry, gone_at));
}

/* Returns whether the table changed, or -ENOMEM. */
static int update_gids(struct port *port, const struct ifaddrs *entries)
{
	uint8_t first_slot = port->first_slot;
	struct address *addresses;
	struct gid_entry *sorted;
	size_t count = 1;
	bool changed;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		count++;
	addresses = calloc(count, sizeof(*addresses));
	sorted = addresses ? realloc(port->addresses, count * sizeof(*sorted)) : NULL;
	if (!sorted) {
		free(addresses);
		return -ENOMEM;
	}
	count = list_addresses(port, entries, addresses);
	if (!port->address_count)
		port->gids[0] = addresses[0].entry;
	changed = remove_gids(port, addresses, count);
	changed |= restore_gids(port, addresses, count);
	changed |= add_gids(port, addresses, count);
	choose_first_slot(port, addresses, count);
	for (size_t i = 0; i < count; i++)
		sorted[i] = addresses[i].entry;
	qsort(sorted, count, sizeof(*sorted), compare_addresses);
	port->addresses = sorted;
	port->address_count = count;
	free(addresses);
	return changed || port->first_slot != first_slot;
}

static bool is_link_up(const struct ifaddrs *entries, unsigned int ifindex)
{
	char name[IF_NAMESIZE];

	if (!if_indextoname(ifindex, name))
		return false;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		if (is_running(entry) && !strcmp(entry->ifa_name, name))
			return true;
	return false;
}

static void raise_port_event(const struct port *port, enum ibv_event_type type)
{
	/* What a port is like from the start is no change. */
	if (port->hca->opened)
		hca_raise_event(port->hca,
				(struct ibv_async_event){ .element.port_num = port->number,
							  .event_type = type });
}

/* @cause is one of the port's reasons to be down. */
static void set_down(struct port *port, bool *cause, bool down)
{
	bool was_down = port_is_down(port);

	*cause = down;
	if (port_is_down(port) != was_down)
		raise_port_event(port, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

void port_set_disabled(struct port *port, bool disabled)
{
	set_down(port, &port->disabled, disabled);
}

/* A link may be up again by the time that we look, and its events are still due. */
static void read_notifications(struct port *port)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
	} message;
	ssize_t size;

	while ((size = recv(port->netlink.fd, &message, sizeof(message), MSG_DONTWAIT)) >= 0 ||
	       errno == ENOBUFS)
		if (size == sizeof(message) && message.header.nlmsg_type == RTM_NEWLINK &&
		    (uint32_t)message.link.ifi_index == port->ifindex)
			set_down(port, &port->no_carrier, !(message.link.ifi_flags & IFF_RUNNING));
}

static void netlink_ready(struct lane *lane, struct watch *watch)
{
	struct port *port = container_of(watch, struct port, netlink);
	struct ifaddrs *entries;

	if (!watch_need_all(lane, watch))
		return;
	read_notifications(port);
	if (getifaddrs(&entries))
		return;
	if (update_gids(port, entries) > 0) {
		port->hca->gids_changed(port->hca);
		if (!port_is_infiniband(port))
			raise_port_event(port, IBV_EVENT_GID_CHANGE);
	}
	if (port->ifindex)
		port->ifindex = port->gids[0].ifindex;
	set_down(port, &port->no_carrier, port->ifindex && !is_link_up(entries, port->ifindex));
	freeifaddrs(entries);
}

/* A sandbox may forbid netlink. The port then has 127.0.0.1 alone. */
static int port_open(struct port *port)
{
	struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), changed;
	struct ifaddrs *entries;

	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address))) {
		close(fd);
		fd = -1;
	}
	if (fd >= 0 && watch_start(hca_first_lane(port->hca), &port->netlink, fd, netlink_ready))
		return hca_fail(port->hca, "watch a descriptor");
	if (getifaddrs(&entries))
		entries = NULL;
	changed = update_gids(port, entries);
	if (is_link_up(entries, port->gids[0].ifindex))
		port->ifindex = port->gids[0].ifindex;
	freeifaddrs(entries);
	return changed < 0 ? anyverbs_fail(ENOMEM, "no memory for the addresses of the host") : 0;
}

/* Which of the port's addresses has the GID at @index, or below 0 for a link-local one in front. */
static int address_index(const struct port *port, unsigned int index)
{
	return (int)(port->layout.paired ? index / 2 : index) - port->layout.leading;
}

static void apply_profile(struct port *port, const struct profile *profile)
{
	port->attr = &profile->ports[port->number - 1];
	port->no_cable = port->attr->state == IBV_PORT_DOWN;
	if (port_is_infiniband(port)) {
		port->slot_count = MAX_GIDS;
		port->rank = infiniband_rank(profile, port->number);
		port->no_cable |= port->rank >= LID_RANKS;
		return;
	}
	port->layout = profile->gid_layouts[port->number - 1];
	port->slot_count = max(address_index(port, port->attr->gid_tbl_len), 1);
	port->rank = FIRST_ETHERNET_RANK + profile->index * MAX_PORTS + port->number;
}

int ports_open(struct hca *hca)
{
	int count = hca_limits(hca)->phys_port_cnt, error = 0;

	hca->ports = calloc(count, sizeof(*hca->ports));
	if (!hca->ports)
		return anyverbs_fail(ENOMEM, "no memory for the ports");
	for (int i = 0; i < count; i++) {
		struct port *port = &hca->ports[i];

		port->hca = hca;
		port->number = i + 1;
		port->netlink.fd = -1;
		apply_profile(port, hca->profile);
		error = error ?: port_open(port);
	}
	return error;
}

void ports_close(struct hca *hca)
{
	for (int i = 0; hca->ports && i < hca_limits(hca)->phys_port_cnt; i++)
		watch_close(hca_first_lane(hca), &hca->ports[i].netlink);
}

void ports_free(struct hca *hca)
{
	for (int i = 0; hca->ports && i < hca_limits(hca)->phys_port_cnt; i++)
		free(hca->ports[i].addresses);
	free(hca->ports);
}

struct gid_entry port_gid_at(const struct port *port, unsigned int index)
{
	struct gid_entry own = { .gid = port_id_gid(port_id_of(port)) };
	int address = address_index(port, index);

	if (port_is_infiniband(port))
		return index ? (struct gid_entry){ 0 } : own;
	own.ifindex = port->gids[0].ifindex;
	return address < 0 ? own : port->gids[port_slot(port, address)];
}

void path_init(const struct hca *hca, const struct ibv_ah_attr *attr, struct path *path)
{
	const struct port *port = hca_port(hca, attr->port_num);
	struct port_id id;

	*path = (struct path){
		.dgid = attr->grh.dgid,
		.flow_label = attr->grh.flow_label & 0xfffff,
		.port_num = attr->port_num,
		.sgid_index = port_slot(port, max(address_index(port, attr->grh.sgid_index), 0)),
		.hop_limit = attr->grh.hop_limit,
		.traffic_class = attr->grh.traffic_class,
	};
	if (port_is_infiniband(port)) {
		infiniband_resolve(hca, attr, path);
	} else if (port->layout.leading && port_id_from_gid(&id, &path->dgid)) {
		/* No interface has that GID: it stands for the first IPv4 address. */
		path->dgid = port_id_address(id);
		path->sgid_index = 0;
	}
	if (port->no_cable)
		path->unrouted = UNROUTED_PORT;
	if (!path->unrouted)
		return;
	path->dgid = (union ibv_gid){ 0 };
	path->flow_label = attr->dlid;
	path->destination_rank = 0;
}

struct anyverbs_text path_text(const struct hca *hca, const struct path *path)
{
	if (path->infiniband)
		return infiniband_path_text(hca, path);
	return path->unrouted ? (struct anyverbs_text){ "any address" }
			      : anyverbs_gid_text(&path->dgid);
}

bool path_is_local(const struct hca *hca, const struct path *path)
{
	const struct port *port = hca_port(hca, path->port_num);
	const struct gid_entry *source = path_source(hca, path);
	const struct gid_entry wanted = { .gid = path->dgid, .ifindex = source->ifindex };
	/* What is ours on one link may be a neighbour's on another. */
	bool scoped = gid_is_link_local(&wanted.gid) && gid_is_link_local(&source->gid);

	return (gid_is_ipv4(&wanted.gid) && gid_is_loopback(&wanted.gid)) ||
	       bsearch(&wanted, port->addresses, port->address_count, sizeof(wanted),
		       scoped ? compare_addresses : compare_gids);
}
