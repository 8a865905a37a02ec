/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the contexts of a host share one UDP port. Each lane reads its own socket of an SO_REUSEPORT
 * set, to which a filter steers packets by their QP number. The filter names sockets by position,
 * and closing one would move another. So none is closed while any member lives: all of them lie in
 * an fd store, the queue of a Unix socket that every member holds.
 *
 * Members are one user's, and trusted. Any of them may be stopped or killed at any instruction, so
 * they share no lock. See generation.c for a newcomer that finds them all stopped.
 */
#ifndef SOFT_ROCE_REUSEPORT_H
#define SOFT_ROCE_REUSEPORT_H

#include <sys/types.h>

#include "providers/soft/roce/mad_ring.h"

struct roce;
struct roce_lane;

/* What a member passes to a newcomer. */
enum reuseport_fd {
	REUSEPORT_LISTENER,  /* any member accepts on it */
	REUSEPORT_STORE_IN,  /* a pair of sockets, in whose queue */
	REUSEPORT_STORE_OUT, /* the UDP sockets lie */
	REUSEPORT_TABLE,
	REUSEPORT_EVENTFD, /* the MAD ring has something new */
	REUSEPORT_FDS
};

struct reuseport {
	int fds[REUSEPORT_FDS]; /* -1 for the two that watches have taken over */
	uid_t user;		/* of all members, when they joined */
	unsigned int generation;
	struct reuseport_table *table; /* NULL while the context is no member */
	struct watch listener;
	struct watch mad_event;
	struct watch common; /* the socket for QP 1, and for nobody */
	/* For each lane: its socket's slot, or 0, and a socket whose name reserves that. */
	uint16_t slots[MAX_LANES];
	int name_fds[MAX_LANES];
	struct timer rejoin;
	bool rejoin_failed;
	struct timer position_check;
	unsigned int checks_left;
	struct timer common_retry;
	struct timer mad_retry;
	struct mad_cursor mads;
};

/* An int is 0 or a negative errno. After the first, reuseport_leave() must follow either way. */
int reuseport_join(struct roce *roce);
void reuseport_leave(struct roce *roce);
/* Gives the lane a socket. */
int reuseport_add_lane(struct roce_lane *lane);
/* With all lanes locked: has each QP's packets go to its lane, as far as the filter has room. */
void reuseport_steer(struct roce *roce);
/* After a stray packet: if the program has closed the name, another lane may have our socket. */
void reuseport_check_position(struct roce_lane *lane);
/* Under any lane: shows a datagram for QP 1 to every member. */
void reuseport_post_mad(struct roce *roce, const struct ip_udp *ip,
			const struct roce_packet *packet);

/* No RoCE packet begins with this byte: see position.c. */
#define POSITION_PROBE_OPCODE 0xff
/* Whether the lane's buffer, which was filled from @fd, holds such a probe. */
bool position_take_probe(struct roce_lane *lane, int fd, size_t size) COLD;

#endif
