/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multicast to and from other hosts, for a context that has a share of the UDP port. Each group
 * has its own sockets, so the kernel does IGMP and MLD, also when the process dies. Members on the
 * sender's host get their copies from the first link.
 */
#ifndef SOFT_ROCE_MULTICAST_H
#define SOFT_ROCE_MULTICAST_H

#include "providers/soft/format/roce_packet.h"
#include "providers/soft/link.h"

struct roce;
struct roce_lane;

struct roce_multicast {
	struct list groups;
	const struct roce_group *receiving; /* while one of its sockets is read */
	bool said_local;
};

/* For struct link_ops. */
int roce_attach_mcast(struct link *link, struct qp *qp, const union ibv_gid *mgid);
void roce_detach_mcast(struct link *link, struct qp *qp, const union ibv_gid *mgid);
int roce_address_group(struct link *link, const struct path *path, bool joined);
void roce_send_to_group(struct link *link, struct qp *qp, const struct send_wqe *wqe);
void roce_rejoin_groups(struct link *link);

/* With all lanes locked: once the context has its share of the port, and before it loses that. */
void roce_groups_open(struct roce *roce);
void roce_groups_close(struct roce *roce);
void roce_groups_free(struct roce *roce);
/* For a packet that names no QP. Returns whether it was for a group. */
bool roce_take_multicast(struct roce_lane *lane, const struct ip_udp *ip,
			 const struct roce_packet *packet);

#endif
