/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A link takes MADs to other connection managers. It may lose, repeat and reorder them. All of
 * this runs under cm_lock(), and nothing may block.
 */
#ifndef LIBRDMACM_SOFT_LINK_H
#define LIBRDMACM_SOFT_LINK_H

#include "librdmacm/mad.h"
#include "util/hash.h"
#include "util/list.h"

struct soft_port;

/* A process's ID and its communication IDs share these bits, which no other of its host has. */
#define PROCESS_PREFIX_MASK 0xffc00000

/* Another connection manager. Its MADs can touch only the connections on its own list. */
struct peer {
	const struct link_ops *link;
	uint32_t local_process; /* our process ID, if the peer has to probe for it */
	uint32_t scope;		/* of link-local addresses */
	uint64_t wait_ms;	/* for which its silence uses up no retry */
	struct list connections;
	struct hash by_local_id;
	struct hash by_remote_id; /* the passive ones */
	struct hash by_remote_qpn;
};

/* What an id is bound to. */
struct service {
	uint16_t space;
	union address address;
	bool afonly; /* a wildcard without this matches IPv4 and IPv6 */
};

static inline uint64_t service_id(uint16_t space, const union address *address)
{
	return (uint64_t)space << 16 | address_port(address);
}

static inline bool service_matches(const struct service *service, const union address *address)
{
	if (!address_is_wildcard(&service->address))
		return address_same_host(&service->address, address);
	return !service->afonly || service->address.any.sa_family == address->any.sa_family;
}

struct link_ops {
	bool lossy; /* it may lose even a MAD that is not droppable */
	/* Lets requests for @service in, until unlisten(). A wildcard has no @port. */
	int (*listen)(struct soft_port *port, const struct service *service, void **listener);
	void (*unlisten)(void *listener);
	/* Gives -ECONNREFUSED if it knows that nobody listens. */
	int (*connect)(struct soft_port *port, const struct service *source,
		       const union address *destination, struct peer **peer);
	/* What the peer will ask for again, or we will retransmit, is @droppable. */
	void (*send)(struct peer *peer, const uint8_t mad[MAD_SIZE], bool droppable);
	/* The last connection has left @peer. Never called from within the two functions below. */
	void (*release)(struct peer *peer);
	/* In a forked child: drops what belongs to the parent. */
	void (*after_fork)(void);
};

extern const struct link_ops unix_link; /* between processes of one network namespace */
extern const struct link_ops roce_link; /* to other hosts */

/* A link calls these. After the second, @peer has no connections. */
void handshake_receive(struct peer *peer, const uint8_t mad[MAD_SIZE]);
void handshake_peer_lost(struct peer *peer, bool incompatible);

#endif
