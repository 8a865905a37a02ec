// SPDX-License-Identifier: BSD-2-Clause
/*
 * The hosts' network. Each eth0 is a veth whose other end is a port in the switch's namespace.
 * All ports are on bridge 0, but for those that a partition has moved to another.
 */
#include <err.h>
#include <fcntl.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet6.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/neighbour.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "tools/anyverbs/contexts.h"

#include "cluster.h"

/* Room for RoCE's longest packet. */
#define MTU 9000
#define CARRIER_SECONDS 60

/* Of <linux/if.h> and <linux/if_link.h>; the first clashes with some C libraries' <net/if.h>. */
#define OPERSTATE_UP 6
#define ADDR_GEN_MODE_NONE 1

/* If both ends of a veth have one index, the kernel may take a second to notice its carrier. */
#define LOOPBACK_INDEX 1
#define ETH_INDEX 2
#define PORT_INDEX(host) (1000 + (int)(host))
#define BRIDGE_INDEX(number) (2000 + (int)(number))

static void check(int error, const char *what)
{
	if (error < 0)
		errx(EXIT_OWN_FAILURE, "cannot %s for the hosts: %s%s", what, nl_geterror(error),
		     error == -NLE_OPNOTSUPP ? "; as root, run 'modprobe -a bridge veth'" : "");
}

static void *allocated(void *object)
{
	if (!object)
		errx(EXIT_OWN_FAILURE, "no memory for the hosts' network");
	return object;
}

/* The only way to a socket here, so that none is ever in the machine's namespace. */
static struct nl_sock *connect_to_network(unsigned int number)
{
	struct nl_sock *socket = allocated(nl_socket_alloc());

	cluster_enter_network(number);
	check(nl_connect(socket, NETLINK_ROUTE), "open a netlink socket");
	return socket;
}

static struct nl_addr *parsed(const char *text, int family)
{
	struct nl_addr *address;

	check(nl_addr_parse(text, family, &address), "read an address");
	return address;
}

static struct nl_addr *mac_address(unsigned int host)
{
	const uint8_t bytes[] = { 2, 0, 0, 0, 0, host };

	return allocated(nl_addr_build(AF_LLC, bytes, sizeof(bytes)));
}

static struct nl_addr *ip_address(unsigned int host, int family)
{
	char text[32];

	snprintf(text, sizeof(text), family == AF_INET ? HOST_IPV4 : HOST_IPV6, host);
	return parsed(text, family);
}

static struct rtnl_link *link_at(int index)
{
	struct rtnl_link *link = allocated(rtnl_link_alloc());

	rtnl_link_set_ifindex(link, index);
	return link;
}

/* Sends and frees @link. Without NLM_F_CREATE, it changes the interface of that index. */
static int send_link(struct nl_sock *socket, struct rtnl_link *link, int flags)
{
	int error = rtnl_link_add(socket, link, flags);

	rtnl_link_put(link);
	return error;
}

/* Returns whether it has IPv6. A link-local address would appear only a second or two later. */
static bool bring_up(struct nl_sock *socket, int index)
{
	struct rtnl_link *link = link_at(index);
	bool ipv6;

	rtnl_link_inet6_set_addr_gen_mode(link, ADDR_GEN_MODE_NONE);
	ipv6 = !send_link(socket, link, 0);
	link = link_at(index);
	rtnl_link_set_flags(link, IFF_UP);
	check(send_link(socket, link, 0), "bring an interface up");
	return ipv6;
}

static void add_bridge(struct nl_sock *socket, unsigned int number)
{
	struct rtnl_link *bridge = link_at(BRIDGE_INDEX(number));
	int error = rtnl_link_set_type(bridge, "bridge");

	error = error ?: send_link(socket, bridge, NLM_F_CREATE | NLM_F_EXCL);
	check(error == -NLE_EXIST ? 0 : error, "make a bridge");
	bring_up(socket, BRIDGE_INDEX(number));
}

static void add_veth(struct nl_sock *socket, unsigned int host)
{
	struct rtnl_link *port = allocated(rtnl_link_veth_alloc());
	struct rtnl_link *eth = rtnl_link_veth_get_peer(port);
	struct nl_addr *address = mac_address(host);
	int network = cluster_open_network(host);

	rtnl_link_set_ifindex(port, PORT_INDEX(host));
	rtnl_link_set_master(port, BRIDGE_INDEX(0));
	rtnl_link_set_mtu(port, MTU);
	rtnl_link_set_ifindex(eth, ETH_INDEX);
	rtnl_link_set_name(eth, "eth0");
	rtnl_link_set_mtu(eth, MTU);
	rtnl_link_set_addr(eth, address);
	rtnl_link_set_ns_fd(eth, network);
	rtnl_link_put(eth);
	check(send_link(socket, port, NLM_F_CREATE | NLM_F_EXCL), "make a veth pair");
	nl_addr_put(address);
	close(network);
	bring_up(socket, PORT_INDEX(host));
}

static int add_address(struct nl_sock *socket, unsigned int host, int family)
{
	struct rtnl_addr *request = allocated(rtnl_addr_alloc());
	struct nl_addr *address = ip_address(host, family);
	int error;

	nl_addr_set_prefixlen(address, family == AF_INET ? 24 : 64);
	rtnl_addr_set_ifindex(request, ETH_INDEX);
	rtnl_addr_set_flags(request, IFA_F_NODAD);
	error = rtnl_addr_set_local(request, address) ?: rtnl_addr_add(socket, request, 0);
	nl_addr_put(address);
	rtnl_addr_put(request);
	return error;
}

