// SPDX-License-Identifier: BSD-2-Clause
/* Checks of a device and its ports: state, addresses, MTU, and the way to a peer. */
#include <err.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/lend_client.h"
#include "util/phys_state.h"

#include "doctor.h"

/* IPv4, UDP, the longest transport headers that come with a payload, and the CRC. */
#define ROCE_OVERHEAD (20 + 8 + 12 + 16 + 4 + 4)
/* The kernel allows for more, and for IPv6, when it derives active_mtu. */
#define ROOM_FOR_HEADERS 104

struct port {
	struct ibv_context *context;
	struct loop loop;
	struct ibv_gid_entry *gids; /* the filled slots */
	int gid_count;
	char interface[IF_NAMESIZE]; /* "" if it has none */
};

static int mtu_bytes(enum ibv_mtu mtu)
{
	return 128 << mtu;
}

bool is_roce(struct ibv_device *device, const struct ibv_port_attr *attr)
{
	return attr->link_layer == IBV_LINK_LAYER_ETHERNET &&
	       device->transport_type == IBV_TRANSPORT_IB;
}

/* How likely a GID is to be the one that a user wants. Routable addresses score at least 2. */
static int merit(const struct ibv_gid_entry *entry)
{
	const struct in6_addr *address = (const struct in6_addr *)&entry->gid;

	return 4 * IN6_IS_ADDR_V4MAPPED(address) + 2 * !IN6_IS_ADDR_LINKLOCAL(address) +
	       (entry->gid_type == IBV_GID_TYPE_ROCE_V2);
}

/* The best GID, or with @address the best that has it. NULL if there is none. */
static const struct ibv_gid_entry *best_gid(const struct port *port, const union ibv_gid *address)
{
	const struct ibv_gid_entry *best = NULL;

	for (const struct ibv_gid_entry *entry = port->gids; entry < port->gids + port->gid_count;
	     entry++)
		if ((!address || !memcmp(address->raw, entry->gid.raw, sizeof(address->raw))) &&
		    (!best || merit(entry) > merit(best)))
			best = entry;
	return best;
}

static void read_gids(struct port *port)
{
	const struct ibv_gid_entry *best;

	port->gids = calloc(port->loop.attr.gid_tbl_len + 1, sizeof(*port->gids));
	if (!port->gids)
		err(EXIT_FAILURE, "cannot read the GIDs");
	for (int i = 0; i < port->loop.attr.gid_tbl_len; i++)
		port->gid_count += !ibv_query_gid_ex(port->context, port->loop.port, i,
						     &port->gids[port->gid_count], 0);
	best = best_gid(port, NULL);
	if (!best)
		return;
	port->loop.gid = *best;
	if (!gid_interface(port->context, &port->loop.gid, port->interface))
		port->interface[0] = '\0';
}

static const char *interface_of(const struct port *port)
{
	return port->interface[0] ? port->interface : "INTERFACE";
}

/* A spare port without a cable is no fault of the machine's, so @level may be mild. */
static bool check_state(const struct port *port, enum level level)
{
	const struct ibv_port_attr *attr = &port->loop.attr;
	const char *state = anyverbs_name(ANYVERBS_NAMES_PORT_STATE, attr->state);

	if (attr->state == IBV_PORT_ACTIVE)
		finding(LEVEL_OK, "port", "", "it is %s", state);
	else if (anyverbs_device_is_software(port->loop.device))
		finding(level, "port",
			attr->phys_state == PHYS_STATE_DISABLED
				? "leave out the fault port=down"
				: "make it PORT_ACTIVE in the file of --like",
			"it is %s", state);
	else if (attr->link_layer == IBV_LINK_LAYER_ETHERNET)
		finding(level, "port",
			text_of("ip link set %s up, and check the cable", interface_of(port)).text,
			"it is %s", state);
	else
		finding(level, "port",
			attr->state == IBV_PORT_DOWN ? "check the cable and the switch"
						     : "start a subnet manager, such as opensm",
			"it is %s", state);
	return attr->state == IBV_PORT_ACTIVE;
}

static bool check_gids(const struct port *port)
{
	const struct ibv_gid_entry *gid = &port->loop.gid;
	bool usable = port->gid_count && merit(gid) >= 2;

	if (usable)
		finding(LEVEL_OK, "gid", "", "use GID index %u: %s, %s, on %s", gid->gid_index,
			anyverbs_gid_text(&gid->gid).text,
			anyverbs_name(ANYVERBS_NAMES_GID_TYPE, gid->gid_type), interface_of(port));
	else
		finding(port->gid_count ? LEVEL_WARNING : LEVEL_FAILURE, "gid",
			text_of("ip address add ADDRESS/PREFIX dev %s", interface_of(port)).text,
			"it has %s",
			port->gid_count ? "only link-local GIDs, which no router forwards"
					: "no GID, so no IP address in this network namespace");
	return port->gid_count;
}

