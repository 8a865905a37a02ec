// SPDX-License-Identifier: BSD-2-Clause
#include <netinet/in.h>

#include "providers/soft/abi/packet.h"
#include "providers/soft/format/big_endian.h"
#include "providers/soft/format/ip_udp.h"
#include "util/checksum.h"

/* BTH, DETH and ICRC. */
#define DATAGRAM_OVERHEAD (12 + 8 + 4)
#define IPV4_LENGTH_OFFSET 2
#define IPV6_LENGTH_OFFSET 4
#define IPV6_NEXT_HEADER_OFFSET 6
#define NEXT_HEADER_BTH 0x1b
#define IPV4_CHECKSUM_OFFSET 10
#define IPV4_DONT_FRAGMENT 0x4000

/* @ones is 0, or all ones to mask the fields that may change on the way. */
static ALWAYS_INLINE uint8_t *put_ipv4(uint8_t *at, const struct ip_udp *ip, uint16_t id,
				       size_t size, uint32_t ones)
{
	put_be(&at, 0x45, 1);
	put_be(&at, ip->traffic_class | ones, 1);
	put_be(&at, IPV4_HEADER_BYTES + UDP_HEADER_BYTES + size, 2);
	put_be(&at, id, 2);
	put_be(&at, IPV4_DONT_FRAGMENT, 2);
	put_be(&at, ip->hop_limit | ones, 1);
	put_be(&at, IPPROTO_UDP, 1);
	put_be(&at, ones, 2);
	at = mempcpy(at, &ip->source.raw[12], 4);
	return mempcpy(at, &ip->destination.raw[12], 4);
}

static ALWAYS_INLINE uint8_t *put_ipv6(uint8_t *at, const struct ip_udp *ip, size_t size,
				       uint32_t ones)
{
	put_be(&at, 6U << 28 | ip->traffic_class << 20 | (ip->flow_label & 0xfffff) | ones >> 4, 4);
	put_be(&at, UDP_HEADER_BYTES + size, 2);
	put_be(&at, IPPROTO_UDP, 1);
	put_be(&at, ip->hop_limit | ones, 1);
	at = mempcpy(at, &ip->source, 16);
	return mempcpy(at, &ip->destination, 16);
}

static ALWAYS_INLINE size_t put_headers(uint8_t *bytes, const struct ip_udp *ip, uint16_t id,
					size_t size, uint32_t ones)
{
	uint8_t *at = gid_is_ipv4(&ip->destination) ? put_ipv4(bytes, ip, id, size, ones)
						    : put_ipv6(bytes, ip, size, ones);

	put_be(&at, ip->source_port, 2);
	put_be(&at, ROCE_PORT, 2);
	put_be(&at, UDP_HEADER_BYTES + size, 2);
	put_be(&at, ones, 2);
	return at - bytes;
}

static void add_ipv4_checksum(uint8_t *header)
{
	uint16_t checksum = internet_checksum(header, IPV4_HEADER_BYTES);

	memcpy(header + IPV4_CHECKSUM_OFFSET, &checksum, sizeof(checksum));
}

size_t ip_udp_write(const struct ip_udp *ip, uint16_t id, size_t size, uint8_t *bytes)
{
	size_t length = put_headers(bytes, ip, id, size, 0);

	if (gid_is_ipv4(&ip->destination))
		add_ipv4_checksum(bytes);
	return length;
}

size_t ip_udp_write_masked(const struct ip_udp *ip, uint16_t id, size_t size, uint8_t *bytes)
{
	return put_headers(bytes, ip, id, size, UINT32_MAX);
}

void ip_udp_add_ipv6_checksum(uint8_t *headers, const uint8_t *payload, size_t size)
{
	/* The pseudo-header's addresses lie just before UDP's header. */
	uint64_t sum = checksum_add(IPPROTO_UDP + UDP_HEADER_BYTES + size, headers + 8,
				    IP_UDP_MAX_BYTES - 8);
	uint16_t checksum = checksum_fold(checksum_add(sum, payload, size)) ?: 0xffff;

	memcpy(headers + IP_UDP_MAX_BYTES - sizeof(checksum), &checksum, sizeof(checksum));
}

static size_t datagram_size(uint32_t length)
{
	return align_up(length, 4) + DATAGRAM_OVERHEAD;
}

/* RoCE v2 puts an IPv6 header there, or an IPv4 one in the second half. */
void grh_write(const struct ip_udp *ip, uint32_t length, void *grh)
{
	size_t size = datagram_size(length);
	uint8_t *ipv4 = (uint8_t *)grh + GRH_BYTES - IPV4_HEADER_BYTES;

	if (!gid_is_ipv4(&ip->source) || !gid_is_ipv4(&ip->destination)) {
		put_ipv6(grh, ip, size, 0);
		return;
	}
	memset(grh, 0, GRH_BYTES - IPV4_HEADER_BYTES);
	put_ipv4(ipv4, ip, 0, size, 0);
	add_ipv4_checksum(ipv4);
}

void grh_write_infiniband(const struct ip_udp *ip, uint32_t length, void *grh)
{
	put_ipv6(grh, ip, datagram_size(length) - UDP_HEADER_BYTES, 0);
	((uint8_t *)grh)[IPV6_NEXT_HEADER_OFFSET] = NEXT_HEADER_BTH;
}

void grh_set_length(void *grh, uint32_t length)
{
	uint8_t *ipv4 = (uint8_t *)grh + GRH_BYTES - IPV4_HEADER_BYTES, *at;
	size_t size = UDP_HEADER_BYTES + datagram_size(length);

	if (grh_is_ipv6(grh)) {
		at = (uint8_t *)grh + IPV6_LENGTH_OFFSET;
		put_be(&at, size, 2);
		return;
	}
	at = ipv4 + IPV4_LENGTH_OFFSET;
	put_be(&at, IPV4_HEADER_BYTES + size, 2);
	memset(ipv4 + IPV4_CHECKSUM_OFFSET, 0, 2);
	add_ipv4_checksum(ipv4);
}
