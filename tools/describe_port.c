/* SPDX-License-Identifier: BSD-2-Clause */
/* What ibv_devinfo says of a port. */
#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <stdio.h>

#include "report.h"

static const struct named states[] = {
	{ IBV_PORT_DOWN, "PORT_DOWN" },
	{ IBV_PORT_INIT, "PORT_INIT" },
	{ IBV_PORT_ARMED, "PORT_ARMED" },
	{ IBV_PORT_ACTIVE, "PORT_ACTIVE" },
	{ 0 },
};

static const struct named link_layers[] = {
	{ IBV_LINK_LAYER_UNSPECIFIED, "Unspecified" },
	{ IBV_LINK_LAYER_INFINIBAND, "InfiniBand" },
	{ IBV_LINK_LAYER_ETHERNET, "Ethernet" },
	{ 0 },
};

static const struct named gid_types[] = {
	{ IBV_GID_TYPE_IB, "IB" },
	{ IBV_GID_TYPE_ROCE_V1, "RoCE v1" },
	{ IBV_GID_TYPE_ROCE_V2, "RoCE v2" },
	{ 0 },
};

/* The codes of InfiniBand's PortInfo, for which the header has no names. */
static const struct named lane_counts[] = {
	{ 1, "1" }, { 2, "2" }, { 3, "4" }, { 4, "8" }, { 5, "15" }, { 0 },
};

static const struct named widths[] = {
	{ 1, "1X" }, { 2, "4X" }, { 4, "8X" }, { 8, "12X" }, { 16, "2X" }, { 0 },
};

static const struct named speeds[] = {
	{ 1, "2.5 Gbps" },     { 2, "5.0 Gbps" },
	{ 4, "10.0 Gbps" },    { 8, "10.0 Gbps" },
	{ 16, "14.0 Gbps" },   { 32, "25.0 Gbps" },
	{ 64, "50.0 Gbps" },   { 128, "100.0 Gbps" },
	{ 256, "200.0 Gbps" }, { 0 },
};

static const struct named physical_states[] = {
	{ 1, "SLEEP" },	   { 2, "POLLING" },
	{ 3, "DISABLED" }, { 4, "PORT_CONFIGURATION TRAINING" },
	{ 5, "LINK_UP" },  { 6, "LINK_ERROR_RECOVERY" },
	{ 7, "PHY TEST" }, { 0 },
};

static void describe_mtu(const char *label, enum ibv_mtu mtu)
{
	if (mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096)
		report_number(label, 128 << mtu, "%d (%d)", 128 << mtu, mtu);
	else
		report_number(label, 0, "invalid MTU (%d)", mtu);
}

static void describe_gid(struct ibv_context *context, const struct ibv_gid_entry *entry,
			 bool on_ethernet)
{
	const char *type = name_of(gid_types, entry->gid_type, "unknown");
	char address[INET6_ADDRSTRLEN], interface[IF_NAMESIZE];

	inet_ntop(AF_INET6, entry->gid.raw, address, sizeof(address));
	report_text("\t\t\tGID[%3u]:\t\t", entry->gid_index);
	if (entry->gid_type == IBV_GID_TYPE_ROCE_V2)
		report_text("%s", address);
	else
		report_text("%s:%s", guid_text(entry->gid.global.subnet_prefix, true).text,
			    guid_text(entry->gid.global.interface_id, true).text);
	if (on_ethernet)
		report_text(", %s", entry->gid_type == IBV_GID_TYPE_IB ? "RoCE v1" : type);
	report_text("\n");

	json_open_object(NULL);
	json_number("index", entry->gid_index);
	json_string("gid", address);
	json_string("type", type);
	if (gid_interface(context, entry, interface))
		json_string("interface", interface);
	json_close();
}

static int describe_gids(struct ibv_context *context, uint8_t port,
			 const struct ibv_port_attr *attr)
{
	int error = 0;

	json_open_list("gids");
	for (int index = 0; index < attr->gid_tbl_len && (!error || error == ENODATA); index++) {
		struct ibv_gid_entry entry;

		error = ibv_query_gid_ex(context, port, index, &entry, 0);
		if (!error)
			describe_gid(context, &entry, attr->link_layer == IBV_LINK_LAYER_ETHERNET);
	}
	json_close();
	return error && error != ENODATA ? -1 : 0;
}

static void describe_link(const struct ibv_port_attr *attr, enum ibv_transport_type transport)
{
	int speed = attr->active_speed_ex ? (int)attr->active_speed_ex : attr->active_speed;

	REPORT_HEX(attr, max_msg_sz, 1);
	REPORT_HEX(attr, port_cap_flags, 8);
	REPORT_HEX(attr, port_cap_flags2, 4);
	report_choice("max_vl_num", name_of(lane_counts, attr->max_vl_num, "invalid value"),
		      attr->max_vl_num);
	REPORT_HEX(attr, bad_pkey_cntr, 1);
	REPORT_HEX(attr, qkey_viol_cntr, 1);
	REPORT_DECIMAL(attr, sm_sl);
	REPORT_DECIMAL(attr, pkey_tbl_len);
	REPORT_DECIMAL(attr, gid_tbl_len);
	REPORT_DECIMAL(attr, subnet_timeout);
	REPORT_DECIMAL(attr, init_type_reply);
	report_choice("active_width", name_of(widths, attr->active_width, "invalid width"),
		      attr->active_width);
	report_choice("active_speed", name_of(speeds, speed, "invalid speed"), speed);
	if (transport == IBV_TRANSPORT_IB)
		report_choice("phys_state",
			      name_of(physical_states, attr->phys_state, "invalid physical state"),
			      attr->phys_state);
}

int describe_port(struct ibv_context *context, uint8_t port, bool verbose)
{
	struct ibv_port_attr attr;
	int result = 0;

	if (ibv_query_port(context, port, &attr))
		return -1;
	json_open_object(NULL);
	report_layout(2, 3);
	report_number("port", port, "%u", port);
	report_layout(3, 6);
	report_choice("state", name_of(states, attr.state, "invalid state"), attr.state);
	describe_mtu("max_mtu", attr.max_mtu);
	describe_mtu("active_mtu", attr.active_mtu);
	REPORT_DECIMAL(&attr, sm_lid);
	report_number("port_lid", attr.lid, "%u", attr.lid);
	report_number("port_lmc", attr.lmc, "0x%02x", attr.lmc);
	report_string("link_layer", name_of(link_layers, attr.link_layer, "Unknown"));
	if (verbose) {
		describe_link(&attr, context->device->transport_type);
		/* An iWARP port's GID addresses nothing, and the text has never had it. */
		if (context->device->transport_type != IBV_TRANSPORT_IWARP || json_enabled())
			result = describe_gids(context, port, &attr);
	}
	report_text("\n");
	json_close();
	return result;
}
