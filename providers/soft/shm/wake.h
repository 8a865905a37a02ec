/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Waking a peer's program, where a doorbell would wake its service thread first.
 *
 * A lane with an armed CQ gives the channel's eventfd to a peer of its own user, and offers it one
 * request and one ACK that are sure to complete there. A peer that causes either claims the offer
 * and signals the eventfd, and ibv_get_cq_event() then does the service thread's work. Whatever
 * raises the event first withdraws the offer, and tells the core if a signal is on its way.
 *
 * Only a busy peer has an offer, so the tick covers a program that does not come.
 */
#ifndef SOFT_SHM_WAKE_H
#define SOFT_SHM_WAKE_H

#include "providers/soft/abi/hello.h"
#include "providers/soft/lane/lane.h"

struct cq;
struct peer;

/* It starts as zeros. */
struct peer_wake {
	/* Our offer. */
	struct wake_offer offer; /* on the lane's list unless state is 0 */
	uint32_t state;		 /* as we published it */
	uint32_t count;
	struct cq *request_cq;
	struct cq *ack_cq;
	uint32_t given; /* the serial of the channel that the peer has */
	uint64_t given_at;
	uint32_t late_claims; /* in a row, that a tick found */
	uint32_t to_skip;     /* offers */

	/* The peer's. */
	bool has_channel;
	int channel_fd;
	uint32_t channel_serial;
	uint32_t examined; /* our entries before this position cannot claim its offer */
};

/* Makes or renews our offer, if there is one to make. */
void wake_offer(struct peer *peer);
/* Ends it. If it was claimed, its event has been raised on return. */
void wake_settle(struct peer *peer);
void wake_tick(struct peer *peer);

/*
 * After a fence that follows our new entries, or our count of consumed ones. Each returns true if
 * the peer's program has been woken, and so needs no doorbell.
 */
bool wake_for_requests(struct peer *peer);
bool wake_for_acks(struct peer *peer);

/* For a message with CHANNEL_MAGIC. If it keeps *@fd, that becomes -1. */
void wake_take_channel(struct peer *peer, const struct hello *hello, int *fd);
void wake_close(struct peer *peer);

#endif
