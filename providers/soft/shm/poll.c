// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/shm/poll.h"
#include "providers/soft/shm/requester.h"
#include "providers/soft/shm/responder.h"
#include "providers/soft/shm/tx_ring.h"

/*
 * Reading ring->consumed takes that line from the peer, and delays its reply. So while replies
 * come, a poll waits this long for one to bring the count.
 */
#define CYCLES_FOR_A_REPLY 2000
/* By then the peer is not polling, and its service thread should do the work. */
#define POLLS_BEFORE_DOORBELL 2048
/* On one processor the service thread can beat a poll to every entry, at great cost. */
#define DOORBELLS_BEFORE_POLLING 16

static ALWAYS_INLINE bool poll_responses(struct peer *peer)
{
	if (!entries_in_flight(peer))
		return false;
	if (!peer->waited++)
		peer->waiting_since = peer->replies ? cycles_now() : 0;
	if (peer->waiting_since &&
	    (peer->waited % 4 || cycles_now() - peer->waiting_since < CYCLES_FOR_A_REPLY))
		return false;
	if (peer_collect(peer)) {
		peer->replies = false;
		return true;
	}
	if (unlikely(peer->waited == POLLS_BEFORE_DOORBELL))
		doorbell_wake_responder(peer);
	return false;
}

static ALWAYS_INLINE bool stays_quiet(struct peer *peer)
{
	/* Unsigned, so that a clock which has jumped back ends the wait too. */
	if (peer->quiet_until - cycles_now() <= MAX_QUIET_CYCLES)
		return true;
	peer->quiet_until = 0;
	/* In a ping-pong each payload starts the data area. Fetch it beside its entry. */
	if (peer->long_replies)
		__builtin_prefetch(peer->in.ring->data);
	return false;
}

void shm_poll(struct poller *poller)
{
	struct shm_lane *shm_lane = container_of(poller, struct shm_lane, poller);
	struct peer *peer;

	list_for_each(peer, &shm_lane->busy_peers, busy) {
		bool moved;

		if (peer->quiet_until && stays_quiet(peer))
			continue;
		moved = peer_receive(peer, ENTRIES_PER_POLL);
		moved |= poll_responses(peer);
		if (unlikely(peer->notify & NOTIFY_WANTED) && !lane_has_sleepers(peer->lane) &&
		    (moved || peer->doorbells >= DOORBELLS_BEFORE_POLLING))
			peer_disable_notify(peer);
	}
}

void shm_drain(struct poller *poller)
{
	struct peer *peer;

	list_for_each(peer, &container_of(poller, struct shm_lane, poller)->busy_peers, busy)
		peer_serve(peer);
}
