/* SPDX-License-Identifier: BSD-2-Clause */
/* InfiniBand ports: from a LID to the IP address that the links use, and back for a datagram. */
#ifndef SOFT_HCA_INFINIBAND_H
#define SOFT_HCA_INFINIBAND_H

#include "providers/soft/abi/packet.h"
#include "providers/soft/hca/port.h"

/* What of a datagram's LRH the IP headers do not tell. */
struct lrh {
	uint8_t source_rank;
	uint8_t destination_rank;
	uint8_t sl;
	bool has_grh;
};

/* How many InfiniBand ports come before port @number of @profile, among all devices. */
unsigned int infiniband_rank(const struct profile *profile, unsigned int number);
/* Gives @path the address that @attr stands for, or makes it one that is unrouted. */
void infiniband_resolve(const struct hca *hca, const struct ibv_ah_attr *attr, struct path *path);
/* Such as "LID 5122 (198.51.100.2; LIDs reach 198.51.96.0/20)". */
struct anyverbs_text infiniband_path_text(const struct hca *hca, const struct path *path);
/* The IPv4 group that carries @mgid between hosts. */
union ibv_gid infiniband_group_address(const union ibv_gid *mgid);

struct lrh infiniband_path_lrh(const struct hca *hca, const struct path *path);
/*
 * Writes the GRH_BYTES in front of a datagram of @length, and gives @packet its LRH. For a group,
 * ip->destination is the MGID.
 */
void infiniband_write_headers(struct packet *packet, const struct ip_udp *ip, struct lrh lrh,
			      uint32_t length, void *grh);

#endif
