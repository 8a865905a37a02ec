// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/shm/busy_poll.h"
#include "providers/soft/shm/doorbell.h"
#include "providers/soft/shm/responder.h"

static void publish_polling(struct peer *peer, uint32_t polling)
{
	if (polling == peer->polling)
		return;
	peer->polling = polling;
	atomic_store_explicit(&peer->in.ring->responder_polling, polling, memory_order_relaxed);
}

void shm_busy_poll(struct poller *poller)
{
	struct shm_lane *shm_lane = container_of(poller, struct shm_lane, poller);
	struct peer *peer;

	list_for_each(peer, &shm_lane->busy_peers, busy) {
		if (peer->in.ring) {
			publish_polling(peer, peer->offer_seen | RESPONDER_POLLING);
			/* One that is quiet must still become idle. */
			if (peer->notify & NOTIFY_WANTED && peer->active && !peer->lane->armed_cqs)
				peer_disable_notify(peer);
		}
		peer_serve(peer);
	}
}

void shm_busy_poll_end(struct poller *poller)
{
	struct peer *peer;

	list_for_each(peer, &container_of(poller, struct shm_lane, poller)->peers, member) {
		if (!peer->polling)
			continue;
		publish_polling(peer, 0);
		/* Ticks must go on for a while after we ask: see doorbell.h. */
		peer->active |= !(peer->notify & NOTIFY_WANTED);
		peer_enable_notify(peer);
		peer_serve(peer);
	}
}
