/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A bound port is a few locks on bytes of the network namespace's own file. Every user can open
 * that file, one descriptor holds any number of locks, and they end with their process.
 *
 * The file opens for reading only, so the locks are shared ones: a process takes its own, and
 * then asks whether anybody else has one that is at odds with them. A byte's offset is, from
 * the top:
 *
 *	port space (2 bits), use (2), families (2), host (38), port (16)
 *
 * An id locks the byte of its host, that of ANY_HOST, and the one that stands for any use at all.
 * The kernel searches a file's locks one by one, but merges those that adjoin. So the port comes
 * last, and a process takes its ephemeral ports in a row.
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

#include "librdmacm/soft/port_space.h"
#include "util/descriptor.h"
#include "util/probe.h"

#define HOSTS (INT64_C(1) << 38)
#define WILDCARD 0
#define ANY_HOST (HOSTS / 4)

/* Above the ports lie requests from other hosts: part of the host (28 bits), and its ID (32). */
#define FIRST_REQUEST (INT64_C(1) << 60)

/* Then come the processes, by their IDs, and the prefixes of those. */
#define FIRST_PREFIX (FIRST_PROCESS_LOCK + (INT64_C(1) << 32))

/* And the MADs that somebody has undertaken to answer, in the form of the requests. */
#define FIRST_ANSWER (FIRST_PROCESS_LOCK + FIRST_REQUEST)

#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_PORTS 28232

enum use {
	EXCLUSIVE,
	LISTENING,
	SHARED,
	ANY_USE
};
enum families {
	ONLY_V4,
	BOTH,
	ONLY_V6,
	FAMILIES
};

/* The kernel does not count a descriptor's locks on one byte, nor report them to it. */
struct locked_byte {
	struct hash_node node;
	unsigned int holders;
};

static struct hash locked_bytes; /* by offset */
static int netns_fd = -1;
static uint32_t last_ephemeral; /* 0 before the first */

static int64_t offset_of(uint16_t space, enum use use, enum families families, int64_t host,
			 uint16_t port)
{
	int64_t index = space == RDMA_PS_TCP   ? 0
			: space == RDMA_PS_UDP ? 1
			: space == RDMA_PS_IB  ? 2
					       : 3;

	return ((index << 4 | use << 2 | families) * HOSTS + host) << 16 | port;
}

static enum families families_of(const struct service *service)
{
	if (!service->afonly)
		return BOTH;
	return service->address.any.sa_family == AF_INET ? ONLY_V4 : ONLY_V6;
}

/* An IPv4 address is itself. An IPv6 one is a hash, above them all. */
static int64_t host_of(const union address *address)
{
	uint64_t hash = UINT64_C(14695981039346656037);

	if (address_is_wildcard(address))
		return WILDCARD;
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr);
	for (size_t i = 0; i < sizeof(struct in6_addr); i++)
		hash = (hash ^ address->v6.sin6_addr.s6_addr[i]) * UINT64_C(1099511628211);
	hash = (hash ^ address_scope(address)) * UINT64_C(1099511628211);
	return HOSTS / 2 + (hash ^ hash >> 32) % (HOSTS / 2);
}

static int lock_bytes(int command, struct flock *range)
{
	return netns_fd >= 0 && fcntl(fd_checked(netns_fd), command, range) ? -errno : 0;
}

/* Where there is no such file, or it takes no locks, only the listeners' names keep ports apart. */
static int open_netns(void)
{
	struct flock probe = { .l_type = F_WRLCK, .l_len = 1 };

	if (netns_fd >= 0)
		return 0;
	netns_fd = fd_own(open(PROCESS_LOCK_FILE, O_RDONLY | O_CLOEXEC));
	if (netns_fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return -errno;
	if (netns_fd >= 0 && !lock_bytes(F_OFD_GETLK, &probe))
		return 0;
	anyverbs_log(ANYVERBS_LOG_DEBUG,
		     "librdmacm: cannot lock /proc/thread-self/ns/net (%s), so a port that another "
		     "process has is refused by rdma_listen() and not by rdma_bind_addr()",
		     strerror(errno));
	fd_close(netns_fd);
	netns_fd = -1;
	return 0;
}

static void close_netns_if_unused(void)
{
	if (netns_fd >= 0 && !locked_bytes.count) {
		fd_close(netns_fd);
		netns_fd = -1;
	}
}

static struct locked_byte *find_byte(int64_t offset)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a byte is unlinked before it is freed. */
	return hash_find(&locked_bytes, offset, struct locked_byte, node);
}

/* By anybody but @except, which may be NULL. */
static bool is_locked(int64_t offset, const struct bind_lock *except)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = offset, .l_len = 1 };
	const struct locked_byte *byte = find_byte(offset);
	unsigned int holders = byte ? byte->holders : 0;

	for (unsigned int i = 0; except && i < except->count; i++)
		holders -= except->offsets[i] == offset;
	return holders ||
	       (netns_fd >= 0 && !lock_bytes(F_OFD_GETLK, &range) && range.l_type != F_UNLCK);
}

