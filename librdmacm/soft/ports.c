/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A claim is a lock on one byte of the network namespace's own file. Every user can open that
 * file, one descriptor holds any number of locks, and they end with their process.
 *
 * The file opens for reading only, so the locks are shared ones: a process takes its lock, and
 * then asks whether anybody else has one that is at odds with it. The byte's offset is, from the
 *top:
 *
 *	port space (2 bits), port (16), use (2), families (2), host (38, and 0 for the wildcard)
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <infiniband/anyverbs.h>
#include <rdma/rdma_cma.h>

#include "librdmacm/soft/ports.h"

#define HOSTS (INT64_C(1) << 38)
#define PER_USE (4 * HOSTS)
#define PER_PORT (4 * PER_USE)

/* Above the ports lie requests from other hosts: part of the host (28 bits), and its ID (32). */
#define FIRST_REQUEST (INT64_C(1) << 60)

#define FIRST_DRAWN 32768
#define DRAWN_PORTS 28232

enum use {
	EXCLUSIVE,
	LISTENING,
	SHARED,
	USES
};
enum families {
	ONLY_V4,
	BOTH,
	ONLY_V6,
	FAMILIES
};

static struct list claims = LIST_INIT(claims);
static int registry = -1;

static int64_t port_start(uint16_t space, uint16_t port)
{
	int64_t index = space == RDMA_PS_TCP   ? 0
			: space == RDMA_PS_UDP ? 1
			: space == RDMA_PS_IB  ? 2
					       : 3;

	return (index << 16 | port) * PER_PORT;
}

static enum families families_of(const struct service *service)
{
	if (!service->one_family)
		return BOTH;
	return service->address.any.sa_family == AF_INET ? ONLY_V4 : ONLY_V6;
}

/* An IPv4 address is itself. An IPv6 one is a hash, above them all. */
static int64_t host_of(const union address *address)
{
	uint64_t hash = UINT64_C(14695981039346656037);

	if (address_is_wildcard(address))
		return 0;
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr);
	for (size_t i = 0; i < sizeof(struct in6_addr); i++)
		hash = (hash ^ address->v6.sin6_addr.s6_addr[i]) * UINT64_C(1099511628211);
	return HOSTS / 2 + (hash ^ hash >> 32) % (HOSTS / 2);
}

static int lock_bytes(int command, struct flock *range)
{
	return registry >= 0 && fcntl(registry, command, range) ? -errno : 0;
}

/* Where there is no such file, or it takes no locks, only the listeners' names keep ports apart. */
static int open_registry(void)
{
	struct flock probe = { .l_type = F_WRLCK, .l_len = 1 };

	if (registry >= 0)
		return 0;
	registry = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	if (registry < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return -errno;
	if (registry >= 0 && !lock_bytes(F_OFD_GETLK, &probe))
		return 0;
	anyverbs_log(ANYVERBS_LOG_DEBUG,
		     "librdmacm: cannot lock /proc/thread-self/ns/net (%s), so a port that another "
		     "process has is refused by rdma_listen() and not by rdma_bind_addr()",
		     strerror(errno));
	if (registry >= 0)
		close(registry);
	registry = -1;
	return 0;
}

static void close_registry_if_unused(void)
{
	if (registry >= 0 && list_empty(&claims)) {
		close(registry);
		registry = -1;
	}
}

static bool held_here(int64_t start, int64_t length, const struct claim *except)
{
	const struct claim *claim;

	list_for_each(claim, &claims, node)
		if (claim != except && claim->offset >= start && claim->offset - start < length)
			return true;
	return false;
}

/* The kernel reports only the locks of other descriptors, so ours are looked up in the list. */
static bool held(int64_t start, int64_t length, const struct claim *except)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = start, .l_len = length };

	return held_here(start, length, except) ||
	       (registry >= 0 && !lock_bytes(F_OFD_GETLK, &range) && range.l_type != F_UNLCK);
}

static int find_rival(const struct claim *claim, const struct service *service, enum use use,
		      bool alone)
{
	int64_t start = port_start(service->space, address_port(&service->address));
	int64_t host = host_of(&service->address);
	int families = families_of(service);

	if (!held(start, PER_PORT, claim))
		return 0;
	if (alone)
		return -EADDRINUSE;
	for (int their_use = 0; their_use < (use == SHARED ? SHARED : USES); their_use++) {
		for (int theirs = 0; theirs < FAMILIES; theirs++) {
			int64_t hosts = start + their_use * PER_USE + theirs * HOSTS;

			if (families != BOTH && theirs != BOTH && theirs != families)
				continue;
			if (held(hosts, host ? 1 : HOSTS, claim))
				return -EADDRNOTAVAIL;
			if (host && held(hosts + host, 1, claim))
				return -EADDRINUSE;
		}
	}
	return 0;
}