/*
 * All namespaces share one limit on the neighbours that they learn, by default 1,024. So 33 hosts
 * could leave the machine's own network with none. Permanent entries do not count.
 */
static void add_neighbours(struct nl_sock *socket, unsigned int host, int family)
{
	for (unsigned int other = 1; other <= hosts_count(); other++) {
		struct rtnl_neigh *neighbour;
		struct nl_addr *ip, *mac;

		if (other == host)
			continue;
		neighbour = allocated(rtnl_neigh_alloc());
		ip = ip_address(other, family);
		mac = mac_address(other);
		rtnl_neigh_set_ifindex(neighbour, ETH_INDEX);
		rtnl_neigh_set_state(neighbour, NUD_PERMANENT);
		rtnl_neigh_set_lladdr(neighbour, mac);
		check(rtnl_neigh_set_dst(neighbour, ip)
			      ?: rtnl_neigh_add(socket, neighbour, NLM_F_CREATE),
		      "add a neighbour");
		nl_addr_put(ip);
		nl_addr_put(mac);
		rtnl_neigh_put(neighbour);
	}
}

static struct rtnl_link *query_link(struct nl_sock *socket, int index)
{
	struct rtnl_link *link;

	check(rtnl_link_get_kernel(socket, index, NULL, &link), "query an interface");
	return link;
}

/* Until the kernel's worker has seen the carrier, packets are dropped. */
static void await_carrier(struct nl_sock *socket, int index)
{
	for (double deadline = seconds_now() + CARRIER_SECONDS;; poll(NULL, 0, 1)) {
		struct rtnl_link *link = query_link(socket, index);
		bool up = rtnl_link_get_operstate(link) == OPERSTATE_UP;

		rtnl_link_put(link);
		if (up)
			return;
		if (seconds_now() > deadline)
			errx(EXIT_OWN_FAILURE, "a host's interface has no carrier after %d s",
			     CARRIER_SECONDS);
	}
}

static void configure_host(unsigned int host)
{
	struct nl_sock *socket = connect_to_network(host);
	struct rtnl_link *loopback = link_at(LOOPBACK_INDEX);
	bool ipv6;

	rtnl_link_set_flags(loopback, IFF_UP);
	check(send_link(socket, loopback, 0), "bring loopback up");
	ipv6 = bring_up(socket, ETH_INDEX);
	await_carrier(socket, ETH_INDEX);
	check(add_address(socket, host, AF_INET), "add an address");
	add_neighbours(socket, host, AF_INET);
	/* The machine may have IPv6 turned off. */
	if (ipv6 && !add_address(socket, host, AF_INET6))
		add_neighbours(socket, host, AF_INET6);
	nl_socket_free(socket);
}

void network_build(void)
{
	struct nl_sock *socket = connect_to_network(0);

	add_bridge(socket, 0);
	for (unsigned int host = 1; host <= hosts_count(); host++) {
		add_veth(socket, host);
		configure_host(host);
	}
	for (unsigned int host = 1; host <= hosts_count(); host++)
		await_carrier(socket, PORT_INDEX(host));
	nl_socket_free(socket);
}

/* The first, after bridge 0, that has no port but those of @hosts. */
static unsigned int free_bridge(struct nl_sock *socket, const struct host_set *hosts)
{
	bool used[MAX_HOSTS + 1] = { false };
	unsigned int number = 1;

	for (unsigned int host = 1; host <= hosts_count(); host++) {
		struct rtnl_link *port = query_link(socket, PORT_INDEX(host));
		unsigned int bridge = rtnl_link_get_master(port) - BRIDGE_INDEX(0);

		if (!hosts->has[host] && bridge <= MAX_HOSTS)
			used[bridge] = true;
		rtnl_link_put(port);
	}
	while (number < MAX_HOSTS && used[number])
		number++;
	return number;
}

/* A host sees nothing of this: its eth0 keeps its carrier. */
static void move_ports(const struct host_set *hosts, bool apart)
{
	struct nl_sock *socket = connect_to_network(0);
	int lock = open(cluster_folder(), O_RDONLY | O_CLOEXEC);
	unsigned int bridge = 0;

	/* Two commands at once must not choose the same bridge. */
	if (lock < 0 || flock(lock, LOCK_EX))
		err(EXIT_OWN_FAILURE, "cannot lock the hosts' network");
	if (apart) {
		bridge = free_bridge(socket, hosts);
		add_bridge(socket, bridge);
	}
	for (unsigned int host = 1; host <= hosts_count(); host++) {
		struct rtnl_link *port;

		if (!hosts->has[host])
			continue;
		port = link_at(PORT_INDEX(host));
		rtnl_link_set_master(port, BRIDGE_INDEX(bridge));
		check(send_link(socket, port, 0), "move a port");
	}
	close(lock);
	nl_socket_free(socket);
	hosts_visit(hosts_own());
}

void hosts_partition(const struct host_set *hosts)
{
	move_ports(hosts, true);
}

void hosts_reconnect(const struct host_set *hosts)
{
	move_ports(hosts, false);
}
