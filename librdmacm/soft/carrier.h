/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A carrier takes MADs to other connection managers. It may lose, repeat and reorder them. All of
 * this runs under cm_lock(), and nothing may block.
 */
#ifndef LIBRDMACM_SOFT_CARRIER_H
#define LIBRDMACM_SOFT_CARRIER_H

#include "librdmacm/soft/mad.h"
#include "util/list.h"

/* Another connection manager. Its messages can touch only the connections on its own list. */
struct peer {
	const struct carrier *carrier;
	struct list connections;
};

/* What a listener answers to. */
struct service {
	uint16_t space;
	union address address;
	bool one_family; /* a wildcard without this hears IPv4 and IPv6 */
};

struct carrier {
	/* Lets requests for @service in, until close() is given the same @door. */
	int (*open)(const struct service *service, void **door);
	void (*close)(void *door);
	/* Gives -ECONNREFUSED if it knows that nobody listens, and -EAGAIN if nobody has room. */
	int (*reach)(uint16_t space, const union address *destination, struct peer **peer);
	/* What the peer will ask for again, or we will repeat, is @expendable. */
	void (*send)(struct peer *peer, const uint8_t mad[MAD_SIZE], bool expendable);
	/* The last connection has left @peer. Never called from within the two functions below. */
	void (*release)(struct peer *peer);
	/* In a forked child: drops what belongs to the parent. */
	void (*forget)(void);
};

/* Between processes of one network namespace. */
extern const struct carrier local_carrier;

/* A carrier calls these. After the second, @peer has no connections. */
void handshake_receive(struct peer *peer, const uint8_t mad[MAD_SIZE]);
void handshake_peer_lost(struct peer *peer, bool incompatible);

#endif