static int set_lock(int64_t offset, short type, const struct claim *claim)
{
	struct flock byte = { .l_type = type, .l_start = offset, .l_len = 1 };

	/* Ids of this process that share an address share its lock. */
	if (type == F_UNLCK && held_here(offset, 1, claim))
		return 0;
	return lock_bytes(F_OFD_SETLK, &byte);
}

/* Two that lock at once see each other. Both let go and look again, so that one of them wins. */
static int contend(struct claim *claim, const struct service *service, enum use use, bool alone)
{
	int64_t offset = port_start(service->space, address_port(&service->address)) +
			 use * PER_USE + families_of(service) * HOSTS + host_of(&service->address);
	bool moving = !list_empty(&claim->node);
	int error;

	do {
		error = set_lock(offset, F_RDLCK, claim);
		if (error)
			return error;
		if (!find_rival(claim, service, use, alone)) {
			if (moving && claim->offset != offset)
				set_lock(claim->offset, F_UNLCK, claim);
			else if (!moving)
				list_append(&claims, &claim->node);
			claim->offset = offset;
			return 0;
		}
		if (!moving || claim->offset != offset)
			set_lock(offset, F_UNLCK, claim);
		error = find_rival(claim, service, use, alone);
	} while (!error);
	return error;
}

static int draw(struct claim *claim, struct service *service, enum use use)
{
	uint32_t first = getpid();
	int error = -EADDRINUSE;

	if (getrandom(&first, sizeof(first), GRND_NONBLOCK) < 0)
		first *= 7919;
	for (uint32_t i = 0; i < DRAWN_PORTS && error == -EADDRINUSE; i++) {
		address_set_port(&service->address,
				 FIRST_DRAWN + (first % DRAWN_PORTS + i) % DRAWN_PORTS);
		error = contend(claim, service, use, true);
	}
	return error == -EADDRINUSE ? -EADDRNOTAVAIL : error;
}

/* Nothing could enforce this. It is here so that a program fails as it would on a real device. */
static bool may_take_low_ports(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       sets[0].effective & 1U << CAP_NET_BIND_SERVICE;
}

int port_claim(struct claim *claim, struct service *service, bool shared)
{
	uint16_t port = address_port(&service->address);
	enum use use = shared ? SHARED : EXCLUSIVE;
	int error;

	if (port && port < IPPORT_RESERVED && !may_take_low_ports())
		return -EACCES;
	error = open_registry();
	if (!error)
		error = port ? contend(claim, service, use, false) : draw(claim, service, use);
	close_registry_if_unused();
	return error;
}

int port_listen(struct claim *claim, const struct service *service)
{
	return contend(claim, service, LISTENING, false);
}

bool port_has_listener(uint16_t space, uint16_t port)
{
	return held(port_start(space, port) + LISTENING * PER_USE, PER_USE, NULL);
}

static int64_t request_offset(const union address *sender, uint32_t id)
{
	return FIRST_REQUEST + ((host_of(sender) & 0xfffffff) << 32) + id;
}

void port_take_request(struct claim *claim, const union address *sender, uint32_t id)
{
	claim->offset = request_offset(sender, id);
	if (!set_lock(claim->offset, F_RDLCK, claim))
		list_append(&claims, &claim->node);
}

bool port_request_is_awaited(uint16_t space, uint16_t port, const union address *sender,
			     uint32_t id)
{
	/* In this order, because a listener takes the request before it lets go of the port. */
	bool awaited = !open_registry() && (port_has_listener(space, port) ||
					    held(request_offset(sender, id), 1, NULL));

	close_registry_if_unused();
	return awaited;
}

void port_release(struct claim *claim)
{
	if (list_empty(&claim->node))
		return;
	set_lock(claim->offset, F_UNLCK, claim);
	list_remove(&claim->node);
	close_registry_if_unused();
}

void ports_forget(void)
{
	list_remove(&claims);
	close_registry_if_unused();
}
