/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who watches a ring. While the program polls, a message costs no system call. Otherwise the peer
 * is asked for a doorbell, a byte on the socket, and the service thread does the work. For a
 * program that sleeps on a completion channel, see also wake.h.
 *
 * Peers look at the notify word without a fence, so a doorbell can be missed. That is safe because
 * the service thread ticks while a peer is busy, and makes one idle only a tick after asking.
 */
#ifndef SOFT_SHM_DOORBELL_H
#define SOFT_SHM_DOORBELL_H

#include "providers/soft/shm/peer.h"

/* Sends one, whether or not the other side has asked. */
void doorbell_send(struct ring_end *end, _Atomic uint32_t *notify);
void doorbell_send_if_wanted(struct ring_end *end, _Atomic uint32_t *notify);
void doorbell_received(struct peer *peer);

/* Follows a store to a ring. A request that this races with is found a tick later. */
static ALWAYS_INLINE void doorbell_check(struct ring_end *end, _Atomic uint32_t *notify)
{
	if (unlikely(atomic_load_explicit(notify, memory_order_relaxed) &
		     (NOTIFY_WANTED | NOTIFY_FENCE)))
		doorbell_send_if_wanted(end, notify);
}

static inline void doorbell_wake_responder(struct peer *peer)
{
	doorbell_send(&peer->out, &peer->out.ring->responder_notify);
}

/* Polls look at a busy peer. */
void peer_set_busy(struct peer *peer);
void peer_set_idle(struct peer *peer);
void peer_publish_notify(struct peer *peer);
void peer_enable_notify(struct peer *peer);
void peer_disable_notify(struct peer *peer);
/* For peer->trim. */
void peer_trim_ring(struct lane *lane, struct timer *timer);

/* For struct poller_ops. */
void shm_arm(struct poller *poller);
void shm_idle(struct poller *poller);
void shm_tick(struct poller *poller);

#endif
