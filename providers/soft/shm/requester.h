/* SPDX-License-Identifier: BSD-2-Clause */
/* The requester's end of a ring: choosing one, filling entries, and reading their responses. */
#ifndef SOFT_SHM_REQUESTER_H
#define SOFT_SHM_REQUESTER_H

#include "providers/soft/shm/peer.h"

/* For struct link_ops. */
int shm_connect(struct qp *qp);
void shm_disconnect(struct qp *qp);
int shm_prepare_move(struct qp *qp, struct lane *lane);
void shm_move(struct qp *qp, struct lane *from);
bool shm_transmit(struct link *link, struct qp *qp, struct send_wqe *wqe);
void shm_forget(struct qp *qp);

/* Sends a copy of a datagram to @peer, or drops it if that is NULL or has no room. */
void shm_send_datagram(struct qp *qp, const struct send_wqe *wqe, struct peer *peer);

/* Reads the responses to entries before @consumed. */
void peer_retire(struct peer *peer, uint32_t consumed);
/* The same for as far as the ring says. Returns whether there were any. */
bool peer_collect(struct peer *peer);
/* For peer->ring_full. */
void shm_ring_stayed_full(struct lane *lane, struct timer *timer);

/* The lane of context @number to send to for a QP, or from MAX_QPS on an XRC SRQ, of @index. */
static inline uint32_t shm_remote_lane(const struct shm *shm, uint32_t number, uint32_t index)
{
	/* Acquire: pairs with the exchange in learn_remote_lane(). */
	const _Atomic uint8_t *lanes =
		atomic_load_explicit(&shm->remote_lanes[number], memory_order_acquire);

	return likely(!lanes) ? 0 : atomic_load_explicit(&lanes[index], memory_order_relaxed);
}

/* Whether everything that the QP has sent through tx_peer's ring has been carried out. */
static inline bool shm_qp_is_idle(struct qp *qp)
{
	return qp->sq.done == qp->sq.next &&
	       is_retired(shm_qp(qp)->tx_peer, shm_qp(qp)->last_entry);
}

#endif