static void check_mtu(const struct port *port)
{
	const struct ibv_port_attr *attr = &port->loop.attr;
	/* A borrowed device's interface is not in this network namespace. */
	bool on_interface = is_roce(port->loop.device, attr) &&
			    !anyverbs_device_is_software(port->loop.device) && !lend_setting();
	int active = mtu_bytes(attr->active_mtu),
	    link = on_interface ? interface_mtu(port->interface) : 0;
	struct anyverbs_text fix =
		text_of("ip link set %s mtu %d, if the switch and the peers allow it",
			interface_of(port), mtu_bytes(attr->max_mtu) + ROOM_FOR_HEADERS);

	if (link && link < active + ROCE_OVERHEAD)
		finding(LEVEL_FAILURE, "mtu", fix.text,
			"the MTU of %s is %d, too small for packets of active_mtu %d",
			port->interface, link, active);
	else if (link && attr->active_mtu < attr->max_mtu)
		finding(LEVEL_NOTE, "mtu", fix.text,
			"the MTU of %s is %d, so path_mtu can be at most %d, at both ends",
			port->interface, link, active);
	else
		finding(LEVEL_OK, "mtu", "", "active_mtu is %d", active);
}

static void check_route(const struct port *port, struct route *route)
{
	struct anyverbs_text to = anyverbs_gid_text(&route->destination);
	const struct ibv_gid_entry *gid = best_gid(port, &route->source);
	struct ibv_ah_attr attr = { .is_global = 1, .port_num = port->loop.port };
	int active = mtu_bytes(port->loop.attr.active_mtu);
	struct ibv_pd *pd;
	struct ibv_ah *ah;

	if (!gid) {
		finding(LEVEL_NOTE, "route", "", "%s is reached from %s, which is no GID here",
			to.text, anyverbs_gid_text(&route->source).text);
		return;
	}
	attr.grh = (struct ibv_global_route){ .dgid = route->destination,
					      .sgid_index = gid->gid_index,
					      .hop_limit = 64 };
	pd = ibv_alloc_pd(port->context);
	ah = pd ? ibv_create_ah(pd, &attr) : NULL;
	if (ah) {
		route->served = true;
		finding(LEVEL_OK, "route", "", "GID index %u (%s) reaches %s", gid->gid_index,
			anyverbs_gid_text(&gid->gid).text, to.text);
		ibv_destroy_ah(ah);
	} else {
		finding(LEVEL_NOTE, "route", "", "GID index %u does not reach %s: %s",
			gid->gid_index, to.text, anyverbs_last_error());
	}
	if (pd)
		ibv_dealloc_pd(pd);
	if (!ah || route->mtu >= active + ROCE_OVERHEAD)
		return;
	if (anyverbs_device_is_software(port->loop.device))
		finding(LEVEL_NOTE, "mtu", "",
			"the route to %s has an MTU of %d, so connected QPs lower their path_mtu, "
			"and longer datagrams go in fragments",
			to.text, route->mtu);
	else
		finding(LEVEL_WARNING, "mtu", "choose a smaller path_mtu, at both ends",
			"the route to %s has an MTU of %d, too small for a path_mtu of %d", to.text,
			route->mtu, active);
}

static void check_port(struct port *port, struct route *route, enum level level_if_down)
{
	bool roce = is_roce(port->loop.device, &port->loop.attr);

	read_gids(port);
	if (check_state(port, level_if_down) && (!roce || check_gids(port))) {
		check_mtu(port);
		if (route && roce) {
			check_route(port, route);
		} else if (route) {
			route->served = true;
			finding(LEVEL_NOTE, "route", "",
				"not checked: this is no RoCE port, so no GID index is chosen by "
				"address");
		}
		check_transfer(&port->loop);
	}
	free(port->gids);
}

static bool has_active_port(struct ibv_context *context, unsigned int count)
{
	struct ibv_port_attr attr;

	for (unsigned int number = 1; number <= count; number++)
		if (!ibv_query_port(context, number, &attr) && attr.state == IBV_PORT_ACTIVE)
			return true;
	return false;
}

static void check_ports(struct ibv_context *context, unsigned int count, struct route *route)
{
	enum level level_if_down = has_active_port(context, count) ? LEVEL_WARNING : LEVEL_FAILURE;

	for (unsigned int number = 1; number <= count; number++) {
		struct port port = { .context = context,
				     .loop = { .device = context->device, .port = number } };

		if (count > 1)
			subject(text_of("%s port %u", ibv_get_device_name(context->device), number)
					.text);
		if (ibv_query_port(context, number, &port.loop.attr))
			finding(LEVEL_FAILURE, "port", "", "%s", anyverbs_last_error());
		else
			check_port(&port, route, level_if_down);
	}
}

void check_device(struct ibv_device *device, struct route *route)
{
	const char *provider = anyverbs_device_provider(device);
	const char *note = anyverbs_device_note(device);
	struct ibv_device_attr attr;
	struct ibv_context *context;

	subject(ibv_get_device_name(device));
	finding(LEVEL_OK, "provider", "", "%s%s%s", provider, *note ? ": " : "", note);
	if (!anyverbs_device_is_software(device))
		finding(LEVEL_OK, "driver", "", "%s: %s", anyverbs_device_driver(device),
			anyverbs_device_driver_reason(device));
	if (!strcmp(provider, "soft"))
		check_soft_ways();
	context = ibv_open_device(device);
	if (!context || ibv_query_device(context, &attr))
		finding(LEVEL_FAILURE, "open", "", "%s", anyverbs_last_error());
	else
		check_ports(context, attr.phys_port_cnt, route);
	if (context)
		ibv_close_device(context);
}
