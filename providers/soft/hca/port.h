/* SPDX-License-Identifier: BSD-2-Clause */
/* Ports, whose GIDs are the addresses of the network namespace, and paths through them. */
#ifndef SOFT_HCA_PORT_H
#define SOFT_HCA_PORT_H

#include "providers/soft/format/ip_udp.h"
#include "providers/soft/hca/hca.h"
#include "util/soft_lid.h"

/* A slot remembers an address that has gone: QPs still send from it, and it may come back. */
struct gid_entry {
	union ibv_gid gid; /* zero in a slot that has never been used */
	uint32_t ifindex;
	uint32_t gone_at; /* the port's count of removals then, or 0 */
};

struct port {
	const struct ibv_port_attr *attr; /* the profile's */
	struct hca *hca;
	struct gid_entry gids[MAX_GIDS];
	/* Every address of the host, sorted, whether or not the table has room for it. */
	struct gid_entry *addresses;
	size_t address_count;
	uint32_t removals;
	uint8_t first_slot; /* the one that index 0 shows: another while its own address is gone */
	struct watch netlink;
	uint32_t ifindex; /* the interface whose state the port follows, or 0 */
	uint16_t slot_count;
	uint16_t rank; /* as in struct port_id */
	struct gid_layout layout;
	uint8_t number;
	bool no_cable; /* it is down for good */
	bool no_carrier;
	bool disabled; /* by a fault */
};

/* Why a path leads to no port. */
enum unrouted {
	ROUTED,
	UNROUTED_LID,
	UNROUTED_GID,
	UNROUTED_PORT,
};

/* Where a QP or a datagram sends to. Every send request has room for one. */
struct path {
	union ibv_gid dgid;	  /* an IP address, or an MGID; zero if it is unrouted */
	uint32_t flow_label : 20; /* the dlid, if it is unrouted */
	uint32_t link : 4;	  /* an index of hca->links */
	uint32_t port_num : 8;
	uint8_t sgid_index; /* from port_slot() */
	union {
		uint8_t hop_limit;	  /* counts only for multicast */
		uint8_t destination_rank; /* of an InfiniBand port */
	};
	uint8_t traffic_class;
	uint8_t unrouted : 2;
	uint8_t infiniband : 1;
	uint8_t has_grh : 1; /* these two only on InfiniBand */
	uint8_t sl : 4;
};

struct ah {
	struct ibv_ah ibv;
	struct path path;
};

static inline struct port *hca_port(const struct hca *hca, unsigned int number)
{
	return &hca->ports[number - 1];
}

static inline bool port_is_down(const struct port *port)
{
	return port->no_cable || port->no_carrier || port->disabled;
}

static inline bool port_is_infiniband(const struct port *port)
{
	return port->attr->link_layer == IBV_LINK_LAYER_INFINIBAND;
}

/* The first slot keeps its IPv4 address, so a LID lasts as long as its context. */
static inline struct port_id port_id_of(const struct port *port)
{
	return (struct port_id){ gid_ipv4_address(&port->gids[0].gid), port->rank };
}

static inline bool gid_entry_is_empty(const struct gid_entry *entry)
{
	return entry->gone_at ||
	       !(entry->gid.global.subnet_prefix | entry->gid.global.interface_id);
}

/* The slot of the port's address number @index, which on soft0 is the GID's index. */
static inline uint8_t port_slot(const struct port *port, uint8_t index)
{
	return index ?: port->first_slot;
}

static inline const struct gid_entry *path_source(const struct hca *hca, const struct path *path)
{
	return &hca_port(hca, path->port_num)->gids[path->sgid_index];
}

/*
 * The headers of what takes @path, without a source port. As in the kernel, a unicast packet gets
 * its route's hop limit and not the program's.
 */
static inline struct ip_udp path_headers(const struct hca *hca, const struct path *path)
{
	return (struct ip_udp){ .source = path_source(hca, path)->gid,
				.destination = path->dgid,
				.flow_label = path->flow_label,
				.hop_limit = gid_is_multicast(&path->dgid) ? path->hop_limit
									   : DEFAULT_HOP_LIMIT,
				.traffic_class = path->traffic_class };
}

/* Returns 0 or a negative errno. Either way, ports_close() and ports_free() must follow. */
int ports_open(struct hca *hca);
void ports_close(struct hca *hca);
void ports_free(struct hca *hca);
/* With all lanes locked. */
void port_set_disabled(struct port *port, bool disabled);
/* What the program sees at @index of the GID table. */
struct gid_entry port_gid_at(const struct port *port, unsigned int index);
/* Fills all of @path but its link. */
void path_init(const struct hca *hca, const struct ibv_ah_attr *attr, struct path *path);
/* Where it leads, for a reason. */
struct anyverbs_text path_text(const struct hca *hca, const struct path *path);
/* Whether @path leads to an address of this host. */
bool path_is_local(const struct hca *hca, const struct path *path);

#endif
