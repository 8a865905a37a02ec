/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket addresses of the three families that the connection manager knows. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <rdma/rdma_cma.h>

#include "librdmacm/address.h"
#include "util/route.h"

socklen_t address_size(const union address *address)
{
	switch (address->any.sa_family) {
	case AF_INET:
		return sizeof(address->v4);
	case AF_INET6:
		return sizeof(address->v6);
	case AF_IB:
		return sizeof(address->ib);
	default:
		return 0;
	}
}

union address address_from(const struct sockaddr *from)
{
	union address address;

	memset(&address, 0, sizeof(address));
	if (from) {
		address.any.sa_family = from->sa_family;
		memcpy(&address, from, address_size(&address));
	}
	return address;
}

uint16_t address_port(const union address *address)
{
	if (address->any.sa_family == AF_IB)
		return be64toh(address->ib.sib_sid) & RDMA_IB_IP_PORT_MASK;
	/* Both versions of IP keep it in the same place. */
	return address_size(address) ? ntohs(address->v4.sin_port) : 0;
}

void address_set_port(union address *address, uint16_t port)
{
	if (address->any.sa_family == AF_IB)
		address->ib.sib_sid =
			htobe64((be64toh(address->ib.sib_sid) & RDMA_IB_IP_PS_MASK) | port);
	else
		address->v4.sin_port = htons(port);
}

bool address_is_wildcard(const union address *address)
{
	union address wildcard = address_from(NULL);

	wildcard.any.sa_family = address->any.sa_family;
	return address_same_host(address, &wildcard);
}

bool address_is_loopback(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_is_multicast(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return IN_MULTICAST(ntohl(address->v4.sin_addr.s_addr));
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr);
}

bool address_is_link_local(const union address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

uint32_t address_scope(const union address *address)
{
	return address_is_link_local(address) ? address->v6.sin6_scope_id : 0;
}

void address_set_scope(union address *address, uint32_t scope)
{
	if (address_is_link_local(address))
		address->v6.sin6_scope_id = scope;
}

bool address_same_host(const union address *a, const union address *b)
{
	union ibv_gid first = address_to_gid(a), second = address_to_gid(b);

	return a->any.sa_family == b->any.sa_family &&
	       !memcmp(first.raw, second.raw, sizeof(first)) &&
	       (!address_scope(a) || !address_scope(b) || address_scope(a) == address_scope(b));
}

union address address_loopback(int family)
{
	union address address = address_from(NULL);

	address.any.sa_family = family;
	if (family == AF_INET)
		address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	else
		address.v6.sin6_addr = in6addr_loopback;
	return address;
}

union ibv_gid address_to_gid(const union address *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	if (address->any.sa_family == AF_INET)
		memcpy(&gid.raw[12], &address->v4.sin_addr, sizeof(address->v4.sin_addr));
	else if (address->any.sa_family == AF_INET6)
		memcpy(gid.raw, &address->v6.sin6_addr, sizeof(gid));
	else
		memcpy(gid.raw, &address->ib.sib_addr, sizeof(gid));
	return gid;
}

union address address_from_gid(const union ibv_gid *gid)
{
	union address address = address_from(NULL);
	struct in6_addr host;

	memcpy(&host, gid->raw, sizeof(host));
	if (IN6_IS_ADDR_V4MAPPED(&host)) {
		address.any.sa_family = AF_INET;
		memcpy(&address.v4.sin_addr, &gid->raw[12], sizeof(address.v4.sin_addr));
	} else {
		address.any.sa_family = AF_INET6;
		address.v6.sin6_addr = host;
	}
	return address;
}

int address_route_source(const union address *destination, union address *source)
{
	struct sockaddr_storage found = { 0 };
	int result = route_query_mtu(NULL, &destination->any, &found);

	*source = address_from((struct sockaddr *)&found);
	address_set_port(source, 0);
	return result < 0 ? result : 0;
}

struct address_text address_text(const union address *address)
{
	union ibv_gid gid = address_to_gid(address);
	bool v4 = address->any.sa_family == AF_INET;
	struct address_text result;
	char host[INET6_ADDRSTRLEN], scope[12] = "";

	inet_ntop(v4 ? AF_INET : AF_INET6, &gid.raw[v4 ? 12 : 0], host, sizeof(host));
	if (address_scope(address))
		snprintf(scope, sizeof(scope), "%%%u", address_scope(address));
	snprintf(result.text, sizeof(result.text), v4 ? "%s%s:%u" : "[%s%s]:%u", host, scope,
		 address_port(address));
	return result;
}
