/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receiving packets, and who does it. While the network is quiet, only the service thread watches
 * the socket, and polls cost nothing more. While it is busy, polls read the socket too. If they
 * keep coming, the thread's watch is masked, and a tick notices when they have stopped.
 */
#ifndef SOFT_ROCE_RX_H
#define SOFT_ROCE_RX_H

#include "providers/soft/format/ip_udp.h"
#include "providers/soft/lane/lane.h"

struct roce_lane;

enum drop {
	DROP_MALFORMED,
	DROP_CORRUPT,
	DROP_STRAY,
	DROPS
};

/* What one call has received: packets of one sender, all as long as the first but for the last. */
struct gro_batch {
	struct ip_udp ip;
	uint32_t size;
	uint32_t stride;
};

struct roce_rx {
	struct watch socket;	  /* none, if this lane's packets come to the first */
	struct gro_batch pending; /* size is 0 unless it waits for all lanes */
	struct timer tick;
	uint32_t buffer_size;
	uint32_t unchecked; /* bytes read since the socket was last empty, or measured */
	bool congested;	    /* it was three quarters full then */
	bool was_empty;
	bool has_completed; /* some request, in this poll */
	bool has_ip_headers;
	bool masked;
	bool active;
	bool saw_request;
	bool saw_stream;
	bool resteered; /* what the socket still holds is older than what other lanes' will */
	uint32_t polls;
	uint64_t polled_at;
	uint64_t active_at;
	uint64_t unmasked_for;
	uint64_t unmasked_until;
};

void rx_init(struct roce_lane *lane);
/* Once the lane has its socket, or is known to get none. */
void rx_size_buffer(struct roce_lane *lane);
/* For the watch on the lane's socket. */
void rx_socket_ready(struct lane *owner, struct watch *socket);
/* Receives a batch from another socket. -EAGAIN if there is none; -EBUSY if it must wait. */
int rx_receive_from(struct roce_lane *lane, int fd, int flags);
/* Receives what has arrived for the lane's QPs. */
void rx_drain(struct roce_lane *lane);
/* The same, without rx_expect(). Returns whether there was anything. */
bool rx_drain_quietly(struct roce_lane *lane);
/* There is traffic, so polls should look at the socket. */
void rx_expect(struct roce_lane *lane);

#endif