static int set_lock(int64_t offset, short type)
{
	return lock_bytes(F_OFD_SETLK,
			  &(struct flock){ .l_type = type, .l_start = offset, .l_len = 1 });
}

static int add_byte(struct bind_lock *bind_lock, int64_t offset)
{
	struct locked_byte *byte = find_byte(offset);

	if (!byte) {
		int error;

		byte = calloc(1, sizeof(*byte));
		error = byte ? set_lock(offset, F_RDLCK) : -ENOMEM;
		if (error) {
			free(byte);
			return error;
		}
		hash_add(&locked_bytes, &byte->node, offset);
	}
	byte->holders++;
	bind_lock->offsets[bind_lock->count++] = offset;
	return 0;
}

static void drop_bytes(struct bind_lock *bind_lock, unsigned int first, unsigned int count)
{
	int64_t *offsets = bind_lock->offsets + first;

	for (unsigned int i = 0; i < count; i++) {
		struct locked_byte *byte = find_byte(offsets[i]);

		if (--byte->holders)
			continue;
		set_lock(offsets[i], F_UNLCK);
		hash_remove(&locked_bytes, &byte->node);
		free(byte);
	}
	bind_lock->count -= count;
	memmove(offsets, offsets + count, (bind_lock->count - first) * sizeof(*offsets));
}

/* What an id asks for. With @alone it shares the port with no other address. */
struct claim {
	const struct service *service;
	enum use use;
	bool alone;
};

static int64_t claim_offset(const struct claim *claim, enum use use, enum families families,
			    int64_t host)
{
	return offset_of(claim->service->space, use, families, host,
			 address_port(&claim->service->address));
}

/* @own has the bytes of the id itself: those that it had, and those that it is taking. */
static int find_conflict(const struct claim *claim, const struct bind_lock *own)
{
	int64_t host = host_of(&claim->service->address);
	int families = families_of(claim->service);

	if (!is_locked(claim_offset(claim, ANY_USE, BOTH, ANY_HOST), own))
		return 0;
	if (claim->alone)
		return -EADDRINUSE;
	for (int use = 0; use < (claim->use == SHARED ? SHARED : ANY_USE); use++) {
		for (int theirs = 0; theirs < FAMILIES; theirs++) {
			int64_t excluding = host == WILDCARD ? ANY_HOST : WILDCARD;

			if (families != BOTH && theirs != BOTH && theirs != families)
				continue;
			if (is_locked(claim_offset(claim, use, theirs, excluding), own))
				return -EADDRNOTAVAIL;
			if (host != WILDCARD &&
			    is_locked(claim_offset(claim, use, theirs, host), own))
				return -EADDRINUSE;
		}
	}
	return 0;
}

/*
 * Replaces the bytes that @bind_lock has. Two that lock at once see each other. Both let go and
 * look again, so that one of them wins.
 */
static int bind_lock_acquire(struct bind_lock *bind_lock, const struct claim *claim)
{
	int64_t host = host_of(&claim->service->address);
	enum families families = families_of(claim->service);
	unsigned int had = bind_lock->count;
	int error;

	do {
		error = add_byte(bind_lock, claim_offset(claim, ANY_USE, BOTH, ANY_HOST));
		error = error
				?: add_byte(bind_lock,
					    claim_offset(claim, claim->use, families, ANY_HOST));
		error = error
				?: add_byte(bind_lock,
					    claim_offset(claim, claim->use, families, host));
		if (!error && !find_conflict(claim, bind_lock)) {
			drop_bytes(bind_lock, 0, had);
			return 0;
		}
		drop_bytes(bind_lock, had, bind_lock->count - had);
		error = error ?: find_conflict(claim, bind_lock);
	} while (!error);
	return error;
}

/* A port that is taken is most likely in another process's row, so a new row starts elsewhere. */
static int bind_ephemeral(struct bind_lock *bind_lock, struct service *service, enum use use)
{
	const struct claim claim = { service, use, true };
	int error = -EADDRINUSE;

	for (uint32_t i = 0; i <= EPHEMERAL_PORTS && error == -EADDRINUSE; i++) {
		if ((i == 1 || !last_ephemeral) &&
		    getrandom(&last_ephemeral, sizeof(last_ephemeral), GRND_NONBLOCK) < 0)
			last_ephemeral = getpid() * 7919U;
		last_ephemeral = last_ephemeral % EPHEMERAL_PORTS + 1;
		address_set_port(&service->address, FIRST_EPHEMERAL - 1 + last_ephemeral);
		error = bind_lock_acquire(bind_lock, &claim);
	}
	return error == -EADDRINUSE ? -EADDRNOTAVAIL : error;
}

