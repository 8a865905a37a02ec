// SPDX-License-Identifier: BSD-2-Clause
/* IP addresses, and what this host knows of the way to one. */
#include <err.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"
#include "util/route.h"

#include "doctor.h"

union ibv_gid gid_of(const struct sockaddr *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };

	if (address->sa_family == AF_INET)
		memcpy(&gid.raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
	else
		memcpy(&gid, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	return gid;
}

struct anyverbs_text address_text(const struct sockaddr *address)
{
	union ibv_gid gid = gid_of(address);

	return anyverbs_gid_text(&gid);
}

/* An IPv4 address that is written as IPv6 comes back as IPv4. */
union address address_with_port(const struct sockaddr *address, uint16_t port)
{
	union ibv_gid gid = gid_of(address);
	union address result = { .storage = { .ss_family = AF_INET } };

	if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&gid))
		memcpy(&result.v4.sin_addr, &gid.raw[12], 4);
	else
		result.v6 = *(const struct sockaddr_in6 *)address;
	result.v4.sin_port = htons(port);
	return result;
}

static union address parse_address(const char *address)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM }, *found;
	union address result;
	char word[128], more;

	if (sscanf(address, "%127s %c", word, &more) != 1 ||
	    getaddrinfo(word, NULL, &hints, &found))
		errx(EXIT_USAGE, "--to is '%s', but must be an IPv4 or IPv6 address",
		     plain_text(address).text);
	result = address_with_port(found->ai_addr, ROCE_PORT);
	freeaddrinfo(found);
	return result;
}

static const char *route_fix(const union address *peer, int error)
{
	if (peer->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&peer->v6.sin6_addr) &&
	    !peer->v6.sin6_scope_id)
		return "a link-local address needs its interface, as in fe80::1%eth0";
	if (error == EACCES || error == EINVAL)
		return "look for a firewall's prohibit or blackhole in \"ip rule\" and \"ip "
		       "route\"";
	return "add a route with \"ip route add\"";
}

bool route_find(const char *address, struct route *route)
{
	union address source = { .storage = { 0 } };

	*route = (struct route){ .peer = parse_address(address) };
	route->destination = gid_of(&route->peer.any);
	route->mtu = route_query_mtu(NULL, &route->peer.any, &source.storage);
	if (route->mtu >= 0)
		route->source = gid_of(&source.any);
	else
		finding(LEVEL_FAILURE, "route", route_fix(&route->peer, -route->mtu),
			"this host cannot send to %s: %s", address, strerror(-route->mtu));
	return route->mtu >= 0;
}

int interface_mtu(const char *name)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };

	if (fd < 0)
		return 0;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (ioctl(fd, SIOCGIFMTU, &request))
		request.ifr_mtu = 0;
	close(fd);
	return request.ifr_mtu;
}

static bool has_address(const struct ifaddrs *entry, const union address *address)
{
	union address own;

	if (!entry->ifa_addr || entry->ifa_addr->sa_family != address->any.sa_family)
		return false;
	own = address_with_port(entry->ifa_addr, 0);
	if (own.any.sa_family == AF_INET)
		return own.v4.sin_addr.s_addr == address->v4.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&own.v6.sin6_addr, &address->v6.sin6_addr) &&
	       own.v6.sin6_scope_id == address->v6.sin6_scope_id;
}

void path_mtus(const struct sockaddr *peer, int *path, int *interface)
{
	union address to = address_with_port(peer, ROCE_PORT), source = { .storage = { 0 } };
	struct ifaddrs *entries;

	*path = route_query_mtu(NULL, &to.any, &source.storage);
	*interface = 0;
	if (*path < 0 || getifaddrs(&entries))
		return;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		if (has_address(entry, &source))
			*interface = interface_mtu(entry->ifa_name);
	freeifaddrs(entries);
}
