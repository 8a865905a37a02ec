/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket addresses of the three families that the connection manager knows. */
#ifndef LIBRDMACM_ADDRESS_H
#define LIBRDMACM_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>

#include <infiniband/verbs.h>
#include <infiniband/ib.h>

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_ib ib;
};

struct address_text {
	char text[80];
};

/* 0 for a family that is none of the three. */
socklen_t address_size(const union address *address);

/* Reads no more of @from than its family has. NULL gives AF_UNSPEC. */
union address address_from(const struct sockaddr *from);

/* Ports are in host order. */
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t port);

bool address_is_wildcard(const union address *address);
bool address_is_loopback(const union address *address);
bool address_is_multicast(const union address *address);

/* The interface that a link-local address belongs to. 0 for another address, or if not known. */
uint32_t address_scope(const union address *address);
/* Does nothing to an address that is not link-local. */
void address_set_scope(union address *address, uint32_t scope);
bool address_is_link_local(const union address *address);

/* Compares family, host, and the scopes if both are known; not the port. */
bool address_same_host(const union address *a, const union address *b);

union address address_loopback(int family);

/* As RoCE v2 writes it: IPv4 is mapped into IPv6. */
union ibv_gid address_to_gid(const union address *address);
union address address_from_gid(const union ibv_gid *gid);

/* Asks the routing table which source reaches @destination. Nothing is sent. */
int address_route_source(const union address *destination, union address *source);

/* Such as "192.0.2.2:7471", "[::1]:7471" or "[fe80::1%2]:7471". */
struct address_text address_text(const union address *address);

#endif