/* Nothing could enforce this. It is here so that a program fails as it would on a real device. */
static bool has_net_bind_service(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       sets[0].effective & 1U << CAP_NET_BIND_SERVICE;
}

int port_space_bind(struct bind_lock *bind_lock, struct service *service, bool shared)
{
	uint16_t port = address_port(&service->address);
	enum use use = shared ? SHARED : EXCLUSIVE;
	int error;

	if (port && port < IPPORT_RESERVED && !has_net_bind_service())
		return -EACCES;
	error = open_netns();
	if (!error)
		error = port ? bind_lock_acquire(bind_lock, &(struct claim){ service, use, false })
			     : bind_ephemeral(bind_lock, service, use);
	close_netns_if_unused();
	return error;
}

int port_space_listen(struct bind_lock *bind_lock, const struct service *service)
{
	return bind_lock_acquire(bind_lock, &(struct claim){ service, LISTENING, false });
}

bool port_space_has_listener(uint16_t space, uint16_t port)
{
	for (int families = 0; families < FAMILIES; families++)
		if (is_locked(offset_of(space, LISTENING, families, ANY_HOST, port), NULL))
			return true;
	return false;
}

static int64_t request_offset(const union address *sender, uint32_t id)
{
	return FIRST_REQUEST + ((host_of(sender) & 0xfffffff) << 32) + id;
}

void port_space_lock_request(struct bind_lock *bind_lock, const union address *sender, uint32_t id)
{
	add_byte(bind_lock, request_offset(sender, id));
}

/* ANY_USE has no other need for hosts. */
int port_space_lock_network(struct bind_lock *bind_lock, const struct service *service)
{
	return add_byte(bind_lock,
			offset_of(service->space, ANY_USE, families_of(service),
				  host_of(&service->address), address_port(&service->address)));
}

/* Whether a byte of @use stands for @address: its own, or that of a wildcard. */
static bool is_covered(uint16_t space, enum use use, const union address *address)
{
	enum families own = address->any.sa_family == AF_INET ? ONLY_V4 : ONLY_V6;

	for (int i = 0; i < 4; i++)
		if (is_locked(offset_of(space, use, i & 1 ? BOTH : own,
					i & 2 ? host_of(address) : WILDCARD, address_port(address)),
			      NULL))
			return true;
	return false;
}

bool port_space_has_listener_at(uint16_t space, const union address *address)
{
	return is_covered(space, LISTENING, address);
}

bool port_space_request_has_owner(uint16_t space, const union address *destination,
				  const union address *sender, uint32_t id)
{
	/* In this order, because a listener takes the request before it lets go of the port. */
	return is_covered(space, ANY_USE, destination) ||
	       is_locked(request_offset(sender, id), NULL);
}

bool port_space_lock_answer(struct bind_lock *bind_lock, const union address *sender, uint32_t id)
{
	int64_t offset = request_offset(sender, id) - FIRST_REQUEST + FIRST_ANSWER;

	if (bind_lock->count == ARRAY_SIZE(bind_lock->offsets))
		drop_bytes(bind_lock, 0, 1);
	/* As in bind_lock_acquire(). Our own earlier answer may have been lost. */
	while (!find_byte(offset)) {
		if (is_locked(offset, NULL))
			return false;
		if (add_byte(bind_lock, offset))
			break;
		if (is_locked(offset, bind_lock))
			drop_bytes(bind_lock, bind_lock->count - 1, 1);
	}
	return true;
}

static int64_t prefix_offset(uint32_t id)
{
	return FIRST_PREFIX + (id & PROCESS_PREFIX_MASK);
}

bool port_space_comm_id_has_owner(uint32_t comm_id)
{
	return is_locked(prefix_offset(comm_id), NULL);
}

uint32_t port_space_lock_process(void)
{
	struct bind_lock held = { 0 };
	uint32_t id;

	if (getrandom(&id, sizeof(id), GRND_NONBLOCK) < 0)
		id = getpid() * 2654435761U;
	open_netns();
	for (unsigned int i = 0; netns_fd >= 0 && i <= UINT32_MAX / -PROCESS_PREFIX_MASK; i++) {
		id -= PROCESS_PREFIX_MASK;
		if (id & PROCESS_PREFIX_MASK && !add_byte(&held, prefix_offset(id)) &&
		    !is_locked(prefix_offset(id), &held) &&
		    !add_byte(&held, FIRST_PROCESS_LOCK + id))
			return id;
		drop_bytes(&held, 0, held.count);
	}
	close_netns_if_unused();
	return PROCESS_UNLOCKED;
}

void port_space_release(struct bind_lock *bind_lock)
{
	drop_bytes(bind_lock, 0, bind_lock->count);
	close_netns_if_unused();
}

void port_space_after_fork(void)
{
	locked_bytes = (struct hash){ 0 };
	last_ephemeral = 0;
	close_netns_if_unused();
}
