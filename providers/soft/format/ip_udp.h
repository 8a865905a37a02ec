/* SPDX-License-Identifier: BSD-2-Clause */
/* The IP and UDP headers in front of a RoCE v2 packet, and the GRH that stands for them. */
#ifndef SOFT_FORMAT_IP_UDP_H
#define SOFT_FORMAT_IP_UDP_H

#include "providers/soft/format/gid.h"

#define ROCE_PORT 4791
#define DEFAULT_HOP_LIMIT 64 /* Linux's */
#define IPV4_HEADER_BYTES 20
#define IPV6_HEADER_BYTES 40
#define UDP_HEADER_BYTES 8
#define IP_UDP_MAX_BYTES (IPV6_HEADER_BYTES + UDP_HEADER_BYTES)

/* The destination's port is always ROCE_PORT. */
struct ip_udp {
	union ibv_gid source;
	union ibv_gid destination;
	uint32_t flow_label;
	uint16_t source_port;
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint32_t scope; /* the interface that it came by, if an address is link-local; else 0 */
};

/* A link-local address on another link is somebody else's. */
static inline bool ip_udp_may_come_by(const struct ip_udp *ip, uint32_t ifindex)
{
	return !ip->scope || ip->scope == ifindex;
}

/*
 * These write the headers for @size bytes, and return their length. @id is IPv4's identification.
 * The first leaves UDP's checksum 0. The second is for the ICRC: every variant field is all ones.
 */
size_t ip_udp_write(const struct ip_udp *ip, uint16_t id, size_t size, uint8_t *bytes);
size_t ip_udp_write_masked(const struct ip_udp *ip, uint16_t id, size_t size, uint8_t *bytes);

/* Fills in UDP's checksum, which IPv6 cannot do without. */
void ip_udp_add_ipv6_checksum(uint8_t *headers, const uint8_t *payload, size_t size);

/* The GRH_BYTES that a receiver finds in front of a datagram of @length. */
void grh_write(const struct ip_udp *ip, uint32_t length, void *grh);
/* The same for InfiniBand, where @ip holds GIDs. */
void grh_write_infiniband(const struct ip_udp *ip, uint32_t length, void *grh);
/* Makes that the one for another @length. */
void grh_set_length(void *grh, uint32_t length);

static inline bool grh_is_ipv6(const void *grh)
{
	return *(const uint8_t *)grh >> 4 == 6;
}

/* What RoCE cards give as a completion's sl. */
static inline uint8_t grh_kind(const void *grh)
{
	return grh_is_ipv6(grh) ? 1 : 2;
}

#endif
