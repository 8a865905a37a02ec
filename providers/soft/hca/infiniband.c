// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>

#include "providers/soft/hca/infiniband.h"
#include "util/route.h"
#include "util/soft_join.h"

/* 239.0.0.0/8, the groups that stay within an organisation. */
#define SCOPED_GROUPS (239U << 24)
#define DISCARD_PORT 9

static unsigned int count_ports(const struct profile *profile, unsigned int end)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < end; i++)
		count += profile->ports[i].link_layer == IBV_LINK_LAYER_INFINIBAND;
	return count;
}

/* Of the first @end among the devices that @profile is one of. */
static unsigned int count_all_ports(const struct profile *profile, unsigned int end)
{
	const struct profile *first = profile - profile->index;
	unsigned int count = 0;

	for (unsigned int i = 0; i < end; i++)
		count += count_ports(&first[i], first[i].device.orig_attr.phys_port_cnt);
	return count;
}

unsigned int infiniband_rank(const struct profile *profile, unsigned int number)
{
	return count_all_ports(profile, profile->index) + count_ports(profile, number - 1);
}

/* A lack of descriptors is for the link to report. */
static bool has_route(uint32_t source, uint32_t destination)
{
	struct sockaddr_in from = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(source) };
	struct sockaddr_in to = { .sin_family = AF_INET,
				  .sin_port = htons(DISCARD_PORT),
				  .sin_addr.s_addr = htonl(destination) };
	int result = route_query_mtu((struct sockaddr *)&from, (struct sockaddr *)&to, NULL);

	return result >= 0 || result == -EMFILE || result == -ENFILE;
}

static enum unrouted resolve_group(const struct ibv_ah_attr *attr)
{
	return lid_is_multicast(attr->dlid) || attr->dlid == SOFT_JOIN_DLID ? ROUTED : UNROUTED_GID;
}

static enum unrouted resolve_port(const struct hca *hca, const struct ibv_ah_attr *attr,
				  struct path *path)
{
	uint32_t own = port_id_of(hca_port(hca, path->port_num)).address;
	struct port_id id;

	if (!port_id_from_lid(&id, attr->dlid, own))
		return UNROUTED_LID;
	if (attr->is_global &&
	    (!port_id_from_gid(&id, &attr->grh.dgid) || port_id_lid(id) != attr->dlid))
		return UNROUTED_GID;
	path->dgid = port_id_address(id);
	path->destination_rank = id.rank;
	if (id.address == own)
		return id.rank < count_all_ports(hca->profile, hca->profile->count) ? ROUTED
										    : UNROUTED_LID;
	/* The host's other addresses have no LIDs. */
	if (path_is_local(hca, path) || gid_is_multicast(&path->dgid))
		return UNROUTED_LID;
	return has_route(own, id.address) ? ROUTED : UNROUTED_LID;
}

void infiniband_resolve(const struct hca *hca, const struct ibv_ah_attr *attr, struct path *path)
{
	bool group = attr->is_global && attr->grh.dgid.raw[0] == 0xff;

	if (!attr->is_global)
		*path = (struct path){ .port_num = attr->port_num };
	path->infiniband = true;
	path->sgid_index = 0;
	path->sl = attr->sl;
	path->has_grh = attr->is_global != 0;
	path->unrouted = group ? resolve_group(attr) : resolve_port(hca, attr, path);
	/* Within a subnet a GRH may have a hop limit of 0, which IP would keep on the host. */
	if (group)
		path->hop_limit = max(path->hop_limit, 1);
}

struct anyverbs_text infiniband_path_text(const struct hca *hca, const struct path *path)
{
	struct port_id id = { gid_ipv4_address(&path->dgid), path->destination_rank };
	struct port_id subnet = port_id_of(hca_port(hca, path->port_num));
	struct anyverbs_text text;
	uint8_t *first;
	union ibv_gid gid;
	int length;

	if (path->unrouted)
		length = snprintf(text.text, sizeof(text.text), "LID %u (", path->flow_label);
	else if (id.address == subnet.address)
		length = snprintf(text.text, sizeof(text.text), "LID %u (this host; ",
				  port_id_lid(id));
	else
		length = snprintf(text.text, sizeof(text.text), "LID %u (%.64s; ", port_id_lid(id),
				  anyverbs_gid_text(&path->dgid).text);
	subnet.address &= ~port_id_host_mask(id);
	gid = port_id_address(subnet);
	first = &gid.raw[12];
	snprintf(text.text + length, sizeof(text.text) - length,
		 "a LID alone reaches %u.%u.%u.%u/%u)", first[0], first[1], first[2], first[3],
		 32 - port_id_host_bits(id));
	return text;
}

/* Byte by byte, so that hosts of either byte order agree. */
union ibv_gid infiniband_group_address(const union ibv_gid *mgid)
{
	uint32_t hash = 0;

	for (size_t i = 0; i < sizeof(mgid->raw); i++)
		hash = (hash ^ hash >> 15 ^ mgid->raw[i]) * 0x9e3779b1;
	return port_id_address((struct port_id){ .address = SCOPED_GROUPS | hash >> 8 });
}

struct lrh infiniband_path_lrh(const struct hca *hca, const struct path *path)
{
	return (struct lrh){ .source_rank = hca_port(hca, path->port_num)->rank,
			     .destination_rank = path->destination_rank,
			     .sl = path->sl,
			     .has_grh = path->has_grh };
}

void infiniband_write_headers(struct packet *packet, const struct ip_udp *ip, struct lrh lrh,
			      uint32_t length, void *grh)
{
	struct port_id from = { gid_ipv4_address(&ip->source), lrh.source_rank };
	struct port_id to = { gid_ipv4_address(&ip->destination), lrh.destination_rank };
	struct ip_udp global = *ip;

	packet->flags |= PACKET_LRH;
	packet->deth.slid = port_id_lid(from);
	packet->deth.sl = lrh.sl;
	packet->deth.has_grh = lrh.has_grh;
	/* A card leaves the bytes undefined, so they must be of no use to a program. */
	if (!lrh.has_grh) {
		memset(grh, 0, GRH_BYTES);
		return;
	}
	global.source = port_id_gid(from);
	if (!gid_is_multicast(&ip->destination))
		global.destination = port_id_gid(to);
	grh_write_infiniband(&global, length, grh);
}
